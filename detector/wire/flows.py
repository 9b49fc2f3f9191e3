"""The flows topic: Arrow batches, one JSON object for each flow, and marks."""

import math
import struct
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import Annotated, Any, Literal, NamedTuple

import msgspec
import numpy as np
import pyarrow as pa

from detector.errors import InputError, MessageError
from detector.flows.addresses import LONGEST_SPELLING, format_addresses, parse_address, parse_addresses
from detector.flows.batch import (
    ADDRESS_FIELDS,
    HEADER,
    LARGEST_VALUE,
    LATEST_TIME_US,
    NUMBER_FIELDS,
    SOURCE_BYTES,
    FlowBatch,
    Mark,
    Record,
    check_sensor,
    fixed_width,
    text_of,
)
from detector.flows.derived import derive
from detector.flows.vocabulary import FEATURES, MEASUREMENTS, columns_of
from detector.wire.arrow import (
    FORMAT,
    MOST_MESSAGE_BYTES,
    MOST_ROWS,
    check_format,
    decode_table,
    encode_table,
    is_arrow,
)

FLOWS_PER_MESSAGE = 1024
_TEXT_WIDTHS = {"source": SOURCE_BYTES} | dict.fromkeys(ADDRESS_FIELDS, LONGEST_SPELLING)
_HEADER_NAMES: tuple[str, ...] = HEADER.names or ()
_NUMBER_TYPES = {name: pa.from_numpy_dtype(HEADER[name]) for name in _HEADER_NAMES}
_MEASURED = frozenset(MEASUREMENTS)
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)

_Port = Annotated[int, msgspec.Meta(ge=-1, le=65535)]
_Address = Annotated[str, msgspec.Meta(max_length=LONGEST_SPELLING)]
_JsonFlow: Any = msgspec.defstruct(
    "Flow",
    [
        *((name, float | None, math.nan) for name in MEASUREMENTS),
        ("source", Annotated[str, msgspec.Meta(max_length=SOURCE_BYTES)], ""),
        ("row", Annotated[int, msgspec.Meta(ge=0, le=1 << 62)], -1),
        ("time_us", Annotated[int, msgspec.Meta(ge=0, le=LATEST_TIME_US)], -1),
        *((name, _Address | None, None) for name in ADDRESS_FIELDS),
        *((name, _Port | None, None) for name in NUMBER_FIELDS),
        ("timestamp", datetime | None, None),
        ("sensor", str, ""),
        ("mark", Literal["start", "tick", "end"] | None, None),
        ("format_version", int, FORMAT),
    ],
    gc=False,
)
_decode_json = msgspec.json.Decoder(_JsonFlow).decode
_pack_values = struct.Struct(f"{len(MEASUREMENTS)}d").pack
_NO_FEATURES = msgspec.structs.astuple(_JsonFlow())[: len(MEASUREMENTS)]


class Envelope(msgspec.Struct, frozen=True, gc=False):
    """A message, with what stands in for the sensor, id and time where it gives none."""

    value: bytes
    key: bytes = b""
    partition: int = 0
    offset: int = 0
    time_us: int = 0

    @classmethod
    def of(cls, message: Any) -> "Envelope":
        """From a Kafka client's message."""
        written_us = max(message.timestamp()[1], 0) * 1000
        return cls(message.value() or b"", message.key() or b"", message.partition(), message.offset(), written_us)


class Decoded(NamedTuple):
    records: list[Record]
    """In order."""
    rejects: list[tuple[Envelope, str]]
    """With the reason."""
    ignored: int = 0
    """Sound messages that are about something other than flows."""


Decoder = Callable[[Sequence[Envelope]], Decoded]


def encode_mark(mark: Mark) -> bytes:
    return msgspec.json.encode(
        {"format_version": FORMAT, "mark": mark.kind, "sensor": mark.sensor, "time_us": mark.time_us}
    )


def encode_arrow(flows: FlowBatch) -> bytes:
    columns = {name: pa.array(column) for name, column in _header_columns(flows).items()}
    by_feature = np.ascontiguousarray(flows.values.T)
    columns |= {FEATURES[at]: pa.array(by_feature[at]) for at in np.flatnonzero(flows.measured()[: len(MEASUREMENTS)])}
    return encode_table(columns, flows.sensor)


def encode_json(flows: FlowBatch) -> Iterator[bytes]:
    measured = np.flatnonzero(flows.measured()[: len(MEASUREMENTS)])
    names = [*_HEADER_NAMES, *(FEATURES[at] for at in measured)]
    common = {"format_version": FORMAT, "sensor": flows.sensor}
    headers = zip(*(column.tolist() for column in _header_columns(flows).values()), strict=True)
    for header, values in zip(headers, flows.values[:, measured].tolist(), strict=True):
        cells = [text_of(cell) if isinstance(cell, bytes) else cell for cell in header]
        yield msgspec.json.encode(common | dict(zip(names, cells + values, strict=True)))


def _header_columns(flows: FlowBatch) -> dict[str, np.ndarray]:
    """Addresses travel as text."""
    columns = {name: np.ascontiguousarray(flows.headers[name]) for name in _HEADER_NAMES}
    return columns | {name: format_addresses(columns[name]) for name in ADDRESS_FIELDS}


