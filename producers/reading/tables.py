"""A file as a table: its format and dialect told from its content, its rows read block by block."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import chain

import numpy as np
import pyarrow as pa
import pyarrow.parquet

from detector.errors import InputError
from producers.dialects import recognise
from producers.dialects.dialect import Dialect
from producers.reading import captures, delimited, json_lines
from producers.reading.lines import Lines, chunks_of, line_blocks
from producers.reading.report import ReadReport
from producers.reading.rows import MOST_COLUMNS, Rows, TextLayout
from producers.reading.sources import Source

_BATCH_ROWS = 8192
_BINARY_FORMATS = {
    captures.MAGIC: "is a packet capture, which cannot be followed; follow the log of Zeek or Suricata",
    (b"\xff\xfe", b"\xfe\xff"): "is UTF-16 text; save it as UTF-8",
    (b"",): "is binary, not CSV, JSON lines or Parquet",
}


@dataclass
class Columns:
    path: str
    dialect: Dialect
    columns: list[str]
    decimal: str = "."


class Table(Columns, ABC):
    @abstractmethod
    def rows(self, numbers: Collection[str], texts: Collection[str], report: ReadReport) -> Iterator[Rows]:
        """One pass over the columns asked for."""

    @abstractmethod
    def count_rows(self) -> int:
        """The rows that are not empty, found without parsing them."""


def open_table(source: Source) -> Table:
    with source.open() as stream:
        magic = stream.read(4)
    if magic in captures.MAGIC:
        return MemoryTable(captures.flows_in(source), source.path)
    return ParquetTable(source) if magic == b"PAR1" else TextTable(source)


def find_text_layout(head: Lines, path: str) -> TextLayout:
    text = head.data.removeprefix(b"\xef\xbb\xbf").lstrip()
    if not text:
        raise InputError(f"{path}: the file is empty")
    return (json_lines if text.startswith((b"{", b"[")) else delimited).find_layout(head, path)


def text_blocks(chunks: Iterable[bytes], path: str) -> Iterator[Lines]:
    """The lines of a text file, after a look at its first bytes."""
    chunks = iter(chunks)
    first = next(chunks, b"")
    if b"\0" in first[:4096]:
        cause = next(cause for prefixes, cause in _BINARY_FORMATS.items() if first.startswith(prefixes))
        raise InputError(f"{path}: {cause}")
    chunks = chain([first.removeprefix(b"\xef\xbb\xbf")], chunks)
    if b"\n" not in first and b"\r" in first[:-1]:  # Excel's "CSV (Macintosh)"
        chunks = (chunk.replace(b"\r", b"\n") for chunk in chunks)
    return line_blocks(chunks, path)


class TextTable(Table):
    def __init__(self, source: Source) -> None:
        self._source, self.path = source, source.path
        with source.open() as stream:
            blocks = text_blocks(chunks_of(stream), self.path)
            head = next(blocks)
            self._layout = find_text_layout(head if len(head) else next(blocks, head), self.path)
        self.dialect, self.columns = self._layout.dialect, self._layout.columns
        self.decimal = getattr(self._layout, "decimal", ".")

    def rows(self, numbers: Collection[str], texts: Collection[str], report: ReadReport) -> Iterator[Rows]:
        return (self._layout.parse(lines, numbers, texts, report) for lines in self._data_lines(report))

    def count_rows(self) -> int:
        return sum(map(len, self._data_lines(ReadReport())))

    def _data_lines(self, report: ReadReport) -> Iterator[Lines]:
        with self._source.open() as stream:
            for lines in text_blocks(chunks_of(stream), self.path):
                yield self._layout.data_lines(lines, report)


class _TypedTable(Table):
    """A table whose columns have types of their own."""

    def __init__(self, path: str, names: list[str]) -> None:
        if len(names) > MOST_COLUMNS:
            raise InputError(f"{path}: has more than the limit of {MOST_COLUMNS} columns")
        self.path, self.columns = path, delimited.unique_names(names)
        dialect = recognise(self.columns)
        if dialect is None:
            raise delimited.unrecognised(path, names)
        self.dialect = dialect

    def _numbered(self, batches: Iterable[pa.RecordBatch], wanted: list[str]) -> Iterator[Rows]:
        first = 1
        for batch in batches:
            table = pa.Table.from_batches([batch]).rename_columns(self.columns)
            yield Rows(table.select(wanted), np.arange(first, first + len(batch)))
            first += len(batch)


class ParquetTable(_TypedTable):
    def __init__(self, source: Source) -> None:
        self._source = source
        with self._open() as file:
            self._count: int = file.metadata.num_rows
            super().__init__(source.path, file.schema_arrow.names)

    def rows(self, numbers: Collection[str], texts: Collection[str], report: ReadReport) -> Iterator[Rows]:
        with self._open() as file:
            yield from self._numbered(file.iter_batches(_BATCH_ROWS), [*numbers, *texts])

    def count_rows(self) -> int:
        return self._count

    @contextmanager
    def _open(self) -> Iterator[pyarrow.parquet.ParquetFile]:
        with self._source.open() as stream:
            try:
                yield pyarrow.parquet.ParquetFile(stream)
            except pa.ArrowException as error:
                raise InputError(f"{self._source.path}: the Parquet file is truncated or corrupt") from error


class MemoryTable(_TypedTable):
    """An Arrow table from a program or from a flow meter."""

    def __init__(self, table: pa.Table, name: str) -> None:
        super().__init__(name, table.column_names)
        self._table = table

    def rows(self, numbers: Collection[str], texts: Collection[str], report: ReadReport) -> Iterator[Rows]:
        return self._numbered(self._table.to_batches(_BATCH_ROWS), [*numbers, *texts])

    def count_rows(self) -> int:
        return len(self._table)
