"""Runs the behaviour rules on one sensor.

Everything that learns or forgets happens in a sweep. Sweeps come at fixed event times and flow counts, so batching
changes no finding.
"""

import numpy as np

from detector.analysers.behaviour import upgrades
from detector.analysers.behaviour.background import Background
from detector.analysers.behaviour.beacon import Beacon
from detector.analysers.behaviour.cases import Cases
from detector.analysers.behaviour.conversations import Conversations
from detector.analysers.behaviour.flood import Flood, load_of
from detector.analysers.behaviour.guessing import Guessing, is_login
from detector.analysers.behaviour.habits import SLOT_US, Habits
from detector.analysers.behaviour.lateral import Lateral
from detector.analysers.behaviour.long_connection import LongConnection
from detector.analysers.behaviour.scan import Scan
from detector.analysers.behaviour.sightings import SIGHTING, Lookout
from detector.analysers.behaviour.upload import Upload
from detector.analysers.finding import Finding
from detector.analysers.interface import Analyser
from detector.flows.batch import DAY_US
from detector.flows.event_time import TimedFlows
from detector.flows.home import Home
from detector.settings import Settings
from detector.state.sections import Plain, Section, StoredSections
from detector.state.tables import Ledger

_CASE_RULES = {"scan": Scan(), "guessing": Guessing(), "flood": Flood(), "background": Background()}
_CONVERSATION_RULES = (Beacon(), LongConnection(), Upload(), Lateral())
_SWEEP_EVERY_FLOWS = 65_536  # on a sensor that sends more in a slot. It bounds what waits for a sweep
_SWEPT_PAUSE_US = 2 * DAY_US  # by then everything has closed, so the rest of a longer pause needs no sweeps

_PROGRESS = Section("behaviour.progress", [upgrades.progress_2])
_HABITS = Section("behaviour.habits")
_CONVERSATIONS = Section("behaviour.conversations", [upgrades.conversations_2])
_CASES = {
    name: Section(f"behaviour.{name}", [upgrades.flood_2 if name == "flood" else upgrades.cases_2])
    for name in _CASE_RULES
}


class Behaviour(Analyser):
    def __init__(self, sensor: str, settings: Settings) -> None:
        super().__init__(sensor, settings)
        home = Home(settings.home)
        self._lookout = Lookout(sensor, home)
        self._habits = Habits()
        self._cases = {name: Cases(sensor, home.written, rule, self._habits) for name, rule in _CASE_RULES.items()}
        self._conversations = Conversations(sensor, _CONVERSATION_RULES, self._habits)
        self._unswept = Ledger(SIGHTING)
        self._slot_end_us: int | None = None
        self._clock_us = 0
        self._date_offset_us = 0
        """From the clock to the sensor's date, at its last flow."""

    def take(self, timed: TimedFlows) -> list[Finding]:
        seen = self._lookout.sight(timed, self.rules)
        clocks_us = np.ascontiguousarray(seen["clock_us"])
        findings = []
        done = 0
        while done < len(seen):
            findings += self._pass_time(int(clocks_us[done]))
            self._slot_end_us = (int(clocks_us[done]) // SLOT_US + 1) * SLOT_US
            room = _SWEEP_EVERY_FLOWS - len(self._unswept)
            stop = min(int(np.searchsorted(clocks_us, self._slot_end_us)), done + room)
            findings += self._take_within_slot(seen[done:stop])
            done = stop
        return findings + self._pass_time(timed.clock_us)

    def finish(self) -> list[Finding]:
        return self._sweep(self._clock_us, is_last=True)

    def save(self) -> dict[Section, Plain]:
        progress = {
            "counts": self._lookout.counts,
            "unswept": self._unswept.records,
            "slot_end_us": self._slot_end_us,
            "clock_us": self._clock_us,
            "date_offset_us": self._date_offset_us,
        }
        sections = {_PROGRESS: progress, _HABITS: self._habits.save(), _CONVERSATIONS: self._conversations.save()}
        return sections | {_CASES[name]: cases.save() for name, cases in self._cases.items()}

    def load(self, stored: StoredSections) -> None:
        if not (progress := stored.get(_PROGRESS)):
            return
        self._lookout.counts = progress["counts"]
        self._unswept.load(progress["unswept"])
        self._slot_end_us = progress["slot_end_us"]
        self._clock_us = progress["clock_us"]
        self._date_offset_us = progress["date_offset_us"]
        self._habits.load(stored.require(_HABITS))
        self._conversations.load(stored.require(_CONVERSATIONS))
        for name, cases in self._cases.items():
            cases.load(stored.require(_CASES[name]))

    def _take_within_slot(self, seen: np.ndarray) -> list[Finding]:
        self._unswept.add(seen)
        self._clock_us = int(seen["clock_us"][-1])
        self._date_offset_us = int(seen["date_us"][-1]) - self._clock_us
        placed = [each for cases in self._cases.values() for each in cases.take(seen)]
        findings = [finding for _, finding in sorted(placed, key=lambda each: each[0])]
        if len(self._unswept) >= _SWEEP_EVERY_FLOWS:
            findings += self._sweep(self._clock_us)
        return findings

    def _pass_time(self, clock_us: int) -> list[Finding]:
        findings = []
        while self._slot_end_us is not None and self._slot_end_us <= clock_us:
            findings += self._sweep(self._slot_end_us)
            if self._slot_end_us % DAY_US == 0:
                self._habits.end_day(self._slot_end_us)
            is_long_pause = self._slot_end_us > self._clock_us + _SWEPT_PAUSE_US
            self._slot_end_us = None if is_long_pause else self._slot_end_us + SLOT_US
        return findings

    def _is_probing(self, seen: np.ndarray) -> np.ndarray:
        return is_login(seen) | (seen["is_failed"] & self._cases["scan"].is_in_a_case(seen))

    def _sweep(self, clock_us: int, is_last: bool = False) -> list[Finding]:
        date_us = clock_us + self._date_offset_us
        findings = []
        if len(seen := self._unswept.records):
            is_flood = self._cases["flood"].is_in_a_case(seen)
            self._habits.learn(seen)
            is_ordinary = ~(is_flood | self._is_probing(seen))
            self._habits.learn_load(seen["dst"][is_ordinary], load_of(seen)[is_ordinary], self._clock_us)
            self._habits.unlearn_latest_load(seen["dst"][is_flood])
            findings += self._conversations.take(seen, clock_us, date_us)
            self._unswept.keep(slice(0))
        for cases in self._cases.values():
            findings += cases.sweep(clock_us, date_us, is_last)
        return findings + self._conversations.sweep(clock_us, date_us, is_last)
