"""One event on each line: a JSON object, as most sensors write, or text that holds one."""

import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from detector.errors import InputError
from producers.dialects.dialect import Dialect, spellings
from producers.dialects.user_columns import UserColumns
from producers.reading import refusals
from producers.reading.flat_events import FlatShape
from producers.reading.json_events import events_in, levels_for, looks_like_json, names_in, table_of
from producers.reading.lines import Lines
from producers.reading.report import ReadReport
from producers.reading.rows import MOST_COLUMNS, Rows
from producers.reading.text_events import Event, event_in_line

_CONSOLE_HEADER = re.compile(rb'([@\w"]+,)*"?(@?message|_raw)"?(,[@\w"]+)*', re.IGNORECASE)
_FIRST_LINES = 10  # a log may begin with some that are about the device itself


@dataclass(frozen=True)
class JsonLayout:
    dialect: Dialect
    columns: list[str]
    own: UserColumns
    unseen_columns: frozenset[str] = frozenset()
    decimal: str = "."

    @classmethod
    def of(cls, names: list[str], own: UserColumns) -> "JsonLayout | None":
        if not (dialect := own.recognise(names, are_events=True)):
            return None
        declared = cls.of_sensor(dialect, own).columns if dialect.is_sensor else []
        return cls(dialect, list(dict.fromkeys(declared + names)), own, frozenset(declared) - set(names))

    @classmethod
    def of_sensor(cls, dialect: Dialect, own: UserColumns) -> "JsonLayout":
        """With all its columns, since no event need show every field."""
        return cls(dialect, list(dict.fromkeys(spellings(each)[0] for each in dialect.declared())), own)

    def split(self, lines: Lines) -> Iterator[tuple["JsonLayout", Lines]]:
        yield self, lines

    def data_lines(self, lines: Lines, report: ReadReport) -> Lines:
        suspects = np.flatnonzero(lines.byte_at(0) != ord("{")).tolist()
        empty = [index for index in suspects if not lines.line(index).strip()]
        report.skip("empty row", lines.numbers[empty])
        headers = [index for index in suspects if _CONSOLE_HEADER.fullmatch(lines.line(index))]
        return lines.without(empty + headers)

    def parse(self, lines: Lines, numbers: Collection[str], texts: Collection[str], report: ReadReport) -> Rows:
        events_text = lines.data.split(b"\n")[:-1]
        wanted = self.spellings_of([*numbers, *texts])
        if (shape := FlatShape.of(events_text)) and shape.can_read(wanted):
            table, fits = shape.read(events_text, wanted)
            if fits.all():
                return Rows(table, lines.numbers)
        events = events_in(events_text, self.own)
        for index in events.broken:
            is_among_json = looks_like_json(lines.line(index)) or lines.data.startswith(b"{")
            report.skip("not a JSON object" if is_among_json else "no record in the line", [lines.numbers[index]])
        return Rows(self.table(events.each, [*numbers, *texts]), lines.numbers[events.places])

    def table(self, events: Sequence[Event], columns: list[str]) -> pa.Table:
        return table_of(events, self.spellings_of(columns))

    def spellings_of(self, columns: list[str]) -> dict[str, tuple[str, ...]]:
        alternatives: dict[str, tuple[str, ...]] = {}
        for names in map(spellings, reversed(self.dialect.declared())):
            if self.dialect.is_sensor:
                alternatives[names[0]] = names
            elif self.dialect.is_users:  # whose columns go by any spelling that the first events have
                alternatives |= dict.fromkeys(names, names)
        return {name: alternatives.get(name, (name,)) for name in columns}


def holds_events(head: Lines, own: UserColumns) -> bool:
    """In lines that are no JSON."""
    return any(event_in_line(head.line(index), own) for index in range(min(len(head), _FIRST_LINES)))


def find_layout(head: Lines, path: str, own: UserColumns) -> JsonLayout:
    if not (events := events_in(head.data.split(b"\n")[:-1], own).each):
        raise InputError(f"{path}: is not JSON lines: each line must hold one whole JSON object")
    return layout_of(events, path, own)


def layout_of(events: Sequence[Event], path: str, own: UserColumns) -> JsonLayout:
    if max(map(len, events)) > MOST_COLUMNS:
        raise InputError(f"{path}: an object has more than the limit of {MOST_COLUMNS} columns")
    names = names_in(events, levels_for(own))
    if not (layout := JsonLayout.of(names, own)):
        raise refusals.of_events(path, events, names, own)
    return layout
