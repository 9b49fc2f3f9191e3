"""What Arrow and JSON messages of flows have in common: the columns' names, and the checks on their values."""

import numpy as np

from detector.flows.addresses import format_addresses
from detector.flows.batch import ADDRESS_FIELDS, CONTEXT_FIELDS, HEADER, LARGEST_VALUE, FlowBatch
from detector.flows.derived import derive
from detector.flows.own_features import measured_names
from detector.flows.vocabulary import MEASUREMENTS

WIRE_NAMES = {name: f"context_{name}" if name in CONTEXT_FIELDS else name for name in HEADER.names or ()}
"""By field. Format 1 lets producers add columns of their own, such as `service`, so ours have a prefix."""
OWN_FIELD = "own_features"
"""In JSON an object of them. In Arrow, with a dot, the prefix of their columns."""
NO_FEATURE = "holds no canonical feature, and no own one; docs/formats.md lists the names"
UNSAID = FlowBatch.blank("", 1).headers[0]


def header_columns(flows: FlowBatch) -> dict[str, np.ndarray]:
    """Addresses travel as text, and context only if some flow has it."""
    columns = {}
    for name, wire_name in WIRE_NAMES.items():
        column = np.ascontiguousarray(flows.headers[name])
        if name not in CONTEXT_FIELDS or (column != UNSAID[name]).any():
            columns[wire_name] = format_addresses(column) if name in ADDRESS_FIELDS else column
    return columns


def sent_features(flows: FlowBatch) -> tuple[list[str], list[str]]:
    """The canonical and the own features that any of these flows has. The port travels among the headers."""
    measured = set(measured_names(flows.values, flows.own))
    return [name for name in MEASUREMENTS if name in measured], [name for name in flows.own if name in measured]


def finite(values: np.ndarray) -> np.ndarray:
    """With totals and rates filled in. Infinity becomes 0, as in files."""
    if max(np.fmax.reduce(values, axis=None), -np.fmin.reduce(values, axis=None)) > LARGEST_VALUE:
        values = np.where(np.isinf(values), 0, values.clip(-LARGEST_VALUE, LARGEST_VALUE))
    values = values.astype(np.float32, copy=False)
    derive(values)
    return values
