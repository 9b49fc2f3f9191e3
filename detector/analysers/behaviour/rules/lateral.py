"""A home host that first reaches other home hosts on an administration port."""

from typing import Any

import numpy as np

from detector.analysers.behaviour.engine import peers
from detector.analysers.behaviour.engine.conversation_rule import ConversationRule, connections
from detector.analysers.behaviour.engine.rule import Setting, Signature
from detector.analysers.behaviour.engine.services import ADMINISTRATION
from detector.analysers.behaviour.engine.signals import Signals, by_scale
from detector.analysers.behaviour.wording import counted
from detector.flows.batch import TCP
from detector.flows.home import PRIVATE_RANGES, Direction
from detector.state.tables import chosen

_NAMES = {22: "SSH", 23: "Telnet", 135: "RPC", 139: "SMB", 445: "SMB", 3389: "RDP", 5900: "VNC"}
_FEWEST_BYTES = 200  # for each connection. A scanner's handshake sends less
_A_SERVERS_ADMINISTRATORS = 3


class Lateral(ConversationRule):
    kind = "lateral"
    signature = Signature(9_100_017, "First use of an administration port", technique=("T1021", "Remote_Services"))
    advice = "Is this an administrator's machine or a deployment tool? If not, see which account logged in."
    # A person's first day takes them to a file server, a printer and one more.
    tunable = (Setting("hosts", 4, "New hosts within hours, for the queue"),)

    def is_relevant(self, seen: np.ndarray) -> np.ndarray:
        is_relevant = (
            ADMINISTRATION.hold(seen) & (seen["protocol"] == TCP) & (seen["direction"] & Direction.OUTBOUND > 0)
        )
        leaving = np.flatnonzero(is_relevant & (seen["direction"] == Direction.OUTBOUND))
        if len(leaving):
            is_relevant[leaving] = PRIVATE_RANGES.hold(seen["dst_ip"][leaving])  # next door, though not in --home
        return is_relevant

    def is_candidate(self, totals: np.ndarray) -> np.ndarray:
        """A first contact. A host that many use so is a server, and domain members always talk to their controller."""
        known = self.habits.peers
        is_used = totals["bytes_out"] + totals["bytes_in"] >= _FEWEST_BYTES * connections(totals)
        is_server = known.values(totals["dst"], "administrators") >= _A_SERVERS_ADMINISTRATORS
        is_server |= known.values(totals["dst"], "serves_directory")
        is_answered = totals["failed"] < totals["flows"]
        return is_used & is_answered & ~is_server & peers.is_new_pair(totals, self.habits, is_administration=True)

    def signals(self, totals: np.ndarray) -> Signals:
        spread = self._new_hosts(totals["src"]) / self.tuned["hosts"]
        return {
            "It reached several new hosts on administration ports": by_scale(spread, {0.5: 0, 0.8: 0.9, 1: 3, 5: 4.5}),
            # A look at a share takes one or two.
            "It connected again and again, as a tool does": by_scale(connections(totals), {2: 0, 5: 1}),
        }

    def describe(self, totals: np.ndarray) -> dict[str, Any]:
        client, server = self.ends(totals)
        name = _NAMES.get(int(totals["dst_port"][0]), "WinRM")
        hosts = max(int(self._new_hosts(totals["src"])[0]), 1)
        used = counted(int(connections(totals)[0]), "connection")
        title = f"{client} reached {server} ({name}) for the first time, with {used}"
        if hosts > 1:
            title += f"; it is one of {hosts:,} new hosts that it reached on administration ports"
        return {"title": title, "evidence": {"new_hosts": hosts}}

    def _new_hosts(self, sources: np.ndarray) -> np.ndarray:
        """For each source, over all conversations that are under way."""
        theirs = chosen(self.table.records, np.isin(self.table.records["src"], sources))
        contacts = chosen(theirs, self.is_candidate(theirs))
        clients = np.unique(np.stack([contacts["src"], contacts["dst"]], axis=1), axis=0)[:, 0]
        return np.searchsorted(clients, sources, "right") - np.searchsorted(clients, sources, "left")
