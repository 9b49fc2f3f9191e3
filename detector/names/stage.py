"""Joins a sensor's names to its flows, and puts both on one clock. docs/names.md gives the rules.

1. A name record enters the `Directory` at once, and then waits until the flows' clock has reached its time.
2. A flow waits, with those behind it, while a log that must have a record of it is behind.
3. When no flows come, the name records' `Horizon` moves the clock instead.

Flows leave only when flows or ticks come, and room is made at fixed counts, so batching changes nothing.
"""

from collections import deque
from dataclasses import asdict, dataclass, replace

import numpy as np

from detector.flows.batch import DAY_US, HOUR_US, LATEST_TIME_US, FlowBatch
from detector.flows.event_time import EventClock, TimedFlows
from detector.names.batch import Event, NameBatch
from detector.names.directory import Directory
from detector.names.named import NamedFlows, TimedNames
from detector.names.relays import Relays
from detector.names.waiting import LAG_US, NEVER_US, Horizon, WaitingNames
from detector.state.columns import load_flows, save_flows
from detector.state.sections import Plain, Section, StoredSections

MOST_WAITING = 65_536  # flows, and as many name records. Past it the oldest go on, and none is lost
_ROOM_EVERY_RECORDS = 16_384
_MOST_OVERTAKEN_US = HOUR_US  # flows that are further behind the names would all be given one moment
_STAGE = Section("names")
_RELAYS = Section("names.relays")


@dataclass
class _Progress:
    records: int = 0
    clock_us: int = NEVER_US
    """As the analysers were last told."""
    offset_us: int = 0
    """From a date to that clock."""
    shift_us: int = 0
    """From the flows' own clock to it. It grows when names have moved it far ahead of them."""
    has_flows: bool = False
    has_questions: bool = False
    """Until then, an answer is all that is seen of a lookup."""


