"""An analyst's word on an incident, published as labels for its flows."""

from collections import defaultdict
from typing import Literal

import numpy as np
from confluent_kafka import Message

from detector.errors import InputError, MessageError
from detector.flows.labels import BENIGN, LabelBatch, Labels
from detector.incidents.grouping import Group, microseconds
from detector.kafka.cluster import Cluster, Names
from detector.kafka.reader import Reader
from detector.kafka.topics import partitions_of
from detector.kafka.writer import Writer
from detector.scoring.output import ScoreBatch
from detector.scoring.windows import compact
from detector.wire.labels import encode_labels
from detector.wire.scores import decode_scores

Verdict = Literal["benign", "attack"]
_FAMILY = "Confirmed by an analyst"
_LABELS_PER_MESSAGE = 8192
_CLOCK_SLACK_MS = 60_000
_Spans = dict[tuple[str, bytes], list[tuple[int, int]]]
"""By sensor and key, each run's first and last time."""


def spans_of(group: Group) -> _Spans:
    spans: _Spans = defaultdict(list)
    for updates in group.runs.values():
        run, times = updates[min(updates)].driftgate, [microseconds(alert.timestamp) for alert in updates.values()]
        spans[run.sensor, b"" if run.key == run.sensor else run.key.encode()].append((min(times), max(times)))
    return spans


def publish_verdict(
    cluster: Cluster, names: Names, incident: str, spans: _Spans, since_ms: int, verdict: Verdict
) -> int:
    """Returns the number of flows labelled: those of the incident's flagged windows, found on the scores topic."""
    found: dict[tuple[str, int], list[np.ndarray]] = defaultdict(list)
    with Reader(cluster, names, [names.own("scores")], True, max(since_ms - _CLOCK_SLACK_MS, 0)) as reader:
        for message in (each for messages in reader.backlog() for each in messages):
            try:
                batch = decode_scores(message.value() or b"")
            except MessageError:
                continue
            if len(flows := _flagged_flows(batch, spans)):
                found[batch.sensor, int(header_of(message, "input_partition") or 0)].append(flows)
    if not found:
        raise InputError(f"the flows of incident {incident} are no longer on {names.own('scores')}")
    topic, writer, count = names.shared("labels"), Writer(cluster.producer(message_timeout_ms=30_000)), 0
    headers, partitions = {"incident": incident, "verdict": verdict}, partitions_of(cluster, topic)
    for (sensor, partition), parts in found.items():
        flows = np.unique(np.concatenate(parts))
        for part in np.array_split(flows, len(flows) // _LABELS_PER_MESSAGE + 1):
            labels = Labels(np.full(len(part), BENIGN if verdict == "benign" else 1, np.int32), (_FAMILY,))
            value = encode_labels(LabelBatch(sensor, part["source"], part["row"], labels))
            writer.send(topic, sensor, value, partition=partition % partitions, headers=headers)
        count += len(flows)
    writer.flush()
    return count


def header_of(message: Message, name: str) -> str | None:
    value = dict(message.headers() or ()).get(name)
    return value.decode(errors="replace") if isinstance(value, bytes) else value


def _flagged_flows(batch: ScoreBatch, spans: _Spans) -> np.ndarray:
    ends_us = batch.flows["time_us"][batch.spans["start"] + batch.spans["length"] - 1]
    flagged, chosen = batch.scores["adapted"].max(axis=1) > 1, np.zeros(len(batch), bool)
    for key in np.unique(batch.keys[flagged]).tolist():
        for first_us, last_us in spans.get((batch.sensor, key), ()):
            chosen |= flagged & (batch.keys == key) & (ends_us >= first_us) & (ends_us <= last_us)
    return batch.flows[compact(batch.spans[chosen], len(batch.flows))[0]]
