"""Flows in another order, however many there are."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from detector.flows.batch import HEADER, FlowBatch, as_bytes, rows_of
from detector.flows.labels import LabelledFlows, Labels
from detector.flows.own_features import Own
from producers.reading.sorted_runs import SortedRuns

RUN_FLOWS = 1 << 17  # sorted in memory at once: 35 MB of Zeek's flows, or twice that of CICFlowMeter's
BLOCK_FLOWS = 1 << 12  # a merge holds one block of each run
MOST_RUNS = 128  # in one merge, which then holds as much as four runs
_BATCH_FLOWS = 1 << 14  # about as many as a block of text gives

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
        columns = self.keys, self.headers, self.codes, self.values
        keys, headers, codes, values = (rows_of(each, rows) for each in columns)
        return _Block(keys, headers, codes, values, self.is_measured)

    def widened(self, is_wanted: np.ndarray) -> np.ndarray:
        if np.array_equal(is_wanted, self.is_measured):
            return self.values
        values = np.full((len(self), is_wanted.sum()), np.nan, np.float32)
        values[:, self.is_measured[is_wanted]] = self.values
        return values


class SortedFlows:
    """It reads `batches` once, and can then be played any number of times. Equal keys come in no set order."""

    def __init__(self, batches: Iterable[LabelledFlows], keys: Keys) -> None:
        self.count = 0
        self._families: dict[str, int] = {}
        self._own: Own = ()
        blocks = (self._packed(batch, keys) for batch in batches)
        self._runs = SortedRuns(blocks, RUN_FLOWS, BLOCK_FLOWS, MOST_RUNS)

    def __iter__(self) -> Iterator[LabelledFlows]:
        for block in self._runs.blocks(_BATCH_FLOWS):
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
