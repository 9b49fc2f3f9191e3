"""Keeps what the per-flow layers made of a sensor's recent flows.

With windows by host, each micro-batch brings the last 28 flows of every active host once more.
"""

import numpy as np

from detector.inference.backend import Backend

_MOST_FLOWS = 1 << 17  # 24 MB, which reaches a window back for 4,000 equally busy hosts
_NO_POSITION = -1


class EncodedFlows:
    """A ring, by each flow's position in its stream. A flow that has dropped out of it is encoded again."""

    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        self._positions = np.zeros(0, np.int64)
        self._rows = np.zeros((0, 0), np.float32)

    def of(self, positions: np.ndarray, scaled: np.ndarray) -> np.ndarray:
        self._make_room(*scaled.shape)
        slots = positions % len(self._positions)
        encoded = self._rows.take(slots, axis=0)
        new = np.flatnonzero(self._positions[slots] != positions)
        encoded[new] = self._backend.encode(scaled.take(new, axis=0))
        self._positions[slots[new]] = positions[new]
        kept = new[self._positions[slots[new]] == positions[new]]  # of two that share a slot, one has it
        self._rows[slots[kept]] = encoded.take(kept, axis=0)
        return encoded

    def _make_room(self, flows: int, features: int) -> None:
        """For twice the largest batch, so that a quiet sensor holds little."""
        size = min(2 << flows.bit_length(), _MOST_FLOWS)
        if size > len(self._positions):
            self._positions = np.full(size, _NO_POSITION)
            self._rows = np.zeros((size, features), np.float32)
