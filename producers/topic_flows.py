"""Flows from a topic that a sensor fills with its own JSON, through the same dialect tables as its files."""

import logging
import time
from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache, partial
from itertools import groupby
from typing import Any

import numpy as np

from detector.errors import BrokerError, InputError
from detector.flows.batch import LATEST_TIME_US, FlowBatch, Record
from detector.flows.labels import LabelledFlows, Labels
from detector.kafka.cluster import Cluster, Names
from detector.kafka.reader import Reader
from detector.wire.flows import Decoded, Decoder, Envelope, decode_flows
from producers.dialects import DIALECTS
from producers.dialects.dialect import normalise
from producers.reading.json_lines import flat_object, layout_for, table_of
from producers.reading.lines import LONGEST_LINE_BYTES
from producers.reading.mapping import ColumnMapping, ReadOptions
from producers.reading.report import ReadReport
from producers.reading.rows import MOST_COLUMNS, Rows
from producers.reading.tables import Columns
from producers.reading.times import NO_TIME

log = logging.getLogger(__name__)

MOST_STRETCH_FLOWS = 3_000_000
_Shape = tuple[str, tuple[str, ...]]
"""A dialect's name, and the columns of it that a message may have."""
_Parsed = tuple[_Shape, dict[str, Any], Envelope]
_BY_NAME = {dialect.name: dialect for dialect in DIALECTS}


def decoder_for(names: Names) -> Decoder:
    return partial(decode_sensor_json, names.flows_topic) if names.reads_foreign_topic else decode_flows


def decode_sensor_json(topic: str, envelopes: Sequence[Envelope]) -> Decoded:
    """Messages of one partition, which is the sensor `TOPIC-PARTITION` whatever their keys."""
    parsed: list[_Parsed] = []
    rejects, ignored = [], 0
    for envelope in envelopes:
        event = flat_object(envelope.value) if len(envelope.value) <= LONGEST_LINE_BYTES else None
        if event is None:
            rejects.append((envelope, f"not a JSON object of up to {LONGEST_LINE_BYTES:,} bytes"))
        elif (shape := _shape_of(tuple(event)) if len(event) <= MOST_COLUMNS else None) and _is_flow(shape, event):
            if _BY_NAME[shape[0]].feature_columns(event):
                parsed.append((shape, event, envelope))
            else:
                rejects.append((envelope, "a flow without any measurement"))
        elif "eventtype" in event or b'"ts"' in envelope.value:  # another log of Zeek's or Suricata's
            ignored += 1
        else:
            rejects.append((envelope, "holds no flow that driftgate knows; docs/inputs.md lists the extractors"))
    records: list[Record] = []
    for _, alike in groupby(parsed, key=lambda each: each[0]):
        records += _mapped_or_rejected(topic, list(alike), rejects)
    return Decoded(records, rejects, ignored)


def stretch_of(cluster: Cluster, names: Names, last_s: float | None) -> list[LabelledFlows]:
    """The flows topic's flows of the last `last_s` seconds, or all that it keeps, up to now."""
    topic, decode, now_ms = names.shared("flows"), decoder_for(names), time.time() * 1000
    since_ms, batches, count, rejected = 0 if last_s is None else max(int(now_ms - 1000 * last_s), 0), [], 0, 0
    with Reader(cluster, names, [topic], from_start=True, since_ms=since_ms) as reader:
        if reader.missing:
            raise BrokerError(f"there is no topic {topic}, or it may not be read; check --flows-topic and the ACLs")
        for messages in reader.backlog():
            for _, own in groupby(map(Envelope.of, messages), key=lambda envelope: envelope.partition):
                decoded = decode([envelope for envelope in own if envelope.time_us >= since_ms * 1000])
                flows = [each for each in decoded.records if isinstance(each, FlowBatch)]
                batches += [LabelledFlows(each, Labels.unknown(len(each))) for each in flows]
                count, rejected = count + sum(map(len, flows)), rejected + len(decoded.rejects)
            if count > MOST_STRETCH_FLOWS:
                raise InputError(f"{topic}: over the limit of {MOST_STRETCH_FLOWS:,} flows; give a shorter --last")
    if rejected:
        log.warning("%s: passed over %d messages that cannot be read", topic, rejected)
    return batches


@lru_cache(1024)
def _shape_of(fields: tuple[str, ...]) -> _Shape | None:
    if not (layout := layout_for(list(fields))):
        return None
    mapping = ColumnMapping(Columns("", layout.dialect, layout.columns), ReadOptions(), lambda: False)
    return layout.dialect.name, (*mapping.numbers, *mapping.texts)


def _is_flow(shape: _Shape, event: dict[str, Any]) -> bool:
    only = _BY_NAME[shape[0]].only_rows
    return not only or str(event.get(normalise(only[0]))).lower() == only[1]


def _mapped_or_rejected(topic: str, parsed: Sequence[_Parsed], rejects: list[tuple[Envelope, str]]) -> list[FlowBatch]:
    """Whatever a library makes of one odd value, it must not stop the worker at that offset for ever."""
    try:
        return _mapped(topic, parsed, rejects)
    except Exception as error:
        if len(parsed) > 1:
            return [flows for each in parsed for flows in _mapped_or_rejected(topic, [each], rejects)]
        rejects.append((parsed[0][2], f"cannot be read: {error}"[:300]))
        return []


def _mapped(topic: str, parsed: Sequence[_Parsed], rejects: list[tuple[Envelope, str]]) -> list[FlowBatch]:
    (name, columns), events, envelopes = parsed[0][0], [each[1] for each in parsed], [each[2] for each in parsed]
    mapping = ColumnMapping(Columns("", _BY_NAME[name], list(columns)), ReadOptions(), lambda: False)
    flows = mapping.apply(Rows(table_of(events, list(columns)), np.arange(len(events))), ReadReport()).flows
    headers, places = flows.headers, flows.headers["row"].copy()
    rejects += [(envelopes[at], "a measurement is not a number") for at in np.setdiff1d(np.arange(len(events)), places)]
    written_us = np.array([min(each.time_us, LATEST_TIME_US) for each in envelopes])[places]
    headers["time_us"] = np.where(headers["time_us"] == NO_TIME, written_us, headers["time_us"])
    headers["source"] = b"partition-%d" % envelopes[0].partition
    headers["row"] = np.array([each.offset for each in envelopes])[places]
    return [replace(flows, sensor=f"{topic}-{envelopes[0].partition}")] if len(flows) else []
