"""A sensor's records on their way to the analysers: turned into connections, and then given their event time."""

from detector.connections.stage import Connections
from detector.flows.batch import FlowBatch
from detector.flows.event_time import EventClock, TimedFlows
from detector.state.columns import load_clock, save_clock
from detector.state.sections import Plain, Section, StoredSections

_CLOCK = Section("clock")


class Arrivals:
    def __init__(self, sensor: str, features_only: bool = False) -> None:
        self._connections = Connections(sensor, features_only)
        self._clock = EventClock.of(sensor)

    @property
    def flows_waiting(self) -> int:
        return sum(map(len, self._connections.waiting)) + len(self._clock.held)

    def read(self, records: FlowBatch) -> TimedFlows:
        return self._clock.read(self._connections.read(records))

    def tick(self, time_us: int) -> list[TimedFlows]:
        gathered = [self._clock.read(self._connections.tick(time_us))] if self._connections.is_gathering else []
        return [*gathered, self._clock.tick(time_us)]

    def finish(self) -> list[TimedFlows]:
        gathered = [self._clock.read(self._connections.finish())] if self._connections.is_gathering else []
        return [*gathered, self._clock.finish()]

    def save(self) -> dict[Section, Plain]:
        return {_CLOCK: save_clock(self._clock)} | self._connections.save()

    def load(self, stored: StoredSections) -> None:
        load_clock(self._clock, stored.require(_CLOCK))
        self._connections.load(stored)
