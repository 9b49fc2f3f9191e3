"""DataFrames and Arrow tables, read as files of the same columns would be."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from os import PathLike, fspath
from typing import Any

import pyarrow as pa

from detector.errors import InputError
from producers.reading.flow_file import FlowFile
from producers.reading.mapping import ReadOptions
from producers.reading.tables import MemoryTable

_EXPORTS = ("__arrow_c_stream__", "__arrow_c_array__")


@dataclass(frozen=True)
class NamedTable:
    name: str
    """It stands for a file's name, which may give the day or the label of flows that have none."""
    table: pa.Table

    def file(self, options: ReadOptions) -> FlowFile:
        return FlowFile(MemoryTable(self.table, self.name, options.columns), options)


def inputs_of(given: Any) -> list[str | NamedTable]:
    """From a path or a table, from several, or from a dictionary of tables by name."""
    if isinstance(given, Mapping):
        return [NamedTable(str(name), as_table(each)) for name, each in given.items()]
    is_one = isinstance(given, str) or _is_table(given) or not isinstance(given, Iterable)
    listed = [given] if is_one else list(given)
    digits = len(str(len(listed)))  # tables without a clock play in the order of their names
    return [
        fspath(each) if isinstance(each, str | PathLike) else NamedTable(f"table {number:0{digits}}", as_table(each))
        for number, each in enumerate(listed, 1)
    ]


def _is_table(given: object) -> bool:
    """Of pandas, Arrow, Polars, or anything else that exports Arrow."""
    return any(hasattr(given, name) for name in _EXPORTS)


def as_table(flows: Any) -> pa.Table:
    import pandas as pd

    try:
        if not isinstance(flows, pd.DataFrame):
            return pa.table(flows)
        indexed = [name for name in flows.index.names if name is not None and name not in flows.columns]
        frame = flows.reset_index(indexed) if indexed else flows  # the time is often the index
        return pa.table([_column(column) for _, column in frame.items()], names=[str(name) for name in frame.columns])
    except (pa.ArrowException, TypeError, ValueError) as error:
        raise InputError(f"flows are a path, a DataFrame or an Arrow table, not this {type(flows).__name__}") from error


def _column(values: Any) -> pa.Array:
    try:
        return pa.array(values, from_pandas=True)
    except (pa.ArrowException, OverflowError):  # numbers beside words, as `read_csv` leaves a column with a stray one
        return pa.array(values.astype("string"), from_pandas=True)
