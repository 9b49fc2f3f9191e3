"""Snapshots on the compacted state topic, and the bookmark that leads to one.

The bookmark is the metadata of the committed input offset, so it commits with it, and a restore reads one snapshot
however long the stream has run. A snapshot may be older than the offset: the input between them is scored again,
silently, which rebuilds the same state.
"""

import time
import uuid

import msgspec
from confluent_kafka import KafkaError, Message, TopicPartition

from detector.errors import BrokerError, MessageError
from detector.kafka.cluster import PATIENCE_S, Cluster, Names
from detector.kafka.reader import is_record, lost_records
from detector.kafka.topics import partitions_of
from detector.kafka.writer import Writer

FORMAT = 1
_CHUNK_BYTES = 900_000


class Bookmark(msgspec.Struct, frozen=True, kw_only=True):
    format_version: int = FORMAT
    snapshot: str
    partition: int
    """Of the state topic, as is the offset of the first chunk."""
    offset: int
    chunks: int
    input_offset: int
    """The first message that the snapshot does not include."""
    labels_offset: int
    model_version: int

    @classmethod
    def parse(cls, metadata: str) -> "Bookmark":
        try:
            bookmark = msgspec.json.decode(metadata, type=cls)
        except msgspec.DecodeError as error:
            raise MessageError(f"the group's offsets were not committed by driftgate: {error}") from error
        if bookmark.format_version != FORMAT:
            raise MessageError(
                f"state of format {bookmark.format_version}, and this driftgate reads {FORMAT}; upgrade it"
            )
        return bookmark

    def text(self) -> str:
        return msgspec.json.encode(self).decode()


class StateStore:
    def __init__(self, cluster: Cluster, names: Names) -> None:
        self._cluster, self._names, self._topic = cluster, names, names.own("state")
        self._partitions = partitions_of(cluster, self._topic)

    def write(
        self, writer: Writer, partition: int, stored: bytes, input_offset: int, labels_offset: int, version: int
    ) -> Bookmark:
        name, home, starts = uuid.uuid4().hex, partition % self._partitions, range(0, len(stored), _CHUNK_BYTES)
        receipts: list[Message] = []
        for number, start in enumerate(starts):
            chunk = stored[start : start + _CHUNK_BYTES]
            writer.send(
                self._topic, f"{partition}/{number}", chunk, receipts, partition=home, headers={"snapshot": name}
            )
        writer.flush()
        return Bookmark(
            snapshot=name,
            partition=home,
            offset=receipts[0].offset() or 0,
            chunks=len(starts),
            input_offset=input_offset,
            labels_offset=labels_offset,
            model_version=version,
        )

    def read(self, bookmark: Bookmark) -> bytes:
        # The bookmark proves that these chunks committed. Reading committed would wait for others' transactions.
        consumer = self._cluster.consumer(
            self._names.shared("reader"), isolation_level="read_uncommitted", enable_partition_eof=True
        )
        try:
            consumer.assign([TopicPartition(self._topic, bookmark.partition, bookmark.offset)])
            chunks: list[bytes] = []
            deadline = time.monotonic() + 6 * PATIENCE_S
            while len(chunks) < bookmark.chunks:
                if time.monotonic() > deadline:
                    raise BrokerError(f"the broker does not answer for {self._topic} partition {bookmark.partition}")
                if (message := consumer.poll(0.5)) is None:
                    continue
                if (error := message.error()) and error.code() == KafkaError._PARTITION_EOF:
                    raise lost_records(self._topic, bookmark.partition, "a snapshot's chunks")
                if is_record(message) and ("snapshot", bookmark.snapshot.encode()) in (message.headers() or ()):
                    chunks.append(message.value() or b"")
            return b"".join(chunks)
        finally:
            consumer.close()
