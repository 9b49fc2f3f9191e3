"""The detection core that the worker, `score`, `evaluate` and the Python API all drive."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

from detector import health
from detector.analysers.interface import Rounds
from detector.flows.batch import FlowBatch, Mark
from detector.flows.home import Home
from detector.flows.labels import LabelBatch
from detector.inference.job import Job, Odds
from detector.names.batch import NameBatch, SensorRecord
from detector.pipeline.output import Output
from detector.pipeline.sensor import Sensor
from detector.pipeline.snapshot import Snapshot
from detector.settings import Settings
from detector.state.sections import Section, reading
from detector.suppression.rules import Rules
from detector.windows.table import Key

if TYPE_CHECKING:
    from detector.inference.scorer import Scorer

MOST_SENSORS = 256
_TOO_MANY_SENSORS = f"over {MOST_SENSORS} sensors share a partition, so the longest idle forget what they learned"
_DETECTOR = Section("detector")


class Detector:
    """Keeps the `MOST_SENSORS` latest sensors. An older one is finished as if its stream had ended."""

    def __init__(
        self, scorer: "Scorer | None", settings: Settings, rules: Rules | None = None, shadow: "Scorer | None" = None
    ) -> None:
        """With no `scorer` there is no window detector. `rules` stand in for the file that the settings name.

        A `shadow` scores the same windows in a track of its own, and raises no alert.
        """
        self.scorer = scorer
        self._shadow = shadow
        self.settings = settings
        self.rules = rules or (Rules.read(settings.suppress) if settings.suppress else Rules())
        self.key: Key = settings.key or (scorer.checkpoint.manifest.key if scorer else "src")
        self._home = Home(settings.home)
        self._sensors: dict[str, Sensor] = {}
        if scorer:
            from detector.analysers.window.methods.registry import method_named  # these import PyTorch
            from detector.analysers.window.policies.registry import policy_named

            policy_named(settings.adapt)  # an unknown one is refused now, not at the first flow
            method_named(settings.method)

    @property
    def sensors(self) -> list[str]:
        return list(self._sensors)

    @property
    def model_version(self) -> int:
        """0 without a model."""
        return self.scorer.checkpoint.version if self.scorer else 0

    @property
    def reads_names(self) -> bool:
        """Whether name records can change what it finds."""
        return self.settings.behaviour or self.rules.gives_names

    @property
    def flows_waiting(self) -> int:
        """Flows taken in that no scored window holds yet."""
        return sum(sensor.flows_waiting for sensor in self._sensors.values())

    def process(self, records: Iterable[SensorRecord]) -> Output:
        return process_together([(self, records)])[0]

    def swap(self, scorer: "Scorer") -> Output:
        """Carry on with another model. Open windows and the key stay."""
        if not self.scorer:
            self.key = self.settings.key or scorer.checkpoint.manifest.key
        self.scorer = scorer
        output = Output()
        for sensor in self._sensors.values():
            sensor.swap(scorer, self.key, output)
        return output

    def add_labels(self, labels: LabelBatch) -> None:
        """With `feedback` set, these take effect within a few dozen windows."""
        if self.settings.feedback and labels.sensor in self._sensors:
            self._sensors[labels.sensor].add_labels(labels)

    def save(self) -> Snapshot:
        # The rules are stored so that input is scored again, after a restore, as it first was.
        own = _DETECTOR.encode({"key": self.key, "rules": self.rules.text, "sensors": self.sensors})
        return Snapshot.of({_DETECTOR.name: own}, {name: sensor.save() for name, sensor in self._sensors.items()})

    def load(self, snapshot: Snapshot) -> None:
        with reading("the snapshot"):
            own = snapshot.shared().require(_DETECTOR)
            self.key = own["key"]
            self.rules = Rules(own["rules"])
            self._sensors = {name: self._new_sensor(name) for name in own["sensors"]}
            for name, sensor in self._sensors.items():
                sensor.load(snapshot.of_sensor(name))

    def snapshot(self) -> bytes:
        """`save`, as one record."""
        return self.save().encode()

    def restore(self, stored: bytes) -> None:
        self.load(Snapshot.decode(stored))

    def work(self, records: Iterable[SensorRecord], output: Output) -> list[Rounds]:
        queues: dict[Sensor, list[SensorRecord]] = defaultdict(list)
        for record in records:
            if isinstance(record, NameBatch) and not self.reads_names:
                continue
            if self.rules.each and isinstance(record, FlowBatch):
                record = record[self.rules.kept(record.headers, output.suppressed, self._home)]
            sensor = self._sensors.pop(record.sensor, None) or self._new_sensor(record.sensor)
            self._sensors[sensor.name] = sensor  # so the dictionary's order is that of last use
            queues[sensor].append(record)
            if len(self._sensors) > MOST_SENSORS:
                oldest = self._sensors.pop(next(iter(self._sensors)))
                queues[oldest].append(Mark(oldest.name, "end"))
                health.limit(_TOO_MANY_SENSORS, is_logged_once=True)
        return [sensor.work(queue, self.rules, output) for sensor, queue in queues.items()]

    def _new_sensor(self, name: str) -> Sensor:
        return Sensor(name, self.settings, self.scorer, self.key, self._shadow)


def process_together(batches: Sequence[tuple[Detector, Iterable[SensorRecord]]]) -> list[Output]:
    """Each detector's output for its records. All sensors that share a model share its micro-batches."""
    outputs = [Output() for _ in batches]
    works_by_scorer: dict[Scorer | None, list[Rounds]] = defaultdict(list)
    for (detector, records), output in zip(batches, outputs, strict=True):
        works_by_scorer[detector.scorer] += detector.work(records, output)
    for scorer, works in works_by_scorer.items():
        jobs = _next_jobs(dict.fromkeys(works))
        while scorer and jobs:
            answers = iter(scorer.score([job for own in jobs.values() for job in own]))
            jobs = _next_jobs({work: [next(answers) for _ in own] for work, own in jobs.items()})
    return outputs


def _next_jobs(answers: dict[Rounds, list[Odds] | None]) -> dict[Rounds, list[Job]]:
    """Runs each sensor's work until it needs the network again, or is done."""
    jobs = {}
    for work, odds in answers.items():
        try:
            jobs[work] = next(work) if odds is None else work.send(odds)
        except StopIteration:
            continue
    return jobs
