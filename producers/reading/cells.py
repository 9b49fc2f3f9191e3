"""One line of a table as cells, and the columns of a row that has no header above it."""

import csv
import re

from producers.dialects import DIALECTS
from producers.dialects.dialect import normalise
from producers.dialects.user_columns import UserColumns

_SEPARATORS = ",;\t|"


def separator_of(line: bytes) -> str:
    """Spaces separate only where nothing else does, as in AWS's logs."""
    separator = max(_SEPARATORS, key=lambda each: line.count(each.encode()))
    return separator if separator.encode() in line else " "


def cells_of(line: bytes, separator: str) -> list[str] | None:
    if re.search(rb"\r.", line):  # Arrow would end the row there
        return None
    try:
        return next(csv.reader([line.decode(errors="replace")], delimiter=separator, strict=True), [])
    except csv.Error:
        return None


def unique_names(names: list[str]) -> list[str]:
    """Normalised names. The second of two alike, such as CICFlowMeter's `Fwd Header Length`, is set aside."""
    normalised = [normalise(name) for name in names]
    return [name if name and normalised.index(name) == at else f"_{at}" for at, name in enumerate(normalised)]


def missing_header(line: bytes, cells: list[str], own: UserColumns) -> tuple[str, ...]:
    """The columns of a row that needs no header above it."""
    if order := own.written.order:
        is_header = len(cells) == len(order) and all(map(_is_same_name, cells, order))
        return tuple(order) if len(cells) == len(order) and not is_header and not line.startswith(b"#") else ()
    for dialect in DIALECTS:
        is_as_wide = len(cells) in (len(dialect.header_row), *dialect.shorter_rows)
        if cells and is_as_wide and re.match(dialect.bare_line.encode(), line):
            return dialect.header_row[: len(cells)]
    return ()


def _is_same_name(one: str, other: str) -> bool:
    return normalise(one) == normalise(other)
