"""A window's two scores, and how they come together."""

from dataclasses import dataclass, field, replace

import numpy as np

from detector.analysers.window.methods.thresholds import Scale

_UNIT_DISTANCE = Scale(-1.0, -1.0, 0.0)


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
    novelty_by_flow: np.ndarray | None = None
    """(windows, WINDOW), from a method that says which flows are unusual."""
    of_flows: np.ndarray | None = None
    """(windows, WINDOW) relative scores, from a network that judges flows apart from their window."""
    controls: dict[str, "WindowScores"] = field(default_factory=dict)
    """By track: what the same windows would score with parts of the method left out."""

    @classmethod
    def of_novelty(cls, scores: np.ndarray) -> "WindowScores":
        """From relative scores of windows (n,) or of their flows (n, WINDOW), with no classifier."""
        by_flow = scores if scores.ndim == 2 else None
        by_window = scores if by_flow is None else by_flow.max(axis=1)
        unused = np.full(len(scores), -np.inf, np.float32)
        distance = np.log(by_window.clip(min=np.finfo(np.float32).tiny))
        return cls(unused, distance, _UNIT_DISTANCE, _UNIT_DISTANCE, unused[:, None], by_window, by_flow)

    def __len__(self) -> int:
        return len(self.odds)

    def first(self, count: int) -> "WindowScores":
        arrays = {name: getattr(self, name)[:count] for name in ("odds", "novelty", "by_flow", "by_novelty")}
        return replace(self, **arrays, of_flows=None if self.of_flows is None else self.of_flows[:count])

    def cap_classifier(self, chosen: np.ndarray, highest: float) -> None:
        """In place, for these windows and their flows."""
        for relative in (self.by_flow, self.of_flows):
            if relative is not None:
                relative[chosen] = relative[chosen].clip(max=highest)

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
        if self.of_flows is not None:
            # Novelty flags a window without saying which flows, so it takes the network's word for their order.
            # Flows that the network flags rise to their window's score too, or lesser windows would outrank them.
            final = self.final[:, None]
            highest = self.of_flows.max(axis=1, keepdims=True)
            by_novelty_alone = (highest <= 1) & (self.by_classifier[:, None] <= 1)
            by_both = (self.of_flows > 1) & (self.by_novelty[:, None] > 1)
            rises = (final > np.maximum(highest, 1)) & (by_novelty_alone | by_both)
            return np.where(rises, self.of_flows + (final - highest), self.of_flows).astype(np.float32)
        novelty = self.by_novelty[:, None] if self.novelty_by_flow is None else self.novelty_by_flow
        return combine(self.by_flow, novelty).astype(np.float32)


def combine(by_classifier: np.ndarray, by_novelty: np.ndarray) -> np.ndarray:
    """Either score past its threshold flags a window, and so do both when each comes close."""
    larger = np.maximum(by_classifier, by_novelty)
    smaller = np.minimum(by_classifier, by_novelty)
    return np.where(smaller > 0, np.hypot(larger, smaller), larger)
