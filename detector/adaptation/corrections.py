"""What labels change in a judge: thresholds that they prove wrong, and windows that they vouch for."""

from dataclasses import dataclass, field

import numpy as np

from detector.adaptation.memory import Memory
from detector.adaptation.thresholds import Scale

ACCEPTED_WINDOWS = 96
FEWEST_LABELLED = 16
_FEWEST_MISTAKES = 4


@dataclass
class Corrections:
    accepted: Memory = field(default_factory=Memory.empty)
    """Flagged, and then labelled benign. Windows like these are flagged no more, and nothing else changes."""
    accepted_means: np.ndarray = field(default_factory=lambda: np.zeros(0))
    accepted_odds: np.ndarray = field(default_factory=lambda: np.zeros(0))
    classifier_threshold: float | None = None
    novelty_threshold: float | None = None
    auc: float | None = None
    """The classifier's ranking of the labelled windows."""


def proven_threshold(
    own: Scale, labelled: Scale, benign: np.ndarray, attacks: np.ndarray, share: float
) -> float | None:
    """The threshold of `labelled`, the scale of the benign scores, if labels show that it makes fewer mistakes."""
    if labelled.threshold > own.threshold:
        is_proven = (benign > own.threshold).sum() >= max(_FEWEST_MISTAKES, 2 * share * len(benign))
        return min(labelled.threshold, float(benign.max())) if is_proven else None
    lowest = max(labelled.threshold, float(benign.max()))
    return lowest if ((attacks > lowest) & (attacks <= own.threshold)).sum() >= _FEWEST_MISTAKES else None


def ranking_auc(benign: np.ndarray, attacks: np.ndarray) -> float:
    return float((np.sign(attacks[:, None] - benign).mean() + 1) / 2)
