"""Publishes flows, name records and marks on the flows topic, and labels on their own."""

import logging
import threading
import time
from collections import deque
from collections.abc import Sequence
from dataclasses import replace
from typing import Literal

import pyarrow as pa
from confluent_kafka import KafkaException, Message, TopicPartition

from detector.errors import BrokerError
from detector.flows.batch import Mark
from detector.flows.labels import UNKNOWN
from detector.kafka.cluster import PATIENCE_S, Cluster, Names
from detector.kafka.topics import DEFAULT_PARTITIONS, ensure_topics
from detector.kafka.writer import Writer
from detector.names.batch import NameBatch
from detector.wire.flows import encode_arrow, encode_json, encode_mark, flows_per_message
from detector.wire.labels import encode_labels
from detector.wire.names import encode_names
from producers.playlist import PlayedOrNames

log = logging.getLogger(__name__)

Format = Literal["arrow", "json"]
_DELIVERY_TIMEOUT_MS = 120_000
_EMBEDDED_UNREAD_BYTES = 3_500_000  # of its 5 MiB; a worker may need 1 MiB more that it has read, to restore
_SAY_EVERY_S = 5.0


class Publisher:
    def __init__(
        self,
        cluster: Cluster,
        names: Names,
        stopping: threading.Event,
        format: Format = "arrow",
        workers: Sequence[str] = ("",),
        partitions: int = DEFAULT_PARTITIONS,
    ) -> None:
        """On the embedded broker, publishing holds back to the progress of these `workers`."""
        ensure_topics(cluster, names, ["flows", "labels"], partitions)
        self.names = names
        self._format = format
        self.writer = Writer(cluster.producer(message_timeout_ms=_DELIVERY_TIMEOUT_MS))
        self._brake = _Brake(cluster, names, workers, stopping) if cluster.traits.drops_silently else None
        self.flows = 0
        self.name_records = 0
        self._replays: dict[str, int] = {}
        """By sensor: the time put on its start mark, by which scores and onsets name their replay."""

    def publish(self, item: PlayedOrNames) -> None:
        if isinstance(item, Mark):
            if item.kind == "start":
                item = replace(item, time_us=time.time_ns() // 1000)
                self._replays[item.sensor] = item.time_us
            self._send(item.sensor, [encode_mark(item)])
            return
        if isinstance(item, NameBatch):
            if all(self._send(item.sensor, [value]) for value in encode_names(item, self._format == "json")):
                self.name_records += len(item)
            return
        if item.onset:
            item = replace(item, onset=replace(item.onset, replay=self._replays.get(item.flows.sensor, 0)))
        size = flows_per_message(item.flows)
        for start in range(0, len(item), size):
            part = item[start : start + size]
            values = [encode_arrow(part.flows)] if self._format == "arrow" else list(encode_json(part.flows))
            if not self._send(part.flows.sensor, values):
                return
            if part.onset or (part.labels.codes != UNKNOWN).any():
                self.writer.send(self.names.shared("labels"), part.flows.sensor, encode_labels(part.label_batch()))
            self.flows += len(part)

    def close(self, waits: bool = True) -> None:
        if waits:
            self.writer.flush()
        if self._brake:
            self._brake.close()

    def _send(self, sensor: str, values: list[bytes]) -> bool:
        if self._brake and not self._brake.wait_for_room():
            return False
        receipts: list[Message] | None = [] if self._brake else None
        for value in values:
            self.writer.send(self.names.shared("flows"), sensor, value, receipts)
        self.writer.poll()
        if self._brake and receipts is not None:
            self.writer.flush()
            self._brake.count(receipts[-1], values)
        return True


class _Brake:
    """The embedded broker silently drops all but a partition's last 5 MiB, so unread flows must stay under that."""

    def __init__(self, cluster: Cluster, names: Names, workers: Sequence[str], stopping: threading.Event) -> None:
        self._topic = names.shared("flows")
        self._stopping = stopping
        self._groups = [cluster.consumer(Names(names.prefix, worker).group) for worker in workers]
        self._unread: dict[int, deque[tuple[int, int]]] = {}
        self._bytes: dict[int, int] = {}

    def count(self, last: Message, values: list[bytes]) -> None:
        # JSON flows compress well together, but how many share a batch is up to the client.
        size = len(pa.compress(b"".join(values), "zstd")) * (1 if len(values) == 1 else 2) + 200
        partition = last.partition() or 0
        offset = last.offset() or 0
        if partition not in self._unread:  # what others left unread there is of unknown size
            earlier = offset - len(values)
            self._unread[partition] = deque([(earlier, _EMBEDDED_UNREAD_BYTES // 2)] if earlier >= 0 else [])
            self._bytes[partition] = sum(each for _, each in self._unread[partition])
        self._unread[partition].append((offset, size))
        self._bytes[partition] += size

    def wait_for_room(self) -> bool:
        """False if told to stop meanwhile."""
        said_at = time.monotonic() - _SAY_EVERY_S + 1
        for partition, unread in self._unread.items():
            while self._bytes[partition] > _EMBEDDED_UNREAD_BYTES:
                committed = self._committed(partition)
                while unread and unread[0][0] < committed:
                    self._bytes[partition] -= unread.popleft()[1]
                if time.monotonic() > said_at + _SAY_EVERY_S:
                    said_at = time.monotonic()
                    log.warning("waiting for `driftgate detect` to catch up: the embedded broker keeps only 5 MiB")
                if self._stopping.wait(0.01):
                    return False
        return True

    def close(self) -> None:
        for group in self._groups:
            group.close()

    def _committed(self, partition: int) -> int:
        try:
            return min(
                group.committed([TopicPartition(self._topic, partition)], PATIENCE_S)[0].offset
                for group in self._groups
            )
        except KafkaException as error:
            raise BrokerError(f"cannot read the workers' progress: {error.args[0].str()}") from error
