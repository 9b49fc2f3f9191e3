"""A file as a table: its format and dialect told from its content, its rows read block by block."""

import re
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from itertools import chain

import numpy as np
import pyarrow as pa
import pyarrow.parquet

from detector.errors import InputError, UnrelatedFileError
from producers.dialects.dialect import Dialect
from producers.dialects.user_columns import NO_COLUMNS, UserColumns
from producers.reading import captures, delimited, json_lines, nfcapd, refusals
from producers.reading.ahead import read_ahead
from producers.reading.cells import unique_names
from producers.reading.json_events import events_in, looks_like_json
from producers.reading.lines import LONGEST_LINE_BYTES, Lines, line_blocks, lines_of
from producers.reading.report import ReadReport
from producers.reading.rows import MOST_COLUMNS, Rows, TextLayout
from producers.reading.sources import Source

_MOST_DOCUMENT_BYTES = 256 << 20  # it is parsed whole, which takes about eight times as much memory
# A list, an indented object, a wrapper of many records, or values that follow one another without a newline.
_DOCUMENT = re.compile(
    rb'\s*(\[\s*\{|\{[ \t\r]*\n|\{\s*"(records|results|entries|took|_scroll_id|pit_id|messageType)"|\{[^\n]*\}\{")'
)
_LOG_NAME = re.compile(rb"^#path\t(\S+)", re.MULTILINE)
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
    log_name = ""
    """As a Zeek log's own header gives it."""
    unseen_columns: frozenset[str] = frozenset()
    """Those that a sensor's events may have, though the first ones do not."""

    @abstractmethod
    def rows(self, numbers: Collection[str], texts: Collection[str], report: ReadReport) -> Iterator[Rows]:
        """One pass over the columns asked for."""

    @abstractmethod
    def count_rows(self) -> int:
        """The rows that are not empty, found without parsing them."""


def open_table(source: Source, own: UserColumns = NO_COLUMNS) -> Table:
    head = source.head(4096)
    if head.startswith(captures.MAGIC):
        return MemoryTable(captures.flows_in(source), source.path)
    if head.startswith(nfcapd.MAGIC):
        return TextTable(nfcapd.printed(source), NO_COLUMNS)
    if _DOCUMENT.match(head.removeprefix(b"\xef\xbb\xbf")):
        return JsonDocumentTable(source, own)
    return ParquetTable(source, own) if head.startswith(b"PAR1") else TextTable(source, own)


def find_text_layout(head: Lines, path: str, own: UserColumns) -> TextLayout:
    text = head.data.removeprefix(b"\xef\xbb\xbf").lstrip()
    if not text:
        raise InputError(f"{path}: the file is empty")
    if looks_like_json(text):
        return json_lines.find_layout(head, path, own)
    if not json_lines.holds_events(head, own):
        return delimited.find_layout(head, path, own)
    try:
        return json_lines.find_layout(head, path, own)
    except UnrelatedFileError:
        with suppress(InputError):  # a table may have key=value in a cell or a title
            return delimited.find_layout(head, path, own)
        raise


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
    def __init__(self, source: Source, own: UserColumns) -> None:
        self._source = source
        blocks = text_blocks(source.chunks(), source.path)
        head = next(blocks)
        if len(head.data) < LONGEST_LINE_BYTES:  # so the file ends here, and its last line may have had no newline
            head = lines_of(head.data + next(blocks, lines_of(b"")).data)
        self._layout = find_text_layout(head, source.path, own)
        super().__init__(source.path, self._layout.dialect, self._layout.columns, self._layout.decimal)
        if isinstance(self._layout, json_lines.JsonLayout):
            self.unseen_columns = self._layout.unseen_columns
        if named := _LOG_NAME.search(head.data, endpos=1024):
            self.log_name = named[1].decode(errors="replace")

    def rows(self, numbers: Collection[str], texts: Collection[str], report: ReadReport) -> Iterator[Rows]:
        return (layout.parse(lines, numbers, texts, report) for layout, lines in self.data_lines(report))

    def count_rows(self) -> int:
        return sum(len(lines) for _, lines in self.data_lines(ReadReport()))

    def data_lines(self, report: ReadReport) -> Iterator[tuple[TextLayout, Lines]]:
        layout = self._layout
        for block in read_ahead(text_blocks(self._source.chunks(), self.path)):
            for layout, lines in layout.split(block):  # noqa: B020  (the last layout holds for the next block)
                yield layout, layout.data_lines(lines, report)


class JsonDocumentTable(Table):
    """One JSON value that holds all the flows, as nfdump, gcloud and Azure write."""

    def __init__(self, source: Source, own: UserColumns) -> None:
        self._source = source
        self._own = own
        self._layout = json_lines.layout_of(self.events(), source.path, own)
        super().__init__(source.path, self._layout.dialect, self._layout.columns)
        self.unseen_columns = self._layout.unseen_columns

    def rows(self, numbers: Collection[str], texts: Collection[str], report: ReadReport) -> Iterator[Rows]:
        events = self.events()
        for start in range(0, len(events), _BATCH_ROWS):
            table = self._layout.table(events[start : start + _BATCH_ROWS], [*numbers, *texts])
            yield Rows(table, start + 1 + np.arange(len(table)))

    def count_rows(self) -> int:
        return len(self.events())

    def events(self) -> list[dict]:
        path = self._source.path
        if len(text := self._source.head(_MOST_DOCUMENT_BYTES + 1)) > _MOST_DOCUMENT_BYTES:
            raise InputError(f"{path}: is one JSON value of over {_MOST_DOCUMENT_BYTES:,} bytes; save it as JSON lines")
        # One such value may be on each line, and a line that is cut must not cost the others.
        events = events_in([text], self._own).each or events_in(text.splitlines(), self._own).each
        if not events:
            raise InputError(f"{path}: is neither JSON lines nor one whole JSON value with flows; is it cut?")
        return events


class _TypedTable(Table):
    """A table whose columns have types of their own."""

    def __init__(self, path: str, schema: pa.Schema, own: UserColumns) -> None:
        names = _flattened(schema.empty_table()).column_names
        if len(names) > MOST_COLUMNS:
            raise InputError(f"{path}: has more than the limit of {MOST_COLUMNS} columns")
        columns = unique_names(names)
        if not (dialect := own.recognise(columns)):
            raise refusals.of_columns(path, names, own)
        super().__init__(path, dialect, columns)

    def _numbered(self, batches: Iterable[pa.RecordBatch], wanted: list[str]) -> Iterator[Rows]:
        first = 1
        for batch in batches:
            table = _flattened(pa.Table.from_batches([batch])).rename_columns(self.columns)
            yield Rows(table.select(wanted), np.arange(first, first + len(batch)))
            first += len(batch)


def _flattened(table: pa.Table) -> pa.Table:
    """The field `ip` of a nested column `source` becomes the column `source.ip`."""
    while any(map(pa.types.is_struct, table.schema.types)):
        table = table.flatten()
    return table


class ParquetTable(_TypedTable):
    def __init__(self, source: Source, own: UserColumns) -> None:
        self._source = source
        with self._open() as file:
            self._count: int = file.metadata.num_rows
            super().__init__(source.path, file.schema_arrow, own)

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

    def __init__(self, table: pa.Table, name: str, own: UserColumns = NO_COLUMNS) -> None:
        super().__init__(name, table.schema, own)
        self._table = table

    def rows(self, numbers: Collection[str], texts: Collection[str], report: ReadReport) -> Iterator[Rows]:
        return self._numbered(self._table.to_batches(_BATCH_ROWS), [*numbers, *texts])

    def count_rows(self) -> int:
        return len(self._table)
