"""Name records on the flows topic. docs/formats.md describes the messages."""

from dataclasses import replace
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from detector.errors import MessageError
from detector.flows.addresses import LONGEST_SPELLING, format_addresses
from detector.flows.batch import ADDRESS_FIELDS, LATEST_TIME_US, NUMBER_FIELDS, check_sensor
from detector.names.batch import DETAILS, MOST_ANSWERS, Event, NameBatch
from detector.names.text import clean_names, clean_signature
from detector.wire.arrow import FORMAT, MOST_ROWS, decode_table, encode_table
from detector.wire.arrow_flows import header_column
from detector.wire.envelope import Envelope

NAMES_FORMAT = 1
_MOST_MESSAGE_BYTES = 500_000  # half of what a Kafka client allows
_FIXED_BYTES = 400  # of a record without its texts, as JSON
_HEADER_FIELDS = ("source", "row", "time_us", *ADDRESS_FIELDS, *NUMBER_FIELDS, "uid")
_EVENT_WORDS = pa.array([event.name.lower() for event in Event])
_NUMBERS = [name for name in DETAILS.names or () if name != "event"]
_ADDRESS = rf"[0-9a-fA-F:.]{{2,{LONGEST_SPELLING}}}"
_ADDRESSES = rf"^({_ADDRESS}(,{_ADDRESS})*)?$"
_NO_FLOWS = {"flow_duration": pa.array([], pa.float32())}
"""It comes first, so a reader that knows only flows finds a sound message that holds none."""
_FOLLOWING = b"DGNM"


def names_table(records: NameBatch) -> pa.RecordBatch:
    """With addresses and events as text. It is also fit for a Parquet file."""
    columns = {}
    for name in _HEADER_FIELDS:
        column = np.ascontiguousarray(records.headers[name])
        column = pa.array(format_addresses(column) if name in ADDRESS_FIELDS else column)
        columns[name] = column.cast(pa.string()) if pa.types.is_binary(column.type) else column
    columns["event"] = _EVENT_WORDS.take(records.details["event"] - 1)
    columns |= {name: pa.array(np.ascontiguousarray(records.details[name])) for name in _NUMBERS}
    texts = {"name": pa.array(records.names, pa.string()), "text": pa.array(records.texts, pa.string())}
    return pa.record_batch(columns | texts)


def names_of_table(table: pa.RecordBatch, sensor: str) -> NameBatch:
    """The reverse of `names_table`, for a table that anyone may have written. Only `event` and `time_us` are needed."""
    given = table.schema.names
    if "event" not in given or "time_us" not in given:
        raise MessageError("a name record needs an event and a time_us")
    records = NameBatch.blank(sensor, len(table))
    for name in set(_HEADER_FIELDS).intersection(given):
        records.headers[name] = header_column(name, table[name])
    for name in set(_NUMBERS).intersection(given):
        column = table[name].cast(pa.from_numpy_dtype(DETAILS[name]))
        records.details[name] = column.fill_null(-1 if DETAILS[name].kind == "i" else 0).to_numpy()
    events = pc.index_in(table["event"].cast(pa.string()), _EVENT_WORDS)
    if events.null_count:
        raise MessageError(f"the event of a name record is one of {', '.join(_EVENT_WORDS.to_pylist())}")
    records.details["event"] = events.to_numpy() + 1
    if ((records.times_us < 0) | (records.times_us > LATEST_TIME_US) | (records.headers["row"] < 0)).any():
        raise MessageError("a time is not between 1970 and 2100, or a row is negative")
    if "text" in given:
        records = replace(records, texts=_checked_texts(table["text"].cast(pa.string()).fill_null(""), records))
    return replace(records, names=clean_names(table["name"].cast(pa.string()))) if "name" in given else records


def encode_names(records: NameBatch, as_json: bool = False) -> list[bytes]:
    """As many messages as their size calls for."""
    table = names_table(records)
    text_bytes = pc.add(pc.binary_length(table["name"]), pc.binary_length(table["text"])).to_numpy()
    messages = np.cumsum(text_bytes + _FIXED_BYTES) // _MOST_MESSAGE_BYTES
    _, firsts, counts = np.unique(messages, return_index=True, return_counts=True)
    parts = [table.slice(first, count) for first, count in zip(firsts, counts, strict=True)]
    if as_json:
        head = {"format_version": FORMAT, "names_version": NAMES_FORMAT, "sensor": records.sensor}
        return [msgspec.json.encode(head | {"name_records": part.to_pylist()}) for part in parts]
    head_bytes = encode_table(_NO_FLOWS, records.sensor) + _FOLLOWING + bytes([NAMES_FORMAT, 0, 0, 0])
    columns = (dict(zip(part.schema.names, part.columns, strict=True)) for part in parts)
    return [head_bytes + encode_table(each, records.sensor) for each in columns]


def names_after_flows(envelope: Envelope) -> NameBatch | None:
    """Of an Arrow message that holds no flows."""
    stream = pa.BufferReader(envelope.value)
    for _ in pa.ipc.MessageReader.open_stream(stream):
        pass
    rest = envelope.value[stream.tell() :]
    if not rest.startswith(_FOLLOWING):
        return None
    _check_format(int.from_bytes(rest[4:8], "little"))
    table, sensor = decode_table(rest[8:])
    return _with_ids(table, sensor, envelope)


def names_of_json(records: list[dict[str, Any]], version: int, sensor: str, envelope: Envelope) -> NameBatch:
    _check_format(version)
    if len(records) > MOST_ROWS:
        raise MessageError(f"more than the limit of {MOST_ROWS:,} rows")
    known = {*_HEADER_FIELDS, *_NUMBERS, "event", "name", "text"}.intersection(set().union(*records))
    try:
        table = pa.record_batch({name: [each.get(name) for each in records] for name in known})
    except OverflowError as error:
        raise MessageError(f"a number in a name record is too large: {error}") from error
    return _with_ids(table, sensor, envelope)


def _with_ids(table: pa.RecordBatch, sensor: str, envelope: Envelope) -> NameBatch:
    records = names_of_table(table, check_sensor(sensor or envelope.sensor()))
    if "row" not in table.schema.names:
        records.headers["source"] = b"partition-%d-names" % envelope.partition
        records.headers["row"] = envelope.offset * MOST_ROWS + np.arange(len(records))
    return records


def _check_format(found: int) -> None:
    if found != NAMES_FORMAT:
        raise MessageError(f"names of format {found}, and this driftgate reads {NAMES_FORMAT}; upgrade driftgate")


def _checked_texts(column: pa.Array, records: NameBatch) -> np.ndarray:
    answers = column.filter(records.are_of_dns())
    is_too_long = pc.any(pc.greater_equal(pc.count_substring(answers, ","), MOST_ANSWERS)).as_py()
    if is_too_long or pc.all(pc.match_substring_regex(answers, _ADDRESSES)).as_py() is False:
        raise MessageError(f"the text of a lookup is up to {MOST_ANSWERS} addresses, with commas between them")
    texts = column.to_numpy(zero_copy_only=False, writable=True)
    others = np.flatnonzero(~records.are_of_dns() & (texts != ""))
    texts[others] = [clean_signature(text) for text in texts[others]]
    return texts
