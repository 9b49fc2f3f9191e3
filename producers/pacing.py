"""The replay clock: when each flow of a playlist is due."""

import heapq
import threading
import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from detector.errors import InputError
from detector.flows.batch import DAY_US, SECOND_US, FlowBatch, Mark, equal_runs
from detector.flows.event_time import EventClock, TimedFlows
from detector.flows.labels import LabelledFlows
from detector.names.batch import NameBatch
from producers.playlist import PlayedOrNames, Playlist

_STEP_S = 0.05
_TICK_EVERY_S = 1.0
_LONG_PAUSE_US = 3600 * SECOND_US
_SHORTENED_PAUSE_S = 2.0
_WATCHABLE_S = 60
_WATCHABLE_FLOWS_PER_S = (200, 20_000)


@dataclass(frozen=True)
class Pace:
    """By event time or by flow count. With neither, as fast as the broker takes them."""

    speed: float | None = None
    """Seconds of event time in a second. A pause of over an hour, such as a night, takes two seconds at most."""
    flows_per_s: float | None = None

    @classmethod
    def parse(cls, text: str | None, flows: int) -> "Pace":
        if text is None:
            return cls(flows_per_s=float(np.clip(flows / _WATCHABLE_S, *_WATCHABLE_FLOWS_PER_S)))
        try:
            speed = float("inf" if text.lower() == "max" else text.lower().removesuffix("x"))
        except ValueError:
            speed = 0
        if not speed > 0:
            raise InputError(f"--speed takes a number above 0, or max, not {text!r}")
        return cls(speed if speed < float("inf") else None)


def paced(playlist: Playlist, pace: Pace, stopping: threading.Event) -> Iterator[PlayedOrNames]:
    """All sensors at once, each item when it is due. Once `stopping` is set, nothing more."""
    if pace == Pace():
        yield from _until(playlist.stream(), stopping)
        return
    has_ticks = playlist.selection.shards == 1  # a tick must not pass the next flow, and each shard has its own
    schedules = [
        _schedule(playlist.play_with_names(sensor), pace, has_ticks, bool(files))
        for sensor, files in playlist.sensors.items()
    ]
    yield from _until(
        playlist.checked(_when_due(heapq.merge(*schedules, key=lambda pair: pair[0]), stopping)), stopping
    )


def _until(played: Iterable[PlayedOrNames], stopping: threading.Event) -> Iterator[PlayedOrNames]:
    for item in played:
        if stopping.is_set():
            return
        yield item


def _when_due(schedule: Iterable[tuple[float, PlayedOrNames]], stopping: threading.Event) -> Iterator[PlayedOrNames]:
    began = time.monotonic()
    for due_s, item in schedule:
        late_s = time.monotonic() - began - due_s
        began += max(late_s - 1, 0)  # after being held up, carry on at the pace and do not rush
        stopping.wait(max(-late_s, 0))
        yield item


def _schedule(
    played: Iterable[PlayedOrNames], pace: Pace, has_ticks: bool, has_flows: bool
) -> Iterator[tuple[float, PlayedOrNames]]:
    """Each item with the second at which it is due. Name records set the pace only where there are no flows."""
    now_s = 0.0
    last_clock_us: int | None = None
    for item, timed in _with_event_time(played, has_flows):
        if isinstance(item, Mark) or timed is None:
            yield now_s, item
            continue
        steps_us = np.diff(timed.clocks_us, prepend=timed.clocks_us[0] if last_clock_us is None else last_clock_us)
        last_clock_us = timed.clock_us
        if pace.speed:
            waits_s = steps_us / SECOND_US / pace.speed
            waits_s = np.where(steps_us > _LONG_PAUSE_US, waits_s.clip(max=_SHORTENED_PAUSE_S), waits_s)
        else:
            waits_s = np.full(len(item), 1 / (pace.flows_per_s or 1))
        due_s = now_s + np.cumsum(waits_s)
        for step in equal_runs(due_s // _STEP_S):
            wait_s = waits_s[step.start]
            if (
                has_ticks and has_flows and pace.speed and steps_us[step.start] < DAY_US
            ):  # a longer step may be another data set
                for waited_s in np.arange(_TICK_EVERY_S, wait_s, _TICK_EVERY_S):
                    tick_us = timed.dates_us[step.start] - (wait_s - waited_s) * pace.speed * SECOND_US
                    yield now_s + waited_s, Mark(timed.flows.sensor, "tick", max(int(tick_us), 0))
            now_s = float(due_s[step.stop - 1])
            yield now_s, item[step]


def _with_event_time(
    played: Iterable[PlayedOrNames], has_flows: bool
) -> Iterator[tuple[PlayedOrNames, TimedFlows | None]]:
    """By the clock that the worker will keep, so that no tick passes a flow and no wrong date stalls the replay."""
    clock = EventClock.of("")
    waiting: list[LabelledFlows] = []
    for item in played:
        if isinstance(item, NameBatch):
            times_us = item.times_us
            own_time = TimedFlows(
                FlowBatch.blank(item.sensor), times_us, times_us, int(times_us[-1]), int(times_us[-1])
            )
            yield item, None if has_flows else own_time
            continue
        if isinstance(item, LabelledFlows):
            waiting.append(item)
        timed = clock.finish() if isinstance(item, Mark) else clock.read(item.flows)
        if len(timed):
            flows = LabelledFlows.join(waiting)
            waiting = [flows[len(timed) :]]
            yield flows[: len(timed)], timed
        if isinstance(item, Mark):
            yield item, None
