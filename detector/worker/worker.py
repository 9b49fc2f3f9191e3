"""The stream worker. `_step` owns the order of scoring and committing."""

import logging
import math
import threading
import time
from dataclasses import dataclass, field

from confluent_kafka import KafkaException, TopicPartition

from detector.analysers.drift_events import DriftLog
from detector.errors import BrokerError, InputError
from detector.indicators.watching import watched
from detector.kafka.cluster import PATIENCE_S, Cluster, Names
from detector.kafka.topics import DEFAULT_PARTITIONS, ensure_topics
from detector.pipeline.detector import process_together
from detector.pipeline.output import Output
from detector.pipeline.snapshot import Snapshot
from detector.settings import Settings
from detector.suppression.rule_file import RuleFile
from detector.suppression.rules import Rules
from detector.wire.flows import Decoded, Decoder, Envelope, decode_flows
from detector.worker.input_log import InputLog
from detector.worker.intake import Batching, Intake
from detector.worker.metrics import Metrics
from detector.worker.model_watcher import ModelWatcher
from detector.worker.outbox import Outbox
from detector.worker.partition import Partition
from detector.worker.restoring import Restorer
from detector.worker.state_store import StateStore

log = logging.getLogger(__name__)

_MOST_FAILURES_IN_A_ROW = 10
_SNAPSHOT_EVERY_S = 30
_TOPICS = ["flows", "labels", "alerts", "scores", "drift", "rejects", "state"]


