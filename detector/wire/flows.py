"""The flows topic: Arrow batches, one JSON object for each flow, name records, and marks."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import groupby
from operator import attrgetter
from typing import Any

import msgspec
import pyarrow as pa

from detector.errors import InputError, MessageError
from detector.flows.batch import FlowBatch, Mark, check_sensor
from detector.flows.vocabulary import FEATURES
from detector.names.batch import SensorRecord
from detector.wire.arrow import FORMAT, MOST_MESSAGE_BYTES, check_format, is_arrow, schema_bytes
from detector.wire.arrow_flows import decode_arrow, decode_together, encode_arrow
from detector.wire.envelope import Decoded, Decoder, Envelope
from detector.wire.json_flows import batch_of, decode_json, encode_json, encode_mark
from detector.wire.names import names_after_flows, names_of_json

__all__ = ["Decoded", "Decoder", "Envelope", "decode_flows", "encode_arrow", "encode_json", "encode_mark"]

FLOWS_PER_MESSAGE = 1024
_MESSAGES_AT_ONCE = 512  # their Python objects then stay in the processor's cache, which saves a third
_ARROW_BYTES_AT_ONCE = 2 << 20  # for the same reason
_LONGEST_REASON = 300


@dataclass
class _JsonFlows:
    """Consecutive JSON flows of one sensor. They become columns all at once."""

    sensor: str
    flows: list[Any] = field(default_factory=list)
    envelopes: list[Envelope] = field(default_factory=list)


_Part = SensorRecord | _JsonFlows
_Rejects = list[tuple[Envelope, str]]


def flows_per_message(flows: FlowBatch) -> int:
    """Fewer of those with own features, so that a message stays under the megabyte that a Kafka client allows."""
    return FLOWS_PER_MESSAGE * len(FEATURES) // (len(FEATURES) + len(flows.own))


def decode_flows(envelopes: Iterable[Envelope]) -> Decoded:
    envelopes = list(envelopes)
    starts = range(0, len(envelopes), _MESSAGES_AT_ONCE)
    parts = []
    for start in starts:
        chunk = envelopes[start : start + _MESSAGES_AT_ONCE]
        if whole := _as_one_part(chunk):
            parts.append(_finished([whole], []))
            continue
        for alike in _alike(chunk):
            flows = decode_together(alike) if len(alike) > 1 and is_arrow(alike[0].value) else None
            parts.append(Decoded([flows], []) if flows else _finished(*_one_by_one(alike)))
    return Decoded.join(parts)


def _alike(envelopes: list[Envelope]) -> Iterator[list[Envelope]]:
    """Neighbours that are all JSON, or all Arrow with one schema."""
    for schema, run in groupby(envelopes, key=lambda envelope: schema_bytes(envelope.value)):
        alike = list(run)
        largest = max(len(envelope.value) for envelope in alike)
        count = max(_ARROW_BYTES_AT_ONCE // largest, 1) if schema else len(alike)
        yield from (alike[start : start + count] for start in range(0, len(alike), count))


def _finished(parts: list[_Part], rejects: _Rejects) -> Decoded:
    records: list[SensorRecord] = []
    for part in parts:
        if isinstance(part, _JsonFlows):
            batch, faults = batch_of(part.sensor, part.flows, part.envelopes)
            rejects += [(part.envelopes[at], reason) for at, reason in faults.items()]
            records += [batch] if len(batch) else []
        else:
            records.append(part)
    return Decoded(records, sorted(rejects, key=lambda reject: reject[0].offset))


def _as_one_part(envelopes: list[Envelope]) -> _JsonFlows | None:
    """The usual micro-batch of JSON, which is sound flows of one sensor, needs no Python for each message."""
    values = list(map(attrgetter("value"), envelopes))
    if not values or max(map(len, values)) > MOST_MESSAGE_BYTES:
        return None
    try:
        flows = list(map(decode_json, values))
        kinds = set(map(attrgetter("sensor", "mark", "format_version"), flows))
        sensor = flows[0].sensor
        if kinds != {(sensor, None, FORMAT)} or any(map(attrgetter("name_records"), flows)):
            return None
        if not sensor and len(set(map(attrgetter("key", "partition"), envelopes))) > 1:
            return None
        return _JsonFlows(check_sensor(sensor or envelopes[0].sensor()), flows, envelopes)
    except (msgspec.DecodeError, RecursionError, InputError, UnicodeError):
        return None


def _one_by_one(envelopes: list[Envelope]) -> tuple[list[_Part], _Rejects]:
    parts: list[_Part] = []
    gathering: dict[str, _JsonFlows] = {}
    rejects = []
    for envelope in envelopes:
        try:
            if len(envelope.value) > MOST_MESSAGE_BYTES:
                raise MessageError(f"larger than the limit of {MOST_MESSAGE_BYTES:,} bytes")
            if is_arrow(envelope.value):
                flows = decode_arrow(envelope)
                record: SensorRecord = flows or names_after_flows(envelope) or flows
            else:
                flow = decode_json(envelope.value)
                if flow.format_version != FORMAT:
                    check_format(flow.format_version)
                sensor = flow.sensor or envelope.sensor()
                if not (flow.mark or flow.name_records):
                    if sensor not in gathering:
                        gathering[sensor] = _JsonFlows(check_sensor(sensor))
                        parts.append(gathering[sensor])
                    gathering[sensor].flows.append(flow)
                    gathering[sensor].envelopes.append(envelope)
                    continue
                if flow.mark:
                    record = Mark(check_sensor(sensor), flow.mark, max(flow.time_us, 0))
                else:
                    record = names_of_json(flow.name_records, flow.names_version, sensor, envelope)
            gathering.pop(record.sensor, None)
            parts.append(record)
        except (MessageError, InputError, pa.ArrowException, UnicodeError) as error:
            rejects.append((envelope, str(error)[:_LONGEST_REASON]))
        except (msgspec.DecodeError, RecursionError) as error:
            rejects.append((envelope, f"neither Arrow nor a JSON flow: {error}"[:_LONGEST_REASON]))
    return parts, rejects