def decode_flows(envelopes: Iterable[Envelope]) -> Decoded:
    records: list[Record | _JsonFlows] = []
    gathering: dict[str, _JsonFlows] = {}
    rejects = []
    for envelope in envelopes:
        try:
            if len(envelope.value) > MOST_MESSAGE_BYTES:
                raise MessageError(f"larger than the limit of {MOST_MESSAGE_BYTES:,} bytes")
            if is_arrow(envelope.value):
                record: Record = _from_arrow(envelope)
            else:
                flow = _decode_json(envelope.value)
                if flow.format_version != FORMAT:
                    check_format(flow.format_version)
                sensor = flow.sensor or _sensor_of(envelope)
                if not flow.mark:
                    row = _json_row(flow, envelope)
                    if sensor not in gathering:
                        records.append(gathering.setdefault(sensor, _JsonFlows(check_sensor(sensor), [], [])))
                    gathering[sensor].headers.append(row[0])
                    gathering[sensor].values.append(row[1])
                    continue
                record = Mark(check_sensor(sensor), flow.mark, max(flow.time_us, 0))
            gathering.pop(record.sensor, None)
            records.append(record)
        except (MessageError, InputError, pa.ArrowException, UnicodeError) as error:
            rejects.append((envelope, str(error)[:300]))
        except (msgspec.DecodeError, RecursionError) as error:
            rejects.append((envelope, f"neither Arrow nor a JSON flow: {error}"[:300]))
    return Decoded([each.batch() if isinstance(each, _JsonFlows) else each for each in records], rejects)


@dataclass(frozen=True)
class _JsonFlows:
    sensor: str
    headers: list[tuple]
    values: list[bytes]

    def batch(self) -> FlowBatch:
        values = np.full((len(self.values), len(FEATURES)), np.nan)
        values[:, : len(MEASUREMENTS)] = np.frombuffer(b"".join(self.values)).reshape(len(values), -1)
        return FlowBatch(self.sensor, np.array(self.headers, HEADER), _finite(values))


def _json_row(flow: Any, envelope: Envelope) -> tuple[tuple, bytes]:
    values = msgspec.structs.astuple(flow)[: len(MEASUREMENTS)]
    if values == _NO_FEATURES:  # the one NaN that marks absence is equal to itself here, by identity
        raise MessageError("holds no canonical feature; docs/formats.md lists the names")
    time_us = flow.time_us if flow.time_us >= 0 else envelope.time_us
    if flow.timestamp and flow.time_us < 0:
        time_us = (flow.timestamp.replace(tzinfo=flow.timestamp.tzinfo or UTC) - _EPOCH) // timedelta(microseconds=1)
    if not 0 <= time_us <= LATEST_TIME_US:
        raise MessageError("its time is not between 1970 and 2100")
    header = (
        flow.source.encode() if flow.row >= 0 else b"partition-%d" % envelope.partition,
        flow.row if flow.row >= 0 else envelope.offset,
        time_us,
        parse_address(flow.src_ip or ""),
        parse_address(flow.dst_ip or ""),
        -1 if flow.src_port is None else flow.src_port,
        -1 if flow.dst_port is None else flow.dst_port,
        -1 if flow.protocol is None else flow.protocol,
    )
    try:
        return header, _pack_values(*values)  # NumPy takes five times as long over a tuple of floats
    except struct.error:
        return header, _pack_values(*(math.nan if each is None else each for each in values))


def _from_arrow(envelope: Envelope) -> FlowBatch:
    table, sensor = decode_table(envelope.value)
    flows, names = FlowBatch.blank(check_sensor(sensor or _sensor_of(envelope)), len(table)), table.schema.names
    features = [name for name in names if name in _MEASURED]
    if not features:
        raise MessageError("holds no canonical feature; docs/formats.md lists the names")
    headers = flows.headers
    headers["time_us"] = envelope.time_us
    for name in _HEADER_NAMES:
        if name in _TEXT_WIDTHS and name in names:
            texts = fixed_width(table[name], _TEXT_WIDTHS[name], name)
            headers[name] = parse_addresses(texts) if name in ADDRESS_FIELDS else texts
        elif name in names:
            column = (
                table[name].cast(pa.timestamp("us"), safe=False)
                if pa.types.is_timestamp(table[name].type)
                else table[name]
            )
            column = column if column.type == _NUMBER_TYPES[name] else column.cast(_NUMBER_TYPES[name])
            headers[name] = (column.fill_null(-1) if column.null_count else column).to_numpy()
    if "row" not in names:
        headers["source"] = b"partition-%d-arrow" % envelope.partition
        headers["row"] = envelope.offset * MOST_ROWS + np.arange(len(table))
    if ((headers["time_us"] < 0) | (headers["time_us"] > LATEST_TIME_US) | (headers["row"] < 0)).any():
        raise MessageError("a time is not between 1970 and 2100, or a row is negative")
    if not len(table):
        return flows
    values = table.select(features).to_tensor(null_to_nan=True).to_numpy()
    with np.errstate(over="ignore"):
        if features == list(MEASUREMENTS):
            flows.values[:, : len(features)] = values
        else:
            flows.values[:, columns_of(features)] = values
    return FlowBatch(flows.sensor, headers, _finite(flows.values))


def _sensor_of(envelope: Envelope) -> str:
    """A sensor must not span partitions, or two workers would each see half of it."""
    return envelope.key.decode() or f"partition-{envelope.partition}"


def _finite(values: np.ndarray) -> np.ndarray:
    """Infinity becomes 0, as in files."""
    if max(np.fmax.reduce(values, axis=None), -np.fmin.reduce(values, axis=None)) > LARGEST_VALUE:
        values = np.where(np.isinf(values), 0, values.clip(-LARGEST_VALUE, LARGEST_VALUE))
    values = values.astype(np.float32, copy=False)
    derive(values)
    return values
