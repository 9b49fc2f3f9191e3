"""What counts as normal on a sensor: a baseline for novelty, and where benign windows lie on both scores."""

from dataclasses import asdict, dataclass

import numpy as np

from detector.analysers.window.methods.novelty import Baseline
from detector.analysers.window.methods.scores import combine
from detector.analysers.window.methods.thresholds import Scale
from detector.state.sections import Plain


@dataclass(frozen=True)
class Reading:
    """Some windows, as both scores read them."""

    flow_odds: np.ndarray
    """The classifier's log-odds: (windows, 1), or from a per-flow network (windows, WINDOW)."""
    means: np.ndarray
    """(windows, features), by the baseline scaler."""
    lengths: np.ndarray

    @property
    def odds(self) -> np.ndarray:
        return self.flow_odds.max(axis=1)

    def __getitem__(self, chosen: np.ndarray) -> "Reading":
        return Reading(self.flow_odds[chosen], self.means[chosen], self.lengths[chosen])


@dataclass(frozen=True)
class Normal:
    baseline: Baseline
    novelty: Scale
    classifier: Scale
    is_local: bool = False
    """It comes from this sensor's own windows, and not from the training traffic."""

    @classmethod
    def load(cls, stored: Plain) -> "Normal":
        baseline = Baseline(stored["mean"], stored["covariance"], stored["used"])
        return cls(baseline, Scale(**stored["novelty"]), Scale(**stored["classifier"]), stored["is_local"])

    def save(self) -> Plain:
        """Its columns are the model's own, so it is loaded only under the same model."""
        return {
            "mean": self.baseline.mean,
            "covariance": self.baseline.covariance,
            "used": self.baseline.used,
            "novelty": asdict(self.novelty),
            "classifier": asdict(self.classifier),
            "is_local": self.is_local,
        }

    def novelty_of(self, windows: Reading) -> np.ndarray:
        return self.baseline.novelty(windows.means, windows.lengths)

    def unusualness(self, windows: Reading) -> np.ndarray:
        """By both scores and these thresholds, whatever the user chose to alert on. Above 1 is unusual."""
        return combine(self.classifier.relative(windows.odds), self.novelty.relative(self.novelty_of(windows)))
