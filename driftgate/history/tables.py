"""Flows and name records as Arrow tables that read well in SQL, and back again."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from detector.flows.addresses import addresses_of, distinct, format_address
from detector.flows.batch import ADDRESS_FIELDS, HEADER, FlowBatch, fixed_width
from detector.flows.vocabulary import COLUMN, FEATURES, MEASUREMENTS, columns_of
from detector.names.batch import DETAILS, Event, NameBatch
from driftgate.history.query import Found

TIME = pa.timestamp("us", "UTC")
_OWN_PREFIX = "own."
_HEADER_COLUMNS = {field: "time" if field == "time_us" else field for field in HEADER.names or ()}
_OF_NAME_RECORDS = ("source", "row", "time_us", "src_ip", "src_port", "dst_ip", "dst_port", "protocol", "uid")
_EVENTS = pa.array(["", *(event.name.lower() for event in Event)])
_COUNTS = ("pkt_count_fwd", "pkt_count_bwd", "byte_count_fwd", "byte_count_bwd", "byte_count_total", "flag_rst")
SHOWN_COLUMNS = (*_HEADER_COLUMNS.values(), "name", "position", "flow_duration", *_COUNTS)
"""Enough to list a flow and to tell its outcome. Only training needs the other features."""


def flow_table(found: Found) -> pa.Table:
    """With a column for each feature that any of them has."""
    flows = found.flows
    columns = {name: _column(field, flows.headers[field]) for field, name in _HEADER_COLUMNS.items()}
    columns["name"] = pa.array(found.names, pa.string())
    features = (*FEATURES, *(_OWN_PREFIX + name for name in flows.own))
    for place in np.flatnonzero(flows.measured()).tolist():
        if features[place] not in columns:  # the port is a feature too
            columns[features[place]] = pa.array(np.ascontiguousarray(flows.values[:, place]), from_pandas=True)
    return pa.table(columns)


def name_table(records: NameBatch) -> pa.Table:
    columns = {_HEADER_COLUMNS[field]: _column(field, records.headers[field]) for field in _OF_NAME_RECORDS}
    columns |= {field: _column(field, records.details[field]) for field in DETAILS.names or () if field != "is_early"}
    columns["event"] = _EVENTS.take(columns["event"])
    columns["name"] = pa.array(records.names, pa.string())
    columns["text"] = pa.array(records.texts, pa.string())
    return pa.table(columns)


def found_in(table: pa.Table, sensor: str, partition: int = 0) -> Found:
    own = tuple(sorted(name.removeprefix(_OWN_PREFIX) for name in table.column_names if name.startswith(_OWN_PREFIX)))
    flows = FlowBatch.blank(sensor, len(table), own)
    for field, name in _HEADER_COLUMNS.items():
        if name in table.column_names:
            flows.headers[field] = _field(field, table[name].combine_chunks())
    for name in table.column_names:
        if name in MEASUREMENTS:
            flows.values[:, COLUMN[name]] = table[name].to_numpy()
    for name, place in zip(own, columns_of(own, own), strict=True):
        flows.values[:, place] = table[_OWN_PREFIX + name].to_numpy()
    return Found(flows, table["name"].to_numpy(), partition)


def times_us_of(table: pa.Table, column: str = "time") -> np.ndarray:
    return table[column].cast(pa.int64()).to_numpy()


def is_among(column: pa.ChunkedArray, texts: list[str]) -> np.ndarray:
    return pc.is_in(column, pa.array(texts, pa.string())).to_numpy()


def _column(field: str, values: np.ndarray) -> pa.Array:
    if field in ADDRESS_FIELDS:
        addresses, places = distinct(values)
        return pa.array(map(format_address, addresses.tolist()), pa.string()).take(places)
    column = pa.array(np.ascontiguousarray(values))
    if values.dtype.char != "S":
        return column.cast(TIME) if field == "time_us" else column
    try:
        return column.cast(pa.string())
    except pa.ArrowInvalid:  # a value was cut to its width in the middle of a character
        return pa.array([each.decode(errors="ignore") for each in values.tolist()])


def _field(field: str, column: pa.Array) -> np.ndarray:
    if field in ADDRESS_FIELDS:
        encoded = column.dictionary_encode()
        return addresses_of(encoded.dictionary.to_pylist())[encoded.indices.to_numpy()]
    if HEADER[field].char == "S":
        return fixed_width(column, HEADER[field].itemsize, field)
    return column.cast(pa.from_numpy_dtype(HEADER[field])).to_numpy()
