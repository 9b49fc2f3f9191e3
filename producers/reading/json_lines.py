"""One JSON object on each line, as most sensors write."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from detector.errors import InputError
from producers.dialects.dialect import Dialect, spellings
from producers.dialects.user_columns import UserColumns
from producers.reading.delimited import unrecognised
from producers.reading.json_events import Event, events_in, names_in, table_of
from producers.reading.lines import Lines
from producers.reading.report import ReadReport
from producers.reading.rows import MOST_COLUMNS, Rows


@dataclass(frozen=True)
class JsonLayout:
    dialect: Dialect
    columns: list[str]
    unseen_columns: frozenset[str] = frozenset()
    decimal: str = "."

    @classmethod
    def of(cls, names: list[str], own: UserColumns) -> "JsonLayout | None":
        if not (dialect := own.recognise(names, are_events=True)):
            return None
        declared = cls.of_sensor(dialect).columns if dialect.is_sensor else []
        return cls(dialect, list(dict.fromkeys(declared + names)), frozenset(declared) - set(names))

    @classmethod
    def of_sensor(cls, dialect: Dialect) -> "JsonLayout":
        """With all its columns, since no event need show every field."""
        return cls(dialect, list(dict.fromkeys(spellings(each)[0] for each in dialect.declared())))

    def split(self, lines: Lines) -> Iterator[tuple["JsonLayout", Lines]]:
        yield self, lines

    def data_lines(self, lines: Lines, report: ReadReport) -> Lines:
        suspects = np.flatnonzero(lines.byte_at(0) != ord("{")).tolist()
        empty = [index for index in suspects if not lines.line(index).strip()]
        report.skip("empty row", lines.numbers[empty])
        return lines.without(empty)

    def parse(self, lines: Lines, numbers: Collection[str], texts: Collection[str], report: ReadReport) -> Rows:
        events = events_in(lines.data.split(b"\n")[:-1])
        report.skip("not a JSON object", lines.numbers[events.broken])
        return Rows(self.table(events.each, [*numbers, *texts]), lines.numbers[events.places])

    def table(self, events: Sequence[Event], columns: list[str]) -> pa.Table:
        declared = self.dialect.declared() if self.dialect.is_sensor else []
        alternatives = {spellings(each)[0]: spellings(each) for each in reversed(declared)}
        return table_of(events, {name: alternatives.get(name, (name,)) for name in columns})


def find_layout(head: Lines, path: str, own: UserColumns) -> JsonLayout:
    if not (events := events_in(head.data.split(b"\n")[:-1]).each):
        raise InputError(f"{path}: is not JSON lines: each line must hold one whole JSON object")
    return layout_of(events, path, own)


def layout_of(events: Sequence[Event], path: str, own: UserColumns) -> JsonLayout:
    if max(map(len, events)) > MOST_COLUMNS:
        raise InputError(f"{path}: an object has more than the limit of {MOST_COLUMNS} columns")
    names = names_in(events)
    if not (layout := JsonLayout.of(names, own)):
        raise unrecognised(path, names, own)
    return layout
