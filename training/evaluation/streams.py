"""Streams labelled flows through detectors, and judges every decision before its label is seen."""

from collections import Counter, defaultdict, deque
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa

from detector.analysers.drift_events import DriftEvent
from detector.errors import InputError
from detector.flows.batch import DAY_US, SECOND_US, Mark, flow_ids
from detector.flows.event_time import EventClock
from detector.flows.labels import UNKNOWN, LabelledFlows
from detector.incidents.register import Register
from detector.measurement.join import LabelJoin
from detector.measurement.scoreboard import SensorScores, results
from detector.measurement.window_log import WindowLog
from detector.pipeline.detector import Detector
from detector.pipeline.output import Output

_FEEDBACK_STEP_FLOWS = 64
_PAUSE_US = 3600 * SECOND_US


@dataclass(frozen=True)
class LabelFeed:
    """The labels that a detector with feedback is given."""

    delay_flows: int = 0
    fraction: float = 1.0

    def __post_init__(self) -> None:
        if self.delay_flows < 0:
            raise InputError(f"--label-delay is a number of flows from 0, not {self.delay_flows}")
        if not 0 < self.fraction <= 1:
            raise InputError(f"--label-fraction is a share above 0 and up to 1, not {self.fraction}")

    def is_chosen(self, headers: np.ndarray) -> np.ndarray:
        """By a hash of the flow's id, so the same flows are chosen in every run."""
        spread = flow_ids(headers["source"], headers["row"]) * np.uint64(0x9E3779B97F4A7C15)
        return spread / 2.0**64 <= self.fraction

    def chosen(self, batch: LabelledFlows) -> LabelledFlows:
        return batch[self.is_chosen(batch.flows.headers)]


@dataclass
class Evaluation:
    """What one detector did."""

    sensors: dict[str, SensorScores]
    alerts: Counter[str] = field(default_factory=Counter)
    """By sensor, as are the next two."""
    runs: Counter[str] = field(default_factory=Counter)
    busy_us: Counter[str] = field(default_factory=Counter)
    suppressed: Counter[str] = field(default_factory=Counter)
    events: list[DriftEvent] = field(default_factory=list)
    register: Register = field(default_factory=Register)
    has_labels: bool = False
    name: str = ""
    log: WindowLog | None = None
    """Shared by the detectors of one evaluation, if it keeps its windows."""

    def window_rows(self) -> pa.Table:
        return self.log.table(self.name) if self.log else pa.table({})

    def recovery(self, budget: float) -> dict[str, Any]:
        """By sensor. It is empty unless the traffic was altered."""
        return self.log.recovery(self.name, self.events, budget) if self.log else {}

    def results(self) -> dict[str, dict[str, Any]]:
        return results(self.sensors)

    def take(self, output: Output) -> None:
        self.alerts.update(alert.driftgate.sensor for alert in output.alerts)
        self.runs.update(alert.driftgate.sensor for alert in output.alerts if not alert.driftgate.update)
        for alert in output.alerts:
            self.register.add_alert(alert, written_ms=0)
        self.events += output.events
        self.suppressed += output.suppressed

    def alert_rate(self) -> dict[str, float]:
        """Over all sensors, for a day of such traffic around the clock. Pauses of over an hour do not count."""

        def daily(counts: Counter[str]) -> float:
            return sum(count * DAY_US / max(self.busy_us[sensor], SECOND_US) for sensor, count in counts.items())

        hours = max(self.busy_us.values(), default=0) / _PAUSE_US
        return {
            "alerts": self.alerts.total(),
            "hours": hours,
            "per_day": daily(self.alerts),
            "runs_per_day": daily(self.runs),
        }


def evaluate(
    played: Iterable[LabelledFlows | Mark],
    detectors: Mapping[str, Detector],
    feed: LabelFeed | None = None,
    on_flows: Callable[[int], None] = lambda count: None,
    keep_windows: bool = False,
) -> dict[str, Evaluation]:
    join = LabelJoin(keep_windows)
    feeder = _Feeder(feed) if feed else None
    busy = _BusyTime()
    evaluations = {name: Evaluation(join.workers[name], busy_us=busy.us, name=name, log=join.log) for name in detectors}
    for item in played:
        busy.add(item)
        if isinstance(item, LabelledFlows):
            join.add_labels(item.label_batch())
            on_flows(len(item))
            for evaluation in evaluations.values():
                evaluation.has_labels |= bool((item.labels.codes != UNKNOWN).any())
        for step, due in feeder.steps(item) if feeder else [(item, [])]:
            for name, detector in detectors.items():
                output = detector.process([step if isinstance(step, Mark) else step.flows])
                evaluations[name].take(output)
                for batch in output.scores:
                    join.add_scores(batch, name)
                for labelled in due:
                    detector.add_labels(labelled.label_batch())
    if not keep_windows:  # their rows still need its labels
        join.close()
    return evaluations


class _BusyTime:
    """Each sensor's event time, without its pauses."""

    def __init__(self) -> None:
        self.us = Counter[str]()
        self._clocks: dict[str, EventClock] = {}
        self._last_us: dict[str, int] = {}

    def add(self, item: LabelledFlows | Mark) -> None:
        sensor = item.sensor if isinstance(item, Mark) else item.flows.sensor
        clock = self._clocks.setdefault(sensor, EventClock.of(sensor))
        clocks_us = (clock.finish() if isinstance(item, Mark) else clock.read(item.flows)).clocks_us
        if len(clocks_us):
            steps_us = np.diff(clocks_us, prepend=self._last_us.get(sensor, clocks_us[0]))
            self.us[sensor] += int(steps_us[steps_us <= _PAUSE_US].sum())
            self._last_us[sensor] = int(clocks_us[-1])


class _Feeder:
    def __init__(self, feed: LabelFeed) -> None:
        self._feed = feed
        self._seen: dict[str, int] = defaultdict(int)
        self._held: dict[str, deque[tuple[int, LabelledFlows]]] = defaultdict(deque)

    def steps(self, item: LabelledFlows | Mark) -> Iterable[tuple[LabelledFlows | Mark, list[LabelledFlows]]]:
        """`item` in small steps, each with the labels that fall due after it."""
        if isinstance(item, Mark):
            yield item, []
            return
        sensor, held = item.flows.sensor, self._held[item.flows.sensor]
        while len(item):
            room = _FEEDBACK_STEP_FLOWS - self._seen[sensor] % _FEEDBACK_STEP_FLOWS
            step, item = item[:room], item[room:]
            self._seen[sensor] += len(step)
            held.append((self._seen[sensor] + self._feed.delay_flows, self._feed.chosen(step)))
            due = []
            while held and held[0][0] <= self._seen[sensor]:
                due.append(held.popleft()[1])
            yield step, due
