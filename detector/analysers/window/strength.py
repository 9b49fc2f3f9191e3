"""How much a run of flagged windows weighs. It asks only for scores against a threshold, which every method gives."""

from enum import StrEnum

import numpy as np

from detector.analysers.finding import HIGH, LOW, MEDIUM
from detector.tuning import TUNING
from detector.windows.table import STRIDE, WINDOW

STRENGTH = "strength"
"""Its name in a finding's evidence."""
_WINDOWS_OF_ONE_FLOW = WINDOW // STRIDE


class Strength(StrEnum):
    WEAK = "weak"
    """Evidence for other findings on its host. It opens no incident."""
    MODERATE = "moderate"
    """Confident or lasting: a low incident."""
    STRONG = "strong"
    """Confident for long: it reaches the queue."""


def confidence_of(scores: np.ndarray) -> np.ndarray:
    """In hundredths of a confident window, so that sums are exact. One that is half way there counts a quarter."""
    way = ((scores - 1) / (TUNING.confident_score - 1)).clip(0, 1)
    return (100 * way**2).astype(int)


def strength_of(windows: int, confident_windows: int, peak: float, span_us: int) -> Strength:
    """It never falls as a run grows."""
    if _lasts(confident_windows, span_us):
        return Strength.STRONG
    is_more_than_one_flow = confident_windows > _WINDOWS_OF_ONE_FLOW
    is_confident = is_more_than_one_flow or peak >= TUNING.overwhelming_score
    if is_confident or _lasts(windows, span_us):
        return Strength.MODERATE
    return Strength.WEAK


def severity_of(strength: Strength, confident_windows: int) -> int:
    if strength != Strength.STRONG:
        return LOW
    return HIGH if confident_windows >= TUNING.massive_windows else MEDIUM


def _lasts(windows: int, span_us: int) -> bool:
    outlasts_a_burst = span_us >= TUNING.lasting_us or windows >= TUNING.massive_windows
    return windows >= TUNING.lasting_windows and outlasts_a_burst
