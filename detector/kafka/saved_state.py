"""What a reader of whole topics has made of them so far, in a local file, so that a restart need not read it all again.

It is only a shortcut. Without the file, the same state is rebuilt from what the topics still hold.
"""

import hashlib
import logging
import os
import time
import uuid
from collections.abc import Callable, Sequence
from pathlib import Path

from confluent_kafka import TopicCollection

from detector.errors import MessageError
from detector.kafka.cluster import PATIENCE_S, Cluster
from detector.kafka.reader import Positions
from detector.state.files import write_whole
from detector.state.packing import pack, unpack
from detector.state.sections import Plain, Section, reading

log = logging.getLogger(__name__)

_KIND = b"DGRS"
_MOST_BYTES = 4 << 30
_SAVE_EVERY_S = 30
_SAVING_SHARE = 0.02  # of the time, at most


def default_state_folder() -> Path:
    return Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local/state") / "driftgate"


class SavedState:
    def __init__(self, folder: Path | None, section: Section, cluster: Cluster, topics: Sequence[str]) -> None:
        """Nothing is saved without a `folder`, or on the embedded broker, whose topics end with it."""
        name = hashlib.sha256(" ".join([cluster.id, *topics]).encode()).hexdigest()[:16]
        self._path = folder / f"{section.name}-{name}.state" if folder and cluster.traits.manages_topics else None
        self._section = section
        self._cluster = cluster
        self._topic_ids: dict[str, str] = {}
        self._saved: Positions = {}
        self._is_failing = False
        self._due_at = time.monotonic() + _SAVE_EVERY_S

    def load(self) -> tuple[Plain | None, Positions]:
        if not (self._path and self._path.exists()):
            return None, {}
        try:
            with reading(str(self._path)):
                stored = self._section.decode(unpack(self._path.read_bytes(), bytes, _KIND, 1, _MOST_BYTES))
                positions = {(topic, partition): offset for topic, partition, offset in stored["positions"]}
                if stored["topic_ids"] != self._ids_of(positions):
                    return None, {}  # the topics were made anew, as `reset` does
        except (MessageError, OSError) as error:
            log.warning("reading the topics from their start, since the saved state cannot be used: %s", error)
            return None, {}
        self._saved = dict(positions)
        return stored["content"], positions

    def save_if_due(self, content: Callable[[], Plain], positions: Positions, is_last: bool = False) -> None:
        began = time.monotonic()
        if not self._path or positions == self._saved or not (is_last or began > self._due_at):
            return
        places = [(*place, offset) for place, offset in positions.items()]
        stored = {"topic_ids": self._ids_of(positions), "positions": places, "content": content()}
        try:
            self._path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            write_whole(self._path, pack(self._section.encode(stored), _KIND, 1))
            self._saved = dict(positions)
            self._is_failing = False
        except OSError as error:
            if not self._is_failing:
                log.warning("cannot save to %s (%s), so a restart now would repeat work", self._path, error.strerror)
            self._is_failing = True
        self._due_at = time.monotonic() + max(_SAVE_EVERY_S, (time.monotonic() - began) / _SAVING_SHARE)

    def _ids_of(self, positions: Positions) -> dict[str, str]:
        topics = {topic for topic, _ in positions}
        if unknown := sorted(topics - self._topic_ids.keys()):
            asked = self._cluster.admin.describe_topics(TopicCollection(unknown), request_timeout=PATIENCE_S)
            self._topic_ids |= {
                name: str(each.result().topic_id) for name, each in asked.items() if not each.exception()
            }
        return {
            topic: self._topic_ids.get(topic) or uuid.uuid4().hex for topic in topics
        }  # an unknown one matches none
