"""The name records of one file, and of all a sensor's files in time order."""

import hashlib
import logging
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from detector.names.batch import NameBatch
from producers.names.parsing import names_in_events, names_in_lines, names_in_rows, wanted_columns
from producers.reading.mapping import ReadOptions
from producers.reading.report import IDLE, ReadReport
from producers.reading.sorted_runs import SortedRuns
from producers.reading.sources import Source
from producers.reading.tables import JsonDocumentTable, Table, TextTable

log = logging.getLogger(__name__)

_RUN_RECORDS = 1 << 17  # sorted in memory at once: about 50 MB
_BLOCK_RECORDS = 1 << 11  # a merge holds one block of each run
_MOST_RUNS = 128
_BATCH_RECORDS = 1 << 13  # they are sent ahead of their flows, and a detector must have room for them


class NameFile:
    """A name log, or a file of flows that has name records among them."""

    has_clock = True

    def __init__(self, table: Table, options: ReadOptions, source: Source | None = None) -> None:
        self.source = source
        self.path = table.path
        self.name = source.name if source else table.path
        self.dialect = table.dialect
        self.report = ReadReport()
        self._table = table
        self._options = options

    def batches(self) -> Iterator[NameBatch]:
        """In the file's own order, each record with its line as its row."""
        self.report = ReadReport()
        return filter(len, self._read())

    def warn_of_skipped_rows(self) -> None:
        for summary in self.report.skip_summaries(but=IDLE) + self.report.warnings:
            log.warning("%s: %s", self.path, summary)

    def _read(self) -> Iterator[NameBatch]:
        table = self._table
        if isinstance(table, TextTable):
            for layout, lines in table.data_lines(ReadReport()):
                yield names_in_lines(layout, lines, self._options, self.report)
        elif isinstance(table, JsonDocumentTable):
            events = table.events()
            yield names_in_events(events, 1 + np.arange(len(events)), self._options, self.report)
        else:
            for rows in table.rows((), wanted_columns(table.columns), self.report):
                yield names_in_rows(rows, table.columns, self._options, self.report)


@dataclass(frozen=True)
class _Block:
    keys: np.ndarray
    records: NameBatch

    @classmethod
    def of(cls, records: NameBatch) -> "_Block":
        """By time, and within one moment a lookup first."""
        return cls(records.times_us * 8 + records.details["event"], records)

    @classmethod
    def join(cls, blocks: Sequence["_Block"]) -> "_Block":
        return cls(np.concatenate([each.keys for each in blocks]), NameBatch.join([each.records for each in blocks]))

    def __len__(self) -> int:
        return len(self.keys)

    def __getitem__(self, rows: slice | np.ndarray) -> "_Block":
        return _Block(self.keys[rows], self.records[rows])


class NameSet:
    """A sensor's files. They are read once, when first asked for."""

    def __init__(self, files: Sequence[NameFile]) -> None:
        self.files = sorted(files, key=lambda file: file.path)

    def __len__(self) -> int:
        return self._sorted.count

    def batches(self, sensor: str) -> Iterator[NameBatch]:
        """By time, and numbered in that order. Their source digests the first, so saving them anew changes no id."""
        source = b""
        row = 0
        for block in self._sorted.blocks(_BATCH_RECORDS):
            records = block.records
            headers = records.headers.copy()
            source = source or source_of(records)
            headers["source"] = source
            headers["row"] = row + np.arange(len(records))
            row += len(records)
            yield NameBatch(sensor, headers, records.details.copy(), records.names, records.texts)

    @cached_property
    def _sorted(self) -> SortedRuns[_Block]:
        blocks = (_Block.of(records) for file in self.files for records in file.batches())
        return SortedRuns(blocks, _RUN_RECORDS, _BLOCK_RECORDS, _MOST_RUNS)


def source_of(records: NameBatch, salt: str = "") -> bytes:
    first = records.headers[0][["time_us", "src_ip", "src_port", "dst_ip"]].tolist()
    return b"names-" + hashlib.sha256(f"{salt} {first} {records.names[0]}".encode()).hexdigest()[:16].encode()
