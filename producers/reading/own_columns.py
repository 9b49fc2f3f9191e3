"""The columns that `[features]` names. No cell of theirs costs a known table a row, so no flow's id depends on them."""

from collections.abc import Mapping

import numpy as np
import pyarrow as pa

from detector.flows.batch import LARGEST_VALUE
from producers.reading.numbers import read_numbers
from producers.reading.report import ReadReport


def read_own(table: pa.Table, columns: Mapping[str, str], decimal: str, report: ReadReport) -> np.ndarray:
    """(len(columns), rows). An empty cell is absent, since nothing says that it stands for 0."""
    values = np.empty((len(columns), len(table)))
    for place, (name, column) in enumerate(columns.items()):
        values[place], faults = read_numbers(table[column], decimal)
        if faults:
            report.repair("not a number", len(faults))
            report.warn(f"the own feature {name} has cells that are not numbers, and is absent from those flows")
    is_infinite = np.isinf(values)
    report.repair("infinite", int(is_infinite.sum()))
    values[is_infinite] = 0
    report.repair("too large", int((np.abs(values) > LARGEST_VALUE).sum()))
    return values.clip(-LARGEST_VALUE, LARGEST_VALUE)
