"""A flow's name: that of its own request or handshake, or else its client's last one for that address."""

import numpy as np

from detector import health
from detector.flows.addresses import addresses_of
from detector.flows.batch import DAY_US, HOUR_US, LATEST_TIME_US, MINUTE_US, SECOND_US, FlowBatch
from detector.flows.digests import address_digests, connection_digests, digest
from detector.names.batch import Event, NameBatch
from detector.names.book import ENTRY, Book
from detector.names.named import Basis
from detector.names.text import no_names
from detector.state.sections import Plain, Section, StoredSections

MOST_ENTRIES = 262_144  # in each of the two books, which is about 40 MB
SKEW_US = 2 * SECOND_US  # exporters round their times, so a flow may seem to precede the lookup that led to it
_GRACE_US = HOUR_US  # programs keep an address well past its TTL. Each flow that it names renews the grace
_WRITING_US = MINUTE_US  # once a log is this far past a flow's end, it has no record of it
_SILENT_US = 6 * HOUR_US  # a log that has said nothing for so long has stopped
_DIRECT_PORTS = (443, 465, 853, 993, 995, 5223, 5228, 8443, 8883)  # TLS on another may be passing through a proxy
_NEVER = -LATEST_TIME_US
_SERVICES = {Event.DNS: (b"dns",), Event.TLS: (b"ssl", b"tls", b"quic"), Event.HTTP: (b"http",)}
_LOGS = Section("names.logs")
_ANSWERS = Section("names.answers")
_CONNECTIONS = Section("names.connections")


