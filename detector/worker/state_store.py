"""Snapshots on the compacted state topic. A save writes the sections that changed, and an index of where all lie."""

import hashlib
import time
import uuid
from collections import defaultdict
from collections.abc import Mapping
from contextlib import closing
from dataclasses import dataclass

import msgspec
from confluent_kafka import Consumer, KafkaError, Message, TopicPartition

from detector.errors import BrokerError
from detector.kafka.cluster import PATIENCE_S, Cluster, Names
from detector.kafka.reader import is_record, lost_records
from detector.kafka.topics import partitions_of
from detector.kafka.writer import Writer
from detector.pipeline.snapshot import MOST_BYTES, Snapshot
from detector.state.packing import pack, unpack
from detector.worker.bookmark import Bookmark

_CHUNK_BYTES = 900_000  # under Kafka's default limit for a message
_SECTION_KIND = b"DGSN"
_INDEX_KIND = b"DGIX"
_INDEX = ""
"""The index's own name among the records. Its chunks thus have the keys of format 1's, and replace them."""


class Place(msgspec.Struct, frozen=True):
    """Where one record lies on the state topic."""

    save: str
    """The id of the save that wrote it, which each chunk has as a header."""
    offset: int
    chunks: int
    digest: bytes = b""


Index = Mapping[str, Place]


@dataclass(frozen=True)
class Progress:
    """How far a snapshot reaches."""

    input_offset: int
    labels_offset: int
    model_version: int


class StateStore:
    def __init__(self, cluster: Cluster, names: Names) -> None:
        self._cluster = cluster
        self._names = names
        self._topic = names.own("state")
        self._partitions = partitions_of(cluster, self._topic)

    def write(
        self, writer: Writer, partition: int, snapshot: Snapshot, earlier: Index, progress: Progress
    ) -> tuple[Bookmark, Index]:
        """`earlier` is the index that the last write or read of this input partition gave."""
        save = uuid.uuid4().hex
        digests = {name: hashlib.sha256(body).digest() for name, body in snapshot.sections.items()}
        index: dict[str, Place] = {}
        if not self._cluster.traits.drops_silently:
            index = {name: place for name, place in earlier.items() if place.digest == digests.get(name)}
        changed = {name: pack(body, _SECTION_KIND, 1) for name, body in snapshot.sections.items() if name not in index}
        for name, place in self._send(writer, partition, save, changed).items():
            index[name] = msgspec.structs.replace(place, digest=digests[name])
        index |= self._send(writer, partition, save, {_INDEX: pack(index, _INDEX_KIND, 1)})
        self._delete_leftovers(writer, partition, earlier, index)
        head = index[_INDEX]
        home = partition % self._partitions
        return Bookmark(snapshot=save, partition=home, offset=head.offset, chunks=head.chunks, **vars(progress)), index

    def read(self, partition: int, bookmark: Bookmark) -> tuple[Snapshot, Index]:
        head = {_INDEX: Place(bookmark.snapshot, bookmark.offset, bookmark.chunks)}
        # The bookmark proves that these chunks committed. Reading committed would wait for others' transactions.
        consumer = self._cluster.consumer(
            self._names.shared("reader"), isolation_level="read_uncommitted", enable_partition_eof=True
        )
        with closing(consumer):
            stored = self._fetch(consumer, partition, bookmark.partition, head)[_INDEX]
            if bookmark.format_version == 1:
                return Snapshot.decode(stored), head
            index = unpack(stored, dict[str, Place], _INDEX_KIND, 1, MOST_BYTES)
            by_save: dict[str, dict[str, Place]] = defaultdict(dict)
            for name, place in index.items():
                by_save[place.save][name] = place
            sections = {}
            for places in by_save.values():
                for name, stored in self._fetch(consumer, partition, bookmark.partition, places).items():
                    sections[name] = unpack(stored, bytes, _SECTION_KIND, 1, MOST_BYTES)
        return Snapshot(sections), index | head

    def _send(self, writer: Writer, partition: int, save: str, records: Mapping[str, bytes]) -> dict[str, Place]:
        receipts: dict[str, list[Message]] = {name: [] for name in records}
        home = partition % self._partitions
        for name, stored in records.items():
            for number, start in enumerate(range(0, len(stored), _CHUNK_BYTES)):
                chunk = stored[start : start + _CHUNK_BYTES]
                key = _key(partition, name, number)
                writer.send(self._topic, key, chunk, receipts[name], partition=home, headers={"snapshot": save})
        writer.flush()
        return {name: Place(save, chunks[0].offset() or 0, len(chunks)) for name, chunks in receipts.items()}

    def _delete_leftovers(self, writer: Writer, partition: int, earlier: Index, index: Index) -> None:
        """Compaction keeps each key's last value for ever, so chunks that are no longer needed get tombstones."""
        for name, place in earlier.items():
            for number in range(index[name].chunks if name in index else 0, place.chunks):
                writer.send(self._topic, _key(partition, name, number), None, partition=partition % self._partitions)

    def _fetch(self, consumer: Consumer, partition: int, home: int, places: Index) -> dict[str, bytes]:
        """Records that one save wrote, and so lie close together."""
        save = next(iter(places.values())).save
        keys = {name: [_key(partition, name, each) for each in range(place.chunks)] for name, place in places.items()}
        missing = {key for own in keys.values() for key in own}
        chunks: dict[bytes, bytes] = {}
        consumer.assign([TopicPartition(self._topic, home, min(place.offset for place in places.values()))])
        deadline = time.monotonic() + 6 * PATIENCE_S
        while missing:
            if time.monotonic() > deadline:
                raise BrokerError(f"the broker does not answer for {self._topic} partition {home}")
            if (message := consumer.poll(0.5)) is None:
                continue
            if (error := message.error()) and error.code() == KafkaError._PARTITION_EOF:
                raise lost_records(self._topic, home, "a snapshot's chunks")
            if is_record(message) and ("snapshot", save.encode()) in (message.headers() or ()):
                chunks[message.key() or b""] = message.value() or b""
                missing.discard(message.key() or b"")
        return {name: b"".join(chunks[key] for key in own) for name, own in keys.items()}


def _key(partition: int, name: str, chunk: int) -> bytes:
    return (f"{partition}/{chunk}" if name == _INDEX else f"{partition}/{name}/{chunk}").encode()
