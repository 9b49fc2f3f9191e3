"""A window's two scores, and how they come together."""

from dataclasses import dataclass, replace

import numpy as np

from detector.analysers.window.methods.thresholds import Scale


@dataclass(frozen=True)
class WindowScores:
    """Of some windows. A relative score is about 0 for a typical benign window, and above 1 is flagged."""

    odds: np.ndarray
    """The classifier's log-odds of an attack."""
    novelty: np.ndarray
    """The logarithm of the distance from the baseline."""
    classifier_scale: Scale
    novelty_scale: Scale
    by_flow: np.ndarray
    """The classifier's relative score for each flow of each window: (windows, 1) where they share the window's."""
    by_novelty: np.ndarray
    """Relative."""

    def first(self, count: int) -> "WindowScores":
        arrays = {name: getattr(self, name)[:count] for name in ("odds", "novelty", "by_flow", "by_novelty")}
        return replace(self, **arrays)

    @property
    def by_classifier(self) -> np.ndarray:
        return self.by_flow.max(axis=1)

    @property
    def parts(self) -> np.ndarray:
        return np.stack([self.by_classifier, self.by_novelty], axis=1).astype(np.float32)

    @property
    def final(self) -> np.ndarray:
        return combine(self.by_classifier, self.by_novelty).astype(np.float32)

    @property
    def final_by_flow(self) -> np.ndarray:
        return combine(self.by_flow, self.by_novelty[:, None]).astype(np.float32)


def combine(by_classifier: np.ndarray, by_novelty: np.ndarray) -> np.ndarray:
    """Either score past its threshold flags a window, and so do both when each comes close."""
    larger = np.maximum(by_classifier, by_novelty)
    smaller = np.minimum(by_classifier, by_novelty)
    return np.where(smaller > 0, np.hypot(larger, smaller), larger)
