"""Thresholds from a false-alarm budget and the scores of benign windows."""

import numpy as np

from detector.models.manifest import Tail

DEFAULT_BUDGET = 0.005
_SHARES = np.geomspace(1e-6, 0.5, 40)
_FEWEST_IN_TAIL = 5


def fit_tail(scores: np.ndarray) -> Tail:
    """Measured as far as the sample reaches, and extended from there as an exponential."""
    reach = min(_FEWEST_IN_TAIL / len(scores), 0.1)
    median, edge = np.quantile(scores, [0.5, 1 - reach])
    extended = edge + (edge - median) * np.log(reach / _SHARES) / np.log(0.5 / reach)
    values = np.where(reach <= _SHARES, np.quantile(scores, 1 - _SHARES), extended)
    return Tail(tuple(_SHARES.tolist()), tuple(values.tolist()))


def extrapolated(scores: np.ndarray, share: float) -> float:
    """The score that `share` of benign windows would exceed, from the bulk of `scores` alone.

    A memory of presumed-benign windows lacks the true tail, and up to a tenth of it may be attacks.
    """
    median, high = np.quantile(scores, [0.5, 0.9])
    return float(high + (high - median) * np.log(0.1 / share) / np.log(5))
