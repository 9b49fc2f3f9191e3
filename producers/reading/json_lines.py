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
        objects = [_flat_object(lines.line(index)) for index in range(len(lines))]
        broken = np.array([each is None for each in objects], bool)
        report.skip("not a JSON object", lines.numbers[broken])
        rows = [each for each in objects if each is not None]
        columns = {name: _column([row.get(name) for row in rows]) for name in (*numbers, *texts)}
        return Rows(pa.table(columns), lines.numbers[~broken])


def find_layout(head: Lines, path: str) -> JsonLayout:
    objects = [each for index in range(len(head)) if (each := _flat_object(head.line(index)))]
    if not objects:
        raise InputError(f"{path}: is not JSON lines: each line must hold one whole JSON object")
    if max(map(len, objects)) > MOST_COLUMNS:
        raise InputError(f"{path}: an object has more than the limit of {MOST_COLUMNS} columns")
    columns = list(dict.fromkeys(name for each in objects for name in each))
    dialect = recognise(columns)
    if dialect is None:
        raise unrecognised(path, columns)
    if dialect.omits_zeros:  # the first lines need not show every field
        declared = [*dialect.features.values(), *dialect.headers.values()]
        columns = list(dict.fromkeys(columns + [spellings(names)[0] for names in declared]))
    return JsonLayout(dialect, columns)


def _flat_object(line: bytes) -> dict[str, Any] | None:
    try:
        parsed = msgspec.json.decode(line.decode("utf-8-sig", errors="replace"), type=dict)
    except (msgspec.DecodeError, RecursionError):
        return None
    flat = {}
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
