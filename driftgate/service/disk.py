"""Keeps the data folder within its budget, by dropping the local Kafka's oldest records.

Kafka's own limit in bytes is for each partition, and one sensor fills one partition of eight. So the folder is
measured, and Kafka is asked to drop whole segments, which is the unit in which it frees room.
"""

import os
import shutil
import time
from collections import Counter
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

from confluent_kafka import TopicPartition
from confluent_kafka.admin import AlterConfigOpType, ConfigEntry, ConfigResource

from detector.kafka.cluster import PATIENCE_S, Cluster, Names
from detector.kafka.topics import MOST_MESSAGE_BYTES
from driftgate.brokers.apache import FULL_BYTES
from driftgate.health.report import Check, size, span

_TRIMMED_TO = 0.85  # of the budget. The rest is for what is written between two looks
_CROWDED = 0.92
_UNREAD_SHARE = 0.05  # of the budget, from which waiting for the worker frees enough to matter
_LASTING_SHARE = 0.2  # of the budget, that alerts, incidents and verdicts keep whatever else grows
_SEGMENTS = 256  # in a budget, so that the open ones, which cannot go, are a small part of it
_SMALLEST_SEGMENT_BYTES = 2 << 20  # a segment must hold the largest message
_LARGEST_SEGMENT_BYTES = 64 << 20
_LOW_BYTES = 2_000_000_000
_LOW_SHARE = 0.1


@dataclass(frozen=True)
class Segment:
    """A closed one."""

    topic: str
    partition: int
    end: int
    """The offset after its last."""
    bytes: int
    written_at: float


@dataclass(frozen=True)
class Plan:
    dropped: list[Segment]
    left_bytes: int
    holds_logs: bool
    """Unread flows crowd the folder, so the followers must wait for the worker."""


def free_space_check(folder: Path) -> Check:
    try:
        total, _, free = shutil.disk_usage(folder)
    except OSError as error:
        return Check("disk", "disk", "fault", f"{folder}: {error.strerror}")
    figures = {"free_bytes": float(free)}
    if free < FULL_BYTES:
        return Check("disk", "disk", "fault", f"the disk of {folder} is full: {size(free)} is free", figures)
    if free < min(_LOW_BYTES, _LOW_SHARE * total):
        text = f"the disk of {folder} has only {size(free)} free; make room, or lower data_budget"
        return Check("disk", "disk", "warning", text, figures)
    return Check("disk", "disk", "ok", f"{size(free)} is free", figures)


def plan_for(segments: Iterable[Segment], used: int, budget: int, names: Names, needed: Mapping[int, int]) -> Plan:
    """`needed` has, for partitions of the flows topic, the first offset that the worker may still read."""
    flows = names.shared("flows")
    lasting = (names.own("alerts"), names.own("incidents"), names.shared("labels"))
    passing = (flows, names.own("scores"), names.own("drift"), names.own("rejects"), names.shared("metrics"))
    segments = sorted(segments, key=lambda each: (each.written_at, each.end))
    unread = [each for each in segments if each.topic == flows and each.end > needed.get(each.partition, 0)]
    kept_long = [each for each in segments if each.topic in lasting]
    beyond_share = _oldest(kept_long, _bytes_of(kept_long) - _LASTING_SHARE * budget)
    read = [each for each in segments if each.topic in passing and each not in unread]
    dropped = _oldest(beyond_share + read, used - _TRIMMED_TO * budget)
    left = used - _bytes_of(dropped)
    is_crowded = left > _CROWDED * budget and _bytes_of(unread) > _UNREAD_SHARE * budget
    if is_crowded and names.reads_foreign_topic:  # nobody can be told to wait. The worker says what it lost
        dropped += _oldest(unread, left - _TRIMMED_TO * budget)
    return Plan(dropped, used - _bytes_of(dropped), is_crowded and not names.reads_foreign_topic)


