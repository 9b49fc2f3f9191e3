"""A sensor's records on their way to the analysers: turned into connections, given their event time, and named."""

from detector.connections.stage import Connections
from detector.flows.batch import FlowBatch
from detector.flows.event_time import EventClock
from detector.names.batch import NameBatch
from detector.names.named import NamedFlows
from detector.names.stage import Naming
from detector.names.turns import Turn, Turns
from detector.state.columns import load_clock, save_clock
from detector.state.sections import Plain, Section, StoredSections

_CLOCK = Section("clock")
_TURNS = Section("names.turns")


class Arrivals:
    def __init__(self, sensor: str, features_only: bool = False) -> None:
        self._turns = Turns()
        self._connections = Connections(sensor, features_only)
        self._clock = EventClock.of(sensor)
        self._naming = Naming(sensor)

    @property
    def flows_waiting(self) -> int:
        timing = sum(map(len, self._connections.waiting)) + len(self._clock.held)
        return self._turns.flows_waiting + timing + self._naming.flows_waiting

    def read(self, records: FlowBatch | NameBatch) -> list[NamedFlows]:
        return self._passed(self._turns.take(records))

    def tick(self, time_us: int) -> list[NamedFlows]:
        gathered = self._passed(self._turns.flush())
        gathered += self._timed(self._connections.tick(time_us)) if self._connections.is_gathering else []
        return gathered + self._naming.take_flows(self._clock.tick(time_us), time_us)

    def finish(self) -> list[NamedFlows]:
        gathered = self._passed(self._turns.flush())
        gathered += self._timed(self._connections.finish()) if self._connections.is_gathering else []
        return gathered + self._naming.take_flows(self._clock.finish()) + self._naming.finish()

    def save(self) -> dict[Section, Plain]:
        turns = {_TURNS: self._turns.save()} if self._turns.is_in_use else {}
        return {_CLOCK: save_clock(self._clock)} | turns | self._connections.save() | self._naming.save()

    def load(self, stored: StoredSections) -> None:
        load_clock(self._clock, stored.require(_CLOCK))
        self._connections.load(stored)
        self._naming.load(stored, self._clock)
        if turns := stored.get(_TURNS):
            self._turns.load(turns)

    def _passed(self, turns: list[Turn]) -> list[NamedFlows]:
        ready = []
        for records in turns:
            if isinstance(records, NameBatch):
                ready += self._naming.take_names(records)
            else:
                ready += self._timed(self._connections.read(records))
        return ready

    def _timed(self, flows: FlowBatch) -> list[NamedFlows]:
        return self._naming.take_flows(self._clock.read(flows))
