"""Hours of connected time to a rare peer. Push services do that too, so on an everyday port it stays low."""

import numpy as np

from detector.analysers.behaviour import peers
from detector.analysers.behaviour.assessment import Assessment
from detector.analysers.behaviour.conversations import ConversationRule
from detector.analysers.behaviour.habits import Habits
from detector.analysers.behaviour.wording import span
from detector.analysers.finding import LOW, MEDIUM, Figures
from detector.flows.batch import SECOND_US, TCP
from detector.state.tables import Table

_LONGEST_S = 8 * 3600  # a working day, after which a desktop sleeps
_IN_ALL_S = 20 * 3600  # for a program that connects again now and then. Desktops reach 13 hours
_FEW_CALLS = 20  # more than that is a beacon's business, or a browser's parallel connections


class LongConnection(ConversationRule):
    kind = "long-connection"

    def severities(self, totals: np.ndarray, table: Table, habits: Habits) -> np.ndarray:
        is_resumed = (_connected_s(totals) >= _IN_ALL_S) & (totals["calls"] <= _FEW_CALLS)
        is_long = (totals["longest_s"] >= _LONGEST_S) | is_resumed
        is_outbound = peers.is_outside(totals)
        is_rare = peers.clients(totals, habits) <= peers.RARE
        is_odd_port = ~np.isin(totals["dst_port"], peers.EVERYDAY_PORTS)
        return np.where(is_odd_port, MEDIUM, LOW) * (is_long & is_outbound & is_rare & (totals["protocol"] == TCP))

    def assess(self, totals: np.ndarray, severity: int, table: Table, habits: Habits) -> Assessment:
        client, server = peers.ends(totals)
        connected_s = float(_connected_s(totals)[0])
        title = f"{client} stayed connected to {server} for {span(connected_s)}; {peers.standing(totals, habits)}"
        evidence: Figures = {
            "connected_s": round(connected_s),
            "longest_s": round(totals["longest_s"][0]),
        }
        return Assessment(title, severity, round(connected_s / _LONGEST_S, 3), evidence)


def _connected_s(totals: np.ndarray) -> np.ndarray:
    """Connections that ran side by side cannot add up to more than the time that passed."""
    passed_s = (totals["last_us"] - totals["first_us"]) / SECOND_US + totals["longest_s"]
    return np.clip(totals["connected_s"], totals["longest_s"], passed_s)
