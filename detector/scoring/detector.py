"""The detection core that the worker, `score`, `evaluate` and the Python API all drive."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

import numpy as np

from detector.adaptation.policies import policy_named
from detector.flows.batch import FlowBatch, Mark, Record
from detector.flows.labels import LabelBatch
from detector.scoring.output import Output
from detector.scoring.scorer import Job, Scorer
from detector.scoring.settings import Settings
from detector.scoring.snapshot import Snapshot
from detector.scoring.stream import SensorStream, Work
from detector.suppression.rules import Rules

MOST_SENSORS = 256


class Detector:
    """Keeps the `MOST_SENSORS` latest sensors. An older one is finished as if its stream had ended."""

    def __init__(self, scorer: Scorer, settings: Settings, rules: Rules | None = None) -> None:
        """`rules` stand in for the file that the settings name."""
        policy_named(settings.adapt)
        self.rules = rules or (Rules.read(settings.suppress) if settings.suppress else Rules())
        self.scorer, self.settings = scorer, settings
        self.key = settings.key or scorer.checkpoint.manifest.key
        self._streams: dict[str, SensorStream] = {}

    @property
    def sensors(self) -> list[str]:
        return list(self._streams)

    @property
    def flows_waiting(self) -> int:
        """Flows taken in that no scored window holds yet."""
        return sum(stream.flows_waiting for stream in self._streams.values())

    def process(self, records: Iterable[Record]) -> Output:
        return process_together([(self, records)])[0]

    def swap(self, scorer: Scorer) -> Output:
        """Carry on with another model. Open windows and the key stay."""
        output, self.scorer = Output(), scorer
        for stream in self._streams.values():
            stream.swap(scorer, output)
        return output

    def add_labels(self, labels: LabelBatch) -> None:
        """With `feedback` set, these take effect when the sensor's block of windows ends."""
        if self.settings.feedback and labels.sensor in self._streams:
            self._streams[labels.sensor].add_labels(labels)

    def snapshot(self) -> bytes:
        streams = {sensor: stream.snapshot() for sensor, stream in self._streams.items()}
        model = self.scorer.checkpoint.manifest.weights_sha256
        return Snapshot(self.key, model, self.settings.budget_per_score, self.rules.text, streams).encode()

    def restore(self, stored: bytes) -> None:
        """Under another model or budget than the snapshot's, statistics and thresholds are rebuilt as for a swap."""
        snapshot = Snapshot.decode(stored)
        same = (snapshot.model, snapshot.budget_per_score) == (
            self.scorer.checkpoint.manifest.weights_sha256,
            self.settings.budget_per_score,
        )
        self.key, self.rules, self._streams = snapshot.key, Rules(snapshot.rules), {}
        for sensor, state in snapshot.streams.items():
            self._streams[sensor] = SensorStream(sensor, self.key, self.scorer, self.settings)
            self._streams[sensor].restore(state, same)

    def work(self, records: Iterable[Record], output: Output) -> list[Work]:
        queues: dict[SensorStream, list[Record]] = defaultdict(list)
        for record in records:
            if self.rules.each and isinstance(record, FlowBatch):
                record = record[self.rules.kept(record.headers, output.suppressed)]
            stream = self._streams.pop(record.sensor, None)
            self._streams[record.sensor] = stream or SensorStream(record.sensor, self.key, self.scorer, self.settings)
            queues[self._streams[record.sensor]].append(record)
            if len(self._streams) > MOST_SENSORS:
                oldest = self._streams.pop(next(iter(self._streams)))
                queues[oldest].append(Mark(oldest.sensor, "end"))
        return [stream.work(queue, output) for stream, queue in queues.items()]


def process_together(batches: Sequence[tuple[Detector, Iterable[Record]]]) -> list[Output]:
    """Each detector's output for its records. All sensors that share a model share its micro-batches."""
    outputs = [Output() for _ in batches]
    works: dict[Scorer, list[Work]] = defaultdict(list)
    for (detector, records), output in zip(batches, outputs, strict=True):
        works[detector.scorer] += detector.work(records, output)
    for scorer, waiting in works.items():
        jobs = {work: job for work in waiting if (job := next(work, None))}
        while jobs:
            answers = zip(jobs, scorer.score(list(jobs.values())), strict=True)
            jobs = {work: job for work, odds in answers if (job := _resume(work, odds))}
    return outputs


def _resume(work: Work, odds: list[np.ndarray]) -> Job | None:
    try:
        return work.send(odds)
    except StopIteration:
        return None
