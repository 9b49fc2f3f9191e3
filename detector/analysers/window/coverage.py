"""Which features a sensor measures, and when that changes."""

from dataclasses import dataclass
from itertools import compress

import numpy as np

from detector.analysers.window.memory import Memory
from detector.flows.own_features import RawValues, measured_names
from detector.flows.vocabulary import FEATURES, columns_of
from detector.state.sections import Plain
from detector.tuning import TUNING
from detector.windows.table import Windows


@dataclass
class Coverage:
    measured: frozenset[str] = frozenset()
    since: int = 0
    """The window count at its last large change."""

    @classmethod
    def load(cls, stored: Plain) -> "Coverage":
        return cls(frozenset(stored["features"]), stored["since"])

    def save(self) -> Plain:
        known = [name for name in FEATURES if name in self.measured]
        return {"features": known + sorted(self.measured.difference(known)), "since": self.since}

    def windows_until_change(self, feature_counts: np.ndarray, judged: int) -> int:
        """How many of the next windows come before a large change. That is another extractor, to be learned anew."""
        known = len(self.measured)
        is_steady = judged + np.arange(len(feature_counts)) >= self.since + TUNING.steady_windows
        is_large = np.abs(feature_counts - known) > TUNING.coverage_change * np.maximum(feature_counts, known)
        is_change = is_steady & is_large
        return int(is_change.argmax()) if is_change.any() else len(feature_counts)

    def gained_in(self, sample: Memory) -> frozenset[str]:
        """The features that most of these windows have, and that were thought absent."""
        is_usual = sample.measured().mean(axis=0) > 0.5
        return frozenset(compress((*FEATURES, *sample.own), is_usual)) - self.measured


def features_of(flows: RawValues) -> frozenset[str]:
    """Those that any of these flows has."""
    return frozenset(measured_names(flows.values, flows.own))


def have_all(windows: Memory, features: frozenset[str]) -> np.ndarray:
    """Which of these windows have every one of the features."""
    if not features <= {*FEATURES, *windows.own}:
        return np.zeros(len(windows), bool)
    return np.all(windows.measured()[:, columns_of(features, windows.own)], axis=1)


def count_features(windows: Windows) -> np.ndarray:
    """For each window, those of its fullest flow."""
    absent = np.isnan(windows.flows.values).sum(axis=1, dtype=np.int16)
    return windows.flows.values.shape[1] - absent[windows.members()].min(axis=1)
