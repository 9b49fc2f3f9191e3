"""What a network has been seen to do over the last weeks: who talks to whom, since when, and how much."""

import zlib
from typing import NamedTuple

import numpy as np

from detector.analysers.behaviour.engine.limits import Losses
from detector.analysers.behaviour.engine.services import ADMINISTRATION, DIRECTORY
from detector.analysers.behaviour.engine.sightings import Traffic, network_digests
from detector.flows.addresses import addresses_of, format_address
from detector.flows.batch import DAY_US, MINUTE_US
from detector.flows.digests import address_digests, digest
from detector.flows.home import Direction, Home
from detector.names.batch import Event, NameBatch
from detector.names.text import name_digests
from detector.state.sections import Plain
from detector.state.tables import Groups, Table, best_within

SLOT_US = 10 * MINUTE_US
"""Load is counted in these, and rounds fall between them."""
EVERYONE = np.array([1], np.uint64)
"""A peer that each home host counts as using, so that its clients are the size of the network."""
_REMEMBERED_US = 30 * DAY_US  # longer than most holidays
_MOST_PAIRS = 1_500_000  # 36 MB: 150 peers and their neighbourhoods for each of 5,000 hosts
_MOST_PEERS = 400_000
_MOST_UNUSED_ANSWERS = 1000  # in a round, for names that no flow has had yet. So a flood of them takes little room
_MOST_ALERTED = 10_000
_ALERT_HOLDS_US = DAY_US
_DAILY_FADE = 0.9  # so a habit that has stopped counts for half after a week
_A_RESOLVERS_VARIETY = 8  # names or servers in one round
CONTENT_BYTES = 1000  # more than a banner or a refusal

_SEEN = [("key", "<u8"), ("first_us", "<i8"), ("last_us", "<i8")]
PAIR = np.dtype(_SEEN)
PEER = np.dtype(
    [
        *_SEEN,
        ("clients", "<i4"),  # home hosts that have connected to it
        ("clients_today", "<i4"),
        ("daily_clients", "<i4"),  # the most on one day, so a host that changes its address is not a crowd
        ("names", "<i4"),  # of a registered domain: those that have been connected to
        ("administrators", "<i4"),  # those that were answered on an administration port
        ("serves_directory", "?"),
        ("is_proxy", "?"),
        ("is_resolver", "?"),  # it is asked about many names, or asks many servers
        ("slot", "<i8"),  # the latest in which it was connected to
        ("slot_flows", "<i8"),
        ("busiest_slot_flows", "<f8"),  # of the earlier slots
        ("largest_upload", "<f8"),  # in bytes, of the conversations that it began and that have ended
    ]
)


class Alerted(NamedTuple):
    clock_us: int
    severity: int
    signature: str


def pair_keys(clients: np.ndarray, peers: np.ndarray, is_administration: bool = False) -> np.ndarray:
    """Administration is a relation of its own: to have fetched a host's web page does not make a login usual."""
    return digest(clients, peers, np.full(len(peers), is_administration))


def answer_keys(names: np.ndarray, addresses: np.ndarray) -> np.ndarray:
    """A name and the small network of an address, as a pair that a DNS answer has shown."""
    return pair_keys(names, network_digests(addresses))


def port_keys(records: np.ndarray, is_failed: np.ndarray | bool) -> np.ndarray:
    """A port as a peer, whose clients are the hosts that fail on it, or those that get content from it."""
    return digest(records["dst_port"], records["protocol"], np.broadcast_to(is_failed, len(records)) + 2)


