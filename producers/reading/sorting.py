"""An external merge sort of flows: sorted runs wait in a temporary file, so memory does not grow with the input."""

import os
import pickle
import tempfile
import weakref
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import IO

import numpy as np
import pyarrow as pa

from detector.errors import InputError
from detector.flows.batch import HEADER, FlowBatch, as_bytes
from detector.flows.labels import LabelledFlows, Labels
from detector.flows.own_features import Own

RUN_FLOWS = 1 << 17  # sorted in memory at once: 35 MB of Zeek's flows, or twice that of CICFlowMeter's
BLOCK_FLOWS = 1 << 12  # a merge holds one block of each run
MOST_RUNS = 128  # in one merge, which then holds as much as four runs
_BATCH_FLOWS = 1 << 14  # about as many as a block of text gives
_CODEC = "lz4"

Keys = Callable[[FlowBatch], Sequence[np.ndarray]]
"""Whole numbers from 0 up to sort by, the one that counts most first."""


@dataclass(frozen=True)
class _Block:
    """Flows with their keys, and without the features that none of them has."""

    keys: np.ndarray
    headers: np.ndarray
    codes: np.ndarray
    values: np.ndarray
    is_measured: np.ndarray
    """For each of a flow's features, whether `values` has a column for it."""

    @classmethod
    def join(cls, blocks: Sequence["_Block"]) -> "_Block":
        if len(blocks) == 1:
            return blocks[0]
        is_measured = np.any([block.is_measured for block in blocks], axis=0)
        return cls(
            np.concatenate([block.keys for block in blocks]),
            np.concatenate([block.headers for block in blocks]),
            np.concatenate([block.codes for block in blocks]),
            np.concatenate([block.widened(is_measured) for block in blocks]),
            is_measured,
        )

    def __len__(self) -> int:
        return len(self.keys)

    def __getitem__(self, rows: slice | np.ndarray) -> "_Block":
        return _Block(self.keys[rows], self.headers[rows], self.codes[rows], self.values[rows], self.is_measured)

    def sorted(self) -> "_Block":
        return self if (self.keys[:-1] <= self.keys[1:]).all() else self[np.argsort(self.keys, kind="stable")]

    def widened(self, is_wanted: np.ndarray) -> np.ndarray:
        if np.array_equal(is_wanted, self.is_measured):
            return self.values
        values = np.full((len(self), is_wanted.sum()), np.nan, np.float32)
        values[:, self.is_measured[is_wanted]] = self.values
        return values


@dataclass(frozen=True)
class _Stored:
    offset: int
    size: int
    unpacked_size: int


class SortedFlows:
    """It reads `batches` once, and can then be played any number of times. Equal keys come in no set order."""

    def __init__(self, batches: Iterable[LabelledFlows], keys: Keys) -> None:
        self.count = 0
        self._families: dict[str, int] = {}
        self._own: Own = ()
        self._spool: IO[bytes] | None = None
        self._runs: list[list[_Stored]] = []
        self._last_run: list[_Block] = []
        """It stays in memory, so a small input never touches the disk."""
        for run in _regrouped((self._packed(batch, keys) for batch in batches), RUN_FLOWS):
            if len(run) == RUN_FLOWS:
                self._runs.append(self._stored([run.sorted()]))
            else:
                self._last_run = [run.sorted()]
        while len(self._runs) > MOST_RUNS:
            longer = self._stored(_merged(map(self._loaded, self._runs[:MOST_RUNS])))
            self._runs = [*self._runs[MOST_RUNS:], longer]

    def __iter__(self) -> Iterator[LabelledFlows]:
        merged = _merged([*map(self._loaded, self._runs), iter(self._last_run)])
        for block in _regrouped(merged, _BATCH_FLOWS):
            values = block.widened(np.ones_like(block.is_measured))
            # Copies, since those who play flows alter them in place.
            values = values.copy() if values is block.values else values
            flows = FlowBatch("", block.headers.copy().view(HEADER), values, self._own)
            yield LabelledFlows(flows, Labels(block.codes.copy(), tuple(self._families)))

    def _packed(self, batch: LabelledFlows, keys: Keys) -> _Block:
        flows = batch.flows
        self.count += len(flows)
        self._own = flows.own
        numbers = np.stack([each.astype(np.uint64) for each in keys(flows)], axis=1)
        as_text = numbers.astype(">u8").view(f"S{numbers.itemsize * numbers.shape[1]}")[:, 0]  # which sorts alike
        is_measured = flows.measured()
        values = flows.values.compress(is_measured, axis=1)
        return _Block(as_text, as_bytes(flows.headers), batch.labels.recoded(self._families), values, is_measured)

    def _stored(self, blocks: Iterable[_Block]) -> list[_Stored]:
        run = []
        try:
            if self._spool is None:
                self._spool = tempfile.TemporaryFile(prefix="driftgate-")  # noqa: SIM115  (it lives as long as self)
                weakref.finalize(self, self._spool.close)
            for block in _regrouped(blocks, BLOCK_FLOWS):
                unpacked = pickle.dumps(block, pickle.HIGHEST_PROTOCOL)  # the file has no name, so only we write it
                offset = self._spool.tell()
                run.append(_Stored(offset, self._spool.write(pa.compress(unpacked, _CODEC)), len(unpacked)))
            self._spool.flush()
        except OSError as error:
            raise InputError(
                f"cannot sort the flows in {tempfile.gettempdir()}: {error.strerror}; "
                "set TMPDIR to a folder with room for about as much as the input"
            ) from error
        return run

    def _loaded(self, run: list[_Stored]) -> Iterator[_Block]:
        assert self._spool
        for stored in run:
            packed = os.pread(self._spool.fileno(), stored.size, stored.offset)
            yield pickle.loads(pa.decompress(packed, stored.unpacked_size, _CODEC))


def _merged(runs: Iterable[Iterator[_Block]]) -> Iterator[_Block]:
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
        yield _Block.join(ready).sorted()


def _regrouped(blocks: Iterable[_Block], size: int) -> Iterator[_Block]:
    """Into blocks of just that size, and a shorter last one."""
    held: list[_Block] = []
    room = size
    for block in blocks:
        while len(block) >= room:
            full = _Block.join([*held, block[:room]])
            block = block[room:]
            held = []
            room = size
            yield full
        if len(block):
            held.append(block)
            room -= len(block)
    if held:
        yield _Block.join(held)
