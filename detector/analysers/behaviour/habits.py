"""What a network has been seen to do over the last weeks: who talks to whom, since when, and how much."""

import numpy as np

from detector.flows.batch import DAY_US, MINUTE_US
from detector.flows.digests import digest
from detector.flows.home import Direction
from detector.state.sections import Plain
from detector.state.tables import Table, best_within, chosen

ADMINISTRATION_PORTS = (22, 23, 135, 139, 445, 3389, 5900, 5985, 5986)
SLOT_US = 10 * MINUTE_US
"""Persistence is counted in these, and habits are brought up to date after each."""
_DIRECTORY_PORTS = (88, 389, 636)  # Kerberos and LDAP
_REMEMBERED_US = 30 * DAY_US  # longer than most holidays
_MOST_PAIRS = 1_000_000  # 24 MB: 200 peers for each of 5,000 hosts
_MOST_HOSTS = 250_000
_DAILY_FADE = 0.9  # so a habit that has stopped counts for half after a week

_SEEN = [("key", "<u8"), ("first_us", "<i8"), ("last_us", "<i8")]
_PAIR = np.dtype(_SEEN)
_HOST = np.dtype(
    [
        *_SEEN,
        ("clients", "<i4"),  # home hosts that have connected to it
        ("administrators", "<i4"),  # those that were answered on an administration port
        ("serves_directory", "?"),
        ("slot", "<i8"),  # the latest in which it was connected to
        ("slot_flows", "<i8"),
        ("busiest_slot_flows", "<f8"),  # of the earlier slots
        ("largest_upload", "<f8"),  # in bytes, of the conversations that it began and that have ended
    ]
)


def pair_keys(records: np.ndarray) -> np.ndarray:
    """Administration is a relation of its own: to have fetched a host's web page does not make a login usual."""
    return digest(records["src"], records["dst"], np.isin(records["dst_port"], ADMINISTRATION_PORTS))


class Habits:
    """All times are readings of the event clock."""

    def __init__(self) -> None:
        self.pairs = Table(_PAIR)
        self.hosts = Table(_HOST)
        self.since_us: int | None = None

    def watched_us(self, clock_us: int) -> int:
        return 0 if self.since_us is None else clock_us - self.since_us

    def learn(self, seen: np.ndarray) -> None:
        """Who talks to whom, from sightings of one slot."""
        if self.since_us is None:
            self.since_us = int(seen["clock_us"][0])
        clock_us = int(seen["clock_us"][-1])
        is_administration = np.isin(seen["dst_port"], ADMINISTRATION_PORTS)
        own = chosen(seen, (seen["direction"] != Direction.INBOUND) & ~(is_administration & seen["is_failed"]))
        keys, firsts = np.unique(pair_keys(own), return_index=True)
        _, is_new = _touch(self.pairs, keys, clock_us)
        new_pairs = chosen(own, firsts[is_new])
        is_administration = np.isin(new_pairs["dst_port"], ADMINISTRATION_PORTS)
        self._add("clients", new_pairs["dst"], clock_us)
        self._add("administrators", new_pairs["dst"][is_administration], clock_us)
        serving = own["dst"][np.isin(own["dst_port"], _DIRECTORY_PORTS) & ~own["is_failed"] & (own["bytes_in"] > 0)]
        rows, _ = _touch(self.hosts, np.unique(serving), clock_us)
        self.hosts.records["serves_directory"][rows] = True
        self._forget(self.pairs, _MOST_PAIRS)
        self._forget(self.hosts, _MOST_HOSTS)

    def learn_load(self, destinations: np.ndarray, loads: np.ndarray, clock_us: int) -> None:
        """Of the ordinary flows of one slot."""
        keys, places = np.unique(destinations, return_inverse=True)
        rows, _ = _touch(self.hosts, keys, clock_us)
        hosts = self.hosts.records
        ended = rows[hosts["slot"][rows] != clock_us // SLOT_US]
        hosts["busiest_slot_flows"][ended] = np.maximum(hosts["busiest_slot_flows"][ended], hosts["slot_flows"][ended])
        hosts["slot_flows"][ended] = 0
        hosts["slot"][rows] = clock_us // SLOT_US
        hosts["slot_flows"][rows] += np.bincount(places, loads).astype(np.int64)

    def unlearn_latest_load(self, victims: np.ndarray) -> None:
        """A flood must not become its victim's habit, and it began a little before it was found."""
        rows = self.hosts.find(np.unique(victims))
        self.hosts.records["slot_flows"][rows[rows >= 0]] = 0

    def learn_uploads(self, sources: np.ndarray, sizes: np.ndarray, clock_us: int) -> None:
        keys, places = np.unique(sources, return_inverse=True)
        rows, _ = _touch(self.hosts, keys, clock_us)
        np.maximum.at(self.hosts.records["largest_upload"], rows[places], sizes)

    def end_day(self, clock_us: int) -> None:
        for name in ("busiest_slot_flows", "largest_upload"):
            self.hosts.records[name] *= _DAILY_FADE
        for table in (self.pairs, self.hosts):
            table.keep(table.records["last_us"] > clock_us - _REMEMBERED_US)

    def usual_flows(self, host: np.uint64, clock_us: int) -> float:
        """To this host, in its busiest slot. The last slot and the present one may hold what is being judged."""
        [row] = self.hosts.find(np.array([host]))
        if row < 0:
            return 0.0
        record = self.hosts.records[row]
        is_settled = record["slot"] < clock_us // SLOT_US - 1
        return float(max(record["busiest_slot_flows"], record["slot_flows"] * is_settled))

    def save(self) -> Plain:
        return {"pairs": self.pairs.records, "hosts": self.hosts.records, "since_us": self.since_us}

    def load(self, stored: Plain) -> None:
        self.pairs.load(stored["pairs"])
        self.hosts.load(stored["hosts"])
        self.since_us = stored["since_us"]

    def _add(self, field: str, hosts: np.ndarray, clock_us: int) -> None:
        keys, counts = np.unique(hosts, return_counts=True)
        rows, _ = _touch(self.hosts, keys, clock_us)
        self.hosts.records[field][rows] += counts

    def _forget(self, table: Table, most: int) -> None:
        if len(table) > most:
            records = table.records
            known_us = records["last_us"] - records["first_us"]  # so that a storm of strangers evicts strangers
            table.keep(best_within(records["last_us"] + known_us, most))


def _touch(table: Table, keys: np.ndarray, clock_us: int) -> tuple[np.ndarray, np.ndarray]:
    rows, is_new = table.rows_for(keys)
    table.records["first_us"][rows[is_new]] = clock_us
    table.records["last_us"][rows] = clock_us
    return rows, is_new
