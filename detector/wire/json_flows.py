"""Flows as one JSON object each, and marks."""

import math
import struct
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime, timedelta
from itertools import starmap
from operator import attrgetter, itemgetter
from typing import Annotated, Any, Literal

import msgspec
import numpy as np

from detector.errors import InputError
from detector.flows.addresses import LONGEST_SPELLING, addresses_of
from detector.flows.batch import (
    ADDRESS_FIELDS,
    CONTEXT,
    CONTEXT_FIELDS,
    LATEST_TIME_US,
    NUMBER_FIELDS,
    SOURCE_BYTES,
    FlowBatch,
    Mark,
    text_of,
)
from detector.flows.own_features import Own, all_own, check_own
from detector.flows.vocabulary import FEATURES, MEASUREMENTS, columns_of
from detector.wire.arrow import FORMAT
from detector.wire.envelope import Envelope
from detector.wire.flow_columns import NO_FEATURE, OWN_FIELD, UNSAID, WIRE_NAMES, finite, header_columns, sent_features

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_Port = Annotated[int, msgspec.Meta(ge=-1, le=65535)]
_Address = Annotated[str, msgspec.Meta(max_length=LONGEST_SPELLING)]


def _context_field(name: str) -> tuple[str, Any, Any]:
    if CONTEXT[name].char == "S":
        return WIRE_NAMES[name], str, ""
    limits = np.iinfo(CONTEXT[name])
    return WIRE_NAMES[name], Annotated[int, msgspec.Meta(ge=limits.min, le=limits.max)], int(UNSAID[name])


JsonFlow: Any = msgspec.defstruct(
    "Flow",
    [
        *((name, float | None, math.nan) for name in MEASUREMENTS),
        ("source", Annotated[str, msgspec.Meta(max_length=SOURCE_BYTES)], ""),
        ("row", Annotated[int, msgspec.Meta(ge=0, le=1 << 62)], -1),
        ("time_us", Annotated[int, msgspec.Meta(ge=0, le=LATEST_TIME_US)], -1),
        *((name, _Address | None, None) for name in ADDRESS_FIELDS),
        *((name, _Port | None, None) for name in NUMBER_FIELDS),
        *map(_context_field, CONTEXT_FIELDS),
        (OWN_FIELD, dict[str, float | None] | None, None),
        ("timestamp", datetime | None, None),
        ("sensor", str, ""),
        ("mark", Literal["start", "tick", "end"] | None, None),
        ("format_version", int, FORMAT),
        ("name_records", list[dict[str, Any]] | None, None),
        ("names_version", int, 1),
    ],
    gc=False,
)
decode_json = msgspec.json.Decoder(JsonFlow).decode
_measurements_of = itemgetter(slice(len(MEASUREMENTS)))
_OTHER_FIELDS = JsonFlow.__struct_fields__[len(MEASUREMENTS) :]
_others_of = attrgetter(*_OTHER_FIELDS)
_DEFAULTS = dict(zip(_OTHER_FIELDS, _others_of(JsonFlow()), strict=True))
_pack = struct.Struct(f"{len(MEASUREMENTS)}d").pack


def encode_mark(mark: Mark) -> bytes:
    return msgspec.json.encode(
        {"format_version": FORMAT, "mark": mark.kind, "sensor": mark.sensor, "time_us": mark.time_us}
    )


def encode_json(flows: FlowBatch) -> Iterator[bytes]:
    features, own = sent_features(flows)
    columns = header_columns(flows)
    names = [*columns, *features]
    common = {"format_version": FORMAT, "sensor": flows.sensor}
    headers = zip(*(column.tolist() for column in columns.values()), strict=True)
    rows = flows.values[:, columns_of(features, flows.own)].tolist()
    own_rows = flows.values[:, columns_of(own, flows.own)].tolist()
    for header, values, own_values in zip(headers, rows, own_rows, strict=True):
        cells = [text_of(cell) if isinstance(cell, bytes) else cell for cell in header]
        flow = common | dict(zip(names, cells + values, strict=True))
        if own:
            flow[OWN_FIELD] = dict(zip(own, own_values, strict=True))
        yield msgspec.json.encode(flow)


