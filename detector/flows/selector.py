"""Says which flows a finding rests on, so that anyone can find them again in the input."""

from typing import Literal

import msgspec
import numpy as np

from detector.flows.addresses import parse_address
from detector.flows.batch import FlowBatch
from detector.flows.home import Direction, Home, is_chatter, is_failed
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

    def holds(self, flows: FlowBatch, names: np.ndarray | None = None) -> np.ndarray:
        """Without the flows' `names`, the other conditions decide alone."""
        found = self.has_hosts_and_port(flows.headers)
        if self.name and names is not None:
            found[found] = [f".{each}".endswith(f".{self.name}") for each in names[found]]
        rows = np.flatnonzero(found)
        found[rows] = self._meets_the_rest(flows[rows])
        return found

    def has_hosts_and_port(self, records: np.ndarray) -> np.ndarray:
        found = np.ones(len(records), bool)
        for name in ("src_ip", "dst_ip", "dst_port", "protocol"):
            if (wanted := getattr(self, name)) is not None:
                found &= records[name] == (parse_address(wanted) if isinstance(wanted, str) else wanted)
        return found

    def excludes(self, other: "Selector") -> bool:
        """Whether no flow can meet both."""
        pairs = ((getattr(self, name), getattr(other, name)) for name in _CONDITIONS)
        return any(None not in pair and pair[0] != pair[1] for pair in pairs)

    def includes(self, other: "Selector") -> bool:
        """Whether every flow that meets `other` meets this too."""
        if self.without and (self.without, self.home) != (other.without, other.home):
            return False
        return all(getattr(self, name) in (None, getattr(other, name)) for name in _CONDITIONS)

    def _meets_the_rest(self, flows: FlowBatch) -> np.ndarray:
        found = np.ones(len(flows), bool)
        if self.outcome:
            found &= is_failed(outcomes_of(flows)) == (self.outcome == "failed")
        if self.direction:
            found &= Home(self.home).directions(flows.headers) == Direction.INBOUND
        if self.without:
            found &= ~(Home(self.home).is_noise(flows) if self.without == "noise" else is_chatter(flows.headers))
        return found
