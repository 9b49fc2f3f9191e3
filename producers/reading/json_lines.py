"""One JSON object on each line, as Zeek and Suricata write."""

from collections.abc import Collection
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa

from detector.errors import InputError
from producers.dialects import recognise
from producers.dialects.dialect import Dialect, normalise, spellings
from producers.reading.delimited import unrecognised
from producers.reading.lines import Lines
from producers.reading.report import ReadReport
from producers.reading.rows import MOST_COLUMNS, Rows

_normalise = lru_cache(maxsize=4096)(normalise)


@dataclass(frozen=True)
class JsonLayout:
    dialect: Dialect
    columns: list[str]

    def data_lines(self, lines: Lines, report: ReadReport) -> Lines:
        suspects = np.flatnonzero(lines.byte_at(0) != ord("{")).tolist()
        empty = [index for index in suspects if not lines.line(index).strip()]
        report.skip("empty row", lines.numbers[empty])
        return lines.without(empty)

    def parse(self, lines: Lines, numbers: Collection[str], texts: Collection[str], report: ReadReport) -> Rows:
        objects = [flat_object(lines.line(index)) for index in range(len(lines))]
        broken = np.array([each is None for each in objects], bool)
        report.skip("not a JSON object", lines.numbers[broken])
        return Rows(
            table_of([each for each in objects if each is not None], [*numbers, *texts]), lines.numbers[~broken]
        )


def table_of(objects: list[dict[str, Any]], names: list[str]) -> pa.Table:
    return pa.table({name: _column([each.get(name) for each in objects]) for name in names})


def find_layout(head: Lines, path: str) -> JsonLayout:
    objects = [each for index in range(len(head)) if (each := flat_object(head.line(index)))]
    if not objects:
        raise InputError(f"{path}: is not JSON lines: each line must hold one whole JSON object")
    if max(map(len, objects)) > MOST_COLUMNS:
        raise InputError(f"{path}: an object has more than the limit of {MOST_COLUMNS} columns")
    columns = list(dict.fromkeys(name for each in objects for name in each))
    if not (layout := layout_for(columns)):
        raise unrecognised(path, columns)
    return layout


def layout_for(columns: list[str]) -> JsonLayout | None:
    if not (dialect := recognise(columns)):
        return None
    if dialect.omits_zeros:  # the first lines need not show every field
        declared = [*dialect.features.values(), *dialect.headers.values()]
        columns = list(dict.fromkeys(columns + [spellings(names)[0] for names in declared]))
    return JsonLayout(dialect, columns)


def flat_object(line: bytes) -> dict[str, Any] | None:
    try:
        parsed = msgspec.json.decode(line.decode("utf-8-sig", errors="replace"), type=dict)
    except (msgspec.DecodeError, RecursionError):
        return None
    flat, tagged = {}, parsed.get("conn")  # Zeek's Kafka plug-in can wrap a record in its log's name
    parsed = tagged if len(parsed) == 1 and isinstance(tagged, dict) else parsed
    for key, value in parsed.items():
        if isinstance(value, dict):
            flat.update({_normalise(key + inner): each for inner, each in value.items()})
        else:
            flat[_normalise(key)] = value
    return flat


def _column(values: list[Any]) -> pa.Array:
    try:
        return pa.array(values, pa.float64())
    except (pa.ArrowException, OverflowError):
        return pa.array([None if value is None else str(value) for value in values], pa.string())