class Directory:
    def __init__(self, sensor: str = "") -> None:
        self._sensor = sensor
        self._answers = Book()
        self._connections = Book()
        self._first_answer_us = LATEST_TIME_US
        self._last_us = [_NEVER] * (max(_SERVICES) + 1)
        """By event: the time of the last record. Not the greatest time, which one wrong date would spoil for good."""
        self._has_warned = False

    def learn(self, records: NameBatch) -> None:
        for event in _SERVICES:
            if len(rows := np.flatnonzero(records.are_of_dns() if event == Event.DNS else records.are(event))):
                self._last_us[event] = int(records.times_us[rows[-1]])
        self._learn_addresses(records)
        self._learn_connections(records[records.are(Event.TLS) | records.are(Event.HTTP)])

    def name(self, flows: FlowBatch) -> tuple[np.ndarray, np.ndarray]:
        """Each flow's name and its `Basis`."""
        starts_us = flows.headers["time_us"]
        names = no_names(len(flows))
        are_answers_seen = (self._first_answer_us <= starts_us) & (starts_us < self._last_us[Event.DNS] + _SILENT_US)
        bases = np.where(are_answers_seen, Basis.NOT_LOOKED_UP, Basis.UNKNOWN).astype(np.uint8)
        for event, basis in ((Event.HTTP, Basis.HTTP), (Event.TLS, Basis.TLS)):
            rows = self._own_records(flows, event)
            self._connections.entries["is_used"][rows[rows >= 0]] = True
            found = np.flatnonzero((rows >= 0) & (bases < Basis.DNS))
            names[found] = self._connections.names_at(rows[found])
            bases[found] = np.where(names[found] == "", Basis.BARE, basis)
        unnamed = np.flatnonzero(bases < Basis.DNS)
        rows = self._answers_for(flows.headers_at(unnamed))
        names[unnamed[rows >= 0]] = self._answers.names_at(rows[rows >= 0])
        bases[unnamed[rows >= 0]] = Basis.DNS
        return names, bases

    def is_awaiting(self, flows: FlowBatch) -> np.ndarray:
        """Whether a flow's service says that a log will have a record of it, and that log has not come so far."""
        starts_us = flows.headers["time_us"]
        is_awaiting = np.zeros(len(flows), bool)
        for event, words in _SERVICES.items():
            last_us = self._last_us[event]
            is_behind = last_us < (starts_us - SKEW_US if event == Event.DNS else flows.ends_us() + _WRITING_US)
            rows = np.flatnonzero(is_behind & (starts_us < last_us + _SILENT_US))
            services = flows.headers["service"][rows]
            rows = rows[np.any([np.strings.find(services, word) >= 0 for word in words], axis=0)]
            if event != Event.DNS and len(rows):
                rows = rows[self._own_records(flows[rows], event) < 0]
            is_awaiting[rows] = True
        return is_awaiting

    def make_room(self) -> None:
        """Call it at fixed counts of records, so that batching does not change what is forgotten."""
        if len(self._answers) > MOST_ENTRIES:
            entries = self._answers.entries
            is_in_use = entries["is_used"] & (entries["until_us"] >= entries["time_us"][-1])
            self._shrink(self._answers, is_in_use)
        if len(self._connections) > MOST_ENTRIES:
            is_still_open = ~self._connections.entries["is_used"] & self._connections.is_latest()
            self._shrink(self._connections, is_still_open)

    def save(self) -> dict[Section, Plain]:
        logs = {"first_answer_us": self._first_answer_us, "last_us": self._last_us}
        return {_LOGS: logs, _ANSWERS: self._answers.save(), _CONNECTIONS: self._connections.save()}

    def load(self, stored: StoredSections) -> None:
        logs = stored.require(_LOGS)
        self._first_answer_us = logs["first_answer_us"]
        self._last_us = logs["last_us"]
        self._answers.load(stored.require(_ANSWERS))
        self._connections.load(stored.require(_CONNECTIONS))

    def _shrink(self, book: Book, is_precious: np.ndarray) -> None:
        lost = is_precious[book.shrink(MOST_ENTRIES // 2, is_precious)].sum()
        if lost and not self._has_warned:
            self._has_warned = True
            health.limit(
                f"sensor {self._sensor}: over the limit of {MOST_ENTRIES:,} names, so its busiest hosts lost {lost:,} "
                "that flows may still need; divide it with --shards"
            )

    def _learn_addresses(self, records: NameBatch) -> None:
        """From answers, and from connections that named their server: the next one's handshake may be missed."""
        answered, answers = records.answers()
        self._first_answer_us = int(records.times_us[answered].min(initial=self._first_answer_us))
        is_handshake = records.are(Event.TLS) & np.isin(records.headers["dst_port"], _DIRECT_PORTS)
        is_request = records.are(Event.HTTP) & (records.details["is_proxied"] == 0)
        direct = np.flatnonzero((is_handshake | is_request) & (records.names != ""))
        rows = np.append(answered, direct)
        if not len(rows):
            return
        addresses = np.append(
            address_digests(addresses_of(answers)), address_digests(records.headers["dst_ip"][direct])
        )
        order = np.argsort(rows, kind="stable")
        rows = rows[order]
        entries = np.zeros(len(rows), ENTRY)
        entries["client"] = address_digests(records.headers["src_ip"])[rows]
        entries["key"] = digest(entries["client"], addresses[order])
        entries["time_us"] = records.times_us[rows]
        ttls_us = records.details["ttl_s"][rows].astype(np.int64) * SECOND_US
        entries["until_us"] = entries["time_us"] + ttls_us.clip(max=DAY_US) + _GRACE_US
        self._answers.add(entries, records.names[rows].tolist())

    def _learn_connections(self, records: NameBatch) -> None:
        if not len(records):
            return
        headers = records.headers
        entries = np.zeros(len(records), ENTRY)
        entries["client"] = address_digests(headers["src_ip"])
        connections = np.where(headers["uid"] != b"", _uid_digests(headers), connection_digests(headers))
        entries["key"] = digest(connections, records.details["event"])
        entries["time_us"] = records.times_us
        entries["until_us"] = records.times_us + DAY_US  # for the later pieces of a long connection
        self._connections.add(entries, records.names.tolist())

    def _own_records(self, flows: FlowBatch, event: Event) -> np.ndarray:
        """The row of each flow's last record of that event, by its uid or else by its two ends. -1 for none."""
        rows = np.full(len(flows), -1)
        if self._last_us[event] == _NEVER:
            return rows
        ends_us = flows.ends_us() + _WRITING_US
        for digests in (connection_digests, _uid_digests):
            found = self._connections.find(digest(digests(flows.headers), np.full(len(flows), event)), ends_us)
            rows = np.where(found >= 0, found, rows)
        found = np.flatnonzero(rows >= 0)
        rows[found[self._connections.entries["until_us"][rows[found]] < flows.headers["time_us"][found]]] = -1
        return rows

    def _answers_for(self, headers: np.ndarray) -> np.ndarray:
        keys = digest(address_digests(headers["src_ip"]), address_digests(headers["dst_ip"]))
        starts_us = headers["time_us"]
        # An answer from just after the start counts only if none came before: it may be about another name.
        rows = self._renewed(self._answers.find(keys, starts_us), starts_us)
        rest = np.flatnonzero(rows < 0)
        rows[rest] = self._answers.find(keys[rest], starts_us[rest] + SKEW_US)
        rest = rest[rows[rest] >= 0]
        rows[rest[self._answers.entries["time_us"][rows[rest]] <= starts_us[rest]]] = -1
        return rows

    def _renewed(self, rows: np.ndarray, starts_us: np.ndarray) -> np.ndarray:
        """Without the answers that have run out. Flow by flow, since each renews the answer for the next."""
        entries = self._answers.entries
        found = np.flatnonzero(rows >= 0)
        until_us = dict(zip(rows[found].tolist(), entries["until_us"][rows[found]].tolist(), strict=True))
        for place, row, start_us in zip(found.tolist(), rows[found].tolist(), starts_us[found].tolist(), strict=True):
            if start_us > until_us[row]:
                rows[place] = -1
            elif start_us + _GRACE_US > until_us[row]:
                until_us[row] = start_us + _GRACE_US
        entries["until_us"][list(until_us)] = list(until_us.values())
        entries["is_used"][rows[rows >= 0]] = True
        return rows


def _uid_digests(headers: np.ndarray) -> np.ndarray:
    uids = np.ascontiguousarray(headers["uid"])
    return digest(*uids.view("<u8").reshape(len(uids), uids.itemsize // 8).T)
