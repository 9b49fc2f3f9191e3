"""A home host that first reaches other home hosts on an administration port."""

import numpy as np

from detector.analysers.behaviour import peers
from detector.analysers.behaviour.assessment import Assessment
from detector.analysers.behaviour.conversation_table import connections
from detector.analysers.behaviour.conversations import ConversationRule
from detector.analysers.behaviour.habits import ADMINISTRATION_PORTS, Habits
from detector.analysers.behaviour.wording import counted
from detector.analysers.finding import LOW, MEDIUM
from detector.flows.batch import TCP
from detector.flows.home import PRIVATE_RANGES, Direction
from detector.state.tables import Table, chosen

_NAMES = {22: "SSH", 23: "Telnet", 135: "RPC", 139: "SMB", 445: "SMB", 3389: "RDP", 5900: "VNC"}
_SPREADING = 4  # new hosts within hours. A person's first day takes them to a file server, a printer and one more
_INSISTENT = 5  # connections to a single new host: a tool at work, rather than a look at a share
_FEWEST_BYTES = 200  # for each flow. A scanner's handshake sends less


class Lateral(ConversationRule):
    kind = "lateral"

    def severities(self, totals: np.ndarray, table: Table, habits: Habits) -> np.ndarray:
        severities = np.zeros(len(totals), int)
        if len(rows := _first_contacts(totals, habits)):
            is_spreading = _new_hosts(totals["src"][rows], table, habits) >= _SPREADING
            severities[rows] = np.where(is_spreading, MEDIUM, LOW * (connections(totals)[rows] >= _INSISTENT))
        return severities

    def assess(self, totals: np.ndarray, severity: int, table: Table, habits: Habits) -> Assessment:
        [record] = totals
        client, server = peers.ends(totals)
        name = _NAMES.get(int(record["dst_port"]), "WinRM")
        hosts = max(int(_new_hosts(totals["src"], table, habits)[0]), 1)
        used = counted(int(connections(totals)[0]), "connection")
        title = f"{client} reached {server} ({name}) for the first time, with {used}"
        if hosts > 1:
            title += f"; it is one of {hosts:,} new hosts that it reached on administration ports"
        return Assessment(title, severity, float(hosts), {"new_hosts": hosts})


def _first_contacts(totals: np.ndarray, habits: Habits) -> np.ndarray:
    """Rows. A host that many use so is a server, and domain members always talk to their controller."""
    rows = np.flatnonzero(np.isin(totals["dst_port"], ADMINISTRATION_PORTS) & (totals["protocol"] == TCP))
    totals = chosen(totals, rows)
    is_next_door = (totals["direction"] == Direction.OUTBOUND) & PRIVATE_RANGES.hold(totals["dst_ip"])
    is_inside = (totals["direction"] == Direction.INTERNAL) | is_next_door
    is_used = totals["bytes_out"] + totals["bytes_in"] >= _FEWEST_BYTES * connections(totals)
    is_server = habits.hosts.values(totals["dst"], "administrators") > peers.RARE
    is_server |= habits.hosts.values(totals["dst"], "serves_directory")
    is_answered = totals["failed"] < totals["flows"]
    return rows[is_inside & is_used & is_answered & ~is_server & peers.is_new_pair(totals, habits)]


def _new_hosts(sources: np.ndarray, table: Table, habits: Habits) -> np.ndarray:
    """For each source, over all conversations that are under way."""
    contacts = chosen(table.records, _first_contacts(table.records, habits))
    pairs = np.unique(np.stack([contacts["src"], contacts["dst"]], axis=1), axis=0)
    return np.searchsorted(pairs[:, 0], sources, "right") - np.searchsorted(pairs[:, 0], sources, "left")
