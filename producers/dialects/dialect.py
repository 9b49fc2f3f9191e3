"""What a dialect table declares."""

import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from datetime import date

FEWEST_FEATURES = 3
"""Fewer known columns than this are taken for a coincidence of names."""


def normalise(name: str) -> str:
    """A column name without case, spaces or punctuation: ` Tot Fwd Pkts` and `tot_fwd_pkts` are one name."""
    return re.sub(r"[^a-z0-9]", "", name.lower())


def spellings(text: str) -> tuple[str, ...]:
    """The normalised forms of the `|`-separated names in `text`."""
    return tuple(normalise(name) for name in text.split("|"))


def first_present(names: str, columns: Collection[str]) -> str | None:
    return next((name for name in spellings(names) if name and name in columns), None)


@dataclass(frozen=True)
class Capture:
    """Days on which an extractor wrote local time on a 12-hour clock with no AM or PM. All fell in office hours."""

    first_day: date
    last_day: date
    utc_offset_hours: int


@dataclass(frozen=True)
class Dialect:
    """One extractor's file. Column names are written as the extractor spells them, with `|` between alternatives."""

    name: str
    signature: tuple[str, ...]
    """Columns that must all be present."""
    features: Mapping[str, str]
    """Canonical feature to column."""
    headers: Mapping[str, str] = field(default_factory=dict)
    """Field of `HEADER` to column."""
    units: Mapping[str, float] = field(default_factory=dict)
    """What a feature's column is multiplied by to reach canonical units."""
    label: str = "label"
    family: str = ""
    """A column that names the attack where the label only says that there is one."""
    label_in_file_name: bool = False
    only_rows: tuple[str, str] | None = None
    """(column, value): other rows are events of another type."""
    omits_zeros: bool = False
    """The extractor leaves out what it did not see, so an empty cell is a true 0 and no repair."""
    sort_by_time: bool = False
    may_count_seconds: bool = False
    captures: tuple[Capture, ...] = ()
    header_row: tuple[str, ...] = ()
    """The columns of a file that comes without a header."""
    notes: tuple[str, ...] = ()

    def feature_columns(self, columns: Collection[str]) -> dict[str, str]:
        return _resolve(self.features, columns)

    def header_columns(self, columns: Collection[str]) -> dict[str, str]:
        return _resolve(self.headers, columns)

    def fits(self, columns: Collection[str]) -> bool:
        if not all(first_present(names, columns) for names in self.signature):
            return False
        return self.omits_zeros or len(self.feature_columns(columns)) >= FEWEST_FEATURES


def _resolve(table: Mapping[str, str], columns: Collection[str]) -> dict[str, str]:
    return {target: column for target, names in table.items() if (column := first_present(names, columns))}
