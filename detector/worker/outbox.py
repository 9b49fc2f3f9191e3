"""Writes a batch's output and moves its input offsets, all or nothing where the broker can."""

import base64
import logging
import uuid
from contextlib import suppress
from functools import partial

import msgspec
from confluent_kafka import Consumer, KafkaError, KafkaException, TopicPartition

from detector.errors import BrokerError
from detector.kafka.cluster import PATIENCE_S, Cluster, Names
from detector.kafka.time_limit import returns_within
from detector.kafka.writer import Writer
from detector.pipeline.output import Output
from detector.wire.flows import Envelope
from detector.wire.scores import encode_scores

log = logging.getLogger(__name__)

_TRANSACTION_TIMEOUT_MS = 15_000  # what a killed worker can hold its readers up by
_ATTEMPTS = 30
_KEPT_REJECT_BYTES = 4096


class Outbox:
    def __init__(self, cluster: Cluster, names: Names) -> None:
        self._cluster, self._names = cluster, names
        self._is_transactional = cluster.traits.has_transactions
        self.writer: Writer
        self._connect()

    def begin(self) -> None:
        if self._is_transactional:
            self.writer.producer.begin_transaction()

    def send(self, output: Output, partition: int) -> None:
        """`partition` is the input's. Scores name it, so that labels for them can find this worker."""
        for alert in output.alerts:
            self.writer.send(self._names.own("alerts"), alert.driftgate.sensor, msgspec.json.encode(alert))
        for event in output.events:
            self.writer.send(self._names.own("drift"), event.sensor, msgspec.json.encode(event))
        for batch in output.scores:
            for value in encode_scores(batch):
                self.writer.send(
                    self._names.own("scores"), batch.sensor, value, headers={"input_partition": str(partition)}
                )

    def reject(self, topic: str, envelope: Envelope, reason: str) -> None:
        record = {
            "format_version": 1,
            "reason": reason,
            "topic": topic,
            "partition": envelope.partition,
            "offset": envelope.offset,
            "bytes": len(envelope.value),
            "head_base64": base64.b64encode(envelope.value[:_KEPT_REJECT_BYTES]).decode(),
        }
        self.writer.send(self._names.own("rejects"), str(envelope.partition), msgspec.json.encode(record))

    def commit(self, consumer: Consumer, offsets: list[TopicPartition]) -> None:
        """No wait outlasts the transaction. One that ends in doubt is settled by the offsets that a restore reads."""
        if self._is_transactional:
            self._send_offsets(consumer, offsets)
            self.writer.producer.commit_transaction(_TRANSACTION_TIMEOUT_MS / 1000)
            self.writer.poll()
        else:
            self.writer.flush()
            consumer.commit(offsets=offsets, asynchronous=False)

    def abort(self) -> None:
        """Takes a new producer, as the old one may be fenced, or may have forgotten every broker."""
        if self._is_transactional:
            with suppress(KafkaException):  # then the broker ends the transaction itself
                self.writer.producer.abort_transaction(PATIENCE_S)
        self._connect()

    def _send_offsets(self, consumer: Consumer, offsets: list[TopicPartition]) -> None:
        """librdkafka ignores this call's timeout while it has no connection to the group's coordinator."""
        seconds = _TRANSACTION_TIMEOUT_MS / 1000
        # Fresh group metadata is what fences a worker that has lost its partitions.
        send = partial(
            self.writer.producer.send_offsets_to_transaction, offsets, consumer.consumer_group_metadata(), seconds
        )
        if not returns_within(seconds, send):
            raise BrokerError("the group's coordinator did not take the offsets in time")

    def _connect(self) -> None:
        if not self._is_transactional:
            self.writer = Writer(self._cluster.producer(message_timeout_ms=_TRANSACTION_TIMEOUT_MS))
            return
        for attempt in range(1, _ATTEMPTS + 1):
            producer = self._cluster.producer(
                transactional_id=f"{self._names.group}.{uuid.uuid4().hex}",
                transaction_timeout_ms=_TRANSACTION_TIMEOUT_MS,
                # Bootstrapping again leaves a dead coordinator in librdkafka's cache, and the next commit hangs on it.
                metadata_recovery_strategy="none",
            )
            self.writer = Writer(producer)
            try:
                producer.init_transactions(PATIENCE_S)
                return
            except KafkaException as error:
                cause: KafkaError = error.args[0]
                if not cause.retriable() or attempt == _ATTEMPTS:
                    raise BrokerError(f"cannot start transactions: {cause.str()}") from error
                log.warning("Kafka: %s; retrying", cause.str())
