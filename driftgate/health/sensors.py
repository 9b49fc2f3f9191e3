"""Each sensor's last flow, against how long it is usually silent at that time of day."""

import heapq
from collections.abc import Iterator, Mapping

import msgspec

from driftgate.health.report import Check, span

_HOUR_S = 3600
_REMEMBERED_HOURS = 7 * 24 + 3  # a week, and the hours around its first
_NEAR_HOURS = 2  # so a log that comes once an hour has shown two gaps
_TIMES_THE_HABIT = 3
_LONGEST_ALLOWED_S = 24 * _HOUR_S
_MOST_SENSORS = 1000


class Habit(msgspec.Struct):
    """Times are the wall's, since it is the arrival of flows that stops."""

    last_at: float
    flows: int = 0
    """So far. A sensor may give names alone, but once it has given flows, names no longer show that it is well."""
    is_silent: bool = False
    """It stays so until a flow comes, also across a restart and while nothing can be seen."""
    gaps_s: dict[int, list[float]] = {}
    """The two longest that began in each hour since 1970."""

    def learn(self, gap_s: float) -> None:
        hour = int(self.last_at // _HOUR_S)
        self.gaps_s[hour] = heapq.nlargest(2, [*self.gaps_s.get(hour, ()), round(gap_s)])
        self.gaps_s = {each: gaps for each, gaps in self.gaps_s.items() if each > hour - _REMEMBERED_HOURS}

    def usual_gap_s(self) -> float:
        """The second longest around this time of day. One outage is no habit."""
        hour = int(self.last_at // _HOUR_S)
        near = (gaps for each, gaps in self.gaps_s.items() if (hour - each + _NEAR_HOURS) % 24 <= 2 * _NEAR_HOURS)
        return heapq.nlargest(2, [0, 0, *(gap for gaps in near for gap in gaps)])[1]


class Sensors:
    def __init__(self, habits: dict[str, Habit]) -> None:
        self.habits = habits
        self._expected: Mapping[str, str | None] = {}
        self._expected_since: dict[str, float] = {}
        self._sighted_since: float | None = None
        """Since when flows that came would have been seen."""
        self._lag_s = 0.0

    def expect(self, sources: Mapping[str, str | None], now: float) -> None:
        """By path, the sensor's name, if it has one yet. With no sources, sensors are known only from their flows."""
        self._expected = sources
        self._expected_since = {path: self._expected_since.get(path, now) for path in sources}
        if sources:
            self.habits = {name: habit for name, habit in self.habits.items() if name in sources.values()}

    def arrived(self, sensor: str, flows: int, now: float) -> None:
        if sensor not in self.habits and len(self.habits) >= _MOST_SENSORS:
            del self.habits[min(self.habits, key=lambda name: self.habits[name].last_at)]
        habit = self.habits.setdefault(sensor, Habit(now))
        if habit.flows and not flows:
            return
        if self._sighted_since is not None and habit.last_at >= self._sighted_since:  # else the gap may be ours
            habit.learn(now - habit.last_at - self._lag_s)
        habit.last_at = now
        habit.flows += flows
        habit.is_silent = False

    def ended(self, sensor: str) -> None:
        """A replay has ended, so its silence is no fault. A source's always is."""
        if sensor not in self._expected.values():
            self.habits.pop(sensor, None)

    def checks(self, now: float, lag_s: float | None, shortest_s: float) -> Iterator[Check]:
        """`lag_s` is how far the worker is behind. It is None while flows cannot get through at all."""
        if lag_s is None:
            self._sighted_since = None
        elif self._sighted_since is None:
            self._sighted_since = now
        self._lag_s = lag_s or 0
        seen_until = now - self._lag_s
        can_tell = self._sighted_since is not None and seen_until > self._sighted_since + shortest_s
        for name, habit in list(self.habits.items()):
            if now > habit.last_at + _REMEMBERED_HOURS * _HOUR_S and name not in self._expected.values():
                del self.habits[name]
                continue
            allowed_s = max(min(_TIMES_THE_HABIT * habit.usual_gap_s(), _LONGEST_ALLOWED_S), shortest_s)
            habit.is_silent |= can_tell and seen_until > habit.last_at + allowed_s
            yield _check(name, habit, now, allowed_s)
        for path in self._without_flows():
            is_overdue = can_tell and seen_until > self._expected_since[path] + shortest_s
            subject = f"sensor {self._expected[path] or path}"
            yield Check("sensor", subject, "fault" if is_overdue else "note", f"no flow has come from {path} yet")

    def _without_flows(self) -> Iterator[str]:
        """A source that has no name yet gets one with its first flow."""
        has_newcomer = bool(self.habits.keys() - self._expected.values())
        for path, name in self._expected.items():
            if not (name in self.habits if name else has_newcomer):
                yield path


def _check(name: str, habit: Habit, now: float, allowed_s: float) -> Check:
    silent_s = now - habit.last_at
    figures = {"silent_seconds": round(silent_s, 1), "allowed_seconds": allowed_s, "flows": habit.flows}
    if habit.is_silent:
        text = f"no flow for {span(silent_s)}, where {span(allowed_s)} would be long; check the sensor and its log"
        return Check("sensor", f"sensor {name}", "fault", text, figures)
    return Check("sensor", f"sensor {name}", "ok", f"its last flow came {span(silent_s)} ago", figures)
