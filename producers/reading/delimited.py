"""CSV with any separator, and Zeek's tab-separated logs."""

import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from itertools import chain

import numpy as np
import pyarrow as pa
import pyarrow.csv

from detector.errors import InputError
from producers.dialects.dialect import Dialect
from producers.dialects.user_columns import UserColumns
from producers.reading import refusals
from producers.reading.cells import cells_of, missing_header, separator_of, unique_names
from producers.reading.lines import Lines
from producers.reading.numbers import decimal_mark
from producers.reading.report import ReadReport
from producers.reading.rows import MOST_COLUMNS, NO_VALUE, Rows

HEADER_WITHIN_LINES = 50
_SAMPLED_LINES = 200
_SEARCHED_LINES = 2000  # for a first decimal or thousands mark. Later ones get a warning
_SUMMARY_LINES = 3
_FILLER = b' \t\r\n,;|"'
_IS_FILLER = np.isin(np.arange(256), list(_FILLER))
_TOTAL = re.compile(rb"(grand )?(totals?|sum):?\s*[,;|\t]", re.IGNORECASE)
_MAY_BEGIN_TOTAL = np.isin(np.arange(256), list(b"GgSsTt"))
_TELLING_WORD = re.compile(r"[a-zA-Z]\w\w")
_BOM = b"\xef\xbb\xbf"


