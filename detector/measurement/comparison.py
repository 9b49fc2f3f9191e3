"""Which of two tracks does better on the same windows, and on how much evidence.

Windows are no independent trials: each flow is in eight, and errors come in runs. So the stream is cut into a few
long stretches, and those are resampled, for both tracks alike (a paired block bootstrap).
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from detector.measurement.figures import ATTACK, CLEAN
from detector.measurement.scoreboard import SensorScores, results

FEWEST_STRETCHES = 8  # with fewer, resampling them says little
_MOST_STRETCHES = 20  # so that they grow with the stream, and outlast more of its runs
_SHORTEST_STRETCH = 64  # windows, which is eight that do not overlap
_RESAMPLES = 2000


@dataclass(frozen=True)
class Side:
    scores: SensorScores
    track: str
    method: str | None


def compare(first: Side, other: Side) -> dict[str, Any]:
    """Differences are the other's figure less the first's. Sides that scored different windows share none."""
    ours, theirs = (
        side.scores.timeline.stretches(side.track, _SHORTEST_STRETCH, _MOST_STRETCHES) for side in (first, other)
    )
    if not np.array_equal(ours.sum(axis=2), theirs.sum(axis=2)):
        ours = theirs = ours[:0]
    differences = _differences(ours, theirs) if len(ours) >= FEWEST_STRETCHES else {}
    return {
        "windows": int(ours.sum()),
        "stretches": len(ours),
        "attack_stretches": int(ours[:, ATTACK].any(axis=1).sum()),
        "first": _figures(first, len(ours) > 0),
        "other": _figures(other, len(ours) > 0),
        "differences": differences,
        "better": _better(differences),
    }


def with_first(workers: Mapping[str, Mapping[str, SensorScores]]) -> dict[str, dict[str, Any]]:
    """For workers that were given the same flows: each later one against the first, by its name and then sensor."""
    (_, first), *others = workers.items()

    def side(scores: SensorScores) -> Side:
        return Side(scores, "adapted", scores.method)

    return {
        name: {sensor: compare(side(first[sensor]), side(own[sensor])) for sensor in first if sensor in own}
        for name, own in others
    }


def _figures(side: Side, has_windows: bool) -> dict[str, Any]:
    figures = results({"": side.scores})[side.track]["sensors"][""] if has_windows else {}
    return {"method": side.method or None, **figures}


def _differences(first: np.ndarray, other: np.ndarray) -> dict[str, Any]:
    """Each with its 95% interval. A figure with nothing to count is left out."""
    stretches = len(first)
    draws = np.random.default_rng(0).multinomial(stretches, np.full(stretches, 1 / stretches), _RESAMPLES)
    found = {}
    for name, figure, kind in (("f1", _f1, ATTACK), ("false_alarm_rate", _false_alarm_rate, CLEAN)):
        if first[:, kind].any():
            resampled = figure(np.tensordot(draws, other, 1)) - figure(np.tensordot(draws, first, 1))
            found[name] = {
                "value": float(figure(other.sum(axis=0)) - figure(first.sum(axis=0))),
                "interval": np.quantile(resampled, [0.025, 0.975]).tolist(),
            }
    return found


def _better(differences: dict[str, Any]) -> str | None:
    """F1 decides. Failing that, false alarms do, unless they were bought with F1, as by flagging nothing."""
    nothing = {"value": 0, "interval": [0, 0]}
    f1 = differences.get("f1", nothing)
    f1_low, f1_high = f1["interval"]
    alarms_low, alarms_high = differences.get("false_alarm_rate", nothing)["interval"]
    if f1_low > 0 or (alarms_high < 0 and f1["value"] >= 0):
        return "other"
    if f1_high < 0 or (alarms_low > 0 and f1["value"] <= 0):
        return "first"
    return None


def _f1(outcomes: np.ndarray) -> np.ndarray:
    """From counts (..., 3 kinds, 2). It is 0 for a resample with no attack, which thus favours neither side."""
    flagged = outcomes[..., 1].sum(axis=-1)
    attacks = outcomes[..., ATTACK, :].sum(axis=-1)
    return 2 * outcomes[..., ATTACK, 1] / np.maximum(flagged + attacks, 1)


def _false_alarm_rate(outcomes: np.ndarray) -> np.ndarray:
    return outcomes[..., CLEAN, 1] / np.maximum(outcomes[..., CLEAN, :].sum(axis=-1), 1)
