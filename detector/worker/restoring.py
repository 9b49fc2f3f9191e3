"""Brings partitions back as their last commit left them."""

import logging
import math
import time
from contextlib import closing
from dataclasses import dataclass

from confluent_kafka import OFFSET_BEGINNING, Consumer, KafkaException, TopicPartition

from detector import health
from detector.errors import BrokerError, InputError, LostRecordsError
from detector.flows.batch import SENSOR_CHARACTERS, iso_time
from detector.kafka.cluster import PATIENCE_S, Cluster, Names
from detector.kafka.reader import lost_records
from detector.kafka.topics import partitions_of
from detector.pipeline.detector import Detector
from detector.settings import Settings
from detector.suppression.rules import Rules
from detector.wire.envelope import Envelope
from detector.worker.bookmark import Bookmark
from detector.worker.model_watcher import ModelWatcher
from detector.worker.partition import LabelTap, Partition
from detector.worker.state_store import StateStore

log = logging.getLogger(__name__)

_ATTEMPTS = 20
_FIRST_KEPT_S = 2  # the wait for it. There may be none


@dataclass
class Restorer:
    cluster: Cluster
    names: Names
    store: StateStore
    models: ModelWatcher
    settings: Settings
    accept_loss: bool
    """Carry on where the broker has dropped input or a snapshot."""

    def __post_init__(self) -> None:
        first = self.models.scorer
        self._keyed = self.settings.with_key(first.checkpoint.manifest.key) if first else self.settings
        """No hot load changes the key."""

    def committed(self, places: list[TopicPartition]) -> list[TopicPartition]:
        """The broker answers only once the last owner's transaction has ended, one way or the other."""
        for _ in range(_ATTEMPTS):
            try:
                with self._asking() as consumer:
                    found = consumer.committed(places, PATIENCE_S)
                if not (cause := next((each.error for each in found if each.error), None)):
                    return found
            except KafkaException as error:
                cause = error.args[0]
            log.warning("waiting for the group's offsets: %s", cause.str())
            time.sleep(0.5)
        raise BrokerError(
            f"cannot read the offsets of the group {self.names.group}; if the broker is up, a transaction may hang "
            "on __consumer_offsets, which `kafka-transactions.sh find-hanging` shows"
        )

    def has_snapshots(self) -> bool:
        topic = self.names.shared("flows")
        places = [TopicPartition(topic, number) for number in range(partitions_of(self.cluster, topic))]
        return any(place.metadata for place in self.committed(places))

    def restore(self, committed: list[TopicPartition], rules: Rules | None) -> list[Partition]:
        """Without `rules`, a partition that has no snapshot takes the rules of one that has."""
        with self._asking() as consumer:
            restored = [self._restore(consumer, place, rules or Rules()) for place in committed]
        last_good = next((partition.detector.rules for partition in restored if partition.bookmark), None)
        for partition in restored:
            if rules is None and last_good and not partition.bookmark:
                partition.detector.rules = last_good
        return restored

    def is_kept(self, partition: Partition) -> bool:
        """Whether the broker has the partition's next offset."""
        with self._asking() as consumer:
            oldest, end = _watermarks(consumer, TopicPartition(self.names.shared("flows"), partition.number))
        return partition.next_offset < 0 or oldest <= partition.next_offset <= end

    def _asking(self) -> closing[Consumer]:
        """Not the worker's own consumer, which is not polled meanwhile.

        A stopping broker may list no broker in its metadata. librdkafka then forgets them all, and bootstraps again
        only once the messages that it had fetched have been taken.
        """
        return closing(self.cluster.consumer(self.names.group, isolation_level="read_committed"))

    def _restore(self, consumer: Consumer, place: TopicPartition, rules: Rules) -> Partition:
        partition = Partition(place.partition, Detector(self.models.scorer, self._keyed, rules, self.models.shadow))
        if place.offset >= 0:
            oldest, _ = _watermarks(consumer, place)
            if place.offset < oldest:
                self.lose(lost_records(place.topic, place.partition, _dropped(consumer, place, oldest)))
            if place.metadata:
                self._load(partition, Bookmark.parse(place.metadata), place.offset, oldest)
            partition.committed = max(place.offset, oldest)
            partition.next_offset = max(partition.bookmark.input_offset if partition.bookmark else place.offset, oldest)
        if self.settings.feedback:
            offset = partition.bookmark.labels_offset if partition.bookmark else OFFSET_BEGINNING
            partition.labels = LabelTap(self.cluster, self.names, place.partition, offset)
        return partition

    def _load(self, partition: Partition, bookmark: Bookmark, committed: int, oldest: int) -> None:
        try:
            # A snapshot is of no use without the input up to the commit: that input's alerts would be raised anew.
            if bookmark.input_offset < min(committed, oldest):
                raise lost_records(self.names.shared("flows"), partition.number, "the flows that its snapshot needs")
            snapshot, partition.index = self.store.read(partition.number, bookmark)
        except LostRecordsError as error:
            afresh = "it starts without its open windows and adaptation"
            self.lose(error, is_expected=self.cluster.traits.drops_silently, outcome=afresh)
            return
        scorer = self.models.scorer_for(bookmark.model_version)
        partition.detector = Detector(scorer, self._keyed, Rules(), self.models.shadow)
        partition.detector.load(snapshot)
        partition.bookmark = bookmark
        if scorer and (asked := self.settings.key) not in (None, partition.detector.key):
            raise InputError(f"stored windows are cut by {partition.detector.key}; give a new --name for --key {asked}")

    def lose(self, error: LostRecordsError, is_expected: bool = False, outcome: str = "the worker goes on") -> None:
        if not (self.accept_loss or is_expected):
            raise error
        health.lost("flows", f"{str(error).partition(';')[0]}, and {outcome}")


def _dropped(consumer: Consumer, place: TopicPartition, oldest: int) -> str:
    """The offsets, and as far as the broker can still say, the sensor and the time."""
    offsets = f"offsets {place.offset} to {oldest - 1}"
    consumer.assign([TopicPartition(place.topic, place.partition, oldest)])
    first = consumer.poll(_FIRST_KEPT_S)
    consumer.unassign()
    if first is None or first.error():
        return offsets
    kept = Envelope.of(first)
    sensor = kept.key.decode(errors="replace")[:SENSOR_CHARACTERS] or "a sensor without a name"
    return f"{offsets} (what is left begins with {sensor} at {iso_time(kept.time_us)[:19]} UTC)"


def _watermarks(consumer: Consumer, place: TopicPartition) -> tuple[int, float]:
    """Boundless while the broker is away: the fetch that follows reports a loss too."""
    try:
        return consumer.get_watermark_offsets(place, PATIENCE_S)
    except KafkaException:
        return 0, math.inf
