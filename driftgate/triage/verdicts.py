"""An analyst's word on an incident, published as labels for its flows."""

from collections import defaultdict
from collections.abc import Sequence

import msgspec
import numpy as np

from detector.errors import InputError
from detector.flows.batch import SOURCE_BYTES
from detector.flows.labels import BENIGN, UNKNOWN, LabelBatch, Labels
from detector.incidents.marks import NOTE_CHARACTERS, Verdict
from detector.incidents.runs import Run
from detector.kafka.topics import ensure_topics, partitions_of
from detector.kafka.writer import Writer
from detector.wire.labels import encode_labels
from driftgate.triage.incident_flows import Topics
from driftgate.triage.sources import flows_of, source_of

CONFIRMED = "Confirmed by an analyst"
_CODES = {"benign": BENIGN, "attack": 1, "clear": UNKNOWN}
_LABELS_PER_MESSAGE = 8192
_FLOW_ID = np.dtype([("source", f"S{SOURCE_BYTES}"), ("row", "<i8")])


class Verdicts:
    def __init__(self, topics: Topics) -> None:
        """Connects at once, so that the first verdict need not wait for that."""
        ensure_topics(topics.cluster, topics.names, ["labels"])
        self._topics = topics
        self._topic = topics.names.shared("labels")
        self._partitions = partitions_of(topics.cluster, self._topic)
        self._writer = Writer(topics.cluster.producer(message_timeout_ms=30_000))

    def publish(self, incident_id: str, runs: Sequence[Run], verdict: Verdict, note: str = "") -> int:
        """Labels the flows of these runs, and no others, and returns how many. The mark stands even if none is left."""
        headers = {"incident": incident_id, "verdict": verdict, "runs": flows_by_run(runs), "note": checked_note(note)}
        found = self._ids_by_place(runs) or {(0, runs[0].details.sensor): np.zeros(0, _FLOW_ID)}
        for (partition, sensor), ids in found.items():
            for part in np.array_split(ids, len(ids) // _LABELS_PER_MESSAGE + 1):
                labels = Labels(np.full(len(part), _CODES[verdict], np.int32), (CONFIRMED,))
                value = encode_labels(LabelBatch(sensor, part["source"], part["row"], labels))
                self._writer.send(self._topic, sensor, value, partition=partition % self._partitions, headers=headers)
        self._writer.flush()
        return sum(map(len, found.values()))

    def _ids_by_place(self, runs: Sequence[Run]) -> dict[tuple[int, str], np.ndarray]:
        """By input partition and sensor, since labels must reach the worker that has those flows."""
        parts = defaultdict(list)
        scored = [run for run in runs if run.has_scores and not (self._topics.history and run.details.selector)]
        if scored:
            for partition, sensor, flows in self._topics.scored_flows_of(scored):
                parts[partition, sensor].append(flows[["source", "row"]].astype(_FLOW_ID))
        for found in flows_of(source_of(self._topics), [run for run in runs if run not in scored]):
            parts[found.partition, found.flows.sensor].append(found.flows.headers[["source", "row"]].astype(_FLOW_ID))
        return {place: np.unique(np.concatenate(own)) for place, own in parts.items()}


def flows_by_run(runs: Sequence[Run]) -> str:
    return msgspec.json.encode({run.id: run.details.flows.count for run in runs}).decode()


def checked_note(note: str) -> str:
    """On one line, and with nothing that a terminal would act on."""
    if len(note) > NOTE_CHARACTERS:
        raise InputError(f"a note has at most {NOTE_CHARACTERS} characters, and this has {len(note):,}")
    return " ".join("".join(each if each.isprintable() else " " for each in note).split())
