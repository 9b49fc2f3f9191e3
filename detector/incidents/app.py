"""The Faust app that keeps the incidents topic up to date.

Faust's tables count twice after a crash, so none is used. At its start the app groups again all alerts that the topic
keeps, and compares the result with what it has published. Its offsets therefore never matter.
"""

import asyncio
import logging
import math
import threading
import time
import uuid
from collections.abc import Callable
from typing import Any

import faust
import msgspec
from aiokafka.errors import KafkaError
from faust.transport.drivers import aiokafka as driver

from detector.errors import BrokerError
from detector.incidents.changes import Changes
from detector.incidents.credentials import credentials_of
from detector.incidents.record import Incident
from detector.kafka.cluster import Cluster, Names
from detector.kafka.reader import Reader
from detector.kafka.topics import ensure_topics

log = logging.getLogger(__package__)  # Faust logs its subclasses under this module's own name

_PUBLISH_EVERY_S = 0.5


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


def run_incidents(
    cluster: Cluster,
    names: Names,
    stopping: threading.Event,
    until_idle_s: float | None,
    show: Callable[[Incident], None],
) -> None:
    credentials, changes = credentials_of(cluster.properties), Changes()
    ensure_topics(cluster, names, ["alerts", "drift", "incidents"])
    kinds = {names.own(kind): kind for kind in ("alerts", "drift", "incidents")}
    with Reader(cluster, names, list(kinds), from_start=True) as reader:
        for messages in reader.backlog():
            for message in messages:
                changes.take(kinds[message.topic() or ""], message.value() or b"", message.timestamp()[1])
        positions = reader.positions()
    # A group of its own gives this process every partition, from where the reader stopped.
    group = f"{names.own('incidents')}.{uuid.uuid4().hex[:12]}"
    if positions and not cluster.traits.drops_silently:
        consumer = cluster.consumer(group)
        consumer.commit(offsets=positions, asynchronous=False)
        consumer.close()
    for noisy in ("faust", "aiokafka", "mode", "asyncio", __name__):
        logging.getLogger(noisy).setLevel(logging.ERROR)

    async def serve() -> None:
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
            loop=asyncio.get_running_loop(),
        )
        heard_at = time.monotonic() if changes.grouping.groups else math.inf

        @app.agent(app.topic(names.own("alerts"), names.own("drift"), value_type=bytes))
        async def group_alerts(stream: faust.StreamT) -> None:
            nonlocal heard_at
            async for event in stream.events():
                message, heard_at = event.message, time.monotonic()
                changes.take(kinds[message.topic], message.value or b"", int(1000 * message.timestamp))

        async def publish() -> None:
            for incident in changes.due(1000 * time.time()):
                key, value = incident.incident_id.encode(), msgspec.json.encode(incident)
                await app.producer.send_and_wait(names.own("incidents"), key, value, None, None, None)
                show(incident)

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
            await publish()
        except KafkaError as error:
            raise BrokerError(f"Kafka: {error!r}") from error
        finally:
            await app.stop()

    asyncio.run(serve())


def _or_never(seconds: float | None) -> float:
    return math.inf if seconds is None else seconds + _PUBLISH_EVERY_S
