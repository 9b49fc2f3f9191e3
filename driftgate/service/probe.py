"""Looks at Kafka every few seconds, on a thread of its own: whether it answers, who is behind, and what must go."""

import threading
import time
from collections.abc import Mapping
from typing import cast

from confluent_kafka import KafkaException, TopicPartition

from detector.errors import BrokerError, DriftgateError
from detector.health import Status
from detector.kafka.cluster import PATIENCE_S
from detector.kafka.time_limit import returns_within
from detector.worker.bookmark import Bookmark
from driftgate.health.lag import Lag
from driftgate.health.report import Check, span
from driftgate.service.checks import connection_of
from driftgate.service.config import Config
from driftgate.service.disk import Budget
from driftgate.service.watch import Watch
from driftgate.triage.searching import seconds_in

_LOOK_EVERY_S = 3
_SHORTEST_HOLD_S = 15  # a follower takes seconds to start


class _Clients:
    """They are made anew after any failure, since librdkafka can forget every broker when the last one stops."""

    def __init__(self, config: Config, servers: str | None) -> None:
        connection = connection_of(config, servers)
        self.cluster = connection.cluster
        self.names = connection.names("", config.kafka.flows_topic or "")
        self.flows = Lag(self.cluster, self.names, self.names.shared("flows"))
        self.alerts = Lag(self.cluster, self.names, self.names.own("alerts"))
        self._group = self.cluster.consumer(self.names.group, isolation_level="read_uncommitted")

    def committed(self) -> list[TopicPartition]:
        places = [TopicPartition(self.flows.topic, number) for number in self.flows.partitions]
        found = self._group.committed(places, PATIENCE_S)
        if cause := next((place.error for place in found if place.error), None):
            raise KafkaException(cause)
        return [place for place in found if place.offset >= 0]

    def close(self) -> None:
        for client in (self.flows, self.alerts, self._group):
            client.close()


class Probe:
    def __init__(self, config: Config, servers: str | None, watch: Watch) -> None:
        self.config = config
        self.local_fault = ""
        """Why the local Kafka does not run."""
        self._servers = servers
        self._watch = watch
        self._clients: _Clients | None = None
        names = connection_of(config, servers).names("", config.kafka.flows_topic or "")
        self._budget = Budget(config.path(config.data), names)
        self._held_until = 0.0
        self._behind: set[str] = set()

    @property
    def holds_logs(self) -> bool:
        return time.monotonic() < self._held_until

    def run(self, stopping: threading.Event) -> None:
        while not stopping.is_set():
            try:
                self._look()
            except (KafkaException, DriftgateError, OSError) as error:
                cause = error.args[0].str() if isinstance(error, KafkaException) else str(error).partition(";")[0]
                self._watch.set(Check("part", "Kafka", "fault", self.local_fault or f"it does not answer: {cause}"))
                self._watch.probed(None)
                self._disconnect()
            stopping.wait(_LOOK_EVERY_S)
        self._disconnect()

    def _look(self) -> None:
        if self.local_fault:
            raise BrokerError(self.local_fault)
        clients = self._clients = self._clients or _Clients(self.config, self._servers)
        committed = clients.committed()
        lag_s = clients.flows.seconds_behind({place.partition: place.offset for place in committed})
        grouping_s = clients.alerts.seconds_behind(self._watch.positions_of("incidents"))
        local = clients.cluster if self.config.kafka.is_local else None
        folder, holds_logs = self._budget.keep(self.config.data_bytes, local, _needed(committed))
        if holds_logs:
            self._held_until = time.monotonic() + _SHORTEST_HOLD_S
        worker = self._lag_check("detect", "flows", lag_s)
        broker = Check("part", "Kafka", "ok", f"it answers at {clients.cluster.bootstrap_servers}")
        self._watch.set(broker, worker, self._lag_check("incidents", "alerts", grouping_s), folder)
        self._watch.probed(None if worker.is_bad or self.holds_logs else lag_s)

    def _lag_check(self, part: str, records: str, lag_s: float) -> Check:
        most_s = cast(float, seconds_in(self.config.health.lag))
        if lag_s > most_s:
            self._behind.add(part)
        elif lag_s < most_s / 2:  # so that a lag near the limit is told once
            self._behind.discard(part)
        text = f"{records} have waited {span(lag_s)} for {part}" if lag_s else f"{part} is up to date"
        status: Status = "fault" if part in self._behind else "ok"
        return Check("lag", f"lag of {part}", status, text, {"lag_seconds": round(lag_s, 1)})

    def _disconnect(self) -> None:
        if self._clients:
            returns_within(PATIENCE_S, self._clients.close)
        self._clients = None


def _needed(committed: list[TopicPartition]) -> Mapping[int, int]:
    """A restore reads the flows since the snapshot again."""
    return {place.partition: Bookmark.parse(place.metadata).input_offset for place in committed if place.metadata}
