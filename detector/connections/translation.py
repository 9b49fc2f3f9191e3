"""Undoes NAT. A router or a gateway names one connection by the private address here, and by its own address there."""

import numpy as np

from detector.connections.account import Account
from detector.flows.digests import address_digests, connection_digests, digest, socket_digests, unordered_digest
from detector.flows.home import PRIVATE_RANGES
from detector.state.tables import Groups

_FORWARDED = np.dtype([("key", "<u8"), ("period", "<i8")])
_REMEMBERED_PERIODS = 4  # a record waits for up to three, and looks one back


def translation_keys(headers: np.ndarray) -> np.ndarray:
    """The same for records that may belong together, whatever a router made of their addresses."""
    is_internal = PRIVATE_RANGES.hold(headers["src_ip"]) & PRIVATE_RANGES.hold(headers["dst_ip"])
    by_ports = unordered_digest(headers["src_port"], headers["dst_port"], headers["protocol"])
    return np.where(is_internal, connection_digests(headers), by_ports)


def translate(headers: np.ndarray, conversations: np.ndarray, clusters: np.ndarray, account: Account) -> np.ndarray:
    """Puts private addresses back, in place. Returns `conversations`, with those that proved to be one numbered alike.

    Two are one if they share the outside peer and both ports, one has a private address where the other has a public
    one, and there is no third like them. A scan or a flood has many.
    """
    is_public = {side: ~PRIVATE_RANGES.hold(headers[f"{side}_ip"]) for side in ("src", "dst")}
    if not (is_public["src"] & is_public["dst"] & (headers["is_one_way"] > 0)).any():
        return conversations
    _, openers = np.unique(conversations, return_index=True)
    # Either public end may be the peer, so a conversation has up to two views.
    views = []
    for near, far in (("src", "dst"), ("dst", "src")):
        rows = openers[is_public[far][openers] & (headers["is_one_way"][openers] > 0)]
        keys = digest(clusters[rows], socket_digests(headers, far)[rows], headers[f"{near}_port"][rows])
        views.append((keys, conversations[rows], headers[f"{near}_ip"][rows], is_public[near][rows]))
    keys, owners, addresses, is_outside = map(np.concatenate, zip(*views, strict=True))
    groups = Groups.by(keys)
    one = groups.order[groups.firsts[groups.sizes == 2]]
    other = groups.order[groups.lasts[groups.sizes == 2]]
    is_pair = is_outside[one] != is_outside[other]
    outside = np.where(is_outside[one], one, other)[is_pair]
    inside = np.where(is_outside[one], other, one)[is_pair]
    _, once = np.unique(owners[outside], return_index=True)
    outside = outside[once]
    inside = inside[once]

    pairs = np.full(len(openers), -1)
    pairs[owners[outside]] = np.arange(len(outside))
    rows = np.flatnonzero(pairs[conversations] >= 0)
    own_pairs = pairs[conversations[rows]]
    for field in ("src_ip", "dst_ip"):
        is_near = headers[field][rows] == addresses[outside[own_pairs]]
        headers[field][rows[is_near]] = addresses[inside[own_pairs[is_near]]]
    headers["observer"][rows] ^= 1  # a router that reports a packet before and after NAT counts as two observers
    account.translated += len(rows)
    numbers = np.arange(len(openers))
    numbers[owners[outside]] = numbers[owners[inside]] = np.minimum(owners[outside], owners[inside])
    return numbers[conversations]


class Gateways:
    """A cloud's NAT gateway logs what it forwards, and then the same packets as its own, from another port."""

    def __init__(self) -> None:
        self.forwarded = np.zeros(0, _FORWARDED)
        """Which observer forwarded to which outside socket, and for which host, in the last few periods."""

    def own_legs(self, headers: np.ndarray, periods: np.ndarray, opened: np.ndarray, present: int) -> np.ndarray:
        """Which records are such doubles. `opened` is the period in which each one's conversation began."""
        is_forwarded = headers["is_forwarded"] > 0
        if not (is_forwarded.any() or len(self.forwarded)):
            return is_forwarded
        is_leaving = PRIVATE_RANGES.hold(headers["src_ip"])
        peers = np.where(is_leaving, socket_digests(headers, "dst"), socket_digests(headers, "src"))
        hosts = np.where(is_leaving, address_digests(headers["src_ip"]), address_digests(headers["dst_ip"]))
        to_peer = digest(peers, headers["protocol"], headers["observer"])
        for_host = digest(to_peer, hosts)
        added = np.zeros((2, is_forwarded.sum()), _FORWARDED)
        added["key"] = to_peer[is_forwarded], for_host[is_forwarded]
        added["period"] = periods[is_forwarded]
        forwarded = np.append(self.forwarded, added)
        known, places = np.unique(digest(forwarded["key"], forwarded["period"]), return_index=True)
        forwarded = forwarded[places]
        self.forwarded = forwarded[forwarded["period"] >= present - _REMEMBERED_PERIODS]

        def was_forwarded(keys: np.ndarray) -> np.ndarray:
            nearby = np.stack([digest(keys, opened + step) for step in (-1, 0, 1)])
            return (known[np.searchsorted(known, nearby).clip(max=len(known) - 1)] == nearby).any(axis=0)

        return was_forwarded(to_peer) & ~was_forwarded(for_host) & ~is_forwarded
