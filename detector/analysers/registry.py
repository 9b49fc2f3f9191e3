"""The behaviour analysers and rules that are installed, and the kinds of finding that they give."""

from collections.abc import Iterable, Mapping
from functools import cache

from detector.analysers.behaviour.engine.analyser import Behaviour, rule_classes
from detector.analysers.behaviour.engine.rule import Rule
from detector.analysers.behaviour.engine.tuning import tuned_values
from detector.analysers.interface import Analyser
from detector.plugins import with_plugin_classes


@cache
def behaviour_analysers() -> Mapping[str, type[Analyser]]:
    found = with_plugin_classes({"behaviour": Behaviour}, "driftgate.analysers", Analyser)
    for name, analyser in found.items():
        if analyser is not Behaviour and not analyser.kinds:
            analyser.kinds = (name,)
    return found


def rule_of(kind: str) -> type[Rule] | None:
    rules = rule_classes()
    return rules.get(kind) or next((rule for rule in rules.values() if rule.kind == kind), None)


def behaviour_kinds() -> list[str]:
    kinds = {rule.kind for rule in rule_classes().values()}
    return sorted(kinds.union(*(analyser.kinds for analyser in behaviour_analysers().values())))


def check_tuning(changes: Iterable[str]) -> None:
    """Refuses a wrong setting now, and not at the first flow."""
    tuned_values(rule_classes(), changes)
