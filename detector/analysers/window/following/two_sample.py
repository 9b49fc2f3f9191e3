"""A two-sample test, service by service: are recent flows measured as the sensor's first ones were?

For each service, feature and side, it asks how unlikely the share of recent flows beyond each of a few quantiles is,
and takes the largest answer (Berk and Jones, 1979). So it sees a few flows far out, and also a distribution that
collapses within its old range. Flows come in bursts, so the evidence is for one flow and does not grow with their
number. A change of meter moves several features the same way in most services, which no burst and no attack does.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import rel_entr

from detector.analysers.window.following.services import usual_ports
from detector.analysers.window.memory import Memory
from detector.flows.scaler import signed_log
from detector.flows.vocabulary import COLUMN, MEASUREMENTS, PORT
from detector.tuning import TUNING

_LEVELS = np.array([0.002, 0.05, 0.15, 0.25, 0.35])  # past the last, all flows beyond it would be too little evidence


@dataclass(frozen=True)
class ServiceQuantiles:
    """For each usual service, quantiles of each feature over its benign flows, as signed logarithms."""

    ports: np.ndarray
    low: np.ndarray
    """(len(ports), len(_LEVELS), len(MEASUREMENTS)). A level's share of the flows lies below; for the next, above."""
    high: np.ndarray

    @classmethod
    def fit(cls, benign: Memory) -> "ServiceQuantiles":
        flow_ports, values = _distinct_flows(benign)
        ports = usual_ports(flow_ports)
        quantiles = np.zeros((2, len(ports), len(_LEVELS), len(MEASUREMENTS)), np.float32)
        for place, port in enumerate(ports):
            quantiles[:, place] = np.quantile(np.nan_to_num(values[flow_ports == port]), [_LEVELS, 1 - _LEVELS], axis=0)
        return cls(ports, quantiles[0] - TUNING.quantile_margin, quantiles[1] + TUNING.quantile_margin)

    def departures_of(self, recent: Memory) -> "Departures":
        flow_ports, values = _distinct_flows(recent)
        levels = _LEVELS[:, None]
        evidence = np.full((len(self.ports), 2, len(MEASUREMENTS)), np.nan)
        for place, port in enumerate(self.ports):
            own = values[flow_ports == port][:, None]
            if len(own) >= TUNING.fewest_service_flows:
                beyond = np.maximum(np.mean([own < self.low[place], own > self.high[place]], axis=1), levels)
                surprise = rel_entr(beyond, levels) + rel_entr(1 - beyond, 1 - levels)
                evidence[place] = surprise.max(axis=1) * len(own) / (len(own) + TUNING.fewest_service_flows)
        return Departures(evidence)


@dataclass(frozen=True)
class Departures:
    evidence: np.ndarray
    """(services, 2, len(MEASUREMENTS)) nats a flow, that a feature fell and that it rose. NaN with too few flows."""

    def show_a_change(self) -> bool:
        leading = np.sort(self._in_most_services.max(axis=0))[-TUNING.moved_features :]
        return bool(leading.mean() >= TUNING.change_evidence)

    def breadth(self) -> np.ndarray:
        """For each measurement, the services in which it moved one way. 0 unless that is most of them."""
        return self.signature().sum(axis=0).max(axis=0, initial=0)

    def signature(self) -> np.ndarray:
        """Which feature moved which way in which service, among those that did so in most."""
        return (self.evidence >= TUNING.moved_evidence) & (self._in_most_services >= TUNING.moved_evidence)

    def are_free_of(self, signature: np.ndarray) -> bool:
        """Whether the features that a change had moved are back."""
        seen = signature & ~np.isnan(self.evidence)
        services = np.count_nonzero(seen.any(axis=(1, 2)))
        return bool(services >= TUNING.fewest_moved_services and self.evidence_of(seen) < TUNING.returned_evidence)

    def evidence_of(self, signature: np.ndarray) -> float:
        """Its mean over the features that a change had moved. NaN if their services have too few flows."""
        seen = signature & ~np.isnan(self.evidence)
        return float(self.evidence[seen].mean()) if seen.any() else np.nan

    @cached_property
    def _in_most_services(self) -> np.ndarray:
        """(2, len(MEASUREMENTS)): the evidence that enough of the services reach."""
        active = self.evidence[~np.isnan(self.evidence[:, 0, 0])]
        enough = max(TUNING.fewest_moved_services, int(np.ceil(TUNING.moved_services_share * len(active))))
        return np.sort(active, axis=0)[-enough] if len(active) >= enough else np.zeros(self.evidence.shape[1:])


def _distinct_flows(windows: Memory) -> tuple[np.ndarray, np.ndarray]:
    """Their ports, and their measurements as signed logarithms. Windows overlap, and each flow counts once."""
    _, firsts = np.unique(windows.flow_ids, return_index=True)
    flows = windows.values.reshape(-1, windows.values.shape[2])[firsts]
    return flows[:, COLUMN[PORT]], signed_log(flows[:, : len(MEASUREMENTS)])
