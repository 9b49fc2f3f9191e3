"""What a search asks for, and what it finds."""

from collections import Counter
from dataclasses import dataclass
from typing import Protocol

import numpy as np
import pyarrow as pa

from detector.flows.addresses import addresses_of
from detector.flows.batch import LATEST_TIME_US, FlowBatch


class Wanted(Protocol):
    """Some addresses and names."""

    @property
    def key_prefixes(self) -> list[str] | None:
        """Each of their keys in the contacts begins with one of these. None if any key may be theirs."""

    def hold(self, addresses: np.ndarray) -> np.ndarray: ...

    def hold_names(self, names: np.ndarray) -> np.ndarray: ...


@dataclass(frozen=True)
class Found:
    """Flows of one sensor, in the order in which they came."""

    flows: FlowBatch
    names: np.ndarray
    """For each flow, the name that the detector gave its destination, or an empty `str`."""
    partition: int = 0
    """Of the flows topic."""

    def __len__(self) -> int:
        return len(self.flows)

    def __getitem__(self, rows: slice | np.ndarray) -> "Found":
        return Found(self.flows[rows], self.names[rows], self.partition)


@dataclass(frozen=True)
class Query:
    hosts: tuple[Wanted, ...] = ()
    """A flow must have an end or a name in each of them. Put the rarest first."""
    since_us: int = 0
    until_us: int = LATEST_TIME_US + 1
    written_since_ms: int = 0
    """By the time of its message on the flows topic."""

    def pick(self, found: Found) -> Found:
        headers = found.flows.headers
        is_wanted = (headers["time_us"] >= self.since_us) & (headers["time_us"] < self.until_us)
        for wanted in self.hosts:
            is_wanted &= involves(wanted, headers, found.names)
        return found[is_wanted]

    def askers(self, contacts: pa.Table) -> Counter[tuple[str, str]]:
        """Among the contacts of name records, how often each host asked for each of the names that are wanted."""
        names = contacts["name"].to_numpy()
        sources = contacts["src_ip"].to_pylist()
        is_named = np.zeros(len(names), bool)
        is_wanted = (contacts["last_us"].to_numpy() >= self.since_us) & (
            contacts["first_us"].to_numpy() < self.until_us
        )
        for wanted in self.hosts:
            is_held = wanted.hold_names(names)
            is_named |= is_held
            is_wanted &= is_held | wanted.hold(addresses_of(sources))
        counts = contacts["count"].to_pylist()
        askers = Counter[tuple[str, str]]()
        for row in np.flatnonzero(is_wanted & is_named).tolist():
            askers[sources[row], names[row]] += counts[row]
        return askers


def involves(wanted: Wanted, headers: np.ndarray, names: np.ndarray) -> np.ndarray:
    return wanted.hold(headers["src_ip"]) | wanted.hold(headers["dst_ip"]) | wanted.hold_names(names)
