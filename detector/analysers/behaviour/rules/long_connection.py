"""Hours of connected time to a rare peer. Push and chat services do that too, so it takes more to reach the queue."""

from typing import Any

import numpy as np

from detector.analysers.behaviour.engine import peers
from detector.analysers.behaviour.engine.conversation_rule import CONVERSATION, ConversationRule, connections
from detector.analysers.behaviour.engine.habits import SLOT_US
from detector.analysers.behaviour.engine.rule import Setting, Signature
from detector.analysers.behaviour.engine.signals import Signals, by_scale
from detector.analysers.behaviour.engine.table_rule import Lined
from detector.analysers.behaviour.wording import span
from detector.flows.batch import SECOND_US, TCP

_IN_ALL = 2.5  # times as long, for a program that connects again now and then. Desktops reach 13 hours in a day
_FEW_CONNECTIONS = 20  # more than that is a beacon's business, or a browser's parallel connections


class LongConnection(ConversationRule):
    kind = "long-connection"
    signature = Signature(9_100_015, "Long connection to a rare peer", technique=("T1572", "Protocol_Tunneling"))
    advice = "Chat, push and remote-support programs stay connected by design. Which program holds this connection?"
    tunable = (Setting("hours", 8, "In one connection"),)  # a working day, after which a desktop sleeps
    fields = (*CONVERSATION, ("connected_s", "<f8"), ("longest_s", "<f8"))

    def is_relevant(self, seen: np.ndarray) -> np.ndarray:
        return peers.is_outside(seen, self.habits)

    def is_notable(self, seen: np.ndarray) -> np.ndarray:
        return _lasted_s(seen) * _FEW_CONNECTIONS >= self._long_s

    def is_urgent(self, flows: np.ndarray) -> np.ndarray:
        """The flow, or the few pieces, with which a connection becomes long."""
        return (_lasted_s(flows) >= self._long_s) & (flows["age_s"] < self._long_s + SLOT_US / SECOND_US)

    def count(self, totals: np.ndarray, lined: Lined) -> None:
        super().count(totals, lined)
        totals["connected_s"] += lined.groups.sums(lined["duration_s"] * ~lined["is_failed"])
        totals["longest_s"] = np.maximum(
            totals["longest_s"], np.maximum.reduceat(_lasted_s(lined), lined.groups.firsts)
        )

    def is_candidate(self, totals: np.ndarray) -> np.ndarray:
        return _length_s(totals) >= self._long_s

    def signals(self, totals: np.ndarray) -> Signals:
        is_odd_port = peers.is_odd_port(totals)
        return {
            "It stayed connected for hours": by_scale(_length_s(totals) / self._long_s, {1: 1, 3: 1.3, 20: 2}),
            "The port is no everyday one": 2.0 * is_odd_port,
            "It reached the peer by name, as chat programs do": -1.0 * (is_odd_port & (totals["name"] != 0)),
            "It is not TCP, and so most likely a VPN": -4.0 * (totals["protocol"] != TCP),
            "Many of your hosts use this peer": -4 * peers.commonness(totals, self.habits),
        }

    def describe(self, totals: np.ndarray) -> dict[str, Any]:
        client, server = self.ends(totals)
        connected_s = float(_connected_s(totals)[0])
        standing = peers.standing(totals, self.habits)
        return {
            "title": f"{client} stayed connected to {server} for {span(connected_s)}; {standing}",
            "evidence": {"connected_s": round(connected_s), "longest_s": round(totals["longest_s"][0])},
            "is_lasting": True,
        }

    @property
    def _long_s(self) -> float:
        return self.tuned["hours"] * 3600


def _lasted_s(seen: np.ndarray | Lined) -> np.ndarray:
    return (seen["age_s"] + seen["duration_s"]) * ~seen["is_failed"]


def _length_s(totals: np.ndarray) -> np.ndarray:
    """Of its longest connection, or of one that would count as much as its few together."""
    return np.maximum(totals["longest_s"], _connected_s(totals) / _IN_ALL * (connections(totals) <= _FEW_CONNECTIONS))


def _connected_s(totals: np.ndarray) -> np.ndarray:
    """Connections that ran side by side cannot add up to more than the time that passed."""
    passed_s = (totals["last_us"] - totals["first_us"]) / SECOND_US + totals["longest_s"]
    return np.clip(totals["connected_s"], totals["longest_s"], passed_s)
