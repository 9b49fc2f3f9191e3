"""Contact with an address or a domain on the user's lists. It is told at once, and the further it got, the worse."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from enum import IntEnum
from heapq import nsmallest

import msgspec
import numpy as np

from detector.analysers.behaviour.engine import peers
from detector.analysers.behaviour.engine.reports import Assessment, Moment
from detector.analysers.behaviour.engine.rule import Context, Round, Rule, Signature
from detector.analysers.behaviour.engine.sightings import Traffic, sight_records
from detector.analysers.behaviour.engine.signals import Signals, by_scale
from detector.analysers.behaviour.wording import among, counted, service
from detector.analysers.finding import HIGH, LOW, POINTS, Conversation, Figures
from detector.analysers.tally import Tally
from detector.flows.addresses import addresses_of, format_address
from detector.flows.batch import DAY_US
from detector.flows.home import Direction
from detector.flows.selector import Selector
from detector.indicators.lists import Indicator, Indicators
from detector.indicators.parsing import Form
from detector.indicators.watching import watched
from detector.names.batch import Event, NameBatch
from detector.names.text import name_digest
from detector.state.sections import Plain
from detector.state.tables import chosen

_QUIET_US = DAY_US
_MOST_MATTERS = 4096
_MOST_SELECTED = 200  # callers that an alert lists, so that its flows can be found again
_REFUSED_STATUS = 400  # and above, from a proxy


class Reach(IntEnum):
    """How far a contact got. The numbers are stored."""

    LOOKUP = 0
    INBOUND = 1
    ATTEMPT = 2
    CONNECTION = 3


_BY_REACH = {
    Reach.LOOKUP: ("It looked up something that is listed", 2.0),  # browsers and mail filters do so unasked
    Reach.INBOUND: ("It answered a listed outsider", 1.5),  # a public server answers scanners all day
    Reach.ATTEMPT: ("It tried to reach something that is listed", 3.5),
    Reach.CONNECTION: ("It reached something that is listed", 6.0),
}


class Matter(msgspec.Struct, kw_only=True):
    """One host's flows, or its name records, with one listed peer. All listed outsiders that call it are one."""

    host: str
    indicator: Indicator
    selector: Selector
    conversation: Conversation
    name: str
    reach: Reach
    """The furthest. The fields above are of the first contact that got so far."""
    commonness: float
    count: int = 0
    """Of the contacts that got so far."""
    bytes_sent: float = 0
    clock_us: int = 0
    has_changed: bool = False


@dataclass(frozen=True)
class _Hits:
    seen: np.ndarray
    reaches: np.ndarray
    names: list[str]
    addresses: np.ndarray
    """The ones to try where the name is not listed."""
    are_flows: bool


