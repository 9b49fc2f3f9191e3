"""Invented meters: ways in which another sensor might measure the same flows.

None scales times, cuts flows short or adds a service. Those changes are kept out of training, to test with.
"""

from collections.abc import Sequence
from functools import cache

import numpy as np

_WORDS = [
    *("fwd", "bwd", "iat", "flag", "len", "win", "header", "rate", "active", "idle", "bulk", "subflow"),
    *("std", "min", "max", "pkt", "byte", "size", "count"),
]
_MOST_FAULTS = 3


class Meters:
    def __init__(self, names: Sequence[str], draw: np.random.Generator) -> None:
        self._names = tuple(names)
        self._draw = draw

    def alter(self, values: np.ndarray) -> None:
        """Makes raw `values` (flows, names) what a new meter, with a few faults, would have given."""
        faults = (self._zero, self._omit, self._add_overhead, self._round_off, self._lose_packets, self._blur)
        for fault in self._draw.choice(len(faults), self._draw.integers(1, _MOST_FAULTS + 1)):
            faults[fault](values, self.columns())

    def columns(self) -> np.ndarray:
        """Those with one word in their names, or any few."""
        chosen = _named(self._names, _WORDS[self._draw.integers(len(_WORDS))])
        if len(chosen) and self._draw.random() < 0.8:
            return chosen
        return np.flatnonzero(self._draw.random(len(self._names)) < self._draw.uniform(0, 0.6))

    def _zero(self, values: np.ndarray, columns: np.ndarray) -> None:
        values[:, columns] = 0

    def _omit(self, values: np.ndarray, columns: np.ndarray) -> None:
        values[:, columns] = np.nan

    def _add_overhead(self, values: np.ndarray, columns: np.ndarray) -> None:
        values[:, columns] += 10 ** self._draw.uniform(0.5, 2.5)

    def _round_off(self, values: np.ndarray, columns: np.ndarray) -> None:
        step = 10 ** self._draw.uniform(0, 4)
        values[:, columns] = np.floor(values[:, columns] / step) * step

    def _lose_packets(self, values: np.ndarray, columns: np.ndarray) -> None:
        """In some flows, and not in others, there was nothing to measure."""
        values[np.ix_(self._draw.random(len(values)) < self._draw.uniform(0.1, 0.7), columns)] = 0

    def _blur(self, values: np.ndarray, columns: np.ndarray) -> None:
        values[:, columns] *= self._draw.lognormal(0, self._draw.uniform(0.1, 1), (len(values), 1))


@cache
def _named(names: tuple[str, ...], word: str) -> np.ndarray:
    return np.flatnonzero([word in name for name in names])
