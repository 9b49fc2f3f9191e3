"""An analyst's word on an incident, published as labels for its flows."""

from collections import defaultdict
from typing import Literal

import numpy as np
from confluent_kafka import Message

from detector.analysers.finding import FlowId
from detector.errors import InputError, MessageError
from detector.flows.batch import text_of
from detector.flows.labels import BENIGN, LabelBatch, Labels
from detector.incidents.grouping import Group
from detector.kafka.cluster import Cluster, Names
from detector.kafka.reader import Reader
from detector.kafka.topics import partitions_of
from detector.kafka.writer import Writer
from detector.windows.scores import ScoreBatch
from detector.windows.table import compact
from detector.wire.labels import encode_labels
from detector.wire.scores import decode_scores

Verdict = Literal["benign", "attack"]
_FAMILY = "Confirmed by an analyst"
_LABELS_PER_MESSAGE = 8192
_CLOCK_SLACK_MS = 60_000


class RunFinder:
    """Picks an incident's windows out of the scores, read in order. Flows' times will not do: they are not in order."""

    def __init__(self, group: Group) -> None:
        self.incident, self.since_ms = group.id, max(group.written_ms[0] - _CLOCK_SLACK_MS, 0)
        self._bounds: dict[tuple[str, bytes], dict[FlowId, FlowId]] = defaultdict(dict)
        """By sensor and key: from the last flow of each run's first window, to that of its latest."""
        self._running: dict[tuple[str, bytes], FlowId] = {}
        for updates in group.runs.values():
            first, latest = updates[min(updates)].driftgate, updates[max(updates)].driftgate
            self._bounds[first.sensor, b"" if first.key == first.sensor else first.key.encode()][first.flows.last] = (
                latest.flows.last
            )

    def flows_in(self, batch: ScoreBatch) -> np.ndarray:
        lasts, chosen = batch.flows[batch.spans["start"] + batch.spans["length"] - 1], []
        for at in np.flatnonzero(batch.scores["adapted"].max(axis=1) > 1).tolist():
            if bounds := self._bounds.get(lane := (batch.sensor, bytes(batch.keys[at]))):
                last = FlowId(text_of(lasts["source"][at]), int(lasts["row"][at]))
                if end := self._running.pop(lane, None) or bounds.get(last):
                    chosen.append(at)
                    if end != last:
                        self._running[lane] = end
        return batch.flows[compact(batch.spans[chosen], len(batch.flows))[0]]


def publish_verdict(cluster: Cluster, names: Names, finder: RunFinder, verdict: Verdict) -> int:
    """Returns the number of flows labelled: those of the incident's flagged windows, found on the scores topic."""
    found: dict[tuple[str, int], list[np.ndarray]] = defaultdict(list)
    with Reader(cluster, names, [names.own("scores")], True, finder.since_ms) as reader:
        for message in (each for messages in reader.backlog() for each in messages):
            try:
                batch = decode_scores(message.value() or b"")
            except MessageError:
                continue
            if len(flows := finder.flows_in(batch)):
                found[batch.sensor, int(header_of(message, "input_partition") or 0)].append(flows)
    if not found:
        raise InputError(f"the flows of incident {finder.incident} are no longer on {names.own('scores')}")
    topic, writer, count = names.shared("labels"), Writer(cluster.producer(message_timeout_ms=30_000)), 0
    headers, partitions = {"incident": finder.incident, "verdict": verdict}, partitions_of(cluster, topic)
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
