"""One receiver's own place on some topics, so that a dead one holds up nothing and misses nothing."""

import threading
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

from confluent_kafka import Message

from detector import health
from detector.kafka.cluster import Cluster, Names
from detector.kafka.reader import Reader
from detector.kafka.saved_state import SavedState
from detector.kafka.topics import ensure_topics
from detector.state.sections import Plain, Section

_FIRST_START_MS = 3_600_000  # how far back a new receiver begins
_REMEMBERED = 20_000  # incidents


class Subscription:
    def __init__(self, cluster: Cluster, names: Names, kinds: Sequence[str], folder: Path, file: str) -> None:
        ensure_topics(cluster, names, list(kinds))
        topics = [names.own(kind) for kind in kinds]
        self._saved = SavedState(folder, Section(file), cluster, topics)
        stored, positions = self._saved.load()
        self._state: Plain = stored or {"since_ms": int(1000 * time.time()) - _FIRST_START_MS, "told": {}}
        self.told: dict[str, int] = self._state["told"]
        """By incident, the severity that the receiver has been told."""
        self._reader = Reader(cluster, names, topics, True, self._state["since_ms"], positions)
        self._positions = dict(self._reader.positions)
        self._save(at_once=True)

    def messages(self, receiver: str, stopping: threading.Event) -> Iterator[Message]:
        """Until stopped. One that `passed` was not called for comes again at the next start."""
        for topic, records in self._reader.expired.items():
            health.lost(receiver, f"up to {records:,} records of {topic} expired before {receiver} took them")
        health.tell(receiver, "ok", f"{receiver} has not failed since the start")
        while not stopping.is_set():
            yield from self._reader.read(0.2)
            self._save(at_once=False)

    def passed(self, message: Message, was_sent: bool) -> None:
        """The place is saved after each message that was sent, so a kill repeats at most that one."""
        if len(self.told) > _REMEMBERED:
            del self.told[next(iter(self.told))]
        self._positions[message.topic() or "", message.partition() or 0] = (message.offset() or 0) + 1
        self._save(at_once=was_sent)

    def close(self) -> None:
        self._save(at_once=True)
        self._reader.close()

    def _save(self, at_once: bool) -> None:
        self._saved.save_if_due(lambda: self._state, self._positions, is_last=at_once)
