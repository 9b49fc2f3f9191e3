"""The one lifecycle of every rule's findings: when a matter opens, is reported again, and ends."""

from dataclasses import dataclass, field
from typing import NamedTuple

import msgspec
import numpy as np

from detector.analysers.behaviour.engine.habits import Habits
from detector.analysers.behaviour.engine.limits import Losses
from detector.analysers.behaviour.engine.signals import NOTHING, Signals, listed, severities_of
from detector.analysers.finding import (
    HIGH,
    LOW,
    MEDIUM,
    Conversation,
    Extent,
    Figures,
    Finding,
    Signal,
    Totals,
    derived_id,
)
from detector.flows.batch import HOUR_US
from detector.flows.selector import Selector
from detector.state.sections import Plain
from detector.windows.table import Key

REACH_S = 2 * 3600
"""The steps of one intrusion, such as a scan and then guessing, may lie hours apart and are one incident."""
_QUEUED_HOST_REACH_S = 24 * 3600  # an infected host that is switched off for the night is still one incident
_GROWTH = 4  # so a flood of a million flows gives seven findings
_REMINDER_US = 2 * HOUR_US  # for a matter that has grown by a quarter
_LAST_REMINDER_US = 5 * HOUR_US  # for one that has grown at all. An incident closes after six silent hours
_ROOM = {LOW: 2048, MEDIUM: 4096, HIGH: 8192}  # findings of one rule. The less serious cannot use up the others' room
_ALERT_POINTS = {HIGH: 1.5, MEDIUM: 0.5}  # Suricata's third severity is mostly information, which every host raises


class Moment(NamedTuple):
    position: int
    """In the sensor's stream of flows."""
    clock_us: int
    date_us: int

    @classmethod
    def of(cls, sighting: np.void) -> "Moment":
        return cls(int(sighting["position"]), int(sighting["clock_us"]), int(sighting["date_us"]))


@dataclass(frozen=True, kw_only=True)
class Assessment:
    """What a rule makes of one matter. Fields that are not explained here are those of a `Finding`."""

    key: int
    """Any 64 bits that stay the same for as long as the matter lasts."""
    run_key: int | None = None
    """Stands for `key` in the run's id, which scripts and verdicts keep."""
    host: str | None
    """The one that it is about. None for the sensor as a whole."""
    key_type: Key | None = None
    """That host's side, if it is not the rule's usual one."""
    title: str
    signals: Signals
    conversation: Conversation
    extent: Extent
    totals: Totals
    selector: Selector | None = None
    evidence: Figures = field(default_factory=dict)
    names: list[str] = field(default_factory=list)
    most_severe: int = MEDIUM
    """However many points it has."""
    size: int = 0
    """It is reported again as this grows. 0 stands for its count of flows."""
    is_lasting: bool = False
    """A sign of an infection, which outlasts its flows."""
    is_over: bool = False
    at: Moment | None = None
    """When it was found, if not in a round."""


class Reported(msgspec.Struct, frozen=True, kw_only=True):
    """The last finding on one matter."""

    run_id: str
    update: int
    size: int
    severity: int
    score: float
    signals: list[Signal] = []
    """Those that gave its score."""
    clock_us: int
    is_final: bool = False
    selector: Selector | None = None


class Reports:
    """Of one rule. A matter's severity and score never fall, so what was queued stays queued."""

    def __init__(self, sensor: str, kind: str, key_type: Key, points: float, habits: Habits, losses: Losses) -> None:
        self.latest: dict[int, Reported] = {}
        """By key. A matter that was over goes on as the same run, until its rule has it forgotten."""
        self.losses = losses
        self._sensor = sensor
        self._kind = kind
        self._key_type = key_type
        self._points = points
        self._habits = habits
        self._forgotten: list[int] = []

    def severity_of(self, key: int) -> int:
        return self.latest[key].severity if key in self.latest else NOTHING

    def is_due(self, key: int, size: int, severity: int, clock_us: int) -> bool:
        """Lets a rule save itself the work of an assessment that would not be reported."""
        if not (last := self.latest.get(key)):
            return severity != NOTHING
        wait_us = _REMINDER_US if 4 * size >= 5 * last.size else _LAST_REMINDER_US
        is_old = size != last.size and (last.is_final or clock_us >= last.clock_us + wait_us)
        return is_old or size >= _GROWTH * max(last.size, 1) or severity < last.severity

    def forget(self, key: int) -> None:
        """At the end of this round. A rule says so when it drops a matter, which keeps this state bounded."""
        self._forgotten.append(key)

    def end_round(self, is_last: bool) -> None:
        for key in list(self.latest) if is_last else self._forgotten:
            self.latest.pop(key, None)
        self._forgotten.clear()

    def finding_on(self, matter: Assessment, at: Moment) -> Finding | None:
        """None if there is nothing new to say."""
        last = self.latest.get(matter.key)
        signals, alerted = self._with_context(matter, at.clock_us)
        score = round(float(sum(signals.values())), 3)
        severity = min(max(int(severities_of(score)), matter.most_severe), self.severity_of(matter.key))
        size = matter.size or matter.extent.count
        is_ending = matter.is_over and last is not None and not last.is_final
        if not (is_ending or self.is_due(matter.key, size, severity, at.clock_us)):
            return None
        if not last and len(self.latest) >= _ROOM[severity]:
            self.losses.add(1, f"times, one of the least serious {self._kind} findings was left out: too many are open")
            return None
        first = matter.extent.first
        run_id = derived_id(self._kind, self._sensor, matter.run_key or matter.key, first.source, first.row)
        self.latest[matter.key] = reported = Reported(
            run_id=last.run_id if last else run_id,
            update=last.update + 1 if last else 0,
            size=size,
            severity=severity,
            score=max(score, last.score) if last else score,
            signals=last.signals if last and last.signals and last.score > score else listed(signals),
            clock_us=at.clock_us,
            is_final=matter.is_over,
            selector=matter.selector,
        )
        return Finding(
            kind=self._kind,
            sensor=self._sensor,
            run_id=reported.run_id,
            update=reported.update,
            final=matter.is_over,
            title=f"{matter.title}; a signature also matched on this host: {alerted}" if alerted else matter.title,
            key_type=matter.key_type or self._key_type,
            key=matter.host or self._sensor,
            conversation=matter.conversation,
            extent=matter.extent,
            totals=matter.totals,
            selector=matter.selector,
            raised_us=at.date_us,
            score=reported.score,
            severity=severity,
            evidence=matter.evidence | ({"signature": alerted} if alerted else {}),
            signals=reported.signals,
            names=matter.names,
            reach_s=_QUEUED_HOST_REACH_S if matter.is_lasting and severity < LOW else REACH_S,
        )

    def save(self) -> Plain:
        return {"latest": self.latest}

    def load(self, stored: Plain) -> None:
        self.latest = msgspec.convert(stored["latest"], dict[int, Reported])

    def _with_context(self, matter: Assessment, clock_us: int) -> tuple[Signals, str]:
        """Its signals with those that hold for every rule, and the signature that has lately matched on its host."""
        signals = matter.signals | {"Your setting for this rule": self._points}
        alert = self._habits.alert_on(matter.host, clock_us) if matter.host and self._key_type == "src" else None
        if not alert:
            return signals, ""
        signals["One of the sensor's own signatures matched on this host"] = _ALERT_POINTS.get(alert.severity, 0)
        return signals, alert.signature
