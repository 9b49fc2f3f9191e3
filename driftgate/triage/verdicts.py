"""An analyst's word on an incident, published as labels for its flows."""

from collections import defaultdict
from collections.abc import Sequence

import msgspec
import numpy as np

from detector.errors import InputError
from detector.flows.batch import SOURCE_BYTES
from detector.flows.labels import BENIGN, UNKNOWN, LabelBatch, Labels
from detector.incidents.marks import Verdict
from detector.incidents.runs import Run
from detector.kafka.topics import ensure_topics, partitions_of
from detector.kafka.writer import Writer
from detector.wire.labels import encode_labels
from driftgate.triage.incident_flows import Topics

CONFIRMED = "Confirmed by an analyst"
_CODES = {"benign": BENIGN, "attack": 1, "clear": UNKNOWN}
_LABELS_PER_MESSAGE = 8192
_FLOW_ID = np.dtype([("source", f"S{SOURCE_BYTES}"), ("row", "<i8")])


def publish_verdict(topics: Topics, incident_id: str, runs: Sequence[Run], verdict: Verdict) -> int:
    """Labels the flows of these runs, and no others. Returns how many."""
    found = _ids_by_place(topics, runs)
    if not found:
        raise InputError(f"the flows of incident {incident_id} are no longer on the topics")
    ensure_topics(topics.cluster, topics.names, ["labels"])
    topic = topics.names.shared("labels")
    partitions = partitions_of(topics.cluster, topic)
    writer = Writer(topics.cluster.producer(message_timeout_ms=30_000))
    flows_by_run = msgspec.json.encode({run.id: run.details.flows.count for run in runs})
    headers = {"incident": incident_id, "verdict": verdict, "runs": flows_by_run}
    for (partition, sensor), ids in found.items():
        for part in np.array_split(ids, len(ids) // _LABELS_PER_MESSAGE + 1):
            labels = Labels(np.full(len(part), _CODES[verdict], np.int32), (CONFIRMED,))
            value = encode_labels(LabelBatch(sensor, part["source"], part["row"], labels))
            writer.send(topic, sensor, value, partition=partition % partitions, headers=headers)
    writer.flush()
    return sum(map(len, found.values()))


def _ids_by_place(topics: Topics, runs: Sequence[Run]) -> dict[tuple[int, str], np.ndarray]:
    """By input partition and sensor, since labels must reach the worker that has those flows."""
    parts = defaultdict(list)
    if windows := [run for run in runs if run.has_scores]:
        for partition, sensor, scored in topics.scored_flows_of(windows):
            parts[partition, sensor].append(scored[["source", "row"]].astype(_FLOW_ID))
    if others := [run for run in runs if not run.has_scores]:
        for partition, flows in topics.flows_of(others):
            parts[partition, flows.sensor].append(flows.headers[["source", "row"]].astype(_FLOW_ID))
    return {place: np.unique(np.concatenate(own)) for place, own in parts.items()}