class Budget:
    def __init__(self, data: Path, names: Names) -> None:
        self._data = data
        self._names = names
        self._kafka_data = data / "kafka" / "data"
        self._segment_bytes: dict[str, int] = {}
        """By topic, as last set."""
        self._has_dropped = False

    def keep(self, budget: int, local: Cluster | None, needed: Mapping[int, int]) -> tuple[Check, bool]:
        """Also says whether the followers must wait. Raises a `KafkaException`."""
        usage = usage_of(self._data)
        used = usage.total()
        segments = self._segments() if local else []
        plan = plan_for(segments, used + self._next_draft_bytes(), budget, self._names, needed)
        if local:
            self._size_segments(local, budget)
            _drop(local, plan.dropped)
        largest = ", ".join(f"{name} {size(count)}" for name, count in usage.most_common(3) if count >= 1e6)
        text = f"{size(used)} of {size(budget)}" + (f" ({largest})" if largest else "")
        figures = {"used_bytes": float(used), "budget_bytes": float(budget)}
        if plan.holds_logs:
            text += "; unread flows fill it, so the logs are not read until the worker has caught up"
            return Check("disk", "data folder", "warning", text, figures), True
        if plan.left_bytes > budget:
            text += "; nothing more may be dropped, so raise data_budget, or remove what is not needed"
            return Check("disk", "data folder", "warning", text, figures), False
        written = [each.written_at for each in segments if each.topic == self._names.shared("flows")]
        self._has_dropped |= bool(plan.dropped)
        if written and self._has_dropped:
            text += f"; that keeps flows in Kafka for about {span(time.time() - min(written))}"
        return Check("disk", "data folder", "ok", text, figures), False

    def _next_draft_bytes(self) -> int:
        """Saved state is written beside its old file before it takes that one's place."""
        return max((file.stat().st_size for file in self._data.glob("state/*.state")), default=0)

    def _partitions(self) -> list[tuple[str, int, Path]]:
        found = ((*folder.name.rpartition("-")[::2], folder) for folder in self._kafka_data.glob("*-*/"))
        return [(topic, int(number), folder) for topic, number, folder in found if number.isdecimal()]

    def _segments(self) -> list[Segment]:
        segments = []
        for topic, partition, folder in self._partitions():
            written_at = 0.0
            for file, following in pairwise(sorted(folder.glob("*.log"))):  # each is named for its first offset
                with suppress(FileNotFoundError):
                    status = file.stat()
                    written_at = max(written_at, status.st_mtime)  # even if the clock was set back
                    segments.append(Segment(topic, partition, int(following.stem), status.st_size, written_at))
        return segments

    def _size_segments(self, cluster: Cluster, budget: int) -> None:
        usual = min(max(budget // _SEGMENTS, _SMALLEST_SEGMENT_BYTES), _LARGEST_SEGMENT_BYTES)
        for topic in {topic for topic, _, _ in self._partitions()} - {"__cluster_metadata"}:
            has_large_messages = topic in (self._names.shared("flows"), self._names.shared("labels"))
            wanted = max(usual, MOST_MESSAGE_BYTES) if has_large_messages else usual
            if self._segment_bytes.get(topic) != wanted:
                entry = ConfigEntry("segment.bytes", str(wanted), incremental_operation=AlterConfigOpType.SET)
                change = ConfigResource(ConfigResource.Type.TOPIC, topic, incremental_configs=[entry])
                cluster.admin.incremental_alter_configs([change], request_timeout=PATIENCE_S)[change].result()
                self._segment_bytes[topic] = wanted


def usage_of(data: Path) -> Counter[str]:
    """Bytes on disk, by the folder's own entries. Kafka's indexes are sparse, so their lengths would mislead."""
    usage = Counter[str]()
    for folder, _, files in os.walk(data):
        for name in files:
            path = Path(folder, name)
            with suppress(FileNotFoundError):
                if not name.endswith(".deleted"):  # Kafka removes it within a second
                    usage[path.relative_to(data).parts[0]] += 512 * path.lstat().st_blocks
    return usage


def _drop(cluster: Cluster, segments: Iterable[Segment]) -> None:
    ends: dict[tuple[str, int], int] = {}
    for each in segments:
        ends[each.topic, each.partition] = max(each.end, ends.get((each.topic, each.partition), 0))
    if ends:
        places = [TopicPartition(*place, end) for place, end in ends.items()]
        for outcome in cluster.admin.delete_records(places, request_timeout=PATIENCE_S).values():
            outcome.result()


def _oldest(segments: list[Segment], bytes_to_free: float) -> list[Segment]:
    """The first ones, until they hold that much."""
    taken = []
    for segment in segments:
        if bytes_to_free <= 0:
            break
        taken.append(segment)
        bytes_to_free -= segment.bytes
    return taken


def _bytes_of(segments: Iterable[Segment]) -> int:
    return sum(segment.bytes for segment in segments)
