"""What `up` knows of one part: its starts and ends, and all that it has signalled. Times are monotonic."""

import math
from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from detector.health import Signal, Status
from driftgate.health.report import Area, Check, span

SETTLED_S = 60
"""A part that has run this long has recovered, and has told all its states again."""
_FROZEN_S = 60  # twelve heartbeats
_LOSS_FAULT_S = 45  # long enough to be notified, and short enough to say soon that it goes on
_NOTED_S = 24 * 3600
_LOGGED_NOTE_S = 600
_LIMIT_WARNING_S = 3600  # so that a limit that is hit now and then is notified once
_REJECTS_S = 300
_MANY_REJECTS = 100  # in that time. A log has a broken line now and then
_LOSSES_SHOWN = 4


@dataclass
class _Tally:
    total: int = 0
    text: str = ""
    at: float = -math.inf
    recent: deque[list[float]] = field(default_factory=lambda: deque(maxlen=_REJECTS_S))
    """Pairs of a second and its count."""

    def add(self, count: int, text: str, now: float) -> None:
        if not self.recent or self.recent[-1][0] < now - 1:
            self.recent.append([now, 0])
        self.recent[-1][1] += count
        self.total += count
        self.text = text
        self.at = now

    def since(self, moment: float) -> float:
        return sum(count for at, count in self.recent if at > moment)


class PartLog:
    def __init__(self, name: str, is_vital: bool = True) -> None:
        """Detection goes on without a part that is not vital."""
        self.name = name
        self.restarts = 0
        self.positions: dict[int, int] = {}
        """Of a part that keeps its own: by partition, the next offset."""
        self.limits = _Tally()
        self.rejects = _Tally()
        self.losses: deque[tuple[float, str]] = deque(maxlen=_LOSSES_SHOWN)
        self._down: Status = "fault" if is_vital else "warning"
        self._started_at: float | None = None
        self._heard_at = 0.0
        self._failures = 0
        """In a row, with no settled run between them."""
        self._cause = ""
        self._logged = _Tally()
        self._states: dict[str, tuple[float, Signal]] = {}

    def started(self, now: float) -> None:
        self._started_at = now
        self._heard_at = now

    def ended(self, cause: str, now: float) -> None:
        self._failures = 1 if self._is_settled(now) else self._failures + 1
        self._started_at = None
        self._cause = cause
        self.restarts += 1

    def hear(self, signal: Signal, now: float) -> None:
        self._heard_at = now
        if signal.kind == "state":
            self._states[signal.subject] = (now, signal)
        elif signal.kind == "lost":
            self.losses.append((now, signal.text))
        elif signal.kind == "limit":
            self.limits.add(1, signal.text, now)
        elif signal.kind == "rejected":
            self.rejects.add(signal.count, signal.text, now)
        elif signal.kind == "logged":
            self._logged.add(1, signal.text, now)
        elif signal.kind == "read":
            self.positions = self.positions | {int(signal.subject): signal.count}

    def inherit(self, leaving: "PartLog") -> None:
        """What a part lost stays on record when an edit replaces it."""
        self.losses.extend(leaving.losses)

    def check(self, now: float) -> Check:
        status, text = self._condition(now)
        return Check("part", self.name, status, text, {"restarts": self.restarts})

    def states(self, now: float) -> Iterator[tuple[float, Check]]:
        """With when each was told. One from before a restart stands until the part has had time to tell it again."""
        for subject, (told_at, signal) in self._states.items():
            if not (self._is_settled(now) and told_at < (self._started_at or 0)):
                area: Area = "receiver" if subject.startswith(("receiver", "the export")) else "setup"
                name = f"{subject}'s state" if subject == self.name else subject
                yield told_at, Check(area, name, signal.status, signal.text)

    def _is_settled(self, now: float) -> bool:
        return self._started_at is not None and now > self._started_at + SETTLED_S

    def _condition(self, now: float) -> tuple[Status, str]:
        if self._failures > 1 and not self._is_settled(now):
            return self._down, f"it has ended {self._failures} times in a row, last with {self._cause}"
        if self._started_at is None:
            return "note", f"it is starting again after {self._cause}" if self._cause else "it is starting"
        if now > self._heard_at + _FROZEN_S:
            return self._down, f"its process has given no sign of life for {span(now - self._heard_at)}"
        running = f"running for {span(now - self._started_at)}"
        if now < self._logged.at + _LOGGED_NOTE_S:
            return "note", f"{running}; {span(now - self._logged.at)} ago it warned: {self._logged.text}"
        return "ok", f"{running}, since it ended with {self._cause}" if self._cause else running


def state_checks(logs: Iterable[PartLog], now: float) -> list[Check]:
    """Both `notify` and `up` send to a receiver. The later word counts, unless one of them is still held up."""
    states = [state for log in logs for state in log.states(now)]
    states.sort(key=lambda state: (state[1].status == "fault", state[0]))
    return sorted({check.subject: check for _, check in states}.values(), key=lambda check: check.subject)


def input_checks(logs: Iterable[PartLog], now: float) -> list[Check]:
    """Over all parts: what was rejected, what went at a limit, and what was lost."""
    logs = list(logs)
    return [_rejected([log.rejects for log in logs], now), _limits([log.limits for log in logs], now), _lost(logs, now)]


def _rejected(tallies: list[_Tally], now: float) -> Check:
    is_many = sum(tally.since(now - _REJECTS_S) for tally in tallies) >= _MANY_REJECTS
    return _counted("rejected records", tallies, is_many, now)


def _limits(tallies: list[_Tally], now: float) -> Check:
    return _counted("limits hit", tallies, any(now < tally.at + _LIMIT_WARNING_S for tally in tallies), now)


def _counted(subject: str, tallies: list[_Tally], is_bad: bool, now: float) -> Check:
    total = sum(tally.total for tally in tallies)
    if not total:
        return Check("input", subject, "ok", "none", {"count": 0})
    latest = max(tallies, key=lambda tally: tally.at)
    status: Status = "warning" if is_bad else "note" if now < latest.at + _NOTED_S else "ok"
    text = f"{total:,} since the start, the last {span(now - latest.at)} ago: {latest.text}"
    return Check("input", subject, status, text, {"count": total})


def _lost(logs: list[PartLog], now: float) -> Check:
    losses = sorted((loss for log in logs for loss in log.losses if now < loss[0] + _NOTED_S), reverse=True)
    if not losses:
        return Check("input", "lost records", "ok", "none in the last day")
    texts = "; and ".join(dict.fromkeys(text for _, text in losses[:_LOSSES_SHOWN]))
    if (age_s := now - losses[0][0]) < _LOSS_FAULT_S:
        return Check("input", "lost records", "fault", texts)
    return Check("input", "lost records", "note", f"nothing more has been lost for {span(age_s)}. Before that, {texts}")