def batch_of(sensor: str, flows: Sequence[Any], envelopes: Sequence[Envelope]) -> tuple[FlowBatch, dict[int, str]]:
    """Decoded `JsonFlow`s as columns, and by place the reasons why some were left out."""
    columns = dict(zip(_OTHER_FIELDS, zip(*map(_others_of, flows), strict=True), strict=True))
    own, own_faults = _own_names(columns[OWN_FIELD])
    values = np.full((len(flows), len(FEATURES) + len(own)), np.nan)
    values[:, : len(MEASUREMENTS)] = _values(flows)
    if own:
        values[:, len(FEATURES) :] = [list(map((given or {}).get, own)) for given in columns[OWN_FIELD]]
    batch = FlowBatch(sensor, FlowBatch.blank_headers(len(flows)), values, own)
    _fill_headers(batch.headers, columns, envelopes)
    times_us = batch.headers["time_us"]
    is_mistimed = (times_us < 0) | (times_us > LATEST_TIME_US)
    faults = dict.fromkeys(np.flatnonzero(is_mistimed).tolist(), "its time is not between 1970 and 2100")
    faults |= dict.fromkeys(np.flatnonzero(np.isnan(batch.values).all(axis=1)).tolist(), NO_FEATURE)
    faults |= own_faults
    if faults:
        batch = batch[np.setdiff1d(np.arange(len(flows)), list(faults))]
    return FlowBatch(sensor, batch.headers, finite(batch.values), own) if len(batch) else batch, faults


def _own_names(objects: Sequence[dict | None]) -> tuple[Own, dict[int, str]]:
    """Those of the sound flows, and by place what is wrong with the others."""
    if not any(objects):
        return (), {}
    names = [tuple(given or ()) for given in objects]
    sound = []
    reasons = {}
    for each in dict.fromkeys(names):
        try:
            sound.append(check_own(each))
        except InputError as error:
            reasons[each] = str(error)
    return all_own(sound), {place: reasons[each] for place, each in enumerate(names) if each in reasons}


def _values(flows: Sequence[Any]) -> np.ndarray:
    def rows() -> Iterator[tuple]:
        return map(_measurements_of, map(msgspec.structs.astuple, flows))

    try:  # NumPy takes five times as long over tuples of floats
        return np.frombuffer(b"".join(starmap(_pack, rows()))).reshape(len(flows), -1)
    except struct.error:  # some value is null
        return np.array(list(rows()), np.float64)


def _fill_headers(headers: np.ndarray, columns: dict[str, tuple], envelopes: Sequence[Envelope]) -> None:
    headers["source"] = list(map(str.encode, columns["source"]))
    headers["row"] = columns["row"]
    headers["time_us"] = columns["time_us"]
    for name in ADDRESS_FIELDS:
        headers[name] = addresses_of(text or "" for text in columns[name])
    for name in NUMBER_FIELDS:
        headers[name] = [-1 if number is None else number for number in columns[name]]
    if len(unnumbered := np.flatnonzero(headers["row"] < 0).tolist()):
        headers["source"][unnumbered] = [b"partition-%d" % envelopes[at].partition for at in unnumbered]
        headers["row"][unnumbered] = [envelopes[at].offset for at in unnumbered]
    if len(untimed := np.flatnonzero(headers["time_us"] < 0).tolist()):
        headers["time_us"][untimed] = [_time_us(columns["timestamp"][at], envelopes[at]) for at in untimed]
    for name in CONTEXT_FIELDS:
        column = columns[WIRE_NAMES[name]]
        if column.count(_DEFAULTS[WIRE_NAMES[name]]) < len(column):
            headers[name] = list(map(str.encode, column)) if CONTEXT[name].char == "S" else column


def _time_us(timestamp: datetime | None, envelope: Envelope) -> int:
    if timestamp is None:
        return envelope.time_us
    return (timestamp.replace(tzinfo=timestamp.tzinfo or UTC) - _EPOCH) // timedelta(microseconds=1)
