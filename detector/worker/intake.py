"""The worker's consumer: its place in the group, and the messages that it takes for the partitions that it owns."""

import logging
import threading
import time
from dataclasses import dataclass

from confluent_kafka import Consumer, KafkaError, Message, TopicPartition

from detector.errors import InputError
from detector.kafka.cluster import PATIENCE_S, Cluster, Names
from detector.kafka.reader import is_record, lost_records
from detector.kafka.time_limit import returns_within
from detector.suppression.rule_file import RuleFile
from detector.wire.flows import Envelope
from detector.worker.metrics import Metrics
from detector.worker.partition import Partition
from detector.worker.restoring import Restorer

log = logging.getLogger(__name__)

_BYTES_PER_FLOW = 400  # in an Arrow message with all features


@dataclass(frozen=True)
class Batching:
    flows: int = 32_768
    """About the most in a micro-batch."""
    deadline_ms: float = 20
    """The longest that a message waits for others."""

    def __post_init__(self) -> None:
        if self.flows < 1 or not 0 <= self.deadline_ms <= 60_000:
            raise InputError("--batch-flows takes 1 or more, and --batch-ms 0 to 60000")


class Intake:
    """Nothing is uncommitted between the worker's steps, so giving a partition up needs no commit."""

    def __init__(self, cluster: Cluster, names: Names, restorer: Restorer, rules: RuleFile, metrics: Metrics) -> None:
        self._cluster = cluster
        self._group = names.group
        self._restorer = restorer
        self._rules = rules
        self._metrics = metrics
        self.topic = names.shared("flows")
        self.owned: dict[int, Partition] = {}
        self.consumer = self._new_consumer()
        self.is_adrift = False
        """librdkafka has stopped fetching a partition, and takes no seek on it. Only `rejoin` restarts it."""
        self._batch_closed_at = time.monotonic()
        self._has_left = threading.Event()

    def join(self) -> None:
        """A consumer that is closing may still get a rebalance, which must restore and drop nothing."""
        has_left = self._has_left = threading.Event()

        def on_assign(consumer: Consumer, places: list[TopicPartition]) -> None:
            if not has_left.is_set():
                self._on_assign(consumer, places)

        def on_revoke(_: Consumer, places: list[TopicPartition]) -> None:
            if not has_left.is_set():
                self._drop(places)

        self.consumer.subscribe([self.topic], on_assign=on_assign, on_revoke=on_revoke, on_lost=on_revoke)

    def leave(self) -> None:
        """librdkafka's close has no timeout, and can hang when it meets a rebalance."""
        self._has_left.set()
        self.drop_all()
        if not returns_within(PATIENCE_S, self.consumer.close):
            log.warning("the Kafka client did not leave the group in time; carrying on without it")

    def rejoin(self) -> None:
        self.leave()
        self.consumer = self._new_consumer()
        self.is_adrift = False
        self.join()

    def take_batch(self, batching: Batching) -> None:
        """One by one: in librdkafka 2.12, `consume` counts a partition's end as a message. A rebalance skips one."""
        room_bytes = batching.flows * _BYTES_PER_FLOW
        deadline = self._batch_closed_at + batching.deadline_ms / 1000  # what came since then has waited already
        message = self.consumer.poll(0.1)
        while message is not None:
            room_bytes -= self._take(message)
            if room_bytes <= 0:
                break
            message = self.consumer.poll(max(deadline - time.monotonic(), 0))
        self._batch_closed_at = time.monotonic()

    def rewind(self) -> None:
        """Throw the state in memory away, and go back to the last commit that the broker holds."""
        for place in self._restore(self._places()):
            self.consumer.seek(place)

    def drop_all(self) -> None:
        self._drop(self._places())

    def lag(self, partition: Partition) -> int:
        _, end = self.consumer.get_watermark_offsets(TopicPartition(self.topic, partition.number), cached=True)
        return max(end - partition.committed, 0)

    def _new_consumer(self) -> Consumer:
        traits = self._cluster.traits
        return self._cluster.consumer(
            self._group,
            traits.group_settings,
            isolation_level="read_committed",
            enable_partition_eof=traits.has_transactions,  # to pass their markers
        )

    def _take(self, message: Message) -> int:
        """Returns the bytes taken."""
        partition = self.owned.get(message.partition() or 0)
        error = message.error()
        if error and error.code() == KafkaError._PARTITION_EOF:
            if partition:
                partition.pass_markers(message.offset() or 0)
            return 0
        is_reset = error and error.code() == KafkaError._AUTO_OFFSET_RESET  # also given when nothing is lost
        # Joining again restores the partition, which tells what was lost.
        if error and is_reset and (not partition or self._restorer.accept_loss or self._restorer.is_kept(partition)):
            log.warning("the Kafka client lost its place (%s); joining the group again", error.str())
            self.is_adrift = True
            return 0
        if error and not is_record(message):
            return 0
        envelope = Envelope.of(message)
        if partition is None or envelope.offset < partition.next_offset:  # fetched before a revocation or a rewind
            return 0
        if self._cluster.traits.drops_silently and envelope.offset > (expected := max(partition.next_offset, 0)):
            lost = f"offsets {expected} to {envelope.offset - 1}"
            self._restorer.lose(lost_records(self.topic, partition.number, lost))
        return partition.take(envelope)

    def _on_assign(self, consumer: Consumer, places: list[TopicPartition]) -> None:
        consumer.incremental_assign(self._restore(places) if places else [])
        self._metrics.is_ready = True
        if places:
            log.info("reading %s, partitions %s", self.topic, ", ".join(map(str, sorted(self.owned))))

    def _places(self) -> list[TopicPartition]:
        return [TopicPartition(self.topic, number) for number in self.owned]

    def _drop(self, places: list[TopicPartition]) -> None:
        for place in places:
            if partition := self.owned.pop(place.partition, None):
                partition.close()

    def _restore(self, places: list[TopicPartition]) -> list[TopicPartition]:
        """Own these partitions as their last commit left them, and return where to read each from."""
        self._drop(places)
        committed = self._restorer.committed(places)
        began = time.monotonic()
        restored = self._restorer.restore(committed, self._rules.current())
        self._metrics.restore_seconds.set(time.monotonic() - began)
        self.owned |= {partition.number: partition for partition in restored}
        return [TopicPartition(self.topic, partition.number, partition.next_offset) for partition in restored]