class Habits:
    """All times are readings of the event clock."""

    def __init__(self, losses: Losses) -> None:
        self.pairs = Table(PAIR)
        self.peers = Table(PEER)
        """Addresses, names, neighbourhoods and ports."""
        self.since_us: int | None = None
        self.named_since_us: int | None = None
        """When a flow first had a name."""
        self.knows_tls = False
        """The sensor says which flows are TLS."""
        self.knows_answers = False
        """The sensor says which addresses a name has."""
        self._day = 0
        self._alerted: dict[str, Alerted] = {}
        self._losses = losses

    def watched_us(self, clock_us: int) -> int:
        return 0 if self.since_us is None else clock_us - self.since_us

    def learn(self, traffic: Traffic, home: Home) -> None:
        """From one round, which lies within an hour."""
        seen = traffic.flows
        clocks_us = np.append(seen["clock_us"], traffic.records.clocks_us)
        if not len(clocks_us):
            return
        clock_us = int(clocks_us.max())
        if self.since_us is None:
            self.since_us = int(clocks_us.min())
        self._begin_day(clock_us)
        if len(seen):
            self._learn_flows(seen, clock_us)
        if len(traffic.records):
            self._learn_records(traffic.records.batch, home, clock_us)
        for table, most, what in ((self.pairs, _MOST_PAIRS, "pairs of hosts"), (self.peers, _MOST_PEERS, "peers")):
            if (before := len(table)) > most:
                known_us = table.records["last_us"] - table.records["first_us"]  # so that strangers evict strangers
                table.keep(best_within(table.records["last_us"] + known_us, most))
                self._losses.add(before - len(table), f"little-used {what} were forgotten, over the limit of {most:,}")

    def learn_clients(self, clients: np.ndarray, peers: np.ndarray, clock_us: int) -> None:
        """Each client counts once for a peer, on however many ports."""
        groups = Groups.by(pair_keys(clients, peers))
        rows, is_new = self.pairs.rows_for(groups.keys)
        pairs = self.pairs.records
        is_first_today = is_new | (pairs["last_us"][rows] // DAY_US != clock_us // DAY_US)
        pairs["first_us"][rows[is_new]] = clock_us
        pairs["last_us"][rows] = clock_us
        if not is_first_today.any():
            return
        keys, places = np.unique(peers[groups.first_rows[is_first_today]], return_inverse=True)
        rows = self.touch(keys, clock_us)
        known = self.peers.records
        known["clients"][rows] += np.bincount(places[is_new[is_first_today]], minlength=len(keys))
        known["clients_today"][rows] += np.bincount(places)
        known["daily_clients"][rows] = np.maximum(known["daily_clients"][rows], known["clients_today"][rows])

    def touch(self, peers: np.ndarray, clock_us: int) -> np.ndarray:
        """The rows in `peers` of these sorted, different keys, which have just been seen."""
        return _touch(self.peers, peers, clock_us)[0]

    def alert_on(self, host: str, clock_us: int) -> Alerted | None:
        """The most severe signature that has lately matched on a home host."""
        alert = self._alerted.get(host)
        return alert if alert and clock_us < alert.clock_us + _ALERT_HOLDS_US else None

    def save(self) -> Plain:
        tables = {"pairs": self.pairs.records, "peers": self.peers.records}
        alerted = [(host, *alert) for host, alert in self._alerted.items()]
        times = {"since_us": self.since_us, "named_since_us": self.named_since_us, "day": self._day}
        return tables | times | {"knows_tls": self.knows_tls, "knows_answers": self.knows_answers, "alerted": alerted}

    def load(self, stored: Plain) -> None:
        self.pairs.load(stored["pairs"])
        self.peers.load(stored["peers"])
        self.since_us = stored["since_us"]
        self.named_since_us = stored.get("named_since_us")
        self.knows_tls = stored["knows_tls"]
        self.knows_answers = stored.get("knows_answers", False)
        self._day = stored["day"]
        self._alerted = {host: Alerted(*alert) for host, *alert in stored["alerted"]}

    def _learn_flows(self, seen: np.ndarray, clock_us: int) -> None:
        self.knows_tls = self.knows_tls or bool(seen["is_tls"].any())
        is_own = seen["direction"] != Direction.INBOUND
        own = np.flatnonzero(is_own)
        own = own[Groups.by(digest(seen["src"][own], seen["dst"][own], seen["name"][own])).first_rows]
        telling = np.flatnonzero(is_own & (seen["is_failed"] | (seen["bytes_in"] >= CONTENT_BYTES)))
        peers = [seen[name][own] for name in ("dst", "peer", "neighbourhood")]
        peers += [EVERYONE.repeat(len(own)), port_keys(seen, seen["is_failed"])[telling]]
        if len(named := own[seen["name"][own] != 0]):
            self.named_since_us = self.named_since_us or clock_us
            domains = seen["neighbourhood"][named]
            keys, firsts = np.unique(pair_keys(seen["name"][named], domains), return_index=True)
            self._add("names", domains[firsts[_touch(self.pairs, keys, clock_us)[1]]], clock_us)
        self.learn_clients(seen["src"][np.concatenate([own, own, own, own, telling])], np.concatenate(peers), clock_us)

        if len(asking := np.flatnonzero(is_own & (seen["dst_port"] == 53))):
            self._mark("is_resolver", _with_many(seen["src"][asking], seen["dst"][asking]), clock_us)
        is_answered = is_own & ~seen["is_failed"]
        if len(rows := np.flatnonzero(is_answered & ADMINISTRATION.hold(seen))):
            keys, firsts = np.unique(pair_keys(seen["src"][rows], seen["dst"][rows], True), return_index=True)
            _, is_new = _touch(self.pairs, keys, clock_us)
            self._add("administrators", seen["dst"][rows[firsts[is_new]]], clock_us)
        self._mark(
            "serves_directory", seen["dst"][is_answered & DIRECTORY.hold(seen) & (seen["bytes_in"] > 0)], clock_us
        )

    def _learn_records(self, batch: NameBatch, home: Home, clock_us: int) -> None:
        self._mark("is_proxy", address_digests(batch.headers["dst_ip"][batch.details["is_proxied"] > 0]), clock_us)
        is_lookup = batch.are(Event.DNS)
        names = np.fromiter(map(zlib.crc32, map(str.encode, batch.names[is_lookup])), np.uint64)
        clients, servers = (address_digests(batch.headers[side][is_lookup]) for side in ("src_ip", "dst_ip"))
        self._mark("is_resolver", np.append(_with_many(servers, names), _with_many(clients, servers)), clock_us)
        self._learn_answers(batch, clock_us)
        alerts = batch[batch.are(Event.ALERT)]
        if not len(alerts):
            return
        is_inbound = home.directions(alerts.headers) == Direction.INBOUND
        hosts = map(format_address, np.where(is_inbound, alerts.headers["dst_ip"], alerts.headers["src_ip"]).tolist())
        for host, severity, signature in zip(hosts, alerts.details["severity"].tolist(), alerts.texts, strict=True):
            known = self.alert_on(host, clock_us)
            if severity and (not known or severity <= known.severity):
                self._alerted.pop(host, None)
                self._alerted[host] = Alerted(clock_us, severity, signature)
            if len(self._alerted) > _MOST_ALERTED:
                del self._alerted[next(iter(self._alerted))]
                self._losses.add(1, f"hosts' signature alerts were forgotten, over the limit of {_MOST_ALERTED:,}")

    def _learn_answers(self, batch: NameBatch, clock_us: int) -> None:
        rows, answers = batch.answers()
        if not len(rows):
            return
        self.knows_answers = True
        names = name_digests(batch.names[rows])
        keys, firsts = np.unique(answer_keys(names, addresses_of(answers)), return_index=True)
        is_kept = self.peers.find(names[firsts]) >= 0
        is_kept[np.flatnonzero(~is_kept)[:_MOST_UNUSED_ANSWERS]] = True
        _touch(self.pairs, keys[is_kept], clock_us)

    def _add(self, field: str, peers: np.ndarray, clock_us: int) -> None:
        if len(peers):
            keys, counts = np.unique(peers, return_counts=True)
            rows = self.touch(keys, clock_us)
            self.peers.records[field][rows] += counts

    def _mark(self, field: str, hosts: np.ndarray, clock_us: int) -> None:
        if len(hosts):
            rows = self.touch(np.unique(hosts), clock_us)
            self.peers.records[field][rows] = True

    def _begin_day(self, clock_us: int) -> None:
        days = clock_us // DAY_US - self._day
        if days <= 0:
            return
        self._day += days
        self.peers.records["clients_today"] = 0
        for name in ("busiest_slot_flows", "largest_upload"):
            self.peers.records[name] *= _DAILY_FADE**days
        for table in (self.pairs, self.peers):
            table.keep(table.records["last_us"] > clock_us - _REMEMBERED_US)


def _touch(table: Table, keys: np.ndarray, clock_us: int) -> tuple[np.ndarray, np.ndarray]:
    rows, is_new = table.rows_for(keys)
    table.records["first_us"][rows[is_new]] = clock_us
    table.records["last_us"][rows] = clock_us
    return rows, is_new


def _with_many(hosts: np.ndarray, others: np.ndarray) -> np.ndarray:
    """The hosts that stand beside many different others."""
    _, firsts = np.unique(digest(hosts, others), return_index=True)
    found, counts = np.unique(hosts[firsts], return_counts=True)
    return found[counts >= _A_RESOLVERS_VARIETY]
