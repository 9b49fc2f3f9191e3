"""One partition of the flows topic, as its owner holds it."""

import logging
import time
from dataclasses import dataclass, field

from confluent_kafka import OFFSET_BEGINNING, Consumer, Message, TopicPartition

from detector.errors import MessageError
from detector.kafka.cluster import Cluster, Names
from detector.kafka.reader import is_record
from detector.kafka.topics import partitions_of
from detector.scoring.detector import Detector
from detector.wire.flows import Envelope
from detector.wire.labels import decode_labels
from detector.worker.state_store import Bookmark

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
    taken: list[Envelope] = field(default_factory=list)
    latest_us: int = 0
    """When the last message taken was written."""
    unsaved_bytes: int = 0
    saved_at: float = field(default_factory=time.monotonic)
    labels: "LabelTap | None" = None

    @property
    def is_caught_up(self) -> bool:
        return max(self.next_offset, 0) >= self.committed

    def pass_markers(self, end_offset: int) -> None:
        """Transactions leave offsets that hold no record. Unless they are committed, their expiry looks like a loss."""
        if end_offset > self.next_offset >= 0:
            self.next_offset, self.unsaved_bytes = end_offset, self.unsaved_bytes + 1

    def close(self) -> None:
        if self.labels:
            self.labels.close()


class LabelTap:
    """The labels partition that goes with a flows partition, read no further than the flows have come."""

    def __init__(self, cluster: Cluster, names: Names, partition: int, offset: int) -> None:
        self.next_offset, topic = offset, names.shared("labels")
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
