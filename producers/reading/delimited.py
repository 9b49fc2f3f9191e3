"""CSV with any separator, and Zeek's tab-separated logs."""

import csv
import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.csv

from detector.errors import InputError, UnrelatedFileError
from detector.flows.addresses import is_ip, parse_address
from producers.dialects import DIALECTS
from producers.dialects.dialect import Dialect, normalise
from producers.dialects.user_columns import UserColumns
from producers.reading.lines import Lines
from producers.reading.numbers import decimal_mark
from producers.reading.report import ReadReport
from producers.reading.rows import MOST_COLUMNS, NO_VALUE, Rows

HEADER_WITHIN_LINES = 50
_SAMPLED_LINES = 200
_SUMMARY_LINES = 3
_SEPARATORS = ",;\t|"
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
        return data.replace(b"   ", b"\t") if self.spaces_as_tabs else data

    def _well_formed(self, lines: Lines, report: ReadReport) -> Lines:
        faulty = []
        for index in range(len(lines)):
            cells = _cells(self._tabbed(lines.line(index)), self.separator)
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
    lines = [head.line(index) for index in searched]
    widest = max((_cells(line, _separator_of(line)) or [] for line in lines), key=len, default=[])
    if not own.written.order and any(map(is_ip, map(parse_address, widest))):
        raise UnrelatedFileError(
            f"{path}: has no header, so its {len(widest)} columns cannot be told apart; "
            "keep the header (zeek-cut -c), or give their `order` with --columns FILE.toml"
        )
    raise unrecognised(path, widest, own)


def _layout_at(lines: Lines, index: int, own: UserColumns, path: str) -> DelimitedLayout | None:
    """If that line is a known header, or the first row of a known table without one."""
    line = lines.line(index).removeprefix(_BOM)
    separator = _separator_of(line)
    if line.count(separator.encode()) >= MOST_COLUMNS:
        raise InputError(f"{path}: line {index + 1} has more than the limit of {MOST_COLUMNS} columns")
    is_zeek = line.startswith(b"#fields")
    cells = _cells(line.replace(b"   ", b"\t") if is_zeek else line, separator) or []
    supplied = _missing_header(line, cells, own)
    names = list(supplied) or (cells[1:] if is_zeek else cells)
    columns = unique_names(names)
    if not (dialect := own.recognise(columns)):
        return None
    numeric = dialect.feature_columns(columns) | dialect.own_columns(columns)
    places = [columns.index(column) for column in numeric.values()]
    first_row = index if supplied else index + 1
    sample = range(first_row, min(len(lines), first_row + _SAMPLED_LINES))
    rows = [row for each in sample if len(row := _cells(lines.line(each), separator) or []) == len(columns)]
    return DelimitedLayout(
        dialect=dialect,
        columns=columns,
        separator=separator,
        header=b"" if supplied else line,
        header_line=int(lines.numbers[index]) - bool(supplied),
        decimal=decimal_mark((row[place].strip() for row in rows for place in places), path),
        spaces_as_tabs=is_zeek and b"   " in line,
        own=own,
        header_word=b"#fields" if is_zeek else _header_word(line, names, places),
    )


def _header_word(line: bytes, names: list[str], numeric_places: list[int]) -> bytes:
    """Each line that holds it is examined, so a user's column named `7` or `x` will not do."""
    for candidates in ([names[at] for at in numeric_places], names):
        words = [name.strip() for name in candidates if _TELLING_WORD.search(name)]
        if words:
            return max(words, key=len).encode()
    return line


def row_shape(line: bytes, own: UserColumns) -> tuple:
    """The same for all rows of one table that needs no header, and for headers alike. Empty for other lines."""
    separator = _separator_of(line)
    cells = _cells(line.rstrip(b"\r\n"), separator) or []
    if supplied := _missing_header(line, cells, own):
        return separator, *supplied
    return (line,) if len(cells) < MOST_COLUMNS and own.recognise(unique_names(cells)) else ()


def _separator_of(line: bytes) -> str:
    """Spaces separate only where nothing else does, as in AWS's logs."""
    separator = max(_SEPARATORS, key=lambda each: line.count(each.encode()))
    return separator if separator.encode() in line else " "


def unrecognised(path: str, columns: list[str], own: UserColumns) -> InputError:
    shown = ", ".join(repr(column.strip()[:30]) for column in columns[:5]) + (", ..." if len(columns) > 5 else "")
    if missing := own.missing_from(unique_names(columns)):
        return UnrelatedFileError(f"{path}: lacks the column {missing[0]!r}, which --columns names; it has {shown}")
    return UnrelatedFileError(
        f"{path}: holds no flows that driftgate knows: its columns ({shown}) fill 0 of the 46 slots; "
        "map them with --columns FILE.toml, or name them there as your own [features], as docs/inputs.md shows"
    )


def unique_names(names: list[str]) -> list[str]:
    """Normalised names. The second of two alike, such as CICFlowMeter's `Fwd Header Length`, is set aside."""
    normalised = [normalise(name) for name in names]
    return [name if name and normalised.index(name) == at else f"_{at}" for at, name in enumerate(normalised)]


def _missing_header(line: bytes, cells: list[str], own: UserColumns) -> tuple[str, ...]:
    """The columns of a row that needs no header above it."""
    if order := own.written.order:
        is_row = len(cells) == len(order) and unique_names(cells) != unique_names(order) and not line.startswith(b"#")
        return tuple(order) if is_row else ()
    for dialect in DIALECTS:
        if cells and len(cells) == len(dialect.header_row) and re.match(dialect.bare_line.encode(), line):
            return dialect.header_row
    return ()


def _cells(line: bytes, separator: str) -> list[str] | None:
    if re.search(rb"\r.", line):  # Arrow would end the row there
        return None
    try:
        return next(csv.reader([line.decode(errors="replace")], delimiter=separator, strict=True), [])
    except csv.Error:
        return None
