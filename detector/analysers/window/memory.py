"""Whole windows kept to learn from. They hold raw values, so they outlive a model swap."""

from dataclasses import dataclass

import numpy as np

from detector.flows.own_features import Own, join_values
from detector.flows.vocabulary import COLUMN, PORT
from detector.state.columns import load_values, save_values, stored_own
from detector.state.sections import Plain
from detector.windows.table import Windows, members


@dataclass(frozen=True)
class Memory:
    values: np.ndarray
    """(n, WINDOW, len(FEATURES) + len(own)), oldest first."""
    lengths: np.ndarray
    flow_ids: np.ndarray
    """(n, WINDOW)."""
    own: Own = ()
    """The user's own features, which are the last columns of `values`."""

    @classmethod
    def empty(cls) -> "Memory":
        return cls.of(Windows.none(""), np.zeros(0, np.int64))

    @classmethod
    def of(cls, windows: Windows, chosen: np.ndarray) -> "Memory":
        rows = members(windows.spans[chosen])
        values = windows.flows.values.take(rows, axis=0)
        return cls(values, windows.spans["length"][chosen], windows.flow_ids[rows], windows.flows.own)

    @classmethod
    def load(cls, stored: Plain) -> "Memory":
        return cls(load_values(stored), stored["lengths"], stored["flow_ids"], stored_own(stored))

    def save(self) -> Plain:
        return {**save_values(self.values, self.own), "lengths": self.lengths, "flow_ids": self.flow_ids}

    def ports(self) -> np.ndarray:
        """(n, WINDOW) destination ports, NaN where unknown."""
        return self.values[:, :, COLUMN[PORT]]

    def measured(self) -> np.ndarray:
        """(n, columns): which features each window has."""
        return ~np.isnan(self.values).all(axis=1)

    def __len__(self) -> int:
        return len(self.lengths)

    def __getitem__(self, chosen: slice | np.ndarray) -> "Memory":
        return Memory(self.values[chosen], self.lengths[chosen], self.flow_ids[chosen], self.own)

    def __add__(self, later: "Memory") -> "Memory":
        if not len(later):
            return self
        values, own = join_values([self, later])
        lengths = np.concatenate([self.lengths, later.lengths])
        return Memory(values, lengths, np.concatenate([self.flow_ids, later.flow_ids]), own)

    def among(self, others: "Memory") -> np.ndarray:
        """Which of these windows `others` holds too. No two windows end on the same flow."""
        return np.isin(self._last_flows(), others._last_flows())

    def _last_flows(self) -> np.ndarray:
        return self.flow_ids[np.arange(len(self)), self.lengths - 1]
