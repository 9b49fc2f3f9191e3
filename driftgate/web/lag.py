"""How far the workers are behind, and whether the broker answers."""

import threading

from confluent_kafka import KafkaException, TopicPartition

from detector.errors import BrokerError
from detector.kafka.cluster import Cluster, Names
from detector.kafka.topics import partitions_of

_ASK_EVERY_S = 2.0
_PATIENCE_S = 4.0


class LagWatch:
    def __init__(self, cluster: Cluster, names: Names) -> None:
        self.messages: int | None = None
        """None while there is no flows topic."""
        self.is_connected = True
        self._cluster, self._topic, self._stopping = cluster, names.shared("flows"), threading.Event()
        self._consumer = cluster.consumer(names.group, isolation_level="read_uncommitted")
        self._partitions = 0
        self._thread = threading.Thread(target=self._watch, name="lag", daemon=True)
        self._thread.start()

    def stop(self) -> None:
        self._stopping.set()
        self._thread.join()
        self._consumer.close()

    def _watch(self) -> None:
        while not self._stopping.is_set():
            try:
                self.messages, self.is_connected = self._measure(), True
            except (KafkaException, BrokerError):
                self.messages, self.is_connected = None, False
            self._stopping.wait(_ASK_EVERY_S)

    def _measure(self) -> int | None:
        self._partitions = self._partitions or partitions_of(self._cluster, self._topic)
        if not self._partitions:
            return None
        places = [TopicPartition(self._topic, number) for number in range(self._partitions)]
        behind = 0
        for place in self._consumer.committed(places, _PATIENCE_S):
            first, end = self._consumer.get_watermark_offsets(place, _PATIENCE_S)
            behind += max(end - max(place.offset, first), 0)
        return behind