@dataclass(frozen=True)
class DelimitedLayout:
    dialect: Dialect
    columns: list[str]
    separator: str
    header: bytes
    header_line: int
    """0 when the file has no header."""
    decimal: str
    spaces_as_tabs: bool
    """IoT-23 appends its labels to Zeek's columns with three spaces."""
    own: UserColumns
    header_word: bytes
    """One that any later header of the same extractor holds too."""

    def split(self, lines: Lines) -> Iterator[tuple["DelimitedLayout", Lines]]:
        layout = self
        first = 0
        for found in re.finditer(re.escape(self.header_word), lines.data) if self.header else ():
            index = int(np.searchsorted(lines.ends, found.start(), side="right"))
            line = lines.line(index).removeprefix(_BOM)
            if line == layout.header or lines.numbers[index] <= layout.header_line:
                continue
            if (later := _layout_at(lines, index, self.own, "")) and later.dialect.name == self.dialect.name:
                yield layout, lines.between(first, index)
                layout = replace(later, decimal=self.decimal)
                first = index
        yield layout, lines.between(first, len(lines))

    def data_lines(self, lines: Lines, report: ReadReport) -> Lines:
        first, second = lines.byte_at(0), lines.byte_at(1)
        above = lines.numbers <= self.header_line
        # Only lines that begin suspiciously cost any Python.
        suspect = (_IS_FILLER[first] & _IS_FILLER[second]) | (first == ord("#")) | (first == _BOM[0])
        suspect |= _MAY_BEGIN_TOTAL[first]
        if self.header:
            suspect |= (first == self.header[0]) & (second == (self.header + b"\n")[1])
        dropped = np.flatnonzero(above).tolist()
        for index in np.flatnonzero(suspect & ~above).tolist():
            line = lines.line(index).removeprefix(_BOM)
            if not line.strip(_FILLER):
                report.skip("empty row", [lines.numbers[index]])
            elif line == self.header and not line.startswith(b"#"):
                report.skip("repeated header", [lines.numbers[index]])
            elif _TOTAL.match(line):
                report.skip("a spreadsheet's total", [lines.numbers[index]])
            elif line == self.dialect.summary.encode():
                summary = range(index, min(index + _SUMMARY_LINES, len(lines)))
                report.skip("a summary", lines.numbers[summary])
                dropped += summary
            elif not line.startswith(b"#"):
                continue
            dropped.append(index)
        return lines.without(dropped)

    def parse(self, lines: Lines, numbers: Collection[str], texts: Collection[str], report: ReadReport) -> Rows:
        as_text = dict.fromkeys(texts, pa.binary())
        try:
            table = self._read(lines, dict.fromkeys(numbers, pa.float64()) | as_text)
            if len(table) == len(lines):
                return Rows(table, lines.numbers)
        except pa.ArrowInvalid:
            pass  # some line is at fault: find it, and keep the rest
        lines = self._well_formed(lines, report)
        return Rows(self._read(lines, dict.fromkeys(numbers, pa.binary()) | as_text), lines.numbers)

    def _read(self, lines: Lines, types: dict[str, pa.DataType]) -> pa.Table:
        if not len(lines):
            return pa.schema(types).empty_table()
        return pyarrow.csv.read_csv(
            pa.BufferReader(self._tabbed(lines.data)),
            pyarrow.csv.ReadOptions(column_names=self.columns, block_size=max(len(lines.data) // 2 + 1, 1 << 20)),
            pyarrow.csv.ParseOptions(delimiter=self.separator),
            pyarrow.csv.ConvertOptions(
                column_types=types,
                include_columns=list(types),
                include_missing_columns=True,  # after a later header
                null_values=NO_VALUE,
                decimal_point=self.decimal,
            ),
        )

    def _tabbed(self, data: bytes) -> bytes:
        if self.header.startswith(b"#fields\t"):  # Zeek quotes nothing, and a client chooses its own user agent
            data = data.replace(b'"', rb"\x22")
        return data.replace(b"   ", b"\t") if self.spaces_as_tabs else data

    def _well_formed(self, lines: Lines, report: ReadReport) -> Lines:
        faulty = []
        for index in range(len(lines)):
            cells = cells_of(self._tabbed(lines.line(index)), self.separator)
            if cells is None:
                report.skip("broken quoting", [lines.numbers[index]])
            elif len(cells) != len(self.columns):
                reason = "row cut short" if len(cells) < len(self.columns) else "row too long"
                report.skip(reason, [lines.numbers[index]], f"{len(cells)} of {len(self.columns)} columns")
            else:
                continue
            faulty.append(index)
        return lines.without(faulty)


def find_layout(head: Lines, path: str, own: UserColumns) -> DelimitedLayout:
    """The layout of the file that begins with `head`: the first line that some dialect knows is the header."""
    searched = range(min(len(head), HEADER_WITHIN_LINES))
    for index in searched:
        if layout := _layout_at(head, index, own, path):
            return layout
    raise refusals.of_lines(path, [head.line(index) for index in searched], own)


def _layout_at(lines: Lines, index: int, own: UserColumns, path: str) -> DelimitedLayout | None:
    """If that line is a known header, or the first row of a known table without one."""
    line = lines.line(index).removeprefix(_BOM)
    separator = separator_of(line)
    if line.count(separator.encode()) >= MOST_COLUMNS:
        raise InputError(f"{path}: line {index + 1} has more than the limit of {MOST_COLUMNS} columns")
    is_zeek = line.startswith(b"#fields")
    cells = cells_of(line.replace(b"   ", b"\t") if is_zeek else line, separator) or []
    supplied = missing_header(line, cells, own)
    names = list(supplied) or (cells[1:] if is_zeek else cells)
    columns = unique_names(names)
    if not (dialect := own.recognise(columns)):
        return None
    numeric = dialect.feature_columns(columns) | dialect.own_columns(columns)
    places = [columns.index(column) for column in numeric.values()]
    first_row = index if supplied else index + 1
    return DelimitedLayout(
        dialect=dialect,
        columns=columns,
        separator=separator,
        header=b"" if supplied else line,
        header_line=int(lines.numbers[index]) - bool(supplied),
        decimal=_decimal_mark(lines, first_row, separator, columns, dialect, path),
        spaces_as_tabs=is_zeek and b"   " in line,
        own=own,
        header_word=b"#fields" if is_zeek else _header_word(line, names, places),
    )


def _decimal_mark(lines: Lines, first_row: int, separator: str, columns: list[str], dialect: Dialect, path: str) -> str:
    numeric = dialect.feature_columns(columns) | dialect.own_columns(columns)
    counts = {column for name, column in numeric.items() if name in dialect.whole_counts}
    cells: dict[str, list[str]] = {column: [] for column in numeric.values()}
    places = {column: columns.index(column) for column in cells}
    # Spreadsheets write no spaces between cells. In their files, the first number of four digits may come late.
    most = _SEARCHED_LINES if counts and separator != " " else _SAMPLED_LINES
    has_mark = False
    for index in range(min(len(lines) - first_row, most)):
        if has_mark and index >= _SAMPLED_LINES:
            break
        if len(row := cells_of(lines.line(first_row + index), separator) or []) == len(columns):
            for column, place in places.items():
                cells[column].append(row[place].strip())
                has_mark |= "." in row[place] or "," in row[place]
    return decimal_mark(chain.from_iterable(cells.values()), [cells[column] for column in counts], path)


def _header_word(line: bytes, names: list[str], numeric_places: list[int]) -> bytes:
    """Each line that holds it is examined, so a user's column named `7` or `x` will not do."""
    for candidates in ([names[at] for at in numeric_places], names):
        words = [name.strip() for name in candidates if _TELLING_WORD.search(name)]
        if words:
            return max(words, key=len).encode()
    return line


def row_shape(line: bytes, own: UserColumns) -> tuple:
    """The same for all rows of one table that needs no header, and for headers alike. Empty for other lines."""
    separator = separator_of(line)
    cells = cells_of(line.rstrip(b"\r\n"), separator) or []
    if supplied := missing_header(line, cells, own):
        return separator, *supplied
    return (line,) if len(cells) < MOST_COLUMNS and own.recognise(unique_names(cells)) else ()
