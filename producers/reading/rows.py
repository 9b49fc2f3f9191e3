"""What every file format hands on: some rows, as Arrow columns under normalised names."""

from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from producers.dialects.dialect import Dialect
from producers.reading.lines import Lines
from producers.reading.report import ReadReport

MOST_COLUMNS = 512
NO_VALUE = ("", "-", "(empty)", "NA", "N/A", "n/a", "#N/A", "null", "NULL", "None", "NaN", "nan", "#NUM!", "#DIV/0!")


@dataclass(frozen=True)
class Rows:
    table: pa.Table
    lines: np.ndarray

    def without(self, skipped: np.ndarray, reason: str, report: ReadReport) -> "Rows":
        if not skipped.any():
            return self
        report.skip(reason, self.lines[skipped])
        return Rows(self.table.filter(~skipped), self.lines[~skipped])


class TextLayout(Protocol):
    """How the lines of one text file divide into columns."""

    @property
    def dialect(self) -> Dialect: ...

    @property
    def columns(self) -> list[str]: ...

    @property
    def decimal(self) -> str: ...

    def split(self, lines: Lines) -> Iterator[tuple["TextLayout", Lines]]:
        """Stretches of these lines, each with its layout. A later header may change the columns."""

    def data_lines(self, lines: Lines, report: ReadReport) -> Lines:
        """Without titles, headers, comments and empty rows."""

    def parse(self, lines: Lines, numbers: Collection[str], texts: Collection[str], report: ReadReport) -> Rows:
        """The columns asked for. A column of `numbers` may come as text where it holds more than plain numbers."""


def distinct_texts(column: pa.ChunkedArray) -> tuple[list[str], np.ndarray]:
    """The different values of `column` as stripped text, and each row's place among them. A null is empty."""
    array = column.combine_chunks()
    if pa.types.is_dictionary(array.type):
        array = array.dictionary_decode()
    encoded = array.dictionary_encode(null_encoding="encode")
    return [_text(value) for value in encoded.dictionary.to_pylist()], encoded.indices.to_numpy()


def map_texts(column: pa.ChunkedArray, convert: Callable[[str], Any], dtype: Any) -> np.ndarray:
    """`convert` applied to every cell, at the cost of one call for each different value."""
    texts, places = distinct_texts(column)
    return np.array([convert(text) for text in texts], dtype)[places]


def is_empty(column: pa.ChunkedArray) -> np.ndarray:
    if pa.types.is_binary(column.type) or pa.types.is_string(column.type):
        return pc.is_in(column, pa.array([*NO_VALUE, None], column.type)).to_numpy()
    return column.is_null().to_numpy()


def _text(value: object) -> str:
    if isinstance(value, bytes):
        return value.decode(errors="replace").strip()
    return "" if value is None else str(value).strip()
