"""Detection figures from counts that can be added up in any order. docs/adaptation.md defines each."""

from typing import Any

import numpy as np

CLEAN, MIXED, ATTACK = range(3)
"""What a window holds: no attack flow, a minority of them, or a majority. A flow is clean or an attack."""
BINS = 8192
_FLAGGED_FROM = BINS // 2
_BINS_PER_UNIT = 800
_COMMON_FPR = 0.01  # in the key `recall_at_1pct_fpr`


def score_bins(scores: np.ndarray) -> np.ndarray:
    """Finest around the threshold, which falls exactly on the edge of the upper half."""
    steps = np.ceil(np.arcsinh(scores.astype(np.float64) - 1) * _BINS_PER_UNIT) - 1
    return (steps.clip(-_FLAGGED_FROM, _FLAGGED_FROM - 1) + _FLAGGED_FROM).astype(np.int64)


def ratio(part: float, whole: float) -> float | None:
    return float(part / whole) if whole else None


def recall_at_1pct_fpr(attacks: np.ndarray, benign: np.ndarray) -> float | None:
    """From two histograms: the share of attacks above the score that 1% of the benign ones exceed.

    Labels set that cut, so this measures the ranking, and no detector could have chosen it. Of the bin that the cut
    falls in, attacks count in the same proportion as benign ones: a constant score gets 0.01, as chance does.
    """
    allowed = _COMMON_FPR * benign.sum()
    if not allowed:
        return None
    benign_from = np.cumsum(benign[::-1])[::-1]
    cut = np.flatnonzero(benign_from > allowed)[-1]
    share_of_cut_bin = (allowed - benign[cut + 1 :].sum()) / benign[cut]
    return ratio(attacks[cut + 1 :].sum() + share_of_cut_bin * attacks[cut], attacks.sum())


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
