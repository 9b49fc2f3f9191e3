"""Which features a sensor measures, and when that changes."""

from dataclasses import dataclass, field

import numpy as np

from detector.analysers.window.memory import Memory
from detector.flows.vocabulary import FEATURES
from detector.state.sections import Plain
from detector.tuning import TUNING
from detector.windows.table import Windows


@dataclass
class Coverage:
    measured: np.ndarray = field(default_factory=lambda: np.zeros(len(FEATURES), bool))
    since: int = 0
    """The window count at its last large change."""

    @classmethod
    def load(cls, stored: Plain) -> "Coverage":
        return cls(np.isin(FEATURES, stored["features"]), stored["since"])

    def save(self) -> Plain:
        return {"features": [FEATURES[column] for column in np.flatnonzero(self.measured)], "since": self.since}

    def windows_until_change(self, feature_counts: np.ndarray, judged: int) -> int:
        """How many of the next windows come before a large change. That is another extractor, to be learned anew."""
        known = self.measured.sum()
        is_steady = judged + np.arange(len(feature_counts)) >= self.since + TUNING.steady_windows
        is_large = np.abs(feature_counts - known) > TUNING.coverage_change * np.maximum(feature_counts, known)
        is_change = is_steady & is_large
        return int(is_change.argmax()) if is_change.any() else len(feature_counts)

    def gained_in(self, sample: Memory) -> np.ndarray:
        """The features that most of these windows have, and that were thought absent."""
        return (sample.measured().mean(axis=0) > 0.5) & ~self.measured


def count_features(windows: Windows) -> np.ndarray:
    """For each window, those of its fullest flow."""
    absent = np.isnan(windows.flows.values).sum(axis=1, dtype=np.int16)
    return len(FEATURES) - absent[windows.members()].min(axis=1)
