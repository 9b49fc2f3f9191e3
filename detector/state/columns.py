"""Columns are stored by name, so that what was stored still opens when a feature or a field is added."""

import numpy as np

from detector.flows.batch import FlowBatch
from detector.flows.vocabulary import FEATURES, columns_of
from detector.state.sections import Plain


def save_values(values: np.ndarray) -> Plain:
    """Of an array whose last axis is the features. Those that no flow has are left out."""
    present = np.flatnonzero(~np.isnan(values).reshape(-1, len(FEATURES)).all(axis=0))
    return {"features": [FEATURES[column] for column in present], "values": values.take(present, axis=-1)}


def load_values(stored: Plain) -> np.ndarray:
    values = np.full((*stored["values"].shape[:-1], len(FEATURES)), np.nan, np.float32)
    values[..., columns_of(stored["features"])] = stored["values"]
    return values


def save_flows(flows: FlowBatch) -> Plain:
    return {"sensor": flows.sensor, "headers": flows.headers, **save_values(flows.values)}


def load_flows(stored: Plain) -> FlowBatch:
    headers = FlowBatch.blank_headers(len(stored["headers"]))
    return FlowBatch(stored["sensor"], _filled(headers, stored["headers"]), load_values(stored))


def load_records(stored: np.ndarray, layout: np.dtype) -> np.ndarray:
    """A structured array in today's `layout`. A field that was not stored is zero."""
    return _filled(np.zeros(len(stored), layout), stored)


def _filled(records: np.ndarray, stored: np.ndarray) -> np.ndarray:
    for name in stored.dtype.names or ():
        records[name] = stored[name]
    return records
