"""What the network's habits say about the far end of some sightings or conversations. Each grade runs from 0 to 1."""

import numpy as np

from detector.analysers.behaviour.engine.habits import EVERYONE, SLOT_US, Habits, answer_keys, pair_keys
from detector.analysers.behaviour.engine.services import EVERYDAY, PUBLIC_RESOLVERS, is_to_proxy
from detector.analysers.behaviour.engine.signals import by_scale, by_share
from detector.analysers.behaviour.wording import counted
from detector.flows.batch import DAY_US, HOUR_US, TCP
from detector.flows.home import Direction
from detector.state.tables import count_alike

_BY_CLIENTS: dict[float, float] = {3: 0, 10: 1}  # an infection begins on a few hosts, and software is on most
_BY_SHARE = {0.35: 0.0, 0.7: 1.0}  # of the network's hosts
_FEWEST_FOR_A_SHARE = 4  # clients
_SHARE_COUNTS = 0.6  # for a small network, all of whose hosts may well be infected
_BY_WATCHED_US: dict[float, float] = {4 * HOUR_US: 0, DAY_US: 1}  # by then each host has shown its daily peers
_STAYS_NEW_US = 7 * DAY_US
_LOOKUP_PORTS = (53, -1)  # there the name is what was asked about, and not the server's


def commonness(records: np.ndarray, habits: Habits, field: str = "peer", suspects: np.ndarray | int = 0) -> np.ndarray:
    """Hosts that took up a new peer together are no habit, unless most of the network did. Nor are other `suspects`."""
    clients = habits.peers.values(records[field], "daily_clients")
    share = by_share(clients / max(habits.peers.values(EVERYONE, "daily_clients")[0], 1), _BY_SHARE)
    by_number = by_scale(clients - suspects, _BY_CLIENTS) * np.where(newness(records, habits, field) > 0, share, 1)
    return np.maximum(by_number, _SHARE_COUNTS * share * (clients >= _FEWEST_FOR_A_SHARE))


def newness(records: np.ndarray, habits: Habits, field: str = "peer") -> np.ndarray:
    """It was first seen lately, and the longer the network had been watched by then, the more that says."""
    first_us = habits.peers.values(records[field], "first_us")
    since_us: np.ndarray | int = habits.since_us or 0
    if "name" in (records.dtype.names or ()):  # a log of names may have been added long after the flows'
        since_us = np.where(records["name"], habits.named_since_us or first_us, since_us)
    return by_scale(first_us - since_us, _BY_WATCHED_US) * (first_us > records["clock_us"] - _STAYS_NEW_US)


def is_proxied(records: np.ndarray, habits: Habits) -> np.ndarray:
    """Whether each one's server is a proxy of ours, so that only a name tells its peer."""
    is_internal = records["direction"] == Direction.INTERNAL
    return is_to_proxy(records) | (is_internal & habits.peers.values(records["dst"], "is_proxy"))


def involves_resolver(records: np.ndarray, habits: Habits) -> np.ndarray:
    """Whether either host is a name resolver, as far as is known. Any server of ours may be one."""
    is_known = habits.peers.values(records["src"], "is_resolver") | habits.peers.values(records["dst"], "is_resolver")
    return is_known | (records["direction"] & Direction.INBOUND > 0) | PUBLIC_RESOLVERS.hold(records["dst_ip"])


def is_outside(records: np.ndarray, habits: Habits) -> np.ndarray:
    """Whether each one's peer is not ours."""
    is_far = records["direction"] & Direction.INBOUND == 0
    is_named = records["name"] != 0
    return is_far | (is_named & is_proxied(records, habits)) if is_named.any() else is_far


def is_only_claimed(totals: np.ndarray, habits: Habits) -> np.ndarray:
    """Whether no DNS answer bears out each conversation's name. Implants put a famous one into their requests."""
    is_direct = (totals["direction"] & Direction.INBOUND == 0) & ~np.isin(totals["dst_port"], _LOOKUP_PORTS)
    is_claim = is_direct & (totals["name"] != 0) & (totals["server_changes"] == 0) & habits.knows_answers
    if is_claim.any():
        is_claim &= habits.pairs.find(answer_keys(totals["name"], totals["dst_ip"])) < 0
    return is_claim


def is_odd_port(records: np.ndarray) -> np.ndarray:
    """Of a server outside. At home, every application has a port of its own."""
    return ~EVERYDAY.hold(records) & (records["dst_port"] > 0) & (records["direction"] & Direction.INBOUND == 0)


def is_not_tls(seen: np.ndarray, habits: Habits) -> np.ndarray:
    """Which sightings exchanged data on port 443 without TLS, on a sensor that would have said so."""
    has_data = (seen["bytes_out"] > 0) & (seen["bytes_in"] > 0) & ~seen["is_later_piece"]
    return has_data & (seen["dst_port"] == 443) & (seen["protocol"] == TCP) & ~seen["is_tls"] & habits.knows_tls


def is_new_pair(totals: np.ndarray, habits: Habits, is_administration: bool = False) -> np.ndarray:
    """Whether the two first met in this conversation or just before it."""
    keys = pair_keys(totals["src"], totals["dst" if is_administration else "peer"], is_administration)
    return habits.pairs.values(keys, "first_us") >= totals["opened_us"] - SLOT_US


def is_return(seen: np.ndarray, habits: Habits) -> np.ndarray:
    """Whether each sighting's client has been to that address or name before this round, or twice in it."""
    is_known = np.zeros(len(seen), bool)
    for field in ("dst", "name") if seen["name"].any() else ("dst",):
        keys = pair_keys(seen["src"], seen[field])
        is_earlier = habits.pairs.values(keys, "first_us") < seen["clock_us"]
        is_known |= (is_earlier | (count_alike(keys) > 1)) & (seen[field] != 0)
    return is_known


def standing(totals: np.ndarray, habits: Habits) -> str:
    """Of one conversation's peer, for a title."""
    others = int(habits.peers.values(totals["peer"], "clients")[0]) - 1
    words = "no other host uses it" if others < 1 else f"it is known to {counted(others, 'other host')}"
    if others >= 1 and is_only_claimed(totals, habits)[0]:
        return "other hosts use that name, but no lookup of it gave this address"
    return words + (", and it is new to this network" if newness(totals, habits)[0] == 1 else "")
