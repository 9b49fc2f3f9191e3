"""Columns are stored by name, so that what was stored still opens when a feature or a field is added."""

import numpy as np

from detector.flows.batch import FlowBatch
from detector.flows.event_time import EventClock
from detector.flows.own_features import Own, measured_names
from detector.flows.vocabulary import FEATURES, columns_of
from detector.state.sections import Plain

_CLOCK_FIELDS = ("date_us", "offset_us", "last_start_us", "last_flow_date_us")


def save_values(values: np.ndarray, own: Own = ()) -> Plain:
    """Of an array whose last axis is the features. Those that no flow has are left out."""
    present = measured_names(values, own)
    stored: Plain = {"features": present, "values": values.take(np.array(columns_of(present, own), np.intp), axis=-1)}
    if present_own := [name for name in own if name in present]:
        stored["own"] = present_own  # they are among the features too, so a release that knows none refuses them
    return stored


def stored_own(stored: Plain) -> Own:
    """The own features in what `load_values` gives."""
    return tuple(stored.get("own", ()))


def load_values(stored: Plain) -> np.ndarray:
    own = stored_own(stored)
    values = np.full((*stored["values"].shape[:-1], len(FEATURES) + len(own)), np.nan, np.float32)
    values[..., columns_of(stored["features"], own)] = stored["values"]
    return values


def save_flows(flows: FlowBatch) -> Plain:
    return {"sensor": flows.sensor, "headers": flows.headers, **save_values(flows.values, flows.own)}


def load_flows(stored: Plain) -> FlowBatch:
    headers = FlowBatch.blank_headers(len(stored["headers"]))
    return FlowBatch(stored["sensor"], _filled(headers, stored["headers"]), load_values(stored), stored_own(stored))


def save_clock(clock: EventClock) -> Plain:
    return {name: getattr(clock, name) for name in _CLOCK_FIELDS} | {"held": save_flows(clock.held)}


def load_clock(clock: EventClock, stored: Plain) -> None:
    clock.held = load_flows(stored["held"])
    for name in _CLOCK_FIELDS:
        setattr(clock, name, stored[name])


def load_records(stored: np.ndarray, layout: np.dtype) -> np.ndarray:
    """A structured array in today's `layout`. A field that was not stored is zero."""
    return _filled(np.zeros(len(stored), layout), stored)


def _filled(records: np.ndarray, stored: np.ndarray) -> np.ndarray:
    for name in stored.dtype.names or ():
        records[name] = stored[name]
    return records
