"""Live measurement: joins the scores of one or more workers with labels, and publishes the figures."""

import logging
import threading
import time
from collections import Counter, defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import msgspec
from confluent_kafka import Message

from detector.alerts.reading import decode_alert
from detector.analysers.drift_events import DriftEvent
from detector.errors import BrokerError, MessageError
from detector.incidents.marks import Marks
from detector.incidents.register import REMEMBERED_US, Register
from detector.incidents.runs import microseconds
from detector.kafka.cluster import PATIENCE_S, Cluster, Names
from detector.kafka.reader import Reader
from detector.kafka.saved_state import SavedState
from detector.kafka.topics import ensure_topics
from detector.kafka.writer import Writer
from detector.measurement.comparison import Side, compare
from detector.measurement.drift_history import DriftPoint, extended
from detector.measurement.join import LabelJoin, from_second_release
from detector.measurement.scoreboard import results
from detector.measurement.shared_windows import FIRST, OTHER, SharedWindows
from detector.settings import DEFAULT_BUDGET
from detector.state.sections import Plain, Section
from detector.wire.labels import decode_labels
from detector.wire.scores import decode_scores
from driftgate.triage.incident_flows import header_of

log = logging.getLogger(__name__)

RECENT_S = 120
_KEPT_CHANGES = 1000
_PUBLISH_EVERY_S = 5.0
_CURRENT_WITHIN_S = 3.0


def _from_second_release(old: Plain) -> Plain:
    content = old["content"]
    return old | {"content": content | {"join": from_second_release(content["join"]), "shared": None}}


_SECTION = Section("monitor", [_from_second_release])


class _DriftState(msgspec.Struct):
    latest: dict[str, dict[str, DriftEvent]]
    changes: dict[str, list[DriftEvent]]
    history: dict[str, list[DriftPoint]]


