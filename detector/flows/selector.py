"""Says which flows a finding rests on, so that anyone can find them again in the input."""

from functools import lru_cache
from typing import Literal

import msgspec
import numpy as np

from detector.flows.addresses import addresses_of, parse_address
from detector.flows.batch import FlowBatch
from detector.flows.home import Direction, Home, is_chatter, is_failed
from detector.flows.networks import Networks
from detector.flows.outcomes import outcomes_of

_CONDITIONS = ("src_ip", "dst_ip", "dst_port", "protocol", "outcome", "direction", "name")


class Selector(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    """Between a finding's first and last flow, it holds every flow that meets the conditions that are set."""

    src_ip: str | None = None
    dst_ip: str | None = None
    dst_port: int | None = None
    protocol: int | None = None
    outcome: Literal["failed", "not failed"] | None = None
    direction: Literal["inbound"] | None = None
    without: Literal["chatter", "noise"] | None = None
    """Chatter is multicast and the like. Noise is that, and failed flows from outside."""
    home: list[str] = []
    name: str | None = None
    """The flow's peer has this name, or one below it."""
    dst_ips: list[str] | None = None
    """Any of these."""
    dst_network: str | None = None
    src_ips: list[str] | None = None
    excepting: list["Selector"] = []
    """It holds none of their flows."""

    def holds(self, flows: FlowBatch, names: np.ndarray | None = None) -> np.ndarray:
        """Without the flows' `names`, the other conditions decide alone."""
        found = self.has_hosts_and_port(flows.headers)
        if self.name and names is not None:
            found[found] = [f".{each}".endswith(f".{self.name}") for each in names[found]]
        rows = np.flatnonzero(found)
        found[rows] = self._meets_the_rest(flows[rows])
        for other in self.excepting:
            found[found] = ~other.holds(flows[found])
        return found

    def has_hosts_and_port(self, records: np.ndarray) -> np.ndarray:
        found = np.ones(len(records), bool)
        for name in ("src_ip", "dst_ip", "dst_port", "protocol"):
            if (wanted := getattr(self, name)) is not None:
                found &= records[name] == (parse_address(wanted) if isinstance(wanted, str) else wanted)
        if self.dst_ips:
            found &= np.isin(records["dst_ip"], addresses_of(self.dst_ips))
        if self.src_ips:
            found &= np.isin(records["src_ip"], addresses_of(self.src_ips))
        if self.dst_network:
            found &= _network(self.dst_network).hold(records["dst_ip"])
        return found

    def excludes(self, other: "Selector") -> bool:
        """Whether no flow can meet both."""
        if other in self.excepting or self in other.excepting:
            return True
        if self._servers and other._servers and self._servers.isdisjoint(other._servers):
            return True
        pairs = ((getattr(self, name), getattr(other, name)) for name in _CONDITIONS)
        return any(None not in pair and pair[0] != pair[1] for pair in pairs)

    def includes(self, other: "Selector") -> bool:
        """Whether every flow that meets `other` meets this too."""
        if self.without and (self.without, self.home) != (other.without, other.home):
            return False
        if self.dst_ips and not (other._servers and other._servers <= self._servers):
            return False
        if self.src_ips and other.src_ip not in self.src_ips:
            return False
        if self.dst_network not in (None, other.dst_network) or not all(map(other.excludes, self.excepting)):
            return False
        return all(getattr(self, name) in (None, getattr(other, name)) for name in _CONDITIONS)

    @property
    def _servers(self) -> set[str]:
        return {self.dst_ip} if self.dst_ip else set(self.dst_ips or ())

    def _meets_the_rest(self, flows: FlowBatch) -> np.ndarray:
        found = np.ones(len(flows), bool)
        if self.outcome:
            found &= is_failed(outcomes_of(flows)) == (self.outcome == "failed")
        if self.direction:
            found &= Home(self.home).directions(flows.headers) == Direction.INBOUND
        if self.without:
            found &= ~(Home(self.home).is_noise(flows) if self.without == "noise" else is_chatter(flows.headers))
        return found


@lru_cache(1024)
def _network(written: str) -> Networks:
    return Networks([written])
