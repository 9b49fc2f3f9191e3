"""A sensor's records on their way to the analysers: paired into conversations, and then given their event time."""

import numpy as np

from detector.flows.batch import FlowBatch
from detector.flows.event_time import EventClock, TimedFlows
from detector.flows.pairing import Pairing
from detector.state.columns import load_flows, save_flows
from detector.state.sections import Plain, Section, StoredSections

_CLOCK = Section("clock")
_PAIRING = Section("pairing")
_CLOCK_FIELDS = ("date_us", "offset_us", "last_start_us", "last_flow_date_us")


class Arrivals:
    def __init__(self, sensor: str) -> None:
        self._pairing = Pairing.of(sensor)
        self._clock = EventClock.of(sensor)

    @property
    def flows_waiting(self) -> int:
        return self._pairing.records_waiting + len(self._clock.held)

    def read(self, records: FlowBatch) -> TimedFlows:
        return self._clock.read(self._pairing.read(records))

    def tick(self, time_us: int) -> list[TimedFlows]:
        paired = [self._clock.read(self._pairing.tick(time_us))] if self._pairing.is_in_use else []
        return [*paired, self._clock.tick(time_us)]

    def finish(self) -> list[TimedFlows]:
        paired = [self._clock.read(self._pairing.finish())] if self._pairing.is_in_use else []
        return [*paired, self._clock.finish()]

    def save(self) -> dict[Section, Plain]:
        pairing = self._pairing
        sections = {_CLOCK: _save_clock(self._clock)}
        if pairing.is_in_use:
            sections[_PAIRING] = {
                "clock": _save_clock(pairing.clock),
                "records": pairing.records,
                "waiting": [save_flows(FlowBatch.join(pairing.waiting))] if pairing.waiting else [],
                "periods": [np.concatenate(pairing.periods)] if pairing.waiting else [],
            }
        return sections

    def load(self, stored: StoredSections) -> None:
        _load_clock(self._clock, stored.require(_CLOCK))
        if saved := stored.get(_PAIRING):
            _load_clock(self._pairing.clock, saved["clock"])
            waiting = [load_flows(each) for each in saved["waiting"]]
            self._pairing = Pairing(self._pairing.clock, saved["records"], waiting, saved["periods"])


def _save_clock(clock: EventClock) -> Plain:
    return {name: getattr(clock, name) for name in _CLOCK_FIELDS} | {"held": save_flows(clock.held)}


def _load_clock(clock: EventClock, stored: Plain) -> None:
    clock.held = load_flows(stored["held"])
    for name in _CLOCK_FIELDS:
        setattr(clock, name, stored[name])
