"""Live measurement: joins the scores of one or more workers with labels, and publishes the figures."""

import logging
import threading
import time
from collections import Counter
from collections.abc import Sequence
from typing import Any

import msgspec
from confluent_kafka import Message

from detector.adaptation.events import DriftEvent
from detector.alerts.reading import decode_alert
from detector.errors import BrokerError, MessageError
from detector.incidents.grouping import Grouping
from detector.kafka.cluster import PATIENCE_S, Cluster, Names
from detector.kafka.reader import Reader
from detector.kafka.topics import ensure_topics
from detector.kafka.writer import Writer
from detector.measurement.join import LabelJoin
from detector.measurement.scoreboard import results
from detector.settings import DEFAULT_BUDGET
from detector.wire.labels import decode_labels
from detector.wire.scores import decode_scores
from driftgate.verdicts import header_of

log = logging.getLogger(__name__)

RECENT_S = 120
_KEPT_CHANGES = 1000
_PUBLISH_EVERY_S = 5.0


class Monitor:
    """Reads its topics from their start, so it can be started at any time."""

    def __init__(
        self, cluster: Cluster, prefix: str, workers: Sequence[str] = ("",), keep_windows: bool = False
    ) -> None:
        """Incidents, throughput and lag are those of the first worker."""
        self.cluster, self._names, self.workers = cluster, Names(prefix), list(workers)
        self.first, self.lock = Names(prefix, workers[0]), threading.Lock()
        ensure_topics(cluster, self._names, ["labels", "metrics"])
        self._topics = {
            Names(prefix, worker).own(kind): (kind, worker) for worker in workers for kind in ("scores", "drift")
        }
        self._topics[self._names.shared("labels")] = ("labels", "")
        self._topics[self.first.own("alerts")] = ("alerts", workers[0])
        self.reader = Reader(cluster, self._names, list(self._topics), from_start=True)
        self._writer = Writer(cluster.producer())
        self.join = LabelJoin(keep_windows)
        self.join.workers.update({worker: {} for worker in workers})
        self.drift: dict[str, dict[str, DriftEvent]] = {worker: {} for worker in workers}
        """The latest event, by worker and sensor."""
        self.changes: dict[str, list[DriftEvent]] = {worker: [] for worker in workers}
        """By worker, the latest events that announced a turn."""
        self.flows_by_version = Counter[int]()
        """Scored by the first worker."""
        self.flows_by_second = Counter[int]()
        self.grouping = Grouping()
        self.verdicts: dict[str, str] = {}
        """By the id that the incident had when it was marked."""
        self.last_score_at: float | None = None
        self._published_at, self._is_stale = 0.0, False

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
        if time.monotonic() > self._published_at + _PUBLISH_EVERY_S:
            self._publish()
            self._forget_old()
        return bool(messages)

    def results(self, worker: str | None = None) -> dict[str, Any]:
        """As `evaluate --json` gives them."""
        return results(self.join.workers[self.workers[0] if worker is None else worker])

    def recovery(self) -> dict[str, Any]:
        """The first worker's, at the default budget. It is empty unless windows are kept and traffic was altered."""
        worker = self.workers[0]
        return self.join.log.recovery(worker, self.changes[worker], DEFAULT_BUDGET) if self.join.log else {}

    def close(self) -> None:
        self._publish()
        self._writer.producer.flush(PATIENCE_S)
        self.reader.close()
        if not self.join.log:  # its rows still need the labels
            self.join.close()

    def _take(self, message: Message) -> None:
        (kind, worker), value = self._topics[message.topic() or ""], message.value() or b""
        if kind == "labels" and (incident := header_of(message, "incident")):
            # An analyst labels only what was flagged, so counting these would flatter every figure.
            self.verdicts.pop(incident, None)  # the latest mark comes last
            self.verdicts[incident] = header_of(message, "verdict") or ""
        elif kind == "labels":
            self.join.add_labels(decode_labels(value, message.key() or b""))
        elif kind == "alerts":
            self.grouping.add_alert(decode_alert(value), message.timestamp()[1])
        elif kind == "drift":
            event = msgspec.json.decode(value, type=DriftEvent)
            self.drift[worker][event.sensor] = event
            if event.change:
                self.changes[worker] = [*self.changes[worker][-_KEPT_CHANGES:], event]
            if worker == self.workers[0]:
                self.grouping.add_event(event)
        else:
            batch, self.last_score_at = decode_scores(value), time.monotonic()
            self.join.add_scores(batch, worker)
            if worker == self.workers[0]:
                flows, second = int(batch.spans["fresh"].sum()), message.timestamp()[1] // 1000
                self.flows_by_version[batch.model_version] += flows
                if second > time.time() - RECENT_S:
                    self.flows_by_second[second] += flows

    def _forget_old(self) -> None:
        with self.lock:
            self.grouping.forget_old(1000 * time.time())
            for second in [each for each in self.flows_by_second if each < time.time() - RECENT_S]:
                del self.flows_by_second[second]

    def _publish(self) -> None:
        for worker, sensors in self.join.workers.items() if self._is_stale else ():
            for sensor, scores in sensors.items():
                figures = {"cumulative": results({sensor: scores}), "rolling": scores.timeline.rolling()}
                for track in figures["cumulative"].values():
                    del track["sensors"]
                record = {"format_version": 1, "worker": worker, "sensor": sensor, **figures}
                self._writer.send(self._names.shared("metrics"), sensor, msgspec.json.encode(record))
        try:
            self._writer.poll()
        except BrokerError as error:  # the next figures replace those that were lost
            log.warning("%s", error)
        self._published_at, self._is_stale = time.monotonic(), False
