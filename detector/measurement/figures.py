"""Detection figures from counts that can be added up in any order. docs/adaptation.md defines each."""

from typing import Any

import numpy as np

CLEAN, MIXED, ATTACK = range(3)
"""What a window holds: no attack flow, a minority of them, or a majority. A flow is clean or an attack."""
BINS = 8192
_FLAGGED_FROM = BINS // 2
_BINS_PER_UNIT = 800


def score_bins(scores: np.ndarray) -> np.ndarray:
    """Finest around the threshold, which falls exactly on the edge of the upper half."""
    steps = np.ceil(np.arcsinh(scores.astype(np.float64) - 1) * _BINS_PER_UNIT) - 1
    return (steps.clip(-_FLAGGED_FROM, _FLAGGED_FROM - 1) + _FLAGGED_FROM).astype(np.int64)


def ratio(part: float, whole: float) -> float | None:
    return float(part / whole) if whole else None


def of_outcomes(outcomes: np.ndarray) -> dict[str, Any]:
    """From counts (3 kinds, 2) of the unflagged and the flagged. A figure with nothing to count is None."""
    totals, flagged = outcomes.sum(axis=1), outcomes[:, 1]
    hits, attacks = flagged[ATTACK], totals[ATTACK]
    return {
        "count": int(totals.sum()),
        "f1": ratio(2 * hits, flagged.sum() + attacks),
        "precision": ratio(hits, flagged.sum()),
        "recall": ratio(hits, attacks),
        "false_alarm_rate": ratio(flagged[CLEAN], totals[CLEAN]),
        "all_attack_f1": ratio(2 * attacks, totals.sum() + attacks),
        "f1_unmixed": ratio(2 * hits, hits + flagged[CLEAN] + attacks),
    }


def of_histogram(histogram: np.ndarray) -> dict[str, Any]:
    """From counts (3 kinds, BINS)."""
    attacks, others = histogram[ATTACK].astype(np.float64), histogram[:ATTACK].sum(axis=0)
    auc = ratio(attacks @ (np.cumsum(others) - others / 2), attacks.sum() * others.sum())
    return of_outcomes(histogram.reshape(3, 2, -1).sum(axis=2)) | {"auc": auc}
