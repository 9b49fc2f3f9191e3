"""How long the oldest unread record of a topic has waited. It trusts no record's timestamp."""

import time
from collections import deque
from collections.abc import Mapping

from confluent_kafka import OFFSET_BEGINNING, KafkaError, KafkaException, TopicPartition

from detector.errors import BrokerError
from detector.kafka.cluster import Cluster, Names
from detector.kafka.topics import partitions_of

PATIENCE_S = 5.0
_MOST_SAMPLES = 2000


class Lag:
    def __init__(self, cluster: Cluster, names: Names, topic: str) -> None:
        self.topic = topic
        self.partitions = range(partitions_of(cluster, topic))
        self._consumer = cluster.consumer(
            names.shared("reader"),
            {"queued.min.messages": 1, "max.partition.fetch.bytes": 1024},  # one batch will do
            isolation_level="read_committed",
            enable_partition_eof=True,
            auto_offset_reset="earliest",
        )
        self._samples: deque[tuple[float, dict[int, int]]] = deque()
        """When the partitions were seen to end where. Those that have been read through are dropped."""

    def seconds_behind(self, positions: Mapping[int, int]) -> float:
        """`positions` are the reader's next offsets. Raises a `BrokerError` or `KafkaException`."""
        now = time.monotonic()
        ends = {number: self._end_of(number) for number in self.partitions}
        if len(self._samples) < _MOST_SAMPLES:
            self._samples.append((now, ends))
        unread = self._first_unread(
            {at: positions.get(at, 0) for at, end in ends.items() if positions.get(at, 0) < end}
        )
        while self._samples and not any(offset < self._samples[0][1][at] for at, offset in unread.items()):
            self._samples.popleft()
        return now - self._samples[0][0] if self._samples else 0

    def close(self) -> None:
        self._consumer.close()

    def _end_of(self, partition: int) -> int:
        return self._consumer.get_watermark_offsets(TopicPartition(self.topic, partition), PATIENCE_S)[1]

    def _first_unread(self, positions: Mapping[int, int]) -> dict[int, int]:
        """Offsets alone cannot tell a record from the marker of a transaction, or from one that was aborted."""
        unread = {}
        try:
            for partition, position in positions.items():
                self._consumer.assign([TopicPartition(self.topic, partition, position or OFFSET_BEGINNING)])
                if (message := self._consumer.poll(PATIENCE_S)) is None:
                    raise BrokerError(f"it does not answer for {self.topic}")
                if not (error := message.error()):
                    unread[partition] = message.offset() or 0
                elif error.code() != KafkaError._PARTITION_EOF:
                    raise KafkaException(error)
        finally:
            self._consumer.unassign()
        return unread
