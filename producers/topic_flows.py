"""Flows from a topic: driftgate's own, or one that a sensor or a collector fills."""

import logging
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import groupby

from detector.connections.stage import Connections
from detector.errors import BrokerError
from detector.flows.batch import FlowBatch, Mark
from detector.kafka.cluster import Cluster, Names
from detector.kafka.reader import Reader
from detector.names.batch import SensorRecord
from detector.wire.arrow import is_arrow
from detector.wire.flows import Decoded, Decoder, Envelope, decode_flows
from producers.reading.mapping import ReadOptions
from producers.reading.messages import decode_messages

log = logging.getLogger(__name__)

_PLAIN = ReadOptions()
_MARK = b'{"format_version":1,"mark":'


def decoder_for(names: Names, options: ReadOptions = _PLAIN) -> Decoder:
    if names.reads_foreign_topic:
        return partial(decode_sensor_json, names.flows_topic, options=options)
    return decode_flows


def decode_sensor_json(topic: str, envelopes: Sequence[Envelope], options: ReadOptions = _PLAIN) -> Decoded:
    """Messages of one partition, which is the sensor `TOPIC-PARTITION` whatever their keys.

    The topic may also be driftgate's own, under another prefix. Its batches and marks name their sensors.
    """
    parts = []
    for is_own, alike in groupby(envelopes, key=lambda each: is_arrow(each.value) or each.value.startswith(_MARK)):
        own = list(alike)
        parts.append(decode_flows(own) if is_own else decode_messages(f"{topic}-{own[0].partition}", own, options))
    return Decoded.join(parts)


def conversations_since(
    cluster: Cluster, names: Names, since_ms: int, options: ReadOptions = _PLAIN
) -> Iterator[tuple[int, FlowBatch]]:
    """All that the flows topic was given from then up to now, each batch with its partition."""
    stages: dict[tuple[int, str], Connections] = {}
    for partition, records in records_since(cluster, names, since_ms, options):
        for batch in (each for each in records if isinstance(each, FlowBatch)):
            if (partition, batch.sensor) not in stages:
                stages[partition, batch.sensor] = Connections(batch.sensor)
            if len(flows := stages[partition, batch.sensor].read(batch)):
                yield partition, flows
    for (partition, _), stage in stages.items():
        if stage.is_gathering and len(flows := stage.finish()):
            yield partition, flows


def records_since(
    cluster: Cluster, names: Names, since_ms: int, options: ReadOptions
) -> Iterator[tuple[int, list[SensorRecord]]]:
    """As they were sent, in stretches of one partition."""
    topic = names.shared("flows")
    decode = decoder_for(names, options)
    first: Envelope | None = None
    flows = rejected = 0
    with Reader(cluster, names, [topic], from_start=True, since_ms=since_ms) as reader:
        if reader.missing:
            raise BrokerError(f"there is no topic {topic}, or it may not be read; check --flows-topic and the ACLs")
        for messages in reader.backlog():
            for partition, own in groupby(map(Envelope.of, messages), key=lambda envelope: envelope.partition):
                envelopes = [envelope for envelope in own if envelope.time_us >= since_ms * 1000]
                first = first or next(iter(envelopes), None)
                decoded = decode(envelopes)
                flows += sum(len(each) for each in decoded.records if not isinstance(each, Mark))
                rejected += len(decoded.rejects)
                yield partition, decoded.records
    if rejected:
        log.warning("%s: passed over %d messages that cannot be read", topic, rejected)
    if first and not flows:
        log.warning("%s: no message is a flow; the first begins %s", topic, first.excerpt())
