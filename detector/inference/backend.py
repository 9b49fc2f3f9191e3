"""What the scorer asks of whatever runs a network. Everything crosses this interface as NumPy arrays."""

from collections.abc import Callable
from typing import Protocol

import numpy as np

ChooseAffine = Callable[[slice, np.ndarray], np.ndarray]
"""From a BatchNorm layer's channels and its input's mean and variance, its scale and shift. Both are (2, channels)."""


class Backend(Protocol):
    """A window's log-odds must not depend on what else is in its batch."""

    @property
    def width(self) -> int:
        """The flows that it judges together: a window's, or 1."""

    @property
    def description(self) -> str:
        """Its device and precision, for the log."""

    def encode(self, scaled: np.ndarray) -> np.ndarray:
        """A row for each flow, which no BatchNorm statistic bears on, so the caller may keep it. It may be the flow."""

    def odds(self, encoded: np.ndarray, members: np.ndarray, affines: np.ndarray, owners: np.ndarray) -> np.ndarray:
        """For the windows `members` (n, width) of these flows, each with the BatchNorm `affines[owners]`.

        That is (n,), or from a context network (n, 2 + WINDOW).
        """

    def family_logits(self, windows: np.ndarray, affine: np.ndarray) -> np.ndarray:
        """(n, WINDOW, 1 + families) for scaled `windows`. Only a context network has them."""

    def observe(self, windows: np.ndarray, choose: ChooseAffine) -> np.ndarray:
        """The log-odds of scaled `windows` as one batch, with each layer's affine chosen from that layer's input."""
