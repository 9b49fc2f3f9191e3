"""The user's changes to the rules' settings, written as `beacon.calls=100`."""

import math
from collections.abc import Iterable, Mapping

from detector.analysers.behaviour.engine.rule import Rule
from detector.errors import InputError

_SWITCH = {"true": 1.0, "false": 0.0}
_MOST_POINTS = 6  # enough to lift any finding to high, or to silence nearly all
_FURTHEST = 1000  # times a default, or that part of it


def tuned_values(rules: Mapping[str, type[Rule]], changes: Iterable[str]) -> dict[str, dict[str, float]]:
    """By rule and setting. Beside its own, each rule has `enabled`, and `points` to add to each of its findings."""
    values = {
        name: {"enabled": 1.0, "points": 0.0} | {each.name: each.default for each in rule.tunable}
        for name, rule in rules.items()
    }
    for change in changes:
        path, _, written = change.lower().replace(" ", "").partition("=")
        name, _, key = path.partition(".")
        name = name.replace("_", "-")
        key = key.replace("-", "_")
        if name not in rules:
            raise InputError(f"{change}: {name!r} is no behaviour rule; write one of {', '.join(sorted(rules))}")
        if key not in values[name]:
            raise InputError(f"{change}: {name} has no setting {key!r}; it has {', '.join(sorted(values[name]))}")
        values[name][key] = _value(change, rules[name], key, written)
    return values


def _value(change: str, rule: type[Rule], key: str, written: str) -> float:
    if key == "enabled":
        if written not in _SWITCH:
            raise InputError(f"{change}: enabled takes true or false")
        return _SWITCH[written]
    if key == "points":
        lowest: float = -_MOST_POINTS
        highest: float = _MOST_POINTS
    else:
        [default] = (each.default for each in rule.tunable if each.name == key)
        lowest = default / _FURTHEST
        highest = default * _FURTHEST
    try:
        value = float(written)
    except ValueError:
        value = math.nan
    if not lowest <= value <= highest:
        raise InputError(f"{change}: {key} takes a number from {lowest:g} to {highest:g}")
    return value