class Listed(Rule):
    kind = "indicator"
    signature = Signature(9_100_020, "Contact with a listed indicator", "A Network Trojan was detected")
    advice = "Is the entry still current, and is its address shared? If it holds, find the program that made contact."

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._matters: dict[int, Matter] = {}
        self._tallies: dict[int, Tally] = {}

    def take(self, traffic: Traffic) -> Iterator[Assessment]:
        if paths := self.context.settings.indicators:
            indicators = watched(paths).current()
            if len(traffic.flows):
                yield from self._count(self._among_flows(traffic, indicators), indicators)
            if len(traffic.records):
                yield from self._count(self._among_records(traffic, indicators), indicators)

    def look(self, latest: Round) -> Iterator[Assessment]:
        ending = self._ending(latest.clock_us)
        for key, matter in list(self._matters.items()):
            is_over = latest.is_last or key in ending
            if is_over or matter.has_changed:
                matter.has_changed = False
                yield self._assess(key, is_over=is_over)
            if is_over:
                self.reports.forget(key)
                del self._matters[key], self._tallies[key]

    def due_us(self) -> int | None:
        return min((each.clock_us + _QUIET_US for each in self._matters.values()), default=None)

    def save(self) -> Plain:
        return {"matters": self._matters, "tallies": {key: each.save() for key, each in self._tallies.items()}}

    def load(self, stored: Plain) -> None:
        self._matters = msgspec.convert(stored["matters"], dict[int, Matter])
        self._tallies = {key: Tally.load(each) for key, each in stored["tallies"].items()}

    def _among_flows(self, traffic: Traffic, indicators: Indicators) -> _Hits:
        """An outsider's failed attempt is noise. Through a proxy, only the request tells whether it got through."""
        seen = traffic.flows
        listed = {
            number: bool(indicators.of_name(traffic.texts[number])) for number in set(seen["name"].tolist()) - {0}
        }
        is_named = np.isin(seen["name"], np.array([number for number in listed if listed[number]], np.uint64))
        is_named[is_named] = ~peers.is_proxied(chosen(seen, is_named), self.habits)
        is_called = (seen["direction"] != Direction.INBOUND) & (is_named | indicators.hold_addresses(seen["dst_ip"]))
        is_caller = ~seen["is_failed"] & indicators.hold_addresses(seen["src_ip"])
        rows = np.flatnonzero(is_called | is_caller)
        hits = chosen(seen, rows)
        reaches = np.where(hits["is_failed"] | hits["is_unconfirmed"], Reach.ATTEMPT, Reach.CONNECTION)
        reaches[~is_called[rows]] = Reach.INBOUND
        names = [traffic.texts.get(each, "") for each in (hits["name"] * is_called[rows]).tolist()]
        return _Hits(hits, reaches, names, np.where(is_called[rows], hits["dst_ip"], hits["src_ip"]), are_flows=True)

    def _among_records(self, traffic: Traffic, indicators: Indicators) -> _Hits:
        """A handshake is logged long before its flow, and may be all that there is."""
        batch = traffic.records.batch
        addresses = _listed_addresses(batch, indicators)
        is_named = indicators.hold_names(batch.names)
        # Where the name is listed, an answer's question has been counted.
        is_hit = np.where(batch.are(Event.ANSWER), (addresses != b"") & ~is_named, (addresses != b"") | is_named)
        is_hit &= ~batch.are(Event.ALERT) & ~traffic.records.is_relayed & (batch.headers["src_ip"] != b"")
        is_hit &= self.context.home.directions(batch.headers) != Direction.INBOUND
        records = traffic.records[is_hit]
        hits, _ = sight_records(records, self.context.home)
        hits["position"] = np.append(-1, traffic.flows["position"])[records.places.clip(max=len(traffic.flows))]
        details = records.batch.details
        is_refused = (details["is_proxied"] > 0) & (details["reply_code"] >= _REFUSED_STATUS)
        reaches = np.select([records.batch.are_of_dns(), is_refused], [Reach.LOOKUP, Reach.ATTEMPT], Reach.CONNECTION)
        return _Hits(hits, reaches, records.batch.names.tolist(), addresses[is_hit], are_flows=False)

    def _count(self, hits: _Hits, indicators: Indicators) -> Iterator[Assessment]:
        """One by one, so that a matter is reported at the very contact that takes it further."""
        uncounted: dict[int, list[int]] = defaultdict(list)
        columns = (hits.seen[name].tolist() for name in ("src_ip", "dst_ip", "bytes_in", "clock_us"))
        contacts = zip(hits.reaches.tolist(), hits.names, hits.addresses.tolist(), *columns, strict=True)
        for row, (reach, name, address, client, server, bytes_in, clock_us) in enumerate(contacts):
            by_name = indicators.of_name(name) if name else None
            host = format_address(server if reach == Reach.INBOUND else client)
            peer = "" if reach == Reach.INBOUND else by_name.value if by_name else format_address(address)
            key = name_digest(f"{host} {peer} {hits.are_flows}")
            uncounted[key].append(row)
            is_further = key not in self._matters or reach > self._matters[key].reach
            if is_further:
                indicator = by_name or indicators.of_address(address)
                assert indicator, "it was chosen as listed"
                self._matters[key] = self._matter(hits, row, host, indicator, is_by_name=bool(by_name))
            matter = self._matters[key]
            matter.count += reach == matter.reach
            matter.bytes_sent += bytes_in * (reach == Reach.INBOUND)
            matter.clock_us = clock_us
            matter.has_changed = True
            if is_further:
                self._tally(key, chosen(hits.seen, np.array(uncounted.pop(key))))
                yield self._assess(key, at=Moment.of(hits.seen[row]))
        for key, rows in uncounted.items():
            self._tally(key, chosen(hits.seen, np.array(rows)))

    def _tally(self, key: int, seen: np.ndarray) -> None:
        self._tallies.setdefault(key, Tally()).add(seen, seen["date_us"])

    def _matter(self, hits: _Hits, row: int, host: str, indicator: Indicator, is_by_name: bool) -> Matter:
        conversation = Conversation.of(hits.seen[row])
        reach = Reach(hits.reaches[row])
        name = hits.names[row]
        if reach == Reach.INBOUND:
            selector = Selector(dst_ip=host, outcome="not failed")
        elif is_by_name or reach == Reach.LOOKUP:
            selector = Selector(src_ip=host, name=indicator.value if is_by_name else name)
        else:
            selector = Selector(src_ip=host, dst_ip=conversation.dst_ip)
        commonness = float(peers.commonness(hits.seen[row : row + 1], self.habits)[0]) * (reach != Reach.INBOUND)
        return Matter(
            host=host,
            indicator=indicator,
            selector=selector,
            conversation=conversation,
            name=name,
            reach=reach,
            commonness=commonness,
        )

    def _ending(self, clock_us: int) -> set[int]:
        ending = {key for key, each in self._matters.items() if clock_us >= each.clock_us + _QUIET_US}
        if (excess := len(self._matters) - len(ending) - _MOST_MATTERS) > 0:
            staying = ((each.reach, each.clock_us, key) for key, each in self._matters.items() if key not in ending)
            ending.update(key for _, _, key in nsmallest(excess, staying))
            what = f"of the least serious indicator findings were ended early, over the limit of {_MOST_MATTERS:,}"
            self.reports.losses.add(excess, what)
        return ending

    def _assess(self, key: int, is_over: bool = False, at: Moment | None = None) -> Assessment:
        matter = self._matters[key]
        tally = self._tallies[key]
        assert tally.extent, "a matter begins with a contact"
        totals = tally.totals()
        listed = matter.indicator
        selector: Selector | None = matter.selector
        if matter.reach == Reach.INBOUND:
            callers = among(totals.sources, matter.count, "host")
            deed = f"answered {counted(matter.count, 'connection')} from {callers}"
            sources = list(map(format_address, tally.counts["src_ip"].flows))
            selector = (
                msgspec.structs.replace(matter.selector, src_ips=sources) if len(sources) <= _MOST_SELECTED else None
            )
        else:
            deed = _deed(matter)
        evidence: Figures = {"indicator": listed.value, "list": listed.file, "contacts": matter.count}
        return Assessment(
            key=key,
            key_type="dst" if matter.reach == Reach.INBOUND else "src",
            host=matter.host,
            title=f"{matter.host} {deed}; {listed.file} lists {listed.value}"
            + (f": {listed.note}" if listed.note else ""),
            signals=_signals(matter),
            conversation=matter.conversation,
            extent=tally.extent,
            totals=totals,
            selector=selector,
            evidence=evidence | ({"note": listed.note} if listed.note else {}),
            names=list(dict.fromkeys(filter(None, [matter.name, matter.selector.name]))),
            most_severe=HIGH,
            is_lasting=matter.reach != Reach.INBOUND,
            is_over=is_over,
            at=at,
        )