@dataclass
class _Batch:
    """All that one step commits. The dictionaries are by partition."""

    decoded: list[Decoded] = field(default_factory=list)
    outputs: dict[int, Output] = field(default_factory=dict)
    snapshots: dict[int, Snapshot] = field(default_factory=dict)
    first: Envelope | None = None
    """The message that was written first."""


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
        self._traits = cluster.traits
        self._models = models
        self._decode = decode
        self._batching = batching
        self._metrics = metrics
        self._lists = watched(settings.indicators)
        self._rules = RuleFile(settings.suppress)
        ensure_topics(cluster, names, _TOPICS, partitions)
        self._store = StateStore(cluster, names)
        self._outbox = Outbox(cluster, names)
        restorer = Restorer(cluster, names, self._store, models, settings, accept_loss)
        if self._rules.fault and not (accept_loss or restorer.has_snapshots()):  # so there are no last good rules
            raise InputError(self._rules.fault)
        self._intake = Intake(cluster, names, restorer, self._rules, metrics)
        self._drift_log = DriftLog()
        self._input_log = InputLog(metrics, names.reads_foreign_topic)
        self._failures = 0
        self._last_message_at = math.inf
        self._stopping = threading.Event()

    def run(self, stopping: threading.Event, until_idle_s: float | None = None) -> None:
        self._stopping = stopping
        self._models.start()
        self._intake.join()
        try:
            while not stopping.is_set():
                self._step()
                if self._intake.is_adrift:
                    self._intake.rejoin()
                    self._last_message_at = max(self._last_message_at, time.monotonic() + PATIENCE_S)  # not idling
                if until_idle_s is not None and time.monotonic() > self._last_message_at + until_idle_s:
                    break
            self._step(is_last=True)
        except KafkaException as error:
            raise BrokerError(f"Kafka: {error.args[0].str()}") from error
        finally:
            self._models.stop()
            self._intake.leave()

    def _step(self, is_last: bool = False) -> None:
        self._lists.current()  # a new list of indicators is read, or its fault told, though no flow comes

        # 1. Take messages until the batch is large enough or its deadline passes.
        if not is_last:
            self._intake.take_batch(self._batching)
        partitions = list(self._intake.owned.values())
        has_messages = any(partition.taken for partition in partitions)

        # 2. After a restore, score again what was committed since the snapshot. Its output is out already.
        for partition in partitions:
            if repeated := partition.pop_committed():
                partition.detector.process(self._decode(repeated).records)

        # 3. Score the new messages, all partitions together.
        batch = self._score([partition for partition in partitions if partition.taken])

        # 4. Apply a new model, rules or labels. The input does not hold those, so each calls for a snapshot at once.
        rules = self._rules.current()
        for partition in partitions:
            if partition.is_caught_up:
                is_changed = self._apply_changes(partition, rules, batch)
                if partition.has_position and (is_changed or self._is_snapshot_due(partition, is_last)):
                    batch.snapshots[partition.number] = partition.detector.save()
            partition.taken = []

        # 5. In one transaction, write the output and the snapshots, and move the input offsets.
        if batch.outputs or batch.snapshots:
            try:
                self._commit(batch)
            except (KafkaException, BrokerError) as error:
                # 6. If that fails, throw the producer and the state in memory away, and restore the last commit.
                self._recover(error.args[0].str() if isinstance(error, KafkaException) else str(error))
            else:
                self._count(batch)

        if has_messages:
            self._last_message_at = time.monotonic()
        self._gauge()

    def _score(self, partitions: list[Partition]) -> _Batch:
        decoded = [self._decode(partition.taken) for partition in partitions]
        pairs = zip(partitions, decoded, strict=True)
        outputs = process_together([(partition.detector, found.records) for partition, found in pairs])
        numbers = [partition.number for partition in partitions]
        first = min((partition.taken[0] for partition in partitions), key=lambda each: each.time_us, default=None)
        return _Batch(decoded, dict(zip(numbers, outputs, strict=True)), first=first)

    def _apply_changes(self, partition: Partition, rules: Rules | None, batch: _Batch) -> bool:
        """Whether there were any."""
        detector = partition.detector
        is_changed = False
        if (scorer := self._models.scorer) and scorer is not detector.scorer:
            is_changed = True
            if (swapped := detector.swap(scorer)).alerts:
                batch.outputs.setdefault(partition.number, Output()).extend(swapped)
        if rules is not None and rules != detector.rules:
            is_changed = True
            detector.rules = rules
        if partition.labels and partition.has_position:
            # A lag of one may be just the marker of a producer's transaction.
            is_idle = not partition.taken and self._intake.lag(partition) <= 1
            is_changed |= partition.labels.feed(detector, math.inf if is_idle else partition.latest_us)
        return is_changed

    def _is_snapshot_due(self, partition: Partition, is_last: bool) -> bool:
        if not partition.bookmark or partition.unsaved_bytes > self._traits.snapshot_every_bytes:
            return True
        is_old = is_last or time.monotonic() > partition.saved_at + _SNAPSHOT_EVERY_S
        return is_old and partition.unsaved_bytes > 0

    def _commit(self, batch: _Batch) -> None:
        owned = self._intake.owned
        topic = self._intake.topic
        self._outbox.begin()
        for number, output in batch.outputs.items():
            self._outbox.send(output, number)
        for decoded in batch.decoded:
            for envelope, reason in decoded.rejects:
                self._outbox.reject(topic, envelope, reason)
        for number, snapshot in batch.snapshots.items():
            owned[number].save(snapshot, self._store, self._outbox.writer)
        moved = [owned[number] for number in batch.outputs.keys() | batch.snapshots.keys()]
        offsets = [
            TopicPartition(topic, each.number, each.next_offset, each.bookmark.text())
            for each in moved
            if each.bookmark
        ]
        self._outbox.commit(self._intake.consumer, offsets)
        for partition in moved:
            partition.committed = partition.next_offset
        self._failures = 0

    def _recover(self, cause: str) -> None:
        self._failures += 1
        self._metrics.aborts.inc()
        if self._failures >= _MOST_FAILURES_IN_A_ROW:
            raise BrokerError(f"{self._failures} commits in a row failed, the last with: {cause}")
        log.warning("a commit failed, so the worker goes back to the last that the broker holds: %s", cause)
        self._outbox.abort()
        if self._stopping.is_set():  # the next owner restores them
            self._intake.drop_all()
            return
        time.sleep(0.1 * self._failures)
        self._intake.rewind()

    def _count(self, batch: _Batch) -> None:
        metrics = self._metrics
        for output in batch.outputs.values():
            metrics.count(output)
            self._drift_log.tell(output.events)
        if batch.first:
            self._input_log.tell(Decoded.join(batch.decoded), batch.first)
            metrics.latency.observe(max(time.time() - batch.first.time_us / 1e6, 0))

    def _gauge(self) -> None:
        metrics = self._metrics
        owned = self._intake.owned.values()
        metrics.lag.set(sum(map(self._intake.lag, owned)))
        metrics.waiting.set(sum(partition.detector.flows_waiting for partition in owned))
        metrics.partitions.set(len(owned))
        metrics.model_version.set(self._models.version)
        metrics.refused_models.set(self._models.refusals)
        self._input_log.tell_arrivals()
        metrics.beat_at = time.monotonic()
