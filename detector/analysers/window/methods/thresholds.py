"""Thresholds from a false-alarm budget and the scores of benign windows."""

from dataclasses import dataclass, replace
from statistics import NormalDist

import numpy as np

from detector.models.manifest import Tail, Thresholds
from detector.settings import DEFAULT_BUDGET
from detector.tuning import TUNING

_SHARES = np.geomspace(1e-6, 0.5, 40)
_FEWEST_IN_TAIL = 5  # scores beyond a quantile, for it to count as measured
_HIGH_SHARE = 0.1  # the highest quantile that a memory of 256 windows gives reliably


def fit_tail(scores: np.ndarray) -> Tail:
    """Measured as far as the sample reaches, and extended from there as an exponential."""
    reach = min(_FEWEST_IN_TAIL / len(scores), 0.1)
    median, edge = np.quantile(scores, [0.5, 1 - reach])
    extended = edge + (edge - median) * np.log(reach / _SHARES) / np.log(0.5 / reach)
    values = np.where(reach <= _SHARES, np.quantile(scores, 1 - _SHARES), extended)
    return Tail(tuple(_SHARES.tolist()), tuple(values.tolist()))


@dataclass(frozen=True)
class Scale:
    """Where one score's benign windows lie."""

    typical: float
    high: float
    """A tenth of them exceed it."""
    threshold: float

    def following(self, recent: "Scale", furthest: float) -> "Scale":
        """Raised to the threshold of `recent` benign windows, but by no more than `furthest`."""
        return self.raised(float(np.clip(recent.threshold - self.threshold, 0, furthest)))

    def raised(self, rise: float) -> "Scale":
        return Scale(self.typical + rise, self.high + rise, self.threshold + rise)

    def widened(self, factor: float) -> "Scale":
        """With its threshold so many times as far from the typical."""
        return self.at(self.typical + factor * (self.threshold - self.typical))

    def at(self, threshold: float | None) -> "Scale":
        return self if threshold is None else replace(self, threshold=threshold)

    def relative(self, scores: np.ndarray) -> np.ndarray:
        """About 0 for a typical benign window, and 1 at the threshold."""
        return 1 + (scores - self.threshold) / max(self.threshold - self.typical, TUNING.narrowest_scale)


def novelty_scale(benign: Tail | np.ndarray, share: float) -> Scale:
    """A log distance is near normal. Only its bulk is used: traffic that passes for benign has attacks in its tail."""
    typical, high = _bulk(benign)
    reach = NormalDist().inv_cdf(share) / NormalDist().inv_cdf(_HIGH_SHARE)
    return Scale(typical, high, typical + (high - typical) * reach * TUNING.novelty_margin)


def trained_classifier_scale(thresholds: Thresholds, share: float) -> Scale:
    """Validation windows are few and alike, so their tail is too short. It is stretched to the trained threshold."""
    typical, high = _bulk(thresholds.classifier_tail)
    stretched = high + (thresholds.classifier - high) * _depth(share) / _depth(DEFAULT_BUDGET / 2)
    return Scale(typical, high, max(stretched, thresholds.classifier_tail.exceeded_by(share)))


def local_classifier_scale(benign_odds: np.ndarray, share: float, narrowest: float) -> Scale:
    """Log-odds have an exponential tail, which a short and quiet memory understates."""
    typical, high = _bulk(benign_odds)
    slope = max((high - typical) / -_depth(0.5), narrowest / _depth(DEFAULT_BUDGET / 2))
    return Scale(typical, high, high + slope * _depth(share))


def flow_scale(benign: Tail, share: float) -> Scale:
    """Flows are many, so their tail is measured."""
    return Scale(*_bulk(benign), benign.exceeded_by(share))


def _depth(share: float) -> float:
    return float(np.log(_HIGH_SHARE / share))


def _bulk(benign: Tail | np.ndarray) -> tuple[float, float]:
    if isinstance(benign, Tail):
        return benign.exceeded_by(0.5), benign.exceeded_by(_HIGH_SHARE)
    typical, high = np.quantile(benign, [0.5, 1 - _HIGH_SHARE]).tolist()
    return typical, high
