"""Publishes a follower's steps. Each is one transaction with its progress, so no flow is lost or sent twice."""

import hashlib
import logging
import socket
import threading
import uuid
from collections.abc import Callable, Iterator
from contextlib import closing, suppress
from functools import partial
from pathlib import Path

import msgspec
from confluent_kafka import KafkaError, KafkaException, TopicPartition

from detector.errors import BrokerError, InputError
from detector.kafka.cluster import PATIENCE_S, Cluster, Names
from detector.kafka.saved_state import default_state_folder
from detector.kafka.time_limit import returns_within
from detector.kafka.writer import Writer
from detector.state.files import write_whole
from producers.following.one_log import Progress, Step
from producers.following.steps import FollowedSensor
from producers.playlist import Selection
from producers.publishing import Publisher
from producers.reading.sources import STDIN

log = logging.getLogger(__name__)

_TRANSACTION_TIMEOUT_MS = 15_000  # what a killed follower can hold the workers up by
_RETRY_EVERY_S = 1.0
_NOT_ALLOWED = (KafkaError.TRANSACTIONAL_ID_AUTHORIZATION_FAILED, KafkaError.GROUP_AUTHORIZATION_FAILED)


def follower_name(names: Names, path: str, sensor: str | None) -> str:
    """Of its group and its transactions. Without a sensor's name, the machine tells two logs at one path apart."""
    identity = uuid.uuid4().hex if path == STDIN else f"{Path(path).absolute()} {sensor or socket.gethostname()}"
    return f"{names.prefix}.follow.{hashlib.sha256(identity.encode(errors='replace')).hexdigest()[:16]}"


def publish_followed(
    path: str,
    selection: Selection,
    cluster: Cluster,
    publisher: Publisher,
    stopping: threading.Event,
    place_key: str | None,
    ends: bool,
) -> Iterator[None]:
    """Yields after each step. A log in a folder has the place that it would have if it were followed alone."""
    deliveries: dict[str, Delivery] = {}

    def progress_of(log_path: str) -> Progress:
        name = follower_name(publisher.names, log_path, place_key)
        deliveries[log_path] = Delivery(cluster, publisher.names, name, publisher, stopping)
        progress = deliveries[log_path].progress
        log.info("following %s from byte %s", log_path, f"{progress.place.offset:,}")
        return progress

    for log_path, step in FollowedSensor(path, selection, stopping, progress_of).steps(ends):
        if not deliveries[log_path].deliver(step):
            return
        yield


class Delivery:
    """The progress is the metadata of an offset in a group of the follower's own.

    Where there are no transactions it is a local file, and a kill just after a send repeats that one step.
    """

    def __init__(
        self, cluster: Cluster, names: Names, name: str, publisher: Publisher, stopping: threading.Event
    ) -> None:
        self._cluster = cluster
        self._topic = names.shared("flows")
        self._name = name
        self._publisher = publisher
        self._stopping = stopping
        self._file: Path | None = None
        self.progress = Progress()
        if not cluster.traits.has_transactions:
            self._use_a_file()
            return
        try:
            self._until_it_works(self._connect)
        except PermissionError as error:
            log.warning("%s. So a kill may send the last flows twice; docs/operations.md has the ACLs", error)
            self._use_a_file()

    def deliver(self, step: Step) -> bool:
        """Waits for as long as the broker is away. False if told to stop first: the next start then reads it again."""
        items, progress = step
        if self._file:
            self._publisher.writer = self._writer
            for item in items:
                self._publisher.publish(item)
            if not self._publisher.writer.flush(self._stopping):
                return False
            write_whole(self._file, msgspec.json.encode(progress))
            self.progress = progress
            return True
        before = self.progress
        flows = self._publisher.flows
        name_records = self._publisher.name_records
        while self.progress != progress:
            try:
                self._publisher.flows = flows
                self._publisher.name_records = name_records
                self._commit(step)
            except (KafkaException, BrokerError) as error:
                log.warning("a commit failed, and is made again when the broker answers: %s", _cause(error))
                if not self._until_it_works(self._connect):
                    self._publisher.flows = flows
                    return False
                if self.progress.step and self.progress not in (before, progress):
                    raise InputError("another `replay --follow` is publishing this log; stop one of them") from error
        return True

    def _commit(self, step: Step) -> None:
        items, progress = step
        self._publisher.writer = self._writer
        producer = self._writer.producer
        seconds = _TRANSACTION_TIMEOUT_MS / 1000
        producer.begin_transaction()
        for item in items:
            self._publisher.publish(item)
        offsets = [TopicPartition(self._topic, 0, progress.step, msgspec.json.encode(progress).decode())]
        if not returns_within(seconds, partial(producer.send_offsets_to_transaction, offsets, self._group, seconds)):
            raise BrokerError("the group's coordinator did not answer in time")
        producer.commit_transaction(seconds)
        self.progress = progress

    def _connect(self) -> None:
        """Taking the transactional id commits or aborts the last transaction. The offset then says which."""
        producer = self._cluster.producer(
            transactional_id=self._name,
            transaction_timeout_ms=_TRANSACTION_TIMEOUT_MS,
            metadata_recovery_strategy="none",
        )
        self._writer = Writer(producer)
        producer.init_transactions(PATIENCE_S)
        with closing(self._cluster.consumer(self._name, isolation_level="read_committed")) as consumer:
            [stored] = consumer.committed([TopicPartition(self._topic, 0)], PATIENCE_S)
            self._group = consumer.consumer_group_metadata()
        if stored.error:
            raise KafkaException(stored.error)
        self.progress = _decoded(stored.metadata) if stored.metadata else Progress()

    def _until_it_works(self, call: Callable[[], None]) -> bool:
        while True:
            try:
                call()
                return True
            except KafkaException as error:
                if error.args[0].code() in _NOT_ALLOWED or "authoriz" in _cause(error).lower():
                    raise PermissionError(f"Kafka does not let this user keep its place: {_cause(error)}") from error
                log.warning("waiting for the broker: %s", _cause(error))
            if self._stopping.wait(_RETRY_EVERY_S):
                return False

    def _use_a_file(self) -> None:
        self._writer = Writer(self._cluster.producer(message_timeout_ms=0))
        cluster = hashlib.sha256(self._cluster.id.encode()).hexdigest()[:8]
        self._file = default_state_folder() / f"{self._name}-{cluster}.json"
        self._file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        with suppress(FileNotFoundError):
            self.progress = _decoded(self._file.read_text())


def _decoded(text: str) -> Progress:
    try:
        progress = msgspec.json.decode(text, type=Progress)
    except msgspec.DecodeError as error:
        raise InputError(f"the follower's stored place cannot be read: {error}") from error
    if progress.format_version > Progress().format_version:
        raise InputError(f"the follower's stored place has format {progress.format_version}; upgrade driftgate")
    return progress


def _cause(error: Exception) -> str:
    return error.args[0].str() if isinstance(error, KafkaException) else str(error)