def _listed_addresses(batch: NameBatch, indicators: Indicators) -> np.ndarray:
    """For each record, its server or an address in its answer, if that is listed. Else it is empty."""
    servers = batch.headers["dst_ip"]
    addresses = np.where(indicators.hold_addresses(servers), servers, b"")
    rows, texts = batch.answers()
    answers = addresses_of(texts)
    is_listed = indicators.hold_addresses(answers)
    addresses[rows[is_listed]] = answers[is_listed]
    return addresses


def _deed(matter: Matter) -> str:
    times = "once" if matter.count == 1 else f"{matter.count:,} times"
    if matter.reach == Reach.LOOKUP:
        return f"looked up {matter.name} {times}"
    server = service(matter.conversation.dst_ip or "", matter.conversation.dst_port)
    peer = f"{matter.name} ({server})" if matter.name else server
    return f"{'connected to' if matter.reach == Reach.CONNECTION else 'tried in vain to reach'} {peer} {times}"


def _signals(matter: Matter) -> Signals:
    """Doubts about an entry lower a finding, and never hide it: the user asked to be told."""
    words, points = _BY_REACH[matter.reach]
    room = points - POINTS[LOW]
    partial = min(2.5 * (matter.indicator.form == Form.URL), room)
    return {
        words: points,
        "It asks again and again": by_scale(matter.count, {2: 0, 10: 1.2}) * (matter.reach == Reach.LOOKUP),
        "The amount that it sent them": by_scale(matter.bytes_sent, {1e5: 0, 1e7: 2}),
        "The list names only one page of this host": -partial,
        "Many of your hosts use this peer": -min(3 * matter.commonness, room - partial),
    }
