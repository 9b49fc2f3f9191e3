"""Flows as the behaviour rules see them: one flat record each, with its direction, outcome and peer worked out."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from detector.flows.addresses import ADDRESS, IP_MARK, distinct, parse_address
from detector.flows.batch import HEADER, SECOND_US, Piece, Seen
from detector.flows.digests import address_digests, digest
from detector.flows.home import Direction, Home, is_failed
from detector.flows.outcomes import outcomes_of
from detector.flows.selector import Selector
from detector.names.named import Basis, NamedFlows, TimedNames
from detector.names.text import domain_of, name_digest
from detector.state.tables import chosen
from detector.suppression.rules import Rules

_COPIED = (
    *("source", "row", "time_us", "src_ip", "dst_ip", "src_port", "dst_port", "protocol", "icmp_type", "icmp_code"),
    *("src_side", "dst_side", "sampling", "age_s", "has_rough_times", "uid"),
)
SIGHTING = np.dtype(
    [
        *((name, HEADER[name]) for name in _COPIED),
        ("position", "<i8"),  # in the sensor's stream
        ("clock_us", "<i8"),
        ("date_us", "<i8"),
        ("src", "<u8"),  # digests of the addresses, to group by
        ("dst", "<u8"),
        ("name", "<u8"),  # a digest of the server's name, or 0
        ("peer", "<u8"),  # the name, or else the address
        ("neighbourhood", "<u8"),  # the name's registered domain, or else the address's small network
        ("direction", "u1"),
        ("is_failed", "?"),
        ("is_unconfirmed", "?"),  # no answer was seen, and the sensor may have missed one
        ("is_later_piece", "?"),
        ("is_nameless", "?"),  # it has no name, though the sensor would have seen one
        ("is_tls", "?"),  # in the sensor's word
        ("duration_s", "<f4"),
        ("bytes_out", "<f4"),  # from the client, as is the next but one
        ("bytes_in", "<f4"),
        ("packets_out", "<f4"),
        ("key", "<u8"),  # these two are set by whoever groups the records
        ("weight", "<i8"),
    ],
    align=True,
)
_MEASURED = {"bytes_out": "byte_count_fwd", "bytes_in": "byte_count_bwd", "packets_out": "pkt_count_fwd"}
_TLS_SERVICES = (b"ssl", b"tls", b"quic")
_ALL_BUT_LAST_BYTE = np.uint64((1 << 56) - 1)


@dataclass(frozen=True)
class Traffic:
    flows: np.ndarray
    """Of `SIGHTING`, in stream order. There is no chatter, and each names both its hosts."""
    texts: dict[int, str]
    """The flows' names, by their digests."""
    records: TimedNames
    """The lookups, handshakes, requests and signatures' alerts that came among them."""

    def unhidden(self, kind: str, rules: Rules, home: Home) -> Self:
        """Without what suppression rules hide from this kind."""
        if not any(kind in rule.kinds for rule in rules.each):
            return self
        names = np.array([self.texts.get(each, "") for each in self.flows["name"].tolist()], object)
        batch = self.records.batch
        flows = chosen(self.flows, ~rules.hidden_from(kind, self.flows, home, names))
        records = self.records[~rules.hidden_from(kind, batch.headers, home, batch.names)]
        return replace(self, flows=flows, records=records)


def sight_flows(named: NamedFlows, home: Home, first_position: int) -> tuple[np.ndarray, dict[int, str]]:
    """The sightings, and their names' texts."""
    flows = named.flows
    seen, texts = _sight(flows.headers, named.names, named.clocks_us, named.dates_us, home)
    if not len(seen):
        return seen, texts
    for name, feature in _MEASURED.items():
        seen[name] = np.fmax(flows.column(feature), 0)
    seen["position"] = first_position + np.arange(len(seen))
    seen["duration_s"] = (flows.ends_us() - flows.headers["time_us"]) / SECOND_US
    seen["is_failed"] = is_failed(outcomes_of(flows))
    seen["is_unconfirmed"] = flows.headers["seen"] == Seen.UNCONFIRMED
    seen["is_later_piece"] = flows.headers["piece"] == Piece.LATER
    seen["is_nameless"] = (named.bases == Basis.NOT_LOOKED_UP) | (named.bases == Basis.BARE)
    services, places = distinct(flows.headers["service"])
    seen["is_tls"] = np.array([any(word in each for word in _TLS_SERVICES) for each in services.tolist()])[places]
    return seen, texts


