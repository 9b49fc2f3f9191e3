"""Thresholds from a false-alarm budget and the scores of benign windows."""

from dataclasses import dataclass, replace

import numpy as np

from detector.models.manifest import Tail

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


@dataclass(frozen=True)
class Scale:
    """Where one score's benign windows lie."""

    typical: float
    high: float
    """A tenth of them exceed it."""
    threshold: float

    @classmethod
    def of_tail(cls, tail: Tail, share: float) -> "Scale":
        return cls(tail.exceeded_by(0.5), tail.exceeded_by(0.1), tail.exceeded_by(share))

    @classmethod
    def of_memory(cls, scores: np.ndarray, share: float) -> "Scale":
        typical, high = np.quantile(scores, [0.5, 0.9])
        return cls(float(typical), float(high), extrapolated(scores, share))

    def following(self, scores: np.ndarray, furthest: float) -> "Scale":
        """Raised by as much as presumed-benign `scores` have risen, but no more than `furthest`."""
        rise = float(np.clip(np.quantile(scores, 0.9) - self.high, 0, furthest))
        return Scale(self.typical + rise, self.high + rise, self.threshold + rise)

    def at(self, threshold: float) -> "Scale":
        return replace(self, threshold=threshold)

    def relative(self, scores: np.ndarray) -> np.ndarray:
        """About 0 for a typical benign window, and 1 at the threshold."""
        return 1 + (scores - self.threshold) / max(self.threshold - self.typical, 0.25)
