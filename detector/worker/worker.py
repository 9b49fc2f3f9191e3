"""The stream worker. `_step` owns the order of things:

1. take messages until the batch is large enough or its deadline passes;
2. score them, all partitions together;
3. swap in a new model, if one is ready;
4. in one transaction, write alerts, scores, rejects and any snapshot that is due, and move the input offsets;
5. if that fails, throw the producer and the state in memory away, and restore the last commit.

Nothing is uncommitted between steps, so giving a partition up needs no commit.
"""

import logging
import math
import threading
import time
from dataclasses import dataclass

from confluent_kafka import OFFSET_BEGINNING, Consumer, KafkaError, KafkaException, Message, TopicPartition

from detector.adaptation.events import DriftLog
from detector.errors import BrokerError, InputError
from detector.flows.batch import FlowBatch
from detector.kafka.cluster import PATIENCE_S, Cluster, Names
from detector.kafka.reader import is_record, lost_records
from detector.kafka.time_limit import returns_within
from detector.kafka.topics import DEFAULT_PARTITIONS, ensure_topics
from detector.scoring.detector import process_together
from detector.scoring.output import Output
from detector.scoring.settings import Settings
from detector.suppression.rule_file import RuleFile
from detector.wire.flows import Decoder, Envelope, decode_flows
from detector.worker.metrics import Metrics
from detector.worker.model_watcher import ModelWatcher
from detector.worker.outbox import Outbox
from detector.worker.partition import Partition
from detector.worker.restoring import Restorer
from detector.worker.state_store import StateStore

log = logging.getLogger(__name__)

_MOST_FAILURES_IN_A_ROW = 10
_SNAPSHOT_EVERY_S = 30
_SNAPSHOT_EVERY_BYTES = 128 << 20
_EMBEDDED_SNAPSHOT_EVERY_BYTES = 1 << 20  # it must still have the input since the snapshot
_BYTES_PER_FLOW = 400
_GROUP = {
    "partition.assignment.strategy": "cooperative-sticky",
    "session.timeout.ms": 10_000,
    "heartbeat.interval.ms": 500,
}
_EMBEDDED_GROUP = {"group.protocol": "consumer"}  # its classic groups take 3 s to join


@dataclass(frozen=True)
class Batching:
    flows: int = 32_768
    """About the most in a micro-batch."""
    deadline_ms: float = 20
    """The longest that a message waits for others."""

    def __post_init__(self) -> None:
        if self.flows < 1 or not 0 <= self.deadline_ms <= 60_000:
            raise InputError("--batch-flows takes 1 or more, and --batch-ms 0 to 60000")


