"""How a detector came through a change whose true onset is known. docs/adaptation.md defines each figure."""

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from detector.analysers.drift_events import DriftEvent
from detector.measurement.figures import ratio

if TYPE_CHECKING:
    import pandas as pd

CALM_WINDOWS = 256
"""Benign windows in a row that must be within budget. At the default budget, that allows two false alarms."""


def recovery(rows: "pd.DataFrame", scores: np.ndarray, budget: float) -> dict[str, Any]:
    """From one sensor's window rows, in order, and one track's final scores for them."""
    since_onset = rows["flows_since_onset"].to_numpy()
    is_flagged = scores > 1
    is_attack = (rows["label"] == "attack").to_numpy()
    benign = np.flatnonzero((rows["label"] == "benign").to_numpy() & (since_onset >= 0))
    calm_from = _first_calm(is_flagged[benign], budget)
    recovered = None if calm_from is None else int(since_onset[benign[calm_from]]) if calm_from else 0
    is_after = since_onset >= (math.inf if recovered is None else recovered)
    periods = {"before": since_onset < 0, "during": (since_onset >= 0) & ~is_after, "after": is_after}
    return {
        "flows_to_recover": recovered,
        "false_alarms_until_recovered": int(is_flagged[benign[:calm_from]].sum()),
        "false_alarm_rate_after": ratio(is_flagged[benign[is_after[benign]]].sum(), is_after[benign].sum()),
        **{
            f"recall_{name}": ratio((is_flagged & is_attack & within).sum(), (is_attack & within).sum())
            for name, within in periods.items()
        },
    }


def flows_to_report(rows: "pd.DataFrame", events: Sequence[DriftEvent]) -> int | None:
    """From the onset to the first of this sensor's events that announces a change."""
    announcing = rows["window"].isin([event.windows - 1 for event in events if event.change == "suspected"])
    delays = rows["flows_since_onset"][announcing & (rows["flows_since_onset"] >= 0)]
    return int(delays.iloc[0]) if len(delays) else None


def _first_calm(is_false_alarm: np.ndarray, budget: float) -> int | None:
    """The first benign window from which false alarms stay within budget for long enough."""
    length = min(CALM_WINDOWS, len(is_false_alarm) // 2)  # a short stream can still show a recovery
    if not length:
        return None
    totals = np.append(0, np.cumsum(is_false_alarm))
    is_calm = totals[length:] - totals[:-length] <= math.ceil(budget * length)
    return int(is_calm.argmax()) if is_calm.any() else None