class Monitor:
    """Carries on from its saved state, or else reads its topics from their start. So it can be started at any time."""

    def __init__(
        self,
        cluster: Cluster,
        prefix: str,
        workers: Sequence[str] = ("",),
        keep_windows: bool = False,
        budget: int | None = None,
        state_folder: Path | None = None,
    ) -> None:
        """Incidents, drift, throughput and lag are those of the first worker."""
        self.cluster = cluster
        self.workers = list(dict.fromkeys(workers))
        self.first = Names(prefix, workers[0])
        self.lock = threading.Lock()
        self.join = LabelJoin(keep_windows)
        self.join.workers.update({worker: {} for worker in workers})
        self.shared = SharedWindows(self.workers)
        self.drift: dict[str, dict[str, DriftEvent]] = {worker: {} for worker in workers}
        """The latest event, by worker and sensor."""
        self.changes: dict[str, list[DriftEvent]] = {worker: [] for worker in workers}
        """By worker, the latest events that announced a turn."""
        self.drift_history: dict[str, list[DriftPoint]] = {}
        """By sensor."""
        self.flows_by_version = Counter[int]()
        self.flows_by_second: dict[int, Counter[str]] = defaultdict(Counter)
        """And by sensor."""
        self.register = Register(budget)
        self.marks = Marks()
        self.last_score_at: float | None = None
        self.polled_at = time.monotonic()
        self.has_caught_up = False
        """Its figures have been current. The reader says so as soon as it has fetched what was there at its start."""
        self._reached_ms: dict[str, int] = {}
        self._names = Names(prefix)
        self._published_at = 0.0
        self._is_stale = False

        ensure_topics(cluster, self._names, ["labels", "metrics"])
        self._topics = {
            Names(prefix, worker).own(kind): (kind, worker) for worker in workers for kind in ("scores", "drift")
        }
        self._topics[self._names.shared("labels")] = ("labels", "")
        self._topics[self.first.own("alerts")] = ("alerts", workers[0])
        self._saved = SavedState(None if keep_windows else state_folder, _SECTION, cluster, list(self._topics))
        stored, positions = self._saved.load()
        if stored:
            self._load(stored)
        self.reader = Reader(cluster, self._names, list(self._topics), from_start=True, resume=positions)
        self._writer = Writer(cluster.producer())

    def poll(self, timeout_s: float) -> bool:
        """Take in what has arrived, and say whether anything had."""
        messages = self.reader.read(timeout_s)
        for message in messages:
            try:
                with self.lock:
                    self._take(message)
            except (MessageError, msgspec.DecodeError, ValueError, OverflowError, RecursionError) as error:
                log.warning("passed over %s offset %s: %s", message.topic(), message.offset(), error)
        self._is_stale |= bool(messages)
        self.has_caught_up = self.has_caught_up or self._is_current(messages)
        self.polled_at = time.monotonic()
        if time.monotonic() > self._published_at + _PUBLISH_EVERY_S:
            self._publish()
            self._forget_old()
            self._saved.save_if_due(self._save, self.reader.positions)
        return bool(messages)

    def results(self, worker: str | None = None) -> dict[str, Any]:
        """As `evaluate --json` gives them."""
        return results(self.join.workers[self.workers[0] if worker is None else worker])

    def methods(self) -> dict[str, str | None]:
        """By worker. None until it has scored, and for a worker of an earlier release."""
        named = {worker: {each.method for each in self.join.workers[worker].values()} for worker in self.workers}
        return {worker: ", ".join(sorted(methods - {""})) or None for worker, methods in named.items()}

    def comparison(self, other: str, sensor: str) -> dict[str, Any]:
        """Of the first worker with another, on the windows that both have scored."""
        shared = self.shared.of(other, sensor)
        methods = self.methods()
        sides = Side(shared, FIRST, methods[self.workers[0]]), Side(shared, OTHER, methods[other])
        return compare(*sides) | {"on_one_replay": self.shared.are_on_one_replay(other, sensor)}

    def comparisons(self) -> dict[str, dict[str, Any]]:
        """By the other worker, then sensor."""
        sensors = sorted({sensor for own in self.join.workers.values() for sensor in own})
        return {other: {sensor: self.comparison(other, sensor) for sensor in sensors} for other in self.workers[1:]}

    def recovery(self) -> dict[str, Any]:
        """The first worker's, at the default budget. It is empty unless windows are kept and traffic was altered."""
        worker = self.workers[0]
        return self.join.log.recovery(worker, self.changes[worker], DEFAULT_BUDGET) if self.join.log else {}

    def close(self) -> None:
        self._publish()
        self._forget_old()
        self._saved.save_if_due(self._save, self.reader.positions, is_last=True)
        self._writer.producer.flush(PATIENCE_S)
        self.reader.close()
        self.shared.close()
        if not self.join.log:  # its rows still need the labels
            self.join.close()

    def _is_current(self, taken: list[Message]) -> bool:
        """A busy topic is seldom at its end, so one whose messages are fresh counts too."""
        self._reached_ms |= {message.topic() or "": message.timestamp()[1] for message in taken}
        fresh_ms = 1000 * (time.time() - _CURRENT_WITHIN_S)
        return self.reader.has_caught_up and all(
            self.reader.is_at_end(topic) or self._reached_ms.get(topic, 0) > fresh_ms for topic in self._topics
        )

    def _take(self, message: Message) -> None:
        kind, worker = self._topics[message.topic() or ""]
        value = message.value() or b""
        written_ms = message.timestamp()[1]
        if kind == "labels" and (incident := header_of(message, "incident")):
            # An analyst labels only what was flagged, so counting these would flatter every figure.
            verdict = header_of(message, "verdict") or ""
            self.marks.add(incident, verdict, header_of(message, "runs"), written_ms, header_of(message, "note") or "")
        elif kind == "labels":
            labels = decode_labels(value, message.key() or b"")
            self.join.add_labels(labels)
            self.shared.add_labels(labels)
        elif kind == "alerts":
            self.register.add_alert(decode_alert(value), written_ms)
        elif kind == "drift":
            self._take_event(msgspec.json.decode(value, type=DriftEvent), worker)
        else:
            batch = decode_scores(value)
            self.last_score_at = time.monotonic()
            self.join.add_scores(batch, worker)
            self.shared.add_scores(batch, worker)
            if worker == self.workers[0]:
                flows = int(batch.spans["fresh"].sum())
                self.flows_by_version[batch.model_version] += flows
                if written_ms / 1000 > time.time() - RECENT_S:
                    self.flows_by_second[written_ms // 1000][batch.sensor] += flows

    def _take_event(self, event: DriftEvent, worker: str) -> None:
        microseconds(event.timestamp)  # an impossible one is refused here
        self.drift[worker][event.sensor] = event
        if not event.ended:  # one from earlier in the stream voids the turns of the replay before
            kept = [
                each for each in self.changes[worker] if each.sensor != event.sensor or each.windows < event.windows
            ]
            self.changes[worker] = [*kept[-_KEPT_CHANGES:], event] if event.change else kept
        if worker == self.workers[0]:
            self.register.add_event(event)
            self.drift_history[event.sensor] = extended(self.drift_history.get(event.sensor, []), event)

    def _forget_old(self) -> None:
        now_ms = 1000 * time.time()
        with self.lock:
            self.register.forget_old(now_ms)
            self.marks.forget_old(self.register.grouping, now_ms - REMEMBERED_US / 1000)
            if self.reader.is_at_end(self._names.shared("labels")):  # else the labels are late only here
                self.join.forget_old()
                self.shared.forget_old()
            for second in [each for each in self.flows_by_second if each < time.time() - RECENT_S]:
                del self.flows_by_second[second]

    def _save(self) -> Plain:
        return {
            "join": self.join.save(),
            "shared": self.shared.save(),
            "drift": msgspec.json.encode(_DriftState(self.drift, self.changes, self.drift_history)),
            "flows_by_version": list(self.flows_by_version.items()),
            "register": self.register.save(),
            "marks": self.marks.save(),
        }

    def _load(self, stored: Plain) -> None:
        drift = msgspec.json.decode(stored["drift"], type=_DriftState)
        self.drift = drift.latest
        self.changes = drift.changes
        self.drift_history = drift.history
        self.join.load(stored["join"])
        if stored["shared"]:
            self.shared.load(stored["shared"])
        self.flows_by_version.update(dict(stored["flows_by_version"]))
        self.register.load(stored["register"])
        self.marks.load(stored["marks"])
        self.last_score_at = time.monotonic() if self.flows_by_version else None

    def _publish(self) -> None:
        """Figures from part of the backlog would pass for current ones, so none goes out until it has been read."""
        is_due = self._is_stale and self.has_caught_up
        for worker, sensors in self.join.workers.items() if is_due else ():
            for sensor, scores in sensors.items():
                figures = {"cumulative": results({sensor: scores}), "rolling": scores.timeline.rolling()}
                for track in figures["cumulative"].values():
                    del track["sensors"]
                record = {"format_version": 1, "worker": worker, "sensor": sensor, **figures}
                record["method"] = scores.method or None
                self._writer.send(self._names.shared("metrics"), sensor, msgspec.json.encode(record))
        try:
            self._writer.poll()
        except BrokerError as error:  # the next figures replace those that were lost
            log.warning("%s", error)
        self._published_at = time.monotonic()
        self._is_stale &= not is_due
