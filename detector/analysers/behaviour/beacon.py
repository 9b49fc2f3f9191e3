"""One conversation that keeps coming back. Regular timing alone is no beacon: every machine is full of timers.

What sets an implant apart is that it calls more often and for longer than they do, to a peer that few hosts use.
"""

import numpy as np

from detector.analysers.behaviour import peers
from detector.analysers.behaviour.assessment import Assessment
from detector.analysers.behaviour.conversation_table import connections
from detector.analysers.behaviour.conversations import NOTHING, ConversationRule
from detector.analysers.behaviour.habits import Habits
from detector.analysers.behaviour.wording import span
from detector.analysers.finding import LOW, MEDIUM, Figures
from detector.flows.batch import SECOND_US, TCP, UDP
from detector.flows.home import Direction
from detector.state.tables import Table

_CALLS = 60
_MANY_CALLS = 200  # a five-minute timer gives about 100 in a working day. A peer that is new needs half as many
_SLOTS = 5  # most of an hour, which is longer than a page that polls stays open
_MANY_SLOTS = 12
_STEADY_SHARE = 0.65  # of the calls: between random gaps (1 in 3) and 50% jitter (7 in 8)
_MOSTLY = 0.9
_BURST_FLOWS = 2.5  # for each call. An implant may fetch its orders and then post its results
_COMMON = 10  # home hosts. A peer with so many is part of the furniture
_POLLING_PORTS = (25, 53, 110, 123, 137, 139, 143, 161, 993, 995)  # coming back or retrying is their whole job


class Beacon(ConversationRule):
    kind = "beacon"

    def severities(self, totals: np.ndarray, table: Table, habits: Habits) -> np.ndarray:
        severities = np.zeros(len(totals), int)
        rows = np.flatnonzero(connections(totals) >= _CALLS)
        totals = totals[rows]
        calls = totals["calls"]
        slots = totals["slots"]
        clients = peers.clients(totals, habits)
        is_odd_port = ~np.isin(totals["dst_port"], peers.EVERYDAY_PORTS)
        is_dead = _is_dead(totals) & (totals["protocol"] == TCP)  # much UDP expects no answer
        is_regular = _is_steady(totals) | is_dead
        many_calls = np.where(peers.is_new_peer(totals, habits), _MANY_CALLS // 2, _MANY_CALLS)

        is_persistent = is_regular & (calls >= many_calls) & (slots >= _MANY_SLOTS) & (is_dead | ~_is_bursty(totals))
        is_out_of_place = is_regular & is_odd_port & (calls >= _CALLS) & (slots >= _SLOTS)
        is_frequent = is_regular & (calls >= many_calls) & (slots >= _SLOTS)
        is_repetitive = is_odd_port & (connections(totals) >= _MANY_CALLS) & (calls >= _CALLS) & _is_same_size(totals)
        is_strong = is_persistent | is_out_of_place

        direction = totals["direction"]
        is_outbound = peers.is_outside(totals)
        is_possible = np.isin(totals["protocol"], (TCP, UDP)) & ~np.isin(totals["dst_port"], _POLLING_PORTS)
        cases = [
            (~is_possible, NOTHING),
            (is_outbound & is_strong & (clients <= peers.RARE), MEDIUM),
            (is_outbound & (is_strong | is_frequent | is_repetitive) & (clients < _COMMON), LOW),
            # Monitoring polls our servers all day, but a relay or a controller on one of them looks just the same.
            ((direction == Direction.INBOUND) & is_persistent, LOW),
            ((direction == Direction.INTERNAL) & is_persistent & (clients <= peers.RARE), LOW),
        ]
        severities[rows] = np.select([holds for holds, _ in cases], [severity for _, severity in cases], NOTHING)
        return severities

    def assess(self, totals: np.ndarray, severity: int, table: Table, habits: Habits) -> Assessment:
        [record] = totals
        client, server = peers.ends(totals)
        verb = "tried in vain to reach" if _is_dead(totals)[0] else "connected to"
        lasted = span((record["last_us"] - record["first_us"]) / SECOND_US)
        title = f"{client} {verb} {server} {connections(totals)[0]:,} times in {lasted}"
        evidence: Figures = {
            "calls": int(record["calls"]),
            "ten_minute_slots": int(record["slots"]),
            "steady_share": round(float(record["steady_calls"] / record["calls"]), 2),
            "same_size_share": round(float(record["same_size"] / record["flows"]), 2),
            "failed_share": round(float(record["failed"] / record["flows"]), 2),
        }
        if _is_steady(totals)[0]:
            evidence["gap_s"] = gap_s = round(float(record["steady_s"] / record["steady_calls"]), 1)
            title += f", {'in bursts ' if _is_bursty(totals)[0] else ''}about every {span(gap_s)}"
        elif _is_same_size(totals)[0] and record["bytes_out"]:
            title += f", sending about {record['bytes_out'] / record['flows']:,.0f} bytes each time"
        if record["direction"] != Direction.INBOUND:
            title += f"; {peers.standing(totals, habits)}"
        return Assessment(title, severity, round(float(record["calls"]) / _CALLS, 3), evidence)


def _is_steady(totals: np.ndarray) -> np.ndarray:
    return totals["steady_calls"] >= _STEADY_SHARE * totals["calls"]


def _is_bursty(totals: np.ndarray) -> np.ndarray:
    """A browser or a chat client opens several connections each time. An implant needs one."""
    return connections(totals) > _BURST_FLOWS * totals["calls"]


def _is_dead(totals: np.ndarray) -> np.ndarray:
    return totals["failed"] >= _MOSTLY * totals["flows"]


def _is_same_size(totals: np.ndarray) -> np.ndarray:
    return totals["same_size"] >= _STEADY_SHARE * totals["flows"]
