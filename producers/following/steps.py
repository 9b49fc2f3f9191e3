"""A sensor's followed logs as one stream. Each keeps its own progress, and names go ahead of their flows."""

import logging
import threading
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from msgspec.structs import replace

from detector import health
from detector.errors import UnrelatedFileError
from detector.flows.batch import Mark
from detector.flows.labels import LabelledFlows
from detector.names.batch import NameBatch
from producers.following.finding import is_one_log, logs_at
from producers.following.one_log import Progress, Step, log_steps, wall_us
from producers.following.tail import LOOK_EVERY_S
from producers.playlist import PlayedOrNames, Selection

log = logging.getLogger(__name__)

MOST_LOGS = 64  # each has Kafka clients of its own
_TICK_EVERY_S = 5.0
_SEARCH_EVERY_S = 1.0  # Zeek makes a log only when it has a first line for it


@dataclass
class _Log:
    path: str
    progress: Progress
    """As of the last step that was given out."""
    steps: Iterator[Step | None]
    pending: Step | None = None

    @property
    def flows(self) -> list[LabelledFlows]:
        return [item for item in (self.pending[0] if self.pending else ()) if isinstance(item, LabelledFlows)]

    def turn_us(self) -> int:
        """Flows wait for all names that begin before they have ended."""
        items = self.pending[0] if self.pending else ()
        ends_us = [int(each.flows.ends_us().max()) for each in self.flows]
        starts_us = [int(each.times_us.min()) for each in items if isinstance(each, NameBatch)]
        return max(ends_us) if ends_us else min(starts_us, default=0)


class FollowedSensor:
    """No start mark is sent, so a restart keeps what the detector has learned about the sensor."""

    def __init__(
        self, path: str, selection: Selection, stopping: threading.Event, progress_of: Callable[[str], Progress]
    ) -> None:
        """`progress_of` is asked once for each log, when it is found."""
        self._path = path
        self._selection = selection
        self._stopping = stopping
        self._progress_of = progress_of
        self._is_one_log = is_one_log(path)
        self._sensor = selection.sensor or ""
        self._logs: list[_Log] = []
        self._found: set[str] = set()
        self._ticked_at = time.monotonic()

    def steps(self, ends: bool = True) -> Iterator[tuple[str, Step]]:
        """Each with the log whose progress it makes. There are ticks while the logs are idle."""
        self._search()
        searched_at = time.monotonic()
        while self._read():
            if ready := [each for each in self._logs if each.pending]:
                yield self._next_step(min(ready, key=_Log.turn_us))
                continue
            if (lead := self._lead()) and time.monotonic() > self._ticked_at + _TICK_EVERY_S:
                self._ticked_at = time.monotonic()
                yield self._step(lead, [Mark(self._sensor, "tick", wall_us() + lead.progress.ahead_us)], lead.progress)
            self._stopping.wait(LOOK_EVERY_S)
            if not self._is_one_log and time.monotonic() > searched_at + _SEARCH_EVERY_S:
                searched_at = time.monotonic()
                self._search()
        if ends and (lead := self._lead()):
            yield self._step(lead, [Mark(self._sensor, "end")], lead.progress)

    def _search(self) -> None:
        for path in [self._path] if self._is_one_log else logs_at(self._path):
            if path in self._found:
                continue
            self._found.add(path)
            if len(self._logs) >= MOST_LOGS:
                health.lost(path, f"{path} is not followed: {self._path} is over the limit of {MOST_LOGS} logs")
                continue
            progress = self._progress_of(path)
            self._sensor = self._sensor or progress.sensor
            own_steps = log_steps(path, self._selection.read, self._stopping, progress, is_expected=self._is_one_log)
            self._logs.append(_Log(path, progress, own_steps))
        if not self._is_one_log:
            waiting = f"{self._path} has no log to follow yet, such as conn.log, dns.log or eve.json; waiting for one"
            health.tell(
                self._path, "ok" if self._logs else "warning", f"{self._path} has logs" if self._logs else waiting
            )

    def _read(self) -> bool:
        """Whether to go on. Flows are read first, since a sensor writes a flow's names before it."""
        for each in sorted(self._logs, key=lambda each: not each.progress.source):
            try:
                each.pending = each.pending or next(each.steps)
            except StopIteration:
                return False
            except UnrelatedFileError:
                if self._is_one_log:
                    raise
                log.info("passed over %s, which holds neither flows nor names", Path(each.path).name)
                self._logs.remove(each)
        return bool(self._logs) or not self._stopping.is_set()

    def _lead(self) -> _Log | None:
        """The log that ticks go by: the furthest of those with flows, or without any the furthest of all."""
        started = [each for each in self._logs if each.progress.source or each.progress.names_source]
        return max(started, key=lambda each: (bool(each.progress.source), each.progress.ahead_us), default=None)

    def _next_step(self, own: _Log) -> tuple[str, Step]:
        assert own.pending
        items, progress = own.pending
        with_flows = [each for each in self._logs if each.flows]
        self._sensor = self._sensor or next((each.pending[1].sensor for each in with_flows if each.pending), "")
        self._sensor = self._sensor or progress.sensor
        starts_us = [batch.flows.headers["time_us"].min() for each in with_flows for batch in each.flows]
        named: list[PlayedOrNames] = []
        for item in items:
            if isinstance(item, NameBatch) and starts_us:
                item.details["is_early"] = np.min(starts_us) <= item.times_us.max()
            named.append(item if isinstance(item, Mark) else item.of_sensor(self._sensor))
        if own.flows or (items and not any(each.progress.source for each in self._logs)):
            self._ticked_at = time.monotonic()
        own.pending = None
        return self._step(own, named, progress)

    def _step(self, own: _Log, items: list[PlayedOrNames], progress: Progress) -> tuple[str, Step]:
        own.progress = replace(progress, step=own.progress.step + 1, sensor=self._sensor)
        return own.path, ([each for item in items for each in self._selection.sharded(item)], own.progress)


def steps(
    path: str, selection: Selection, stopping: threading.Event, progress: Progress, ends: bool = True
) -> Iterator[Step]:
    """Of one log."""
    return (step for _, step in FollowedSensor(path, selection, stopping, lambda _: progress).steps(ends))


def follow(path: str, selection: Selection, stopping: threading.Event) -> Iterator[PlayedOrNames]:
    """The records from the first line on, with ticks while there are none, until `stopping` is set."""
    return (item for items, _ in steps(path, selection, stopping, Progress()) for item in items)
