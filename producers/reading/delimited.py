"""CSV with any separator, and Zeek's tab-separated logs."""

import csv
import ipaddress
import re
from collections.abc import Collection
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.csv

from detector.errors import InputError, UnrelatedFileError
from producers.dialects import DIALECTS, recognise
from producers.dialects.dialect import Dialect, normalise
from producers.reading.lines import Lines
from producers.reading.numbers import decimal_mark
from producers.reading.report import ReadReport
from producers.reading.rows import MOST_COLUMNS, NO_VALUE, Rows

HEADER_WITHIN_LINES = 50
_SAMPLED_LINES = 200
_SEPARATORS = ",;\t|"
_FILLER = b' \t\r\n,;|"'
_IS_FILLER = np.isin(np.arange(256), list(_FILLER))
_TOTAL = re.compile(rb"(grand )?(totals?|sum):?\s*[,;|\t]", re.IGNORECASE)
_MAY_BEGIN_TOTAL = np.isin(np.arange(256), list(b"GgSsTt"))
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

    def data_lines(self, lines: Lines, report: ReadReport) -> Lines:
        first, second = lines.byte_at(0), lines.byte_at(1)
        above = lines.numbers <= self.header_line
        # Only lines that begin suspiciously cost any Python.
        suspect = (_IS_FILLER[first] & _IS_FILLER[second]) | (first == ord("#")) | (first == _BOM[0])
        suspect |= _MAY_BEGIN_TOTAL[first]
        if self.header:
            suspect |= (first == self.header[0]) & (second == self.header[1])
        dropped = np.flatnonzero(above).tolist()
        for index in np.flatnonzero(suspect & ~above).tolist():
            line = lines.line(index).removeprefix(_BOM)
            if not line.strip(_FILLER):
                report.skip("empty row", [lines.numbers[index]])
            elif line == self.header and not line.startswith(b"#"):
                report.skip("repeated header", [lines.numbers[index]])
            elif _TOTAL.match(line):
                report.skip("a spreadsheet's total", [lines.numbers[index]])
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
                column_types=types, include_columns=list(types), null_values=NO_VALUE, decimal_point=self.decimal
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


def find_layout(head: Lines, path: str) -> DelimitedLayout:
    """The layout of the file that begins with `head`: the first line that some dialect knows is the header."""
    widest: list[str] = []
    for index in range(min(len(head), HEADER_WITHIN_LINES)):
        line = head.line(index).removeprefix(_BOM)
        separator = max(_SEPARATORS, key=lambda each: line.count(each.encode()))
        if line.count(separator.encode()) >= MOST_COLUMNS:
            raise InputError(f"{path}: line {index + 1} has more than the limit of {MOST_COLUMNS} columns")
        is_zeek = line.startswith(b"#fields")
        cells = _cells(line.replace(b"   ", b"\t") if is_zeek else line, separator) or []
        names = cells[1:] if is_zeek else cells
        header, header_line = line, index + 1
        if supplied := _missing_header(cells):
            names, header, header_line = list(supplied), b"", index
        columns = unique_names(names)
        if dialect := recognise(columns):
            features = dialect.feature_columns(columns).values()
            places = [columns.index(column) for column in features]
            sample = range(header_line, min(len(head), header_line + _SAMPLED_LINES))
            rows = [row for each in sample if len(row := _cells(head.line(each), separator) or []) == len(columns)]
            decimal = decimal_mark((row[place].strip() for row in rows for place in places), path)
            return DelimitedLayout(
                dialect, columns, separator, header, header_line, decimal, is_zeek and b"   " in line
            )
        widest = max(widest, names, key=len)
    raise unrecognised(path, widest)


def unrecognised(path: str, columns: list[str]) -> InputError:
    shown = ", ".join(repr(column.strip()[:30]) for column in columns[:5]) + (", ..." if len(columns) > 5 else "")
    return UnrelatedFileError(
        f"{path}: holds no flows that driftgate knows: its columns ({shown}) fill 0 of the 46 slots; "
        "docs/inputs.md lists the extractors and the canonical names"
    )


def unique_names(names: list[str]) -> list[str]:
    """Normalised names. The second of two alike, such as CICFlowMeter's `Fwd Header Length`, is set aside."""
    normalised = [normalise(name) for name in names]
    return [name if name and normalised.index(name) == at else f"_{at}" for at, name in enumerate(normalised)]


def _missing_header(cells: list[str]) -> tuple[str, ...]:
    for dialect in DIALECTS:
        if cells and len(cells) == len(dialect.header_row):
            try:
                ipaddress.ip_address(cells[0].strip())
            except ValueError:
                continue
            return dialect.header_row
    return ()


def _cells(line: bytes, separator: str) -> list[str] | None:
    if re.search(rb"\r.", line):  # Arrow would end the row there
        return None
    try:
        return next(csv.reader([line.decode(errors="replace")], delimiter=separator, strict=True), [])
    except csv.Error:
        return None