class Naming:
    def __init__(self, sensor: str) -> None:
        self._sensor = sensor
        self._progress = _Progress()
        self._directory = Directory(sensor)
        self._relays = Relays()
        self._horizon = Horizon()
        self._names = WaitingNames(sensor)
        self._flows: deque[TimedFlows] = deque()
        self.flows_waiting = 0

    def take_flows(self, timed: TimedFlows, tick_us: int | None = None) -> list[NamedFlows]:
        """What may go on to the analysers now. `tick_us` is given when a tick has moved the flows' clock."""
        progress = self._progress
        if len(timed):
            progress.has_flows = True
            self._horizon.note_flows(int(timed.dates_us[-1]))
        if not progress.records:
            if progress.has_flows:
                self._set_clock(timed.clock_us, timed.date_us)
            return [NamedFlows.of(timed)]
        if not progress.has_flows:
            latest_us = min(self._horizon.recent_us) + DAY_US
            return [] if tick_us is None else self._pass_to(min(tick_us, latest_us) if latest_us > 0 else tick_us)
        if len(timed):
            self._flows.append(timed)
            self.flows_waiting += len(timed)
        elif tick_us is None:
            return []
        ready = self._ready_flows(timed.clock_us - LAG_US)
        if tick_us is not None and not self._flows:
            ready += self._pass_to(timed.date_us)
        return ready

    def take_names(self, records: NameBatch) -> list[NamedFlows]:
        ready = []
        while len(records):
            room = _ROOM_EVERY_RECORDS - self._progress.records % _ROOM_EVERY_RECORDS
            if not (count := self._horizon.before_setback(records[:room])):
                ready += self._begin_again(int(records.times_us[0]))
                continue
            ready += self._take_names(records[:count])
            records = records[count:]
            if count == room:
                ready += self._make_room()
        return ready

    def finish(self) -> list[NamedFlows]:
        """Nothing waits any longer."""
        if not self._progress.records:
            return []
        ready = self._ready_flows(np.iinfo(np.int64).max)
        return [*ready, self._alone(self._names.take_until(LATEST_TIME_US))]

    def save(self) -> dict[Section, Plain]:
        """Nothing for a sensor without names, whose snapshot is then as it always was."""
        if not self._progress.records:
            return {}
        own: Plain = {
            "progress": asdict(self._progress),
            "horizon": asdict(self._horizon),
            "names": self._names.all().save(),
            "flows": [vars(each) | {"flows": save_flows(each.flows)} for each in self._flows],
        }
        return {_STAGE: own, _RELAYS: self._relays.save()} | self._directory.save()

    def load(self, stored: StoredSections, flow_clock: EventClock) -> None:
        if not (own := stored.get(_STAGE)):
            if flow_clock.date_us is not None:
                self._progress.has_flows = True
                self._horizon.note_flows(flow_clock.last_flow_date_us)
                self._set_clock(flow_clock.date_us + flow_clock.offset_us, flow_clock.date_us)
            return
        self._progress = _Progress(**own["progress"])
        self._horizon = Horizon(**own["horizon"])
        self._names.add(NameBatch.load(own["names"]))
        self._flows = deque(TimedFlows(**each | {"flows": load_flows(each["flows"])}) for each in own["flows"])
        self.flows_waiting = sum(map(len, self._flows))
        self._relays.load(stored.require(_RELAYS))
        self._directory.load(stored)

    def _take_names(self, records: NameBatch) -> list[NamedFlows]:
        self._progress.records += len(records)
        records = self._with_lookups(records)
        self._directory.learn(records)
        horizons_us = self._horizon.advance(records)
        is_due = records.times_us <= horizons_us[-1]
        earlier = self._names.take_until(int(horizons_us[-1]))
        self._names.add(records[~is_due])
        if not (len(earlier) or is_due.any()):
            return []
        # As if they had come one by one: each goes with the first record, from its own on, that lets it.
        due = NameBatch.join([earlier, records[is_due]])
        arrivals = np.append(np.zeros(len(earlier), int), np.flatnonzero(is_due))
        turns = np.maximum(arrivals, np.searchsorted(horizons_us, due.times_us))
        return [self._alone(due[np.lexsort((due.times_us, turns))])]

    def _with_lookups(self, records: NameBatch) -> NameBatch:
        """A sensor may be set to log only the answers, which then count as the lookups."""
        if self._progress.has_questions:
            return records
        questions_so_far = np.cumsum(records.are(Event.DNS))
        self._progress.has_questions = bool(questions_so_far[-1])
        details = records.details.copy()
        details["event"][records.are(Event.ANSWER) & (questions_so_far == 0)] = Event.DNS
        return replace(records, details=details)

    def _begin_again(self, date_us: int) -> list[NamedFlows]:
        """The names' dates have been set back, and the clock carries on from where it was."""
        ready = self._alone(self._names.take_until(self._horizon.time_us + DAY_US))
        self._horizon.time_us = NEVER_US
        self._progress.offset_us = self._progress.clock_us - date_us
        return [ready]

    def _make_room(self) -> list[NamedFlows]:
        self._directory.make_room()
        if (excess := len(self._names) - MOST_WAITING) <= 0:
            return []
        waiting = self._names.take_until(LATEST_TIME_US)
        self._names.add(waiting[excess:])
        return [self._alone(waiting[:excess], latest_us=self._progress.clock_us if self._progress.has_flows else None)]

    def _ready_flows(self, overdue_us: int) -> list[NamedFlows]:
        ready = []
        while self._flows:
            first = self._flows[0]
            waits = self._directory.is_awaiting(first.flows) & (first.clocks_us > overdue_us)
            waits[: max(self.flows_waiting - MOST_WAITING, 0)] = False
            count = int(waits.argmax()) if waits.any() else len(first)
            if count:
                ready.append(self._named(first[:count]))
                self.flows_waiting -= count
            if count < len(first):
                self._flows[0] = first[count:]
                break
            self._flows.popleft()
        return ready

    def _named(self, timed: TimedFlows) -> NamedFlows:
        """With the name records up to their time among them."""
        progress = self._progress
        overtaken_us = progress.clock_us - (int(timed.clocks_us[0]) + progress.shift_us)
        if overtaken_us > _MOST_OVERTAKEN_US:
            progress.shift_us += overtaken_us
        own_clocks_us = timed.clocks_us + progress.shift_us
        clocks_us = own_clocks_us.clip(min=progress.clock_us)
        reached_us = np.maximum.accumulate(timed.dates_us)
        due = self._names.take_until(int(reached_us[-1]))
        places = np.searchsorted(reached_us, due.times_us)
        # A record lies as far before the next flow as its date does, but not before the last flow.
        earliest_us = np.append(progress.clock_us, clocks_us)[places]
        offsets_us = own_clocks_us - timed.dates_us
        name_clocks_us = np.maximum(due.times_us + offsets_us[places], earliest_us)
        records = self._timed(due, name_clocks_us, name_clocks_us - offsets_us[places], places)
        progress.clock_us = int(clocks_us[-1])
        progress.offset_us = int(offsets_us[-1])
        names, bases = self._directory.name(timed.flows)
        date_us = int(timed.dates_us[-1])
        return NamedFlows(timed.flows, clocks_us, timed.dates_us, progress.clock_us, date_us, names, bases, records)

    def _pass_to(self, date_us: int) -> list[NamedFlows]:
        ready = self._alone(self._names.take_until(date_us))
        self._progress.clock_us = max(self._progress.clock_us, date_us + self._progress.offset_us)
        return [replace(ready, clock_us=self._progress.clock_us, date_us=self._date_us())]

    def _alone(self, due: NameBatch, latest_us: int | None = None) -> NamedFlows:
        """Name records without flows. They move the clock, though not past `latest_us`."""
        progress = self._progress
        clocks_us = np.maximum.accumulate(due.times_us + progress.offset_us).clip(progress.clock_us, latest_us)
        records = self._timed(due, clocks_us, clocks_us - progress.offset_us, np.zeros(len(due), np.int64))
        if len(due):
            progress.clock_us = int(clocks_us[-1])
        nothing = np.zeros(0, np.int64)
        timed = TimedFlows(FlowBatch.blank(self._sensor), nothing, nothing, max(progress.clock_us, 0), self._date_us())
        return replace(NamedFlows.of(timed), records=records)

    def _timed(self, due: NameBatch, clocks_us: np.ndarray, dates_us: np.ndarray, places: np.ndarray) -> TimedNames:
        return TimedNames(due, clocks_us, dates_us, places, self._relays.mark(due, clocks_us))

    def _set_clock(self, clock_us: int, date_us: int) -> None:
        self._progress.clock_us = clock_us
        self._progress.offset_us = clock_us - date_us

    def _date_us(self) -> int:
        return max(self._progress.clock_us - self._progress.offset_us, 0)
