"""Names by key and time, in bounded room."""

from itertools import repeat

import numpy as np

from detector.state.sections import Plain
from detector.state.tables import Groups, Ledger

ENTRY = np.dtype(
    [
        ("key", "<u8"),
        ("client", "<u8"),  # a digest of the host whose share of the room it takes
        ("time_us", "<i8"),
        ("until_us", "<i8"),  # it names flows that begin up to then
        ("is_used", "?"),
        ("previous", "<i4"),  # the row of the key's entry before this one, or -1
    ]
)
_MOST_STEPS = 16  # back through the entries of all keys at once. The few keys that have more are then searched singly


class Book:
    """A key keeps its earlier entries, so a flow gets the name of its own time, however far the names have run on."""

    def __init__(self) -> None:
        self._entries = Ledger(ENTRY)
        self._names: list[str] = []
        self._latest: dict[int, int] = {}

    def __len__(self) -> int:
        return len(self._entries)

    @property
    def entries(self) -> np.ndarray:
        """A view."""
        return self._entries.records

    def add(self, entries: np.ndarray, names: list[str]) -> None:
        if not len(entries):
            return
        groups = Groups.by(entries["key"])
        rows = len(self) + groups.order
        entries["previous"][groups.order] = groups.previous(rows, self._latest_rows(groups.keys))
        self._latest.update(zip(groups.keys.tolist(), rows[groups.lasts].tolist(), strict=True))
        self._entries.add(entries)
        self._names += names

    def find(self, keys: np.ndarray, times_us: np.ndarray) -> np.ndarray:
        """The row of each key's last entry up to that time, or -1."""
        rows = self._latest_rows(keys)
        entries = self.entries
        looking = np.flatnonzero(rows >= 0)
        for _ in range(_MOST_STEPS):
            looking = looking[entries["time_us"][rows[looking]] > times_us[looking]]
            if not len(looking):
                return rows
            rows[looking] = entries["previous"][rows[looking]]
            looking = looking[rows[looking] >= 0]
        for key in np.unique(keys[looking]):
            asking = looking[keys[looking] == key]
            own = np.flatnonzero(entries["key"] == key)
            earliest_from_here = np.minimum.accumulate(entries["time_us"][own][::-1])[::-1]
            rows[asking] = np.append(-1, own)[np.searchsorted(earliest_from_here, times_us[asking], "right")]
        return rows

    def names_at(self, rows: np.ndarray) -> list[str]:
        return list(map(self._names.__getitem__, rows.tolist()))

    def is_latest(self) -> np.ndarray:
        is_latest = np.ones(len(self) + 1, bool)  # the last stands for no entry, -1
        is_latest[self.entries["previous"]] = False
        return is_latest[:-1]

    def shrink(self, most: int, is_precious: np.ndarray) -> np.ndarray:
        """Each client keeps its newest entries, and apart from them its newest precious ones. Returns those that went.

        The client that has the most loses first, so a flood of names costs only its sender.
        """
        groups = Groups.by(self.entries["client"] + is_precious)
        ages = np.empty(len(self), np.int64)
        ages[groups.order] = np.repeat(groups.lasts, groups.sizes) - np.arange(len(self))
        order = np.lexsort((-np.arange(len(self)), ~is_precious, ages))
        kept = np.sort(order[:most])
        self._fill(self.entries[kept], self.names_at(kept))
        return order[most:]

    def save(self) -> Plain:
        return {"entries": self.entries, "names": self._names}

    def load(self, stored: Plain) -> None:
        self._entries.load(stored["entries"])
        self._fill(self.entries.copy(), stored["names"])

    def _fill(self, entries: np.ndarray, names: list[str]) -> None:
        self._entries.keep(slice(0))
        self._names = []
        self._latest = {}
        self.add(entries, names)

    def _latest_rows(self, keys: np.ndarray) -> np.ndarray:
        return np.fromiter(map(self._latest.get, keys.tolist(), repeat(-1)), np.int64, len(keys))
