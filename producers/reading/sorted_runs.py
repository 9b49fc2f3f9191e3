"""An external merge sort: sorted runs wait in a temporary file, so memory does not grow with the input."""

import os
import pickle
import tempfile
import weakref
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import IO, Generic, Protocol, Self, TypeVar

import numpy as np
import pyarrow as pa

from detector.errors import InputError

_CODEC = "lz4"


class Keyed(Protocol):
    """Some records, each with the key to sort it by."""

    @property
    def keys(self) -> np.ndarray: ...

    @classmethod
    def join(cls, blocks: Sequence[Self]) -> Self: ...

    def __len__(self) -> int: ...

    def __getitem__(self, rows: slice | np.ndarray) -> Self: ...


Block = TypeVar("Block", bound=Keyed)


@dataclass(frozen=True)
class _Stored:
    offset: int
    size: int
    unpacked_size: int


class SortedRuns(Generic[Block]):
    """It reads `blocks` once, and can then be played any number of times. Equal keys come in no set order."""

    def __init__(self, blocks: Iterable[Block], run_size: int, block_size: int, most_runs: int) -> None:
        """It sorts `run_size` records in memory at once. A merge holds `block_size` of each of `most_runs`."""
        self.count = 0
        self._block_size = block_size
        self._spool: IO[bytes] | None = None
        self._runs: list[list[_Stored]] = []
        self._last_run: list[Block] = []
        """It stays in memory, so a small input never touches the disk."""
        for run in _regrouped(blocks, run_size):
            self.count += len(run)
            if len(run) == run_size:
                self._runs.append(self._stored([_sorted(run)]))
            else:
                self._last_run = [_sorted(run)]
        while len(self._runs) > most_runs:
            longer = self._stored(_merged(map(self._loaded, self._runs[:most_runs])))
            self._runs = [*self._runs[most_runs:], longer]

    def blocks(self, size: int) -> Iterator[Block]:
        return _regrouped(_merged([*map(self._loaded, self._runs), iter(self._last_run)]), size)

    def _stored(self, blocks: Iterable[Block]) -> list[_Stored]:
        run = []
        try:
            if self._spool is None:
                self._spool = tempfile.TemporaryFile(prefix="driftgate-")  # noqa: SIM115  (it lives as long as self)
                weakref.finalize(self, self._spool.close)
            for block in _regrouped(blocks, self._block_size):
                unpacked = pickle.dumps(block, pickle.HIGHEST_PROTOCOL)  # the file has no name, so only we write it
                offset = self._spool.tell()
                run.append(_Stored(offset, self._spool.write(pa.compress(unpacked, _CODEC)), len(unpacked)))
            self._spool.flush()
        except OSError as error:
            raise InputError(
                f"cannot sort the input in {tempfile.gettempdir()}: {error.strerror}; "
                "set TMPDIR to a folder with room for about as much as the input"
            ) from error
        return run

    def _loaded(self, run: list[_Stored]) -> Iterator[Block]:
        assert self._spool
        for stored in run:
            packed = os.pread(self._spool.fileno(), stored.size, stored.offset)
            yield pickle.loads(pa.decompress(packed, stored.unpacked_size, _CODEC))


def _sorted(block: Block) -> Block:
    return block if (block.keys[:-1] <= block.keys[1:]).all() else block[np.argsort(block.keys, kind="stable")]


def _merged(runs: Iterable[Iterator[Block]]) -> Iterator[Block]:
    """No block that is still to be read holds a key below the least of the last keys in hand."""
    in_hand = {run: block for run in runs if (block := next(run, None))}
    while in_hand:
        safe_key = min(block.keys[-1] for block in in_hand.values())
        ready = []
        for run, block in list(in_hand.items()):
            if not (count := int(block.keys.searchsorted(safe_key, side="right"))):
                continue
            ready.append(block[:count])
            if rest := block[count:] or next(run, None):
                in_hand[run] = rest
            else:
                del in_hand[run]
        yield _sorted(ready[0].join(ready))


def _regrouped(blocks: Iterable[Block], size: int) -> Iterator[Block]:
    """Into blocks of just that size, and a shorter last one."""
    held: list[Block] = []
    room = size
    for block in blocks:
        while len(block) >= room:
            full = block.join([*held, block[:room]])
            block = block[room:]
            held = []
            room = size
            yield full
        if len(block):
            held.append(block)
            room -= len(block)
    if held:
        yield held[0].join(held)
