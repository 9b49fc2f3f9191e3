"""What a policy is: a way to choose a sensor's BatchNorm statistics, an array (2, channels) of means and variances."""

from dataclasses import dataclass

import numpy as np

from detector.inference.scorer import Scorer
from detector.state.sections import Plain


@dataclass(frozen=True)
class Evidence:
    """What a policy may learn from when a block of windows ends. Windows are scaled, (n, WINDOW, features)."""

    statistics: np.ndarray
    """Those in use until now."""
    sample: np.ndarray
    """Taken evenly from the block, attacks included. Empty after a model swap."""
    block_windows: int
    presumed_benign: np.ndarray
    anchor: np.ndarray | None = None
    """What the policy's `anchor` last gave for this sensor."""


class Policy:
    """Keeps the training statistics. One object serves all sensors, so it must hold no state of its own."""

    own_block = 0
    """If set, windows wait until there are this many, and are normalised by `of_own_block`."""
    needs_clean_memory = False
    """While the first presumed-benign windows may hold an attack, it is not asked, and the trained statistics stay."""

    def anchor(self, scorer: Scorer, warm_up: np.ndarray) -> np.ndarray:
        """Statistics to stay near, from the first presumed-benign windows of an unfamiliar or changed sensor."""
        return scorer.trained_statistics

    def update(self, scorer: Scorer, evidence: Evidence) -> np.ndarray:
        """The statistics for the next block."""
        return evidence.statistics

    def of_own_block(self, scorer: Scorer, windows: np.ndarray) -> np.ndarray:
        return scorer.observe(windows, lambda _, seen: seen)[0] if len(windows) > 1 else scorer.trained_statistics


class StatefulPolicy(Policy):
    """Sees every window, a block at a time, and keeps state for each sensor. That state is in the snapshot.

    It may also learn the layers' weights and biases: `scorer.trained_parameters` has them, and `scorer.tuner` gives
    their gradients.
    """

    own_block = 64

    def start(self, scorer: Scorer) -> Plain:
        """A new sensor's state: NumPy arrays and numbers. A model swap starts it again."""
        return {}

    def step(self, scorer: Scorer, state: Plain, windows: np.ndarray) -> np.ndarray:
        """Learn from scaled `windows` by changing `state`, and return what they are to be scored with.

        That is statistics (2, channels), or those with weights and biases below them (4, channels).
        """
        raise NotImplementedError
