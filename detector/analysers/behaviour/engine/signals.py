"""Graded evidence. Each signal gives points for or against, and their sum sets a finding's severity."""

import numpy as np

from detector.analysers.finding import HIGH, LOW, MEDIUM, POINTS, Signal

Signals = dict[str, np.ndarray | float]
"""Points, under the plain words that the analyst reads. They are one number, or one for each row of a table."""
NOTHING = LOW + 1
"""As a severity: too little to report."""
_NEGLIGIBLE = 0.05


def by_scale(amounts: np.ndarray | float, marks: dict[float, float]) -> np.ndarray:
    """For counts, sizes and times: each doubling between two marks adds the same. Beyond the marks it is flat.

    >>> by_scale(np.array([1, 100, 5000]), {10: 1, 1000: 3}).tolist()
    [1.0, 2.0, 3.0]
    """
    return np.interp(np.log(np.maximum(amounts, 1e-9)), np.log(list(marks)), list(marks.values()))


def by_share(shares: np.ndarray | float, marks: dict[float, float]) -> np.ndarray:
    """In straight lines between the marks."""
    return np.asarray(np.interp(shares, list(marks), list(marks.values())))


def severities_of(scores: np.ndarray | float) -> np.ndarray:
    reached = [POINTS[severity] for severity in (LOW, MEDIUM, HIGH)]
    return NOTHING - np.searchsorted(reached, np.round(scores, 3), "right")


def of_row(signals: Signals, row: int) -> Signals:
    return {words: np.asarray(points)[row] if np.ndim(points) else points for words, points in signals.items()}


def listed(signals: Signals) -> list[Signal]:
    """Of one matter: what spoke for it, and then what spoke against it."""
    telling = [Signal(words, round(float(points), 2)) for words, points in signals.items()]
    return sorted((each for each in telling if abs(each.points) >= _NEGLIGIBLE), key=lambda each: -each.points)
