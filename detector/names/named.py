"""What analysers are shown: flows with their peers' names, and the name records that lie among them in event time."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from enum import IntEnum

import numpy as np

from detector.flows.batch import FlowBatch
from detector.flows.event_time import TimedFlows
from detector.names.batch import NameBatch
from detector.names.text import no_names


class Basis(IntEnum):
    """How a flow came by its name, or why it has none."""

    UNKNOWN = 0
    """The sensor gave no lookups at the time, so the lack of a name says nothing."""
    NOT_LOOKED_UP = 1
    """Lookups are seen, and none of this client's gave the address."""
    BARE = 2
    """Its own handshake or request was seen and named no host, nor did a lookup."""
    DNS = 3
    """Or an earlier connection of that client to that address."""
    TLS = 4
    HTTP = 5
    """Its requests are among the name records too."""


@dataclass(frozen=True)
class TimedNames:
    """Name records with the event time at which each came, on the clock of the flows."""

    batch: NameBatch
    clocks_us: np.ndarray
    dates_us: np.ndarray
    places: np.ndarray
    """How many of the flows beside them come before each. In that order, the clock never runs backwards."""
    is_relayed: np.ndarray
    """A resolver's lookup in a domain that a client has just asked it about. The client's own is there too."""

    @classmethod
    def none(cls, sensor: str) -> "TimedNames":
        nothing = np.zeros(0, np.int64)
        return cls(NameBatch.blank(sensor), nothing, nothing, nothing, np.zeros(0, bool))

    def __len__(self) -> int:
        return len(self.clocks_us)

    def __getitem__(self, rows: slice | np.ndarray) -> "TimedNames":
        columns = (self.clocks_us, self.dates_us, self.places, self.is_relayed)
        return TimedNames(self.batch[rows], *(column[rows] for column in columns))


@dataclass(frozen=True)
class NamedFlows(TimedFlows):
    names: np.ndarray
    """For each flow, its destination's full name, or an empty `str`."""
    bases: np.ndarray
    """For each flow, a `Basis`."""
    records: TimedNames
    """There may be some when there is no flow."""

    @classmethod
    def of(cls, timed: TimedFlows) -> "NamedFlows":
        """Flows that have not been through the join have no names."""
        if isinstance(timed, NamedFlows):
            return timed
        bases = np.zeros(len(timed), np.uint8)
        return cls(**vars(timed), names=no_names(len(timed)), bases=bases, records=TimedNames.none(timed.flows.sensor))

    @classmethod
    def join(cls, parts: Sequence["NamedFlows"]) -> "NamedFlows":
        if len(parts) == 1:
            return parts[0]
        flows_before = np.cumsum([0, *map(len, parts[:-1])])
        records = TimedNames(
            NameBatch.join([part.records.batch for part in parts]),
            np.concatenate([part.records.clocks_us for part in parts]),
            np.concatenate([part.records.dates_us for part in parts]),
            np.concatenate([part.records.places + before for part, before in zip(parts, flows_before, strict=True)]),
            np.concatenate([part.records.is_relayed for part in parts]),
        )
        return replace(
            parts[-1],
            flows=FlowBatch.join([part.flows for part in parts]),
            clocks_us=np.concatenate([part.clocks_us for part in parts]),
            dates_us=np.concatenate([part.dates_us for part in parts]),
            names=np.concatenate([part.names for part in parts]),
            bases=np.concatenate([part.bases for part in parts]),
            records=records,
        )

    def __getitem__(self, rows: slice | np.ndarray) -> "NamedFlows":
        """Some of the flows, in their order, and all of the name records."""
        records = self.records
        if len(records):
            records = replace(records, places=np.searchsorted(np.arange(len(self))[rows], records.places))
        timed = super().__getitem__(rows)
        return NamedFlows(**vars(timed), names=self.names[rows], bases=self.bases[rows], records=records)
