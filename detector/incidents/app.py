"""The Faust app that keeps the incidents topic up to date.

Faust's tables count twice after a crash, so none is used. At its start the app takes its saved state, groups the alerts
that have come since, and compares the result with what it has published. Its group's offsets therefore never matter.
"""

import asyncio
import logging
import math
import tempfile
import threading
import time
import uuid
from collections.abc import Callable
from contextlib import closing
from pathlib import Path
from typing import Any

import faust
import msgspec
from aiokafka.errors import KafkaError
from confluent_kafka import TopicPartition
from faust.transport.drivers import aiokafka as driver

from detector import health
from detector.errors import BrokerError
from detector.incidents.changes import Changes
from detector.incidents.credentials import credentials_of
from detector.incidents.record import Incident
from detector.kafka.cluster import Cluster, Names
from detector.kafka.reader import Positions, Reader
from detector.kafka.saved_state import SavedState
from detector.kafka.topics import ensure_topics
from detector.state.sections import Section

log = logging.getLogger(__package__)  # Faust logs its subclasses under this module's own name

_PUBLISH_EVERY_S = 0.5
_SECTION = Section("incidents")


class _CommittedConsumer(driver.Consumer):
    """Faust reads aborted records unless its own faulty transactions are on. This asks for committed ones alone."""

    def _new_consumer_thread(self) -> driver.AIOKafkaConsumerThread:
        return _CommittedThread(self, loop=self.loop, beacon=self.beacon)


class _CommittedThread(driver.AIOKafkaConsumerThread):
    def _create_worker_consumer(self, transport: Any) -> Any:
        consumer = super()._create_worker_consumer(transport)
        consumer._isolation_level, consumer._fetch_max_wait_ms = "read_committed", 200
        return consumer


class _App(faust.App):
    def _new_transport(self) -> Any:
        transport: Any = super()._new_transport()
        transport.Consumer = _CommittedConsumer
        return transport


class _OncePerMinute(logging.Filter):
    """While the broker is away, aiokafka logs each of its attempts, dozens a second."""

    def __init__(self) -> None:
        super().__init__()
        self._due_at: dict[tuple[str, int], float] = {}

    def filter(self, record: logging.LogRecord) -> bool:
        place = record.pathname, record.lineno
        if record.name in (log.name, health.log.name) or time.monotonic() >= self._due_at.get(place, 0):
            self._due_at[place] = time.monotonic() + 60
            return True
        return False


def run_incidents(
    cluster: Cluster,
    names: Names,
    stopping: threading.Event,
    until_idle_s: float | None,
    show: Callable[[Incident], None],
    budget: int | None = None,
    state_folder: Path | None = None,
) -> None:
    credentials = credentials_of(cluster.properties)
    ensure_topics(cluster, names, ["alerts", "drift", "incidents"])
    kinds = {names.own(kind): kind for kind in ("alerts", "drift", "incidents")}
    changes = Changes(budget)
    saved = SavedState(state_folder, _SECTION, cluster, list(kinds))
    positions = _catch_up(changes, saved, cluster, names, kinds)
    group = _group_at(positions, cluster, names)
    for noisy in ("faust", "aiokafka", "mode", "asyncio", __name__):
        logging.getLogger(noisy).setLevel(logging.ERROR)
    for handler in logging.getLogger().handlers:
        handler.addFilter(_OncePerMinute())

    async def serve(scratch: str) -> None:
        app = _App(
            group,
            broker=[f"kafka://{server.strip().split('://')[-1]}" for server in cluster.bootstrap_servers.split(",")],
            broker_credentials=credentials,
            value_serializer="raw",
            key_serializer="raw",
            consumer_auto_offset_reset="earliest",
            topic_disable_leader=True,
            topic_allow_declare=False,
            web_enabled=False,
            datadir=scratch,
            loop=asyncio.get_running_loop(),
        )
        heard_at = time.monotonic() if changes.grouping.groups else math.inf

        @app.agent(app.topic(names.own("alerts"), names.own("drift"), value_type=bytes))
        async def group_alerts(stream: faust.StreamT) -> None:
            nonlocal heard_at
            async for event in stream.events():
                message = event.message
                heard_at = time.monotonic()
                changes.take(kinds[message.topic], message.value or b"", int(1000 * message.timestamp))
                positions[message.topic, message.partition] = message.offset + 1

        async def publish(is_last: bool = False) -> None:
            records = changes.due(1000 * time.time())
            topic = names.own("incidents")
            sent = [
                await app.producer.send(topic, each.incident_id.encode(), msgspec.json.encode(each), None, None, None)
                for each in records
            ]
            for incident, receipt in zip(records, await asyncio.gather(*sent), strict=True):
                positions[topic, receipt.partition] = receipt.offset + 1
                show(incident)
            saved.save_if_due(changes.save, positions, is_last)
            for (read, partition), offset in positions.items():
                if kinds[read] == "alerts" and offset:
                    health.send(health.Signal("read", str(partition), count=offset))

        app.finalize()
        try:
            await app.start()
            log.info("grouping %s into %s", names.own("alerts"), names.own("incidents"))
            started_at = time.monotonic()
            while not stopping.is_set() and time.monotonic() < max(heard_at, started_at) + _or_never(until_idle_s):
                if app.crashed or app.should_stop:
                    raise BrokerError(f"the Faust app stopped: {app._crash_reason!r}")
                await publish()
                await asyncio.sleep(_PUBLISH_EVERY_S)
            await publish(is_last=True)
        except KafkaError as error:
            raise BrokerError(f"Kafka: {error!r}") from error
        finally:
            await app.stop()

    with tempfile.TemporaryDirectory(prefix="driftgate-") as scratch:
        asyncio.run(serve(scratch))


def _catch_up(changes: Changes, saved: SavedState, cluster: Cluster, names: Names, kinds: dict[str, str]) -> Positions:
    stored, positions = saved.load()
    if stored:
        changes.load(stored)
    with Reader(cluster, names, list(kinds), from_start=True, resume=positions) as reader:
        if expired := reader.expired[names.own("alerts")]:
            health.lost("alerts", f"up to {expired:,} alerts expired before they were grouped into incidents")
        for message in reader.backlog_messages():
            changes.take(kinds[message.topic() or ""], message.value() or b"", message.timestamp()[1])
        return reader.positions


def _group_at(positions: Positions, cluster: Cluster, names: Names) -> str:
    """A group of its own gives this process every partition, from where the reader stopped."""
    group = f"{names.own('incidents')}.{uuid.uuid4().hex[:12]}"
    offsets = [TopicPartition(*place, offset) for place, offset in positions.items() if offset]
    if offsets and not cluster.traits.drops_silently:
        with closing(cluster.consumer(group)) as consumer:
            consumer.commit(offsets=offsets, asynchronous=False)
    return group


def _or_never(seconds: float | None) -> float:
    return math.inf if seconds is None else seconds + _PUBLISH_EVERY_S
