"""Records become named connections through the very stage that a worker uses, so both see the same flows."""

from collections.abc import Iterable, Iterator
from itertools import groupby

from detector.flows.batch import FlowBatch, Mark
from detector.names.batch import NameBatch, SensorRecord
from detector.names.named import NamedFlows
from detector.pipeline.arrivals import Arrivals
from detector.state.packing import pack, unpack
from detector.state.sections import Section, StoredSections
from driftgate.history.query import Found

_SECTION = Section("history.waiting")
_KIND = b"DGHW"
_MOST_BYTES = 4 << 30


class Intake:
    def __init__(self) -> None:
        self._sensors: dict[tuple[int, str], Arrivals] = {}

    def take(self, records: Iterable[SensorRecord], partition: int = 0) -> Iterator[Found | NameBatch]:
        """The flows that are complete, and the name records as they came."""
        for record in _joined(records):
            place = partition, record.sensor
            if place not in self._sensors:
                self._sensors[place] = Arrivals(record.sensor)
            arrivals = self._sensors[place]
            if isinstance(record, NameBatch):
                yield record
            if not isinstance(record, Mark):
                ready = arrivals.read(record)
            elif record.kind == "tick":
                ready = arrivals.tick(record.time_us)
            else:
                ready = arrivals.finish()
                if record.kind == "start":
                    del self._sensors[place]
            yield from _found(ready, partition)

    def finish(self) -> Iterator[Found]:
        for (partition, _), arrivals in self._sensors.items():
            yield from _found(arrivals.finish(), partition)

    def save(self) -> bytes:
        sensors = [
            (*place, {section.name: section.encode(content) for section, content in arrivals.save().items()})
            for place, arrivals in self._sensors.items()
        ]
        return pack(_SECTION.encode({"sensors": sensors}), _KIND, 1)

    def load(self, stored: bytes) -> None:
        for partition, sensor, sections in _SECTION.decode(unpack(stored, bytes, _KIND, 1, _MOST_BYTES))["sensors"]:
            self._sensors[partition, sensor] = Arrivals(sensor)
            self._sensors[partition, sensor].load(StoredSections(sections))


def _found(ready: list[NamedFlows], partition: int) -> Iterator[Found]:
    return (Found(named.flows, named.names, partition) for named in ready if len(named))


def _joined(records: Iterable[SensorRecord]) -> Iterator[SensorRecord]:
    """Small messages as one batch, since the stage costs as much for one flow as for hundreds."""
    for (are_flows, _), alike in groupby(records, key=lambda each: (isinstance(each, FlowBatch), each.sensor)):
        if are_flows:
            yield FlowBatch.join([each for each in alike if isinstance(each, FlowBatch)])
        else:
            yield from alike