class Worker:
    def __init__(
        self,
        cluster: Cluster,
        names: Names,
        models: ModelWatcher,
        settings: Settings,
        batching: Batching,
        metrics: Metrics,
        partitions: int = DEFAULT_PARTITIONS,
        decode: Decoder = decode_flows,
        accept_loss: bool = False,
    ) -> None:
        self._cluster, self._models, self._decode = cluster, models, decode
        self._batching, self._metrics, self._rules = batching, metrics, RuleFile(settings.suppress)
        self._topic = names.shared("flows")
        ensure_topics(cluster, names, ["flows", "labels", "alerts", "scores", "drift", "rejects", "state"], partitions)
        self._store, self._outbox = StateStore(cluster, names), Outbox(cluster, names)
        self._group = names.group
        self._consumer, self._is_adrift = self._new_consumer(), False
        self._restorer = Restorer(cluster, names, self._store, models, settings, accept_loss)
        self._owned: dict[int, Partition] = {}
        self._failures, self._drift = 0, DriftLog()
        self._last_message_at: float | None = None
        self._closed_at = time.monotonic()
        self._stopping, self._has_left = threading.Event(), threading.Event()

    def run(self, stopping: threading.Event, until_idle_s: float | None = None) -> None:
        self._stopping = stopping
        self._models.start()
        self._subscribe()
        try:
            while not stopping.is_set():
                self._step()
                if self._is_adrift:
                    self._rejoin()
                if until_idle_s is not None and time.monotonic() > (self._last_message_at or math.inf) + until_idle_s:
                    break
            self._step(is_last=True)
        except KafkaException as error:
            raise BrokerError(f"Kafka: {error.args[0].str()}") from error
        finally:
            self._models.stop()
            self._leave()

    def _new_consumer(self) -> Consumer:
        is_embedded = self._cluster.is_embedded
        group = _EMBEDDED_GROUP if is_embedded else _GROUP
        return self._cluster.consumer(
            self._group, group, isolation_level="read_committed", enable_partition_eof=not is_embedded
        )

    def _subscribe(self) -> None:
        """A consumer that is closing may still get a rebalance, which must restore and drop nothing."""
        has_left = self._has_left = threading.Event()

        def on_assign(consumer: Consumer, places: list[TopicPartition]) -> None:
            if not has_left.is_set():
                self._on_assign(consumer, places)

        def on_revoke(_: Consumer, places: list[TopicPartition]) -> None:
            if not has_left.is_set():
                self._drop(places)

        self._consumer.subscribe([self._topic], on_assign=on_assign, on_revoke=on_revoke, on_lost=on_revoke)

    def _leave(self) -> None:
        """librdkafka's close has no timeout, and can hang when it meets a rebalance."""
        self._has_left.set()
        self._drop(self._places())
        if not returns_within(PATIENCE_S, self._consumer.close):
            log.warning("the Kafka client did not leave the group in time; carrying on without it")

    def _rejoin(self) -> None:
        """librdkafka has stopped fetching a partition, and takes no seek on it. Only a new assignment restarts it."""
        self._leave()
        self._consumer, self._is_adrift = self._new_consumer(), False
        if self._last_message_at is not None:
            self._last_message_at = time.monotonic() + PATIENCE_S  # joining is not idling
        self._subscribe()

    def _step(self, is_last: bool = False) -> None:
        if not is_last:
            self._take_batch()
        owned, busy = list(self._owned.values()), [each for each in self._owned.values() if each.taken]
        oldest_us = min((each.taken[0].time_us for each in busy), default=0)
        for partition in busy:
            if repeated := [each for each in partition.taken if each.offset < partition.committed]:
                partition.detector.process(self._decode(repeated).records)
                partition.taken = partition.taken[len(repeated) :]
        fresh = [each for each in busy if each.taken]
        decoded = [self._decode(each.taken) for each in fresh]
        scored = process_together([(each.detector, found.records) for each, found in zip(fresh, decoded, strict=True)])
        outputs = {each.number: output for each, output in zip(fresh, scored, strict=True)}
        saving = [each for each in owned if each.is_caught_up and self._settle(each, outputs, is_last)]
        rejects = [reject for each in decoded for reject in each.rejects]
        if (outputs or saving) and self._commit(outputs, rejects, saving) and fresh:
            flows = sum(len(each) for found in decoded for each in found.records if isinstance(each, FlowBatch))
            self._metrics.flows.inc(flows)
            self._metrics.count_ignored(sum(each.ignored for each in decoded))
            self._metrics.batch_flows.observe(flows)
            self._metrics.latency.observe(max(time.time() - oldest_us / 1e6, 0))
        for partition in busy:
            partition.taken, self._last_message_at = [], time.monotonic()
        self._gauge()

    def _take_batch(self) -> None:
        """One by one: in librdkafka 2.12, `consume` counts a partition's end as a message. A rebalance skips one."""
        room, message = self._batching.flows * _BYTES_PER_FLOW, self._consumer.poll(0.1)
        deadline = self._closed_at + self._batching.deadline_ms / 1000  # what came since then has waited already
        while message is not None and (room := room - self._take(message)) > 0:
            message = self._consumer.poll(max(deadline - time.monotonic(), 0))
        self._closed_at = time.monotonic()

    def _take(self, message: Message) -> int:
        if (error := message.error()) and error.code() == KafkaError._PARTITION_EOF:
            if ended := self._owned.get(message.partition() or 0):
                ended.pass_markers(message.offset() or 0)
            return 0
        if error and error.code() == KafkaError._AUTO_OFFSET_RESET:  # also given when nothing is lost
            stopped = self._owned.get(message.partition() or 0)
            if not stopped or self._restorer.is_kept(stopped):
                log.warning("the Kafka client lost its place (%s); joining the group again", error.str())
                self._is_adrift = True
                return 0
        if not is_record(message):
            return 0
        envelope = Envelope.of(message)
        number, offset, value = envelope.partition, envelope.offset, envelope.value
        partition = self._owned.get(number)
        if partition is None or offset < partition.next_offset:  # fetched before a revocation or a rewind
            return 0
        if self._cluster.is_embedded and offset > max(partition.next_offset, 0):
            lost = f"offsets {max(partition.next_offset, 0)} to {offset - 1}"
            self._restorer.lose(lost_records(self._topic, number, lost))
        partition.next_offset, partition.latest_us = offset + 1, envelope.time_us
        partition.unsaved_bytes += len(value) + 1
        partition.taken.append(envelope)
        return len(value) + 1

    def _settle(self, partition: Partition, outputs: dict[int, Output], is_last: bool) -> bool:
        """Apply what does not come from the flows, and say whether the state must be saved."""
        scorer, detector = self._models.scorer, partition.detector
        is_changed = detector.scorer is not scorer
        swapped = detector.swap(scorer) if is_changed else Output()
        rules = self._rules.current()
        is_changed, detector.rules = is_changed or detector.rules != rules, rules
        if partition.next_offset < 0:
            return False
        if swapped.alerts:
            outputs.setdefault(partition.number, Output()).extend(swapped)
        if partition.labels:
            is_idle = (
                not partition.taken and self._lag(partition) <= 1
            )  # a transaction's marker may follow the last flow
            is_changed |= partition.labels.feed(detector, math.inf if is_idle else partition.latest_us)
        most_bytes = _EMBEDDED_SNAPSHOT_EVERY_BYTES if self._cluster.is_embedded else _SNAPSHOT_EVERY_BYTES
        is_old = is_last or time.monotonic() > partition.saved_at + _SNAPSHOT_EVERY_S
        return is_changed or not partition.bookmark or partition.unsaved_bytes > (0 if is_old else most_bytes)

    def _commit(self, outputs: dict[int, Output], rejects: list[tuple[Envelope, str]], saving: list[Partition]) -> bool:
        snapshots = [(each, each.detector.snapshot()) for each in saving]
        moved = [self._owned[number] for number in {*outputs, *(each.number for each in saving)}]
        try:
            self._outbox.begin()
            for number, output in outputs.items():
                self._outbox.send(output, number)
            for envelope, reason in rejects:
                self._outbox.reject(self._topic, envelope, reason)
            for each, stored in snapshots:
                labels_offset = each.labels.next_offset if each.labels else OFFSET_BEGINNING
                version = each.detector.scorer.checkpoint.version
                each.bookmark = self._store.write(
                    self._outbox.writer, each.number, stored, each.next_offset, labels_offset, version
                )
                each.unsaved_bytes, each.saved_at = 0, time.monotonic()
            offsets = [
                TopicPartition(self._topic, each.number, each.next_offset, each.bookmark.text())
                for each in moved
                if each.bookmark
            ]
            self._outbox.commit(self._consumer, offsets)
        except (KafkaException, BrokerError) as error:
            self._recover(error.args[0].str() if isinstance(error, KafkaException) else str(error))
            return False
        self._failures = 0
        for partition in moved:
            partition.committed = partition.next_offset
        for output in outputs.values():
            self._metrics.count(output)
            self._drift.tell(output.events)
        if rejects:
            self._metrics.rejects.inc(len(rejects))
            log.warning(
                "rejected %d messages, the first at offset %d: %s", len(rejects), rejects[0][0].offset, rejects[0][1]
            )
        return True

    def _recover(self, cause: str) -> None:
        self._failures += 1
        self._metrics.aborts.inc()
        if self._failures >= _MOST_FAILURES_IN_A_ROW:
            raise BrokerError(f"{self._failures} commits in a row failed, the last with: {cause}")
        log.warning("a commit failed, so the worker goes back to the last that the broker holds: %s", cause)
        self._outbox.abort()
        if self._stopping.is_set():  # the next owner restores them
            self._drop(self._places())
            return
        time.sleep(0.1 * self._failures)
        for place in self._restore(self._places()):
            self._consumer.seek(place)

    def _on_assign(self, consumer: Consumer, places: list[TopicPartition]) -> None:
        consumer.incremental_assign(self._restore(places) if places else [])
        self._metrics.is_ready = True
        if places:
            log.info("reading %s, partitions %s", self._topic, ", ".join(map(str, sorted(self._owned))))

    def _places(self) -> list[TopicPartition]:
        return [TopicPartition(self._topic, number) for number in self._owned]

    def _drop(self, places: list[TopicPartition]) -> None:
        for place in places:
            if partition := self._owned.pop(place.partition, None):
                partition.close()

    def _restore(self, places: list[TopicPartition]) -> list[TopicPartition]:
        """Own these partitions as their last commit left them, and return where to read each from."""
        self._drop(places)
        committed, began = self._restorer.committed(places), time.monotonic()
        self._owned |= {each.number: each for each in self._restorer.restore(committed, self._rules.current())}
        self._metrics.restore_seconds.set(time.monotonic() - began)
        return [TopicPartition(self._topic, each.partition, self._owned[each.partition].next_offset) for each in places]

    def _lag(self, partition: Partition) -> int:
        end = self._consumer.get_watermark_offsets(TopicPartition(self._topic, partition.number), cached=True)[1]
        return max(end - partition.committed, 0)

    def _gauge(self) -> None:
        metrics, owned = self._metrics, self._owned.values()
        metrics.lag.set(sum(self._lag(each) for each in owned))
        metrics.waiting.set(sum(each.detector.flows_waiting for each in owned))
        metrics.partitions.set(len(owned))
        metrics.model_version.set(self._models.scorer.checkpoint.version)
        metrics.refused_models.set(self._models.refusals)
        metrics.beat_at = time.monotonic()
