"""How to reach a cluster, and clients that say what goes wrong."""

import logging
import re
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, TypeVar

from confluent_kafka import Consumer, KafkaError, KafkaException, Producer
from confluent_kafka.admin import AdminClient

from detector.errors import BrokerError, InputError
from detector.kafka.traits import Traits, traits_of

log = logging.getLogger(__name__)

Client = TypeVar("Client")
PATIENCE_S = 10.0
_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9._-]{0,99}")
_COMPLAIN_EVERY_S = 60.0
_CLASSIC_GROUP_SETTINGS = ("partition.assignment.strategy", "session.timeout.ms", "heartbeat.interval.ms")
"""Under the newer group protocol the broker decides these, and librdkafka refuses them."""
_REFUSALS = (KafkaError._AUTHENTICATION, KafkaError._SSL)


@dataclass(frozen=True)
class Names:
    """Topics and the consumer group. A named worker shares the inputs, and has outputs and state of its own."""

    prefix: str = "driftgate"
    worker: str = ""
    flows_topic: str = ""
    """Someone else's topic, read in place of the prefix's own."""

    def __post_init__(self) -> None:
        for flag, name in (("--prefix", self.prefix), ("--name", self.worker), ("--flows-topic", self.flows_topic)):
            if (name or flag == "--prefix") and not _NAME.fullmatch(name):
                raise InputError(
                    f"{flag} takes up to 100 letters, digits, dots, dashes and underscores, not {name[:40]!r}"
                )

    def shared(self, kind: str) -> str:
        return self.flows_topic if kind == "flows" and self.flows_topic else f"{self.prefix}.{kind}"

    @property
    def reads_foreign_topic(self) -> bool:
        return self.flows_topic not in ("", f"{self.prefix}.flows")

    def own(self, kind: str) -> str:
        return ".".join(filter(None, (self.prefix, self.worker, kind)))

    @property
    def group(self) -> str:
        return self.own("detect")


@dataclass
class Cluster:
    bootstrap_servers: str = "localhost:9092"
    properties: Mapping[str, str] = field(default_factory=dict, repr=False)
    """For librdkafka. They may hold passwords."""
    _last_error: KafkaError | None = field(default=None, init=False, repr=False)
    _complained_at: float = field(default=0.0, init=False, repr=False)

    @cached_property
    def admin(self) -> AdminClient:
        return self._client(AdminClient, {}, {}, self._remember)

    @cached_property
    def traits(self) -> Traits:
        return traits_of(self.id)

    @cached_property
    def id(self) -> str:
        """Also the first contact: fails with the cause if no broker answers."""
        deadline = time.monotonic() + PATIENCE_S
        while True:
            try:
                return self.admin.list_topics(timeout=1).cluster_id or ""
            except KafkaException as error:
                self.admin.poll(0)
                cause = self._last_error or error.args[0]
                if cause.code() in _REFUSALS:
                    raise BrokerError(f"{self.bootstrap_servers} refused the connection: {cause.str()}") from error
                if time.monotonic() > deadline:
                    raise BrokerError(
                        f"no Kafka broker answers at {self.bootstrap_servers} ({cause.str()}); "
                        "check -b, or start one with `driftgate broker`"
                    ) from error

    def producer(self, **required: Any) -> Producer:
        defaults = {"compression.type": "zstd", "linger.ms": 2, "queue.buffering.max.kbytes": 65_536}
        defaults["retry.backoff.ms"] = 20  # what a transaction waits when the broker is still closing the last one
        # murmur2 partitions as Java clients do, so that any producer puts a sensor on the same partition.
        fixed = {"enable.idempotence": True, "partitioner": "murmur2_random"}
        return self._client(Producer, defaults, fixed | _dotted(required), self._complain)

    def consumer(self, group: str, defaults: Mapping[str, Any] | None = None, **required: Any) -> Consumer:
        tuned = {"fetch.queue.backoff.ms": 5, "fetch.wait.max.ms": self.traits.fetch_wait_ms}
        fixed = {"group.id": group, "enable.auto.commit": False, "auto.offset.reset": "error"}
        tuned |= defaults or {}
        if self.properties.get("group.protocol", "").lower() == "consumer":
            tuned = {name: value for name, value in tuned.items() if name not in _CLASSIC_GROUP_SETTINGS}
        return self._client(Consumer, tuned, fixed | _dotted(required), self._complain)

    def _client(self, kind: Callable[[dict], Client], defaults: dict, fixed: dict, on_error: Callable) -> Client:
        quiet = {"bootstrap.servers": self.bootstrap_servers, "log_level": 0, "reconnect.backoff.max.ms": 2000}
        try:
            return kind(quiet | defaults | dict(self.properties) | fixed | {"error_cb": on_error})
        except KafkaException as error:
            raise InputError(f"Kafka settings: {error.args[0].str()}") from None
        except (TypeError, ValueError) as error:  # a property that takes a Python callback
            raise InputError(f"Kafka settings: {error}") from None

    def _remember(self, error: KafkaError) -> None:
        if error.code() != KafkaError._ALL_BROKERS_DOWN:
            self._last_error = error

    def _complain(self, error: KafkaError) -> None:
        if error.code() != KafkaError._ALL_BROKERS_DOWN and time.monotonic() > self._complained_at + _COMPLAIN_EVERY_S:
            self._complained_at = time.monotonic()
            log.warning("Kafka: %s; retrying", error.str())


def _dotted(settings: Mapping[str, Any]) -> dict[str, Any]:
    return {name.replace("_", "."): value for name, value in settings.items()}
