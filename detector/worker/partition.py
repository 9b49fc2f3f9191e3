"""One partition of the flows topic, as its owner holds it."""

import logging
import time
from bisect import bisect_left
from dataclasses import dataclass, field

from confluent_kafka import OFFSET_BEGINNING, Consumer, Message, TopicPartition

from detector.errors import MessageError
from detector.kafka.cluster import Cluster, Names
from detector.kafka.reader import is_record
from detector.kafka.topics import partitions_of
from detector.kafka.writer import Writer
from detector.pipeline.detector import Detector
from detector.pipeline.snapshot import Snapshot
from detector.wire.flows import Envelope
from detector.wire.labels import decode_labels
from detector.worker.bookmark import Bookmark
from detector.worker.state_store import Index, Progress, StateStore

log = logging.getLogger(__name__)


@dataclass
class Partition:
    number: int
    detector: Detector
    next_offset: int = OFFSET_BEGINNING
    """After the last message taken."""
    committed: int = 0
    """Messages before this have had their output; they are scored again only to rebuild state."""
    bookmark: Bookmark | None = None
    index: Index = field(default_factory=dict)
    """Where the sections of the bookmark's snapshot lie."""
    taken: list[Envelope] = field(default_factory=list)
    latest_us: int = 0
    """When the last message taken was written."""
    unsaved_bytes: int = 0
    saved_at: float = field(default_factory=time.monotonic)
    labels: "LabelTap | None" = None

    @property
    def is_caught_up(self) -> bool:
        return max(self.next_offset, 0) >= self.committed

    @property
    def has_position(self) -> bool:
        """False until its first message, or a commit, has shown where the topic begins."""
        return self.next_offset >= 0

    def take(self, envelope: Envelope) -> int:
        """Returns the bytes that it counts for. An empty message counts too."""
        size = len(envelope.value) + 1
        self.taken.append(envelope)
        self.next_offset = envelope.offset + 1
        self.latest_us = envelope.time_us
        self.unsaved_bytes += size
        return size

    def pop_committed(self) -> list[Envelope]:
        """The messages taken whose output was committed before a restore."""
        count = bisect_left(self.taken, self.committed, key=lambda envelope: envelope.offset)
        repeated = self.taken[:count]
        del self.taken[:count]
        return repeated

    def save(self, snapshot: Snapshot, store: StateStore, writer: Writer) -> None:
        labels_offset = self.labels.next_offset if self.labels else OFFSET_BEGINNING
        progress = Progress(self.next_offset, labels_offset, self.detector.model_version)
        self.bookmark, self.index = store.write(writer, self.number, snapshot, self.index, progress)
        self.unsaved_bytes = 0
        self.saved_at = time.monotonic()

    def pass_markers(self, end_offset: int) -> None:
        """Transactions leave offsets that hold no record. Unless they are committed, their expiry looks like a loss."""
        if end_offset > self.next_offset >= 0:
            self.next_offset = end_offset
            self.unsaved_bytes += 1

    def close(self) -> None:
        if self.labels:
            self.labels.close()


class LabelTap:
    """The labels partition that goes with a flows partition, read no further than the flows have come."""

    def __init__(self, cluster: Cluster, names: Names, partition: int, offset: int) -> None:
        topic = names.shared("labels")
        self.next_offset = offset
        self._held: Message | None = None
        self._consumer: Consumer = cluster.consumer(names.shared("reader"), auto_offset_reset="earliest")
        self._consumer.assign([TopicPartition(topic, partition % partitions_of(cluster, topic), offset)])

    def feed(self, detector: Detector, until_us: float) -> bool:
        """Whether any labels were written by `until_us`."""
        before = self.next_offset
        while (message := self._consumer.poll(0) if self._held is None else self._held) is not None:
            self._held = None
            if not is_record(message):
                continue
            if message.timestamp()[1] * 1000 > until_us:
                self._held = message
                break
            self.next_offset = (message.offset() or 0) + 1
            try:
                detector.add_labels(decode_labels(message.value() or b"", message.key() or b""))
            except MessageError as error:
                log.warning("passed over %s offset %s: %s", message.topic(), message.offset(), error)
        return self.next_offset != before

    def close(self) -> None:
        self._consumer.close()
