"""The replay clock: when each flow of a playlist is due."""

import heapq
import threading
import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from detector.errors import InputError
from detector.flows.batch import SECOND_US, Mark, equal_runs
from producers.playlist import Played, Playlist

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


def paced(playlist: Playlist, pace: Pace, stopping: threading.Event) -> Iterator[Played]:
    """All sensors at once, each item when it is due. Once `stopping` is set, nothing more."""
    if pace == Pace():
        yield from _until(playlist, stopping)
        return
    has_ticks = playlist.selection.shards == 1  # a tick must not pass the next flow, and each shard has its own
    schedules = [_schedule(playlist.play(sensor), pace, has_ticks) for sensor in playlist.sensors]
    yield from _until(
        playlist.checked(_when_due(heapq.merge(*schedules, key=lambda pair: pair[0]), stopping)), stopping
    )


def _until(played: Iterable[Played], stopping: threading.Event) -> Iterator[Played]:
    for item in played:
        if stopping.is_set():
            return
        yield item


def _when_due(schedule: Iterable[tuple[float, Played]], stopping: threading.Event) -> Iterator[Played]:
    began = time.monotonic()
    for due_s, item in schedule:
        late_s = time.monotonic() - began - due_s
        began += max(late_s - 1, 0)  # after being held up, carry on at the pace and do not rush
        stopping.wait(max(-late_s, 0))
        yield item


def _schedule(played: Iterable[Played], pace: Pace, has_ticks: bool) -> Iterator[tuple[float, Played]]:
    now_s, latest_us = 0.0, -1
    for item in played:
        if isinstance(item, Mark):
            yield now_s, item
            continue
        times = item.flows.headers["time_us"]
        if pace.speed:
            # An unsorted file plays as its latest time advances. A step far back is the next data set.
            is_far_back = latest_us < 0 or times.max() < latest_us - _LONG_PAUSE_US
            clock = np.maximum.accumulate(np.append(times[0] if is_far_back else latest_us, times))
            waits = np.diff(clock) / SECOND_US / pace.speed
            waits = np.where(np.diff(clock) > _LONG_PAUSE_US, waits.clip(max=_SHORTENED_PAUSE_S), waits)
            latest_us = int(clock[-1])
        else:
            waits = np.full(len(item), 1 / (pace.flows_per_s or 1))
        due = now_s + np.cumsum(waits)
        for step in equal_runs(due // _STEP_S):
            wait_s = waits[step.start]
            for waited_s in np.arange(_TICK_EVERY_S, wait_s, _TICK_EVERY_S) if has_ticks and pace.speed else ():
                tick_us = times[step.start] - (wait_s - waited_s) * (pace.speed or 0) * SECOND_US
                yield now_s + waited_s, Mark(item.flows.sensor, "tick", max(int(tick_us), 0))
            now_s = float(due[step.stop - 1])
            yield now_s, item[step]