def sight_records(records: TimedNames, home: Home) -> tuple[np.ndarray, dict[int, str]]:
    """Name records in the same form, so that a table can count them as it does flows."""
    batch = records.batch
    seen, texts = _sight(batch.headers, batch.names, records.clocks_us, records.dates_us, home)
    seen["is_nameless"] = seen["name"] == 0
    for name in ("bytes_out", "bytes_in"):
        seen[name] = batch.details[name]
    return seen, texts


def network_digests(addresses: np.ndarray) -> np.ndarray:
    """Of each address's /24, or its /64 in IPv6. A host that is no address is a network of its own."""
    words = np.ascontiguousarray(addresses).view("<u8").reshape(len(addresses), ADDRESS.itemsize // 8)
    is_ipv4 = words[:, 0] == 0
    networks = digest(words[:, 0], (words[:, 1] & _ALL_BUT_LAST_BYTE) * is_ipv4)
    is_address = words[:, 2] == IP_MARK[0]
    return networks if is_address.all() else np.where(is_address, networks, ~address_digests(addresses))


def is_background(seen: np.ndarray) -> np.ndarray:
    """An outsider's attempt that failed."""
    return seen["is_failed"] & (seen["direction"] == Direction.INBOUND)


def is_held(selectors: Iterable[Selector], seen: np.ndarray) -> np.ndarray:
    """Whether any of the selectors picks each sighting, names apart."""
    found = np.zeros(len(seen), bool)
    sources = np.ascontiguousarray(seen["src"])
    for selector in selectors:
        rows = np.flatnonzero(~found)
        if selector.src_ip:  # there may be hundreds of scans, and digests are the quickest to compare
            rows = rows[sources[rows] == address_digests(np.array([parse_address(selector.src_ip)], ADDRESS))]
        own = chosen(seen, rows)
        is_met = selector.has_hosts_and_port(own)
        if selector.outcome:
            is_met &= own["is_failed"] == (selector.outcome == "failed")
        if selector.direction:
            is_met &= own["direction"] == Direction.INBOUND
        found[rows] = is_met
    return found


def _sight(
    headers: np.ndarray, names: np.ndarray, clocks_us: np.ndarray, dates_us: np.ndarray, home: Home
) -> tuple[np.ndarray, dict[int, str]]:
    seen = np.zeros(len(headers), SIGHTING)
    if not len(seen):
        return seen, {}
    for name in _COPIED:
        seen[name] = headers[name]
    seen["clock_us"] = clocks_us
    seen["date_us"] = dates_us
    seen["src"] = address_digests(headers["src_ip"])
    seen["dst"] = seen["peer"] = address_digests(headers["dst_ip"])
    seen["neighbourhood"] = network_digests(headers["dst_ip"])
    seen["direction"] = home.directions(headers)
    rows = np.flatnonzero(names)
    texts = names[rows].tolist()
    digests = {text: name_digest(text) for text in dict.fromkeys(texts)}
    domains = {text: name_digest(f".{domain_of(text)}") for text in digests}  # the dot tells it from the bare name
    seen["name"][rows] = seen["peer"][rows] = np.fromiter(map(digests.get, texts), np.uint64, len(rows))
    seen["neighbourhood"][rows] = np.fromiter(map(domains.get, texts), np.uint64, len(rows))
    return seen, {number: text for text, number in digests.items()}
