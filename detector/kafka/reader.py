"""Follows whole topics, outside any consumer group. It sees committed records only, and a gap is an error."""

import logging
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import chain
from types import TracebackType
from typing import Self

from confluent_kafka import OFFSET_BEGINNING, KafkaError, KafkaException, Message, TopicPartition

from detector.errors import BrokerError, LostRecordsError
from detector.kafka.cluster import PATIENCE_S, Cluster, Names
from detector.kafka.topics import partitions_of

log = logging.getLogger(__name__)

Positions = dict[tuple[str, int], int]
"""The next offset, by topic and partition."""
_LOOK_AGAIN_S = 1.0
_FATAL = (KafkaError.TOPIC_AUTHORIZATION_FAILED, KafkaError.GROUP_AUTHORIZATION_FAILED, KafkaError._FATAL)


def is_record(message: Message) -> bool:
    """False for a passing fault, which the client retries. Raises for one that would lose records or never pass."""
    if not (error := message.error()):
        return True
    if error.code() in (KafkaError._AUTO_OFFSET_RESET, KafkaError.OFFSET_OUT_OF_RANGE):
        raise lost_records(message.topic(), message.partition(), "some records")
    if error.fatal() or error.code() in _FATAL:
        raise BrokerError(f"cannot read {message.topic()}: {error.str()}")
    log.warning("Kafka: %s; retrying", error.str())
    return False


def lost_records(topic: str | None, partition: int | None, which: str) -> LostRecordsError:
    return LostRecordsError(
        f"{topic} partition {partition}: the broker dropped {which} before they were read; "
        "docs/operations.md says what to do about lost offsets"
    )


class Reader:
    def __init__(
        self,
        cluster: Cluster,
        names: Names,
        topics: Sequence[str],
        from_start: bool,
        since_ms: int = 0,
        resume: Positions | None = None,
    ) -> None:
        """With `since_ms`, older messages are passed over where the broker can find them by time."""
        self.missing = list(topics)
        self.positions: Positions = {}
        """After the last message read. It is 0 for a partition that has given none."""
        self.expired = Counter[str]()
        """By topic, the offsets past `resume` that the broker no longer had."""
        self._cluster = cluster
        self._since_ms = since_ms
        self._resume = resume or {}
        self._consumer = cluster.consumer(
            names.shared("reader"), isolation_level="read_committed", enable_partition_eof=True
        )
        self._at_end: set[tuple[str, int]] = set()
        self._passed: set[tuple[str, int]] = set()
        """Read as far as they reached when the backlog was asked for."""
        self._began_ms = 1000 * time.time()
        self._attach(from_start)
        self._is_told = False

    @property
    def has_caught_up(self) -> bool:
        """With what the topics held when it began."""
        return len(self._passed) == len(self.positions)

    def read(self, timeout_s: float, most: int = 500) -> list[Message]:
        """What has arrived, waiting no longer than `timeout_s` for the first."""
        if self.missing and time.monotonic() > self._looked_at + _LOOK_AGAIN_S:
            self._attach(from_start=True)
            if self.missing and not self._is_told:
                log.warning("waiting for topics that do not exist yet: %s", ", ".join(self.missing))
            self._is_told = True
        first = self._consumer.poll(timeout_s)
        fetched = [] if first is None else [first, *self._consumer.consume(most, 0)]
        messages = []
        for message in fetched:
            place = message.topic() or "", message.partition() or 0
            offset = message.offset() or 0
            error = message.error()
            if error and error.code() == KafkaError._PARTITION_EOF:
                self._at_end.add(place)
                self._passed.add(place)
            elif is_record(message):
                if self._cluster.traits.drops_silently and offset > self.positions[place]:
                    raise lost_records(*place, f"offsets {self.positions[place]} to {offset - 1}")
                self.positions[place] = offset + 1
                self._at_end.discard(place)
                if message.timestamp()[1] > self._began_ms:
                    self._passed.add(place)
                messages.append(message)
        return messages

    def backlog(self) -> Iterator[list[Message]]:
        """All that was committed when it is called, and perhaps a little more."""
        self._began_ms = 1000 * time.time()
        self._passed = set(self._at_end)
        heard_at = time.monotonic()
        while not self.has_caught_up:
            if messages := self.read(0.1):
                yield messages
                heard_at = time.monotonic()
            elif time.monotonic() > heard_at + 3 * PATIENCE_S:
                raise BrokerError(f"{self._cluster.bootstrap_servers} stopped answering")

    def backlog_messages(self) -> Iterator[Message]:
        return chain.from_iterable(self.backlog())

    def is_at_end(self, topic: str | None = None) -> bool:
        """Whether every partition has been read as far as is committed. Silence alone may be a slow start."""
        return all(place in self._at_end for place in self.positions if topic in (None, place[0]))

    def close(self) -> None:
        self._consumer.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type | None, error: BaseException | None, trace: TracebackType | None) -> None:
        self.close()

    def _attach(self, from_start: bool) -> None:
        self._looked_at = time.monotonic()
        for topic in list(self.missing):
            places = [TopicPartition(topic, at, OFFSET_BEGINNING) for at in range(partitions_of(self._cluster, topic))]
            for place in places:
                try:
                    if saved := self._resume.get((topic, place.partition)):
                        place.offset = max(saved, self._consumer.get_watermark_offsets(place, PATIENCE_S)[0])
                        if place.offset > saved + 1:  # one may be the marker of a transaction
                            self.expired[topic] += place.offset - saved
                    elif not from_start:
                        place.offset = self._consumer.get_watermark_offsets(place, PATIENCE_S)[1]
                    elif self._since_ms and self._cluster.traits.finds_offsets_by_time:
                        asked = TopicPartition(topic, place.partition, self._since_ms)
                        place.offset = self._consumer.offsets_for_times([asked], PATIENCE_S)[0].offset
                except KafkaException as error:
                    raise BrokerError(f"cannot find the end of {topic}: {error.args[0].str()}") from error
                self.positions[topic, place.partition] = max(place.offset, 0)
            if places:
                self._consumer.incremental_assign(places)
                self.missing.remove(topic)
