"""Follows the flows topic into a history folder. Offsets are committed with the files, so each flow is there once."""

import logging
import threading
import time
from collections import defaultdict
from contextlib import suppress

from confluent_kafka import KafkaException, Message, TopicCollection

from detector import health
from detector.errors import BrokerError, LostRecordsError
from detector.kafka.cluster import PATIENCE_S, Cluster, Names
from detector.kafka.reader import Reader
from detector.kafka.topics import ensure_topics, partitions_of
from detector.state.sections import reading
from detector.wire.flows import Decoder, Envelope
from driftgate.history.catalog import Place
from driftgate.history.intake import Intake
from driftgate.history.progress import tell_complete
from driftgate.history.writing import COMMIT_ROWS, HistoryWriter

log = logging.getLogger(__name__)

_COMMIT_EVERY_S = 1.0  # the page waits for this when it is asked for a new incident's flows
_COMMITTING_SHARE = 0.2  # of the time, at most
_STATE_BYTES_A_SECOND = 200_000  # each commit writes the join's whole state, which would wear out a disk
_BACKLOG_COMMIT_S = 30.0  # behind the topic, large commits are cheaper, and nothing is current anyway
_FETCH_LAG_MS = 500  # the end of a partition is news this old, at worst
_RETRY_S = 2.0


class Recorder:
    def __init__(self, cluster: Cluster, names: Names, decode: Decoder, writer: HistoryWriter) -> None:
        self._cluster = cluster
        self._names = names
        self._topic = names.shared("flows")
        self._decode = decode
        self._writer = writer
        self._intake = Intake()
        self._place = writer.catalog.place
        self._committed_at = 0.0
        self._wait_s = _COMMIT_EVERY_S
        if waiting := writer.waiting():
            with reading(f"{writer.folder / writer.catalog.waiting}"):
                self._intake.load(waiting)

    def run(self, stopping: threading.Event, until_idle_s: float | None = None) -> None:
        if not self._names.reads_foreign_topic:
            ensure_topics(self._cluster, self._names, ["flows"])
        while not partitions_of(self._cluster, self._topic):
            health.tell("history", "note", f"waiting for the topic {self._topic}")
            if stopping.wait(_RETRY_S):
                return
        log.info("recording %s in %s", self._topic, self._writer.folder)
        while True:
            with self._reader() as reader:
                began = self._place
                try:
                    self._follow(reader, stopping, until_idle_s)
                    return
                except LostRecordsError:
                    if self._place == began and self._cluster.traits.drops_silently:
                        raise

    def _reader(self) -> Reader:
        """From where the history stands, or else from the oldest message that is left."""
        topic_id = self._topic_id()
        offsets = self._place.offsets if self._place.topic_id == topic_id else {}
        resume = {(self._topic, partition): offset for partition, offset in offsets.items()}
        reader = Reader(self._cluster, self._names, [self._topic], from_start=True, resume=resume)
        resumed = {partition: reader.positions.get((self._topic, partition), 0) for partition in offsets}
        if lost := sum(resumed.values()) - sum(offsets.values()):
            health.lost("history", f"{self._topic} dropped {lost:,} messages before the history had recorded them")
        self._place = Place(self._topic, topic_id, resumed)
        return reader

    def _topic_id(self) -> str:
        if not self._cluster.traits.manages_topics:
            return f"{self._cluster.id}/{self._topic}"
        asked = self._cluster.admin.describe_topics(TopicCollection([self._topic]), request_timeout=PATIENCE_S)
        try:
            return str(asked[self._topic].result().topic_id)
        except KafkaException as error:
            raise BrokerError(f"cannot describe {self._topic}: {error.args[0].str()}") from error

    def _follow(self, reader: Reader, stopping: threading.Event, until_idle_s: float | None) -> None:
        heard_at = self._committed_at = time.monotonic()
        read_until_ms = 0
        is_last = False
        while not is_last:
            asked_ms = int(1000 * time.time())
            if messages := reader.read(0.1):
                self._take(messages)
                heard_at = time.monotonic()
            if reader.is_at_end():
                read_until_ms = asked_ms - _FETCH_LAG_MS
            is_idle = until_idle_s is not None and reader.is_at_end() and time.monotonic() > heard_at + until_idle_s
            is_last = is_idle or stopping.is_set()
            wait_s = self._wait_s if reader.has_caught_up else _BACKLOG_COMMIT_S
            if is_last or self._writer.pending_rows >= COMMIT_ROWS or time.monotonic() > self._committed_at + wait_s:
                while not self._commit(read_until_ms):
                    if stopping.wait(_RETRY_S):
                        return

    def _take(self, messages: list[Message]) -> None:
        by_partition = defaultdict(list)
        for envelope in map(Envelope.of, messages):
            by_partition[envelope.partition].append(envelope)
        for partition, envelopes in by_partition.items():
            written_ms = max(each.time_us for each in envelopes) // 1000
            for records in self._intake.take(self._decode(envelopes).records, partition):  # workers report rejects
                self._writer.add(records, partition, written_ms)
        offsets = {partition: envelopes[-1].offset + 1 for partition, envelopes in by_partition.items()}
        self._place = Place(self._topic, self._place.topic_id, self._place.offsets | offsets)

    def _commit(self, read_until_ms: int) -> bool:
        """False if the disk refused. Nothing more is read then, and Kafka keeps it meanwhile."""
        began = time.monotonic()
        waiting = b""
        try:
            self._writer.expire()
            if self._place != self._writer.catalog.place:
                waiting = self._intake.save()
                self._writer.commit(self._place, waiting)
        except OSError as error:
            text = f"the history cannot be written, and waits: {error.strerror or error}. Detection goes on"
            health.tell("history", "warning", text)
            return False
        if read_until_ms:
            with suppress(OSError):  # readers then take the history to be behind, which is safe
                tell_complete(self._writer.folder, read_until_ms)
        if self._writer.dropped_for_room:
            health.tell("history", "note", "the history is at its limit in bytes, so its oldest flows go early")
        else:
            health.tell("history", "ok", "the history is being written")
        self._committed_at = time.monotonic()
        paid_for_s = max((self._committed_at - began) / _COMMITTING_SHARE, len(waiting) / _STATE_BYTES_A_SECOND)
        self._wait_s = min(max(paid_for_s, _COMMIT_EVERY_S), _BACKLOG_COMMIT_S)
        return True
