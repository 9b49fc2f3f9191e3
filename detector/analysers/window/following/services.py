"""A second view of the traffic: its services, told apart by destination port.

An attack crowds one service or sprays many, so it changes the mix of services. A change in how flows are measured
leaves the mix alone, and moves the same features in most services. Neither of the window detector's scores reads ports.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from detector.analysers.window.memory import Memory
from detector.flows.vocabulary import COLUMN, PORT
from detector.state.sections import Plain
from detector.tuning import TUNING
from detector.windows.table import WINDOW, Windows, members

_FIRST_HIGH_PORT = 1024
_PORTS = 65_536
_DNS_PORT = 53
_NEIGHBOURS = 4  # windows whose mixes are also judged together, since one host's window says little about the network


@dataclass(frozen=True)
class ServiceMix:
    """The largest share of a benign window that each usual service takes, and that all other low and high ports do."""

    ports: np.ndarray
    limits: np.ndarray
    """(2, len(ports) + 2): for one window, and for a few neighbouring ones together."""
    splits_others: bool = True
    """Whether other low ports are told from other high ones."""

    @classmethod
    def fit(cls, benign: Memory, quantile: float = TUNING.usual_mix_quantile) -> "ServiceMix":
        ports = usual_ports(benign.ports().ravel())
        shares = cls(ports, np.zeros(0)).shares(benign.ports())
        limits = np.quantile([shares, _with_neighbours(shares)], quantile, axis=1)
        limits += TUNING.usual_mix_margin
        lookups = np.flatnonzero(ports == _DNS_PORT)
        limits[:, lookups] = np.maximum(limits[:, lookups], np.array(TUNING.usual_dns_shares)[:, None])
        return cls(ports, limits)

    @classmethod
    def load(cls, stored: Plain) -> "ServiceMix":
        return cls(stored["ports"], stored["limits"], stored["splits_others"])

    def save(self) -> Plain:
        return {"ports": self.ports, "limits": self.limits, "splits_others": self.splits_others}

    def classes(self, flow_ports: np.ndarray) -> np.ndarray:
        """Each flow's place among the usual services, other low ports and other high ones. No port counts as low."""
        return self._class_of_port[np.nan_to_num(flow_ports).clip(0, _PORTS - 1).astype(np.int32)]

    def shares(self, window_ports: np.ndarray) -> np.ndarray:
        """(n, classes), of windows given as their flows' ports (n, WINDOW)."""
        classes = len(self.ports) + 2
        cells = self.classes(window_ports) + classes * np.arange(len(window_ports))[:, None]
        return np.bincount(cells.ravel(), minlength=classes * len(window_ports)).reshape(-1, classes) / WINDOW

    def is_usual(self, window_ports: np.ndarray) -> np.ndarray:
        return np.all(self.shares(window_ports) <= self.limits[0], axis=1)

    def is_usual_together(self, windows: Memory) -> bool:
        return bool(len(windows)) and bool((self.shares(windows.ports()).mean(axis=0) <= self.limits[1]).all())

    @cached_property
    def with_others_together(self) -> "ServiceMix":
        return replace(self, splits_others=False)

    @cached_property
    def _class_of_port(self) -> np.ndarray:
        table = np.full(_PORTS, len(self.ports) + self.splits_others, np.uint8)
        table[:_FIRST_HIGH_PORT] = len(self.ports)
        table[self.ports.clip(max=_PORTS - 1)] = np.arange(len(self.ports))
        return table


def ports_of(windows: Windows, chosen: np.ndarray) -> np.ndarray:
    return windows.flows.values[members(windows.spans[chosen]), COLUMN[PORT]]


def usual_ports(flow_ports: np.ndarray) -> np.ndarray:
    ports, flows = np.unique(flow_ports[flow_ports >= 0], return_counts=True)
    return ports[flows >= TUNING.usual_service_share * len(flow_ports)].astype(np.int64)


def _with_neighbours(shares: np.ndarray) -> np.ndarray:
    return np.mean([np.roll(shares, step, axis=0) for step in range(_NEIGHBOURS)], axis=0)
