"""Flows as Arrow batches."""

from collections.abc import Iterable, Sequence
from functools import lru_cache

import numpy as np
import pyarrow as pa

from detector.errors import InputError, MessageError
from detector.flows.addresses import LONGEST_SPELLING, addresses_of
from detector.flows.batch import ADDRESS_FIELDS, HEADER, LATEST_TIME_US, FlowBatch, check_sensor, fixed_width, text_of
from detector.flows.own_features import check_own
from detector.flows.vocabulary import MEASUREMENTS, columns_of
from detector.wire.arrow import MOST_MESSAGE_BYTES, MOST_ROWS, decode_table, encode_table
from detector.wire.envelope import Envelope
from detector.wire.flow_columns import NO_FEATURE, OWN_FIELD, WIRE_NAMES, finite, header_columns, sent_features

_MEASURED = frozenset(MEASUREMENTS)
_OWN_PREFIX = f"{OWN_FIELD}."


def encode_arrow(flows: FlowBatch) -> bytes:
    columns = {name: pa.array(column) for name, column in header_columns(flows).items()}
    by_feature = np.ascontiguousarray(flows.values.T)
    features, own = sent_features(flows)
    for name, column in zip(_wire_names(features, own), columns_of(features + own, flows.own), strict=True):
        columns[name] = pa.array(by_feature[column])
    return encode_table(columns, flows.sensor)


def decode_arrow(envelope: Envelope) -> FlowBatch:
    return _flows_of(*decode_table(envelope.value), envelope)


def decode_together(envelopes: Sequence[Envelope]) -> FlowBatch | None:
    """Messages with one schema, at the fixed cost of one. None if any is at fault, or needs its own envelope."""
    if any(len(envelope.value) > MOST_MESSAGE_BYTES for envelope in envelopes):
        return None
    try:
        tables, sensors = zip(*(decode_table(envelope.value) for envelope in envelopes), strict=True)
        if not (sensors[0] and all(map(len, tables)) and {"row", "time_us"} <= set(tables[0].schema.names)):
            return None
        return _flows_of(pa.concat_batches(tables), sensors[0], envelopes[0])
    except (MessageError, InputError, pa.ArrowException, UnicodeError):
        return None


def _flows_of(table: pa.RecordBatch, sensor: str, envelope: Envelope) -> FlowBatch:
    names = table.schema.names
    features = [name for name in names if name in _MEASURED]
    own = check_own([name.removeprefix(_OWN_PREFIX) for name in names if name.startswith(_OWN_PREFIX)])
    flows = FlowBatch.blank(check_sensor(sensor or envelope.sensor()), len(table), own)
    if not (features or own):
        raise MessageError(NO_FEATURE)
    headers = flows.headers
    headers["time_us"] = envelope.time_us
    present = set(names)
    for field, name in WIRE_NAMES.items():
        if name in present:
            headers[field] = header_column(field, table[name])
    if "row" not in names:
        headers["source"] = b"partition-%d-arrow" % envelope.partition
        headers["row"] = envelope.offset * MOST_ROWS + np.arange(len(table))
    if ((headers["time_us"] < 0) | (headers["time_us"] > LATEST_TIME_US) | (headers["row"] < 0)).any():
        raise MessageError("a time is not between 1970 and 2100, or a row is negative")
    if not len(table):
        return flows
    places = _places(tuple(names), tuple(_wire_names(features, own)))
    values = table.select(places).to_tensor(null_to_nan=True).to_numpy()
    with np.errstate(over="ignore"):
        if features == list(MEASUREMENTS) and not own:
            flows.values[:, : len(features)] = values
        else:
            flows.values[:, columns_of([*features, *own], own)] = values
    return FlowBatch(flows.sensor, headers, finite(flows.values), own)


def _wire_names(features: Iterable[str], own: Iterable[str]) -> list[str]:
    return [*features, *(_OWN_PREFIX + name for name in own)]


@lru_cache(64)
def _places(names: tuple[str, ...], wanted: tuple[str, ...]) -> list[int]:
    return [names.index(name) for name in wanted]


def header_column(field: str, column: pa.Array) -> np.ndarray:
    kind = HEADER[field]
    if field == "uid":
        return fixed_width(column, kind.itemsize, field)
    if kind.char == "S":  # the other texts repeat, so each different one is padded and parsed once
        encoded = column.dictionary_encode(null_encoding="encode")
        texts = fixed_width(encoded.dictionary, LONGEST_SPELLING if field in ADDRESS_FIELDS else kind.itemsize, field)
        values = addresses_of(map(text_of, texts.tolist())) if field in ADDRESS_FIELDS else texts
        return values.take(encoded.indices.to_numpy())
    if pa.types.is_timestamp(column.type):
        column = column.cast(pa.timestamp("us"), safe=False)
    if column.type != (wanted := pa.from_numpy_dtype(kind)):
        column = column.cast(wanted)
    return (column.fill_null(-1 if kind.kind == "i" else 0) if column.null_count else column).to_numpy()
