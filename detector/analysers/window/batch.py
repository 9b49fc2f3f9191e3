"""Windows as a method sees them."""

from functools import cached_property

import numpy as np

from detector.analysers.window.memory import Memory
from detector.analysers.window.methods.gaussian import window_means
from detector.flows.own_features import Own
from detector.flows.scaler import Scaler
from detector.flows.vocabulary import COLUMN, PORT
from detector.windows.table import WINDOW, Windows


class WindowBatch:
    """Windows of one sensor, oldest first. What a method reads from it is a copy or read-only."""

    def __init__(
        self,
        flows: np.ndarray,
        members: np.ndarray,
        lengths: np.ndarray,
        scaler: Scaler,
        table: Windows | None = None,
        own: Own = (),
    ) -> None:
        """Windows overlap, so they are rows `members` (n, WINDOW) of raw `flows`, whose last columns are `own`."""
        self.flows = _read_only(flows)
        self.members = _read_only(members)
        self.lengths = _read_only(lengths)
        """Each window's flows. One with under 32 repeats them until it is full."""
        self._scaler = scaler
        self._table = table
        self._own = own
        self._scaled: dict[Scaler, np.ndarray] = {}

    @classmethod
    def of(cls, windows: Windows | Memory, scaler: Scaler) -> "WindowBatch":
        """`scaler` is the checkpoint's baseline scaler."""
        if isinstance(windows, Windows):
            table = windows.flows
            return cls(table.values, windows.members(), windows.spans["length"], scaler, windows, table.own)
        flows = windows.values.reshape(-1, windows.values.shape[2])
        return cls(flows, np.arange(len(flows)).reshape(-1, WINDOW), windows.lengths, scaler, own=windows.own)

    def __len__(self) -> int:
        return len(self.lengths)

    def __getitem__(self, chosen: slice | np.ndarray) -> "WindowBatch":
        part = WindowBatch(self.flows, self.members[chosen], self.lengths[chosen], self._scaler, self._table, self._own)
        part._scaled = self._scaled
        return part

    @property
    def features(self) -> tuple[str, ...]:
        """The names of the last axis of `values`, `scaled` and `means`: all that the training flows measured."""
        return self._scaler.features

    @property
    def values(self) -> np.ndarray:
        """(n, 32, features) in real units. NaN where the sensor does not measure a feature."""
        return self._scaler.select(self.flows, self._own)[self.members]

    @property
    def scaled(self) -> np.ndarray:
        """(n, 32, features): signed logarithms, standardised as in training. 0 where a feature is not measured."""
        return self.flows_by(self._scaler)[self.members]

    @cached_property
    def means(self) -> np.ndarray:
        """(n, features): each window's mean of `scaled`, clipped so that one freak flow cannot move it far."""
        return _read_only(window_means(self.flows_by(self._scaler), self.members))

    @property
    def ports(self) -> np.ndarray:
        """(n, 32) destination ports. NaN where unknown."""
        return self.flows[self.members, COLUMN[PORT]]

    @property
    def headers(self) -> np.ndarray | None:
        """(n, 32) records of addresses, ports and times. None for remembered windows, which keep no addresses."""
        return self._table.flows.headers[self.members] if self._table else None

    def flows_by(self, scaler: Scaler) -> np.ndarray:
        """`flows`, scaled once for all who ask."""
        if scaler not in self._scaled:
            self._scaled[scaler] = scaler.scale(self.flows, self._own)
        return self._scaled[scaler]


def _read_only(array: np.ndarray) -> np.ndarray:
    view = array.view()
    view.flags.writeable = False
    return view
