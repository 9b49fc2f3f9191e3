"""Growing tables of records, and grouping by key, with no Python work for each record."""

from dataclasses import dataclass

import numpy as np

from detector.flows.batch import as_bytes, rows_of
from detector.state.columns import load_records

_WORTH_SORTING = 1024  # keys to look for


def chosen(records: np.ndarray, rows: np.ndarray | slice) -> np.ndarray:
    """`records[rows]`, several times as fast."""
    return rows_of(as_bytes(records), rows).view(records.dtype)


class Ledger:
    """Records in the order in which they were added."""

    def __init__(self, layout: np.dtype) -> None:
        self._room = np.zeros(0, layout)
        self._filled = 0

    def __len__(self) -> int:
        return self._filled

    @property
    def records(self) -> np.ndarray:
        """A view."""
        return self._room[: self._filled]

    def add(self, records: np.ndarray) -> None:
        filled = self._filled + len(records)
        if filled > len(self._room):
            larger = np.empty(filled + filled // 2, self._room.dtype)
            as_bytes(larger)[: self._filled] = as_bytes(self.records)
            self._room = larger
        as_bytes(self._room)[self._filled : filled] = as_bytes(records)
        self._filled = filled

    def put(self, rows: np.ndarray, records: np.ndarray) -> None:
        as_bytes(self._room).put(rows, as_bytes(records))

    def keep(self, rows: np.ndarray | slice) -> None:
        kept = np.arange(self._filled)[rows]
        room = np.empty(len(kept) + len(kept) // 2, self._room.dtype)
        as_bytes(self.records).take(kept, out=as_bytes(room)[: len(kept)], mode="clip")  # "raise" would copy twice
        self._room = room
        self._filled = len(kept)

    def load(self, stored: np.ndarray) -> None:
        self._filled = 0
        self.add(load_records(stored, self._room.dtype))


class Table(Ledger):
    """Records with a field `key` that no two share."""

    _keys: np.ndarray
    """Sorted."""
    _rows: np.ndarray

    def __init__(self, layout: np.dtype) -> None:
        super().__init__(layout)
        self._index()

    def find(self, keys: np.ndarray) -> np.ndarray:
        """Each key's row, or -1."""
        if not len(self):
            return np.full(len(keys), -1)
        if len(keys) < _WORTH_SORTING:
            places = self._keys.searchsorted(keys)
        else:  # neighbouring searches then read the same memory
            order = np.argsort(keys)
            places = np.empty_like(order)
            places[order] = self._keys.searchsorted(keys[order])
        np.minimum(places, len(self) - 1, out=places)
        return np.where(self._keys[places] == keys, self._rows[places], -1)

    def values(self, keys: np.ndarray, field: str) -> np.ndarray:
        """Zero for a key that is not there."""
        rows = self.find(keys)
        found = np.zeros(len(keys), self.records.dtype[field])
        found[rows >= 0] = self.records[field][rows[rows >= 0]]
        return found

    def rows_for(self, keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The rows of sorted, different keys, and which of them had to be added."""
        rows = self.find(keys)
        is_new = rows < 0
        if is_new.any():
            added = np.zeros(is_new.sum(), self.records.dtype)
            added["key"] = keys[is_new]
            rows[is_new] = len(self) + np.arange(len(added))
            places = np.searchsorted(self._keys, keys[is_new])
            self._keys = np.insert(self._keys, places, keys[is_new])
            self._rows = np.insert(self._rows, places, rows[is_new])
            self.add(added)
        return rows, is_new

    def keep(self, rows: np.ndarray | slice) -> None:
        super().keep(rows)
        self._index()

    def load(self, stored: np.ndarray) -> None:
        super().load(stored)
        self._index()

    def _index(self) -> None:
        self._rows = np.argsort(self.records["key"])
        self._keys = self.records["key"][self._rows]


def count_alike(values: np.ndarray, weights: np.ndarray | None = None) -> np.ndarray:
    """For each value, how many there are of it, or how much they weigh together."""
    _, places = np.unique(values, return_inverse=True)
    return np.bincount(places, weights)[places]


def best_within(merits: np.ndarray, most: int) -> np.ndarray:
    """Which records to keep. Over `most`, a quarter goes at once, so that this is seldom needed."""
    is_kept = np.ones(len(merits), bool)
    if len(merits) > most:
        is_kept[np.argsort(-merits, kind="stable")[most * 3 // 4 :]] = False
    return is_kept


@dataclass(frozen=True)
class Groups:
    """Rows lined up key after key. Within a key they keep their order."""

    order: np.ndarray
    keys: np.ndarray
    """The different ones, sorted."""
    firsts: np.ndarray
    """Where each key begins in the line."""
    sizes: np.ndarray

    @classmethod
    def by(cls, keys: np.ndarray) -> "Groups":
        order = np.argsort(keys)
        lined_up = keys[order]
        is_first = np.append(len(keys) > 0, lined_up[1:] != lined_up[:-1])[: len(keys)]
        firsts = np.flatnonzero(is_first)
        # Two sorts that use vector instructions take a third as long as one stable sort.
        order = np.sort(np.cumsum(is_first) * len(keys) + order) % max(len(keys), 1)
        return cls(order, lined_up[firsts], firsts, np.append(firsts[1:], len(keys))[: len(firsts)] - firsts)

    @property
    def first_rows(self) -> np.ndarray:
        """Where each key first came."""
        return self.order[self.firsts]

    @property
    def lasts(self) -> np.ndarray:
        return self.firsts + self.sizes - 1

    def sums(self, lined_up: np.ndarray) -> np.ndarray:
        return np.add.reduceat(lined_up, self.firsts, dtype=np.int64 if lined_up.dtype.kind in "bi" else np.float64)

    def previous(self, lined_up: np.ndarray, before_first: np.ndarray) -> np.ndarray:
        """Each row's predecessor within its key."""
        shifted = np.concatenate([lined_up[-1:], lined_up[:-1]])
        shifted[self.firsts] = before_first
        return shifted
