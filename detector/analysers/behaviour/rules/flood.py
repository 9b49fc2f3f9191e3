"""Far more load on one host, or one small network, than it is used to.

It is counted by destination, since spoofed sources send one flow each.
"""

import ipaddress
from collections.abc import Iterator
from typing import Any

import msgspec
import numpy as np

from detector.analysers.behaviour.engine import upgrades
from detector.analysers.behaviour.engine.case_rule import Case, CaseRule, Opening
from detector.analysers.behaviour.engine.habits import SLOT_US
from detector.analysers.behaviour.engine.reports import Assessment
from detector.analysers.behaviour.engine.rule import Round, Setting, Signature
from detector.analysers.behaviour.engine.services import INFRASTRUCTURE, is_login
from detector.analysers.behaviour.engine.sightings import is_held, network_digests
from detector.analysers.behaviour.engine.signals import by_scale, by_share
from detector.analysers.behaviour.wording import among, size, span_of
from detector.analysers.finding import HIGH, Conversation, Extent, Figures, Totals
from detector.connections.direction import source_looks_like_server
from detector.flows.addresses import is_ip
from detector.flows.batch import MINUTE_US, UDP
from detector.flows.digests import digest
from detector.flows.home import Direction
from detector.flows.selector import Selector
from detector.state.tables import chosen, count_alike

_HABIT_AFTER_US = 2 * SLOT_US  # of watching, before a host's habit means anything
_SLOT_FLOWS = 200  # the fewest in ten minutes, for a quiet home host. Slow floods such as Slowloris send about that
_ANSWERED_PER_MINUTE = 6000  # for a host outside, or one with no habit yet
_NETWORK_PER_MINUTE = 10  # times what fails at one flooded host
_EACH_HOST_PER_MINUTE = 50  # in a flooded network. The internet's background brings an address about 15
_FEWEST_HOSTS = 8
_PACKETS_PER_FLOW = 1000  # unanswered packets that weigh as much as one flow
_BYTES_PER_FLOW = 1e6  # and unanswered bytes
_MOST_ESTIMATED = 20  # flows for which one stands, so that a flood never rests on fewer than ten samples
_BARE_SAMPLE = 5  # flows, for a sampled lone ACK, which may as well belong to a download
_BARE_BYTES = 100
_SAMPLED_PACKETS_PER_MINUTE = 600_000  # what 6,000 flows come to at 1 in 2,048. Sparser sampling asks for no more
_FEWEST_SAMPLED_SOURCES = 30  # so that neither chance nor a few downloads make a flood
_QUIC_PORT = 443
_DOMINANT = 0.8  # of the flows, for the case to be about that source or port alone
_MANY_SOURCES = 100
_SAME_REPLY = 1.25


class Flood(CaseRule):
    kind = "flood"
    signature = Signature(
        9_100_013, "Flood of flows to one host", "Attempted Denial of Service", ("T1498", "Network_Denial_of_Service")
    )
    advice = "Does the service still answer? Sources of a flood may be spoofed, so filter by port and size upstream."
    tunable = (
        # Daily peaks and flash crowds stay within a few times.
        Setting("times_usual", 10, "Times a host's busiest ten minutes"),
        # It needs no habit: clients of a dead service back off long before five a second.
        Setting("failures", 300, "Failed flows to one host in a minute"),
    )
    key_type = "dst"
    upgrades = (upgrades.flood_2, upgrades.cases_3)
    fewest = _SLOT_FLOWS
    horizon_us = SLOT_US
    opens_quietly = False  # a busy server's case would never close, and would swallow a real flood

    def keyed(self, seen: np.ndarray) -> np.ndarray:
        """Each under its destination, and what came unasked from outside also under the destination's network."""
        is_unasked = (seen["is_failed"] | seen["is_unconfirmed"]) & (seen["direction"] == Direction.INBOUND)
        copies = 1 + is_unasked
        keyed = chosen(seen, np.repeat(np.arange(len(seen)), copies))
        keyed["key"] = keyed["dst"]
        keyed["weight"] = np.repeat(_load_of(seen) * ~is_login(seen), copies)  # logins are guessing
        keyed["key"][(np.cumsum(copies) - 1)[is_unasked]] = network_digests(seen["dst_ip"][is_unasked])
        return keyed

    def opening(self, seen: np.ndarray) -> Opening | None:
        now_us = int(seen["clock_us"][-1])
        in_minute = seen["clock_us"] > now_us - MINUTE_US
        if seen["key"][0] != seen["dst"][0]:
            return self._network_opening(seen, np.flatnonzero(in_minute))
        if int(network_digests(seen["dst_ip"][:1])[0]) in self.cases and seen["is_failed"].mean() >= _DOMINANT:
            return None
        weights = seen["weight"]
        in_slot = seen["clock_us"] > now_us - SLOT_US
        usual = max(self._usual_load(seen["dst"][0], now_us), _busiest_earlier_slot(seen))
        usual_per_minute = usual * MINUTE_US / SLOT_US
        times_usual = self.tuned["times_usual"]
        watched_us = self.habits.watched_us(now_us)
        if watched_us < _HABIT_AFTER_US:
            # A quiet sensor has no habits until its first round, and until then the pool holds all that it has seen.
            watched_us = now_us - int(self.pooled_until(int(seen["position"][-1]))["clock_us"][0])
        is_known = watched_us >= _HABIT_AFTER_US and seen["direction"][0] & Direction.INBOUND
        answered_needed = 0 if _is_sampled_flood(seen, in_minute) else _ANSWERED_PER_MINUTE
        if weights[in_minute & seen["is_failed"]].sum() >= max(self.tuned["failures"], usual_per_minute):
            burst = in_minute & seen["is_failed"]
        elif weights[in_minute].sum() >= max(answered_needed, times_usual * usual_per_minute):
            burst = in_minute
        elif is_known and weights[in_slot].sum() >= max(_SLOT_FLOWS, times_usual * usual):
            burst = in_slot
        else:
            return None
        notes: Figures = {
            "usual_flows_in_10_min": round(usual),
            "served_share": round(_served_share(chosen(seen, burst | in_minute)), 2),
            "has_habit": int(bool(is_known)),
        }
        opening = _host_opening(seen, np.flatnonzero(burst))
        upkeep = max(_SLOT_FLOWS // 2, int(2 * usual))
        return opening and msgspec.structs.replace(opening, upkeep=upkeep, notes=notes)

    def take_note(self, case: Case, seen: np.ndarray) -> None:
        for name in ("packets", "bytes"):  # in whole numbers, whose sum does not depend on the stretches
            added = int(seen[f"{name}_out"].clip(max=1e12).astype(np.int64).sum())
            case.notes[name] = int(case.notes.get(name, 0)) + added

    def describe(self, case: Case, extent: Extent, totals: Totals) -> dict[str, Any]:
        victim = case.opening.selector.dst_network or case.conversation.dst_ip
        title = f"{victim} got {extent.count:,} flows in {span_of(extent)}"
        title += f" from {among(totals.sources, extent.count, 'host')}"
        if totals.destination_ports.distinct:
            title += f" on {among(totals.destination_ports, extent.count, 'port', prefix='port ')}"
        if case.weight >= 2 * extent.count:
            title += f", with about {case.notes['packets']:,} packets"
            title += f" and {size(float(case.notes['bytes']))}" if case.notes.get("bytes") else ""
        if usual := case.notes.get("usual_flows_in_10_min"):
            title += f"; usually it gets at most {usual:,} in 10 min"
        served = float(case.notes.get("served_share", 0))
        slots = max(extent.last_us - extent.first_us, MINUTE_US) / SLOT_US
        times_usual = case.weight / slots / max(float(usual or 0), _SLOT_FLOWS) * float(case.notes.get("has_habit", 0))
        surge = by_scale(times_usual, {30: 0, 300: 4})  # a morning brings a few dozen times the night's
        signals = {
            # With fewer than a thousand flows, a server is not in trouble.
            "The size of the load": by_scale(case.weight, {_SLOT_FLOWS: 1, 1000: 3, 10_000: 6}),
            "A server that answers its usual clients": by_share(served, {0.1: 0, 0.9: -6}),
            "Far more than even its clients have asked of it before": surge * served,
        }
        evidence = {"sources": totals.sources.distinct, **case.notes}
        evidence.pop("has_habit", None)
        return {"title": title, "signals": signals, "evidence": evidence, "most_severe": HIGH}

    def look(self, latest: Round) -> Iterator[Assessment]:
        if len(latest.flows):
            self._learn_load(latest)
        return super().look(latest)

    def _network_opening(self, seen: np.ndarray, rows: np.ndarray) -> Opening | None:
        """A flood that is spread so that no address gets much."""
        weights = seen["weight"][rows]
        needed = _NETWORK_PER_MINUTE * self.tuned["failures"]
        is_from_many = len(np.unique(seen["src"][rows])) >= _MANY_SOURCES
        # The internet's noise has many flows but few packets, so packets need only what they do at a single host.
        is_bulky = is_from_many and (weights - 1)[seen["is_failed"][rows]].sum() >= self.tuned["failures"]
        if not (weights.sum() >= needed or is_bulky) or not is_ip(bytes(seen["dst_ip"][0])):
            return None
        hosts, places = np.unique(seen["dst"][rows], return_inverse=True)
        loads = np.bincount(places, weights)
        if (loads >= _EACH_HOST_PER_MINUTE).sum() < _FEWEST_HOSTS and not _is_heavy_everywhere(loads, len(rows)):
            return None
        if not is_from_many and weights.sum() < 2 * len(rows):
            return None  # a few hosts that send a packet to each are scanning
        address = Conversation.of(seen[-1]).dst_ip or ""
        network = ipaddress.ip_network(f"{address}/{64 if ':' in address else 24}", strict=False)
        outcome = "failed" if seen["is_failed"][rows].all() else None
        selector = Selector(dst_network=str(network), direction="inbound", outcome=outcome)  # type: ignore[arg-type]
        upkeep = round(_EACH_HOST_PER_MINUTE * len(hosts) * SLOT_US / MINUTE_US / 2)
        upkeep = max(upkeep, round(needed))
        return Opening(first=int(rows[0]), typical=int(rows[-1]), selector=selector, quiet_us=SLOT_US, upkeep=upkeep)

    def _usual_load(self, host: np.uint64, clock_us: int) -> float:
        """In its busiest slot. The last slot and the present one may hold what is being judged."""
        [row] = self.habits.peers.find(np.array([host]))
        if row < 0:
            return 0.0
        record = self.habits.peers.records[row]
        is_settled = record["slot"] < clock_us // SLOT_US - 1
        return float(max(record["busiest_slot_flows"], record["slot_flows"] * is_settled))

    def _learn_load(self, latest: Round) -> None:
        """Neither a flood nor probing may become its victim's habit, and a flood began a little before it was found."""
        seen = latest.flows
        loads = _load_of(seen) * ~is_login(seen)
        if claimed := latest.claimed():
            failed = np.flatnonzero(seen["is_failed"])
            loads[failed[is_held(claimed, chosen(seen, failed))]] = 0
        victims = np.array(list(self.cases), np.uint64)
        if len(victims):
            loads[np.isin(seen["dst"], victims)] = 0
        slots = seen["clock_us"] // SLOT_US
        _, firsts, places = np.unique(digest(seen["dst"], slots), return_index=True, return_inverse=True)
        loads = np.bincount(places, loads)
        keys, owners = np.unique(seen["dst"][firsts], return_inverse=True)
        rows = self.habits.touch(keys, int(seen["clock_us"][-1]))
        hosts = self.habits.peers.records
        flooded = self.habits.peers.find(victims)
        hosts["slot_flows"][flooded[flooded >= 0]] = 0
        ended = rows[hosts["slot"][rows] != slots[-1]]
        hosts["busiest_slot_flows"][ended] = np.maximum(hosts["busiest_slot_flows"][ended], hosts["slot_flows"][ended])
        hosts["slot_flows"][ended] = 0
        hosts["slot"][rows] = slots[-1]
        is_latest = slots[firsts] == slots[-1]
        hosts["slot_flows"][rows[owners[is_latest]]] += loads[is_latest].astype(np.int64)
        np.maximum.at(hosts["busiest_slot_flows"], rows[owners[~is_latest]], loads[~is_latest])


def _load_of(seen: np.ndarray) -> np.ndarray:
    """In flows. One without an answer weighs more by its packets and bytes, and a sample by what it stands for."""
    extra = np.maximum(seen["packets_out"] / _PACKETS_PER_FLOW, seen["bytes_out"] / _BYTES_PER_FLOW)
    volume = 1 + extra.clip(max=1e9).astype(np.int64)
    loads = np.where(seen["is_failed"], volume, 1)
    if seen["sampling"].any():
        is_bare = (seen["bytes_in"] == 0) & (seen["bytes_out"] <= _BARE_BYTES * seen["packets_out"])
        is_bare &= ~seen["is_later_piece"] & (seen["direction"] == Direction.INBOUND)
        loads = np.maximum(loads, is_bare * seen["sampling"].clip(max=_BARE_SAMPLE))
    if seen["is_unconfirmed"].any():
        estimate = np.where(seen["is_later_piece"], 1, np.maximum(seen["sampling"], volume).clip(max=_MOST_ESTIMATED))
        # From a server's port it may be a download whose requests were missed, so it takes many of those.
        estimate = np.where(source_looks_like_server(seen), estimate, np.maximum(estimate, volume))
        is_quic_download = (seen["src_port"] == _QUIC_PORT) & (seen["protocol"] == UDP)  # one flow, as over TCP
        loads = np.where(seen["is_unconfirmed"] & ~is_quic_download, estimate, loads)
    return loads


def _busiest_earlier_slot(seen: np.ndarray) -> float:
    """Of one host's answered load that waits for a round. As in its habit, the last two slots do not count."""
    slots = seen["clock_us"] // SLOT_US
    is_settled = (slots < slots[-1] - 1) & ~seen["is_failed"]
    return float(np.bincount(slots - slots[0], seen["weight"] * is_settled).max())


def _is_sampled_flood(seen: np.ndarray, in_minute: np.ndarray) -> bool:
    """Samples from many sources that stand for a great many packets, of which the host is seen to answer few."""
    is_unanswered = in_minute & seen["is_unconfirmed"] & (seen["sampling"] > 1) & (seen["weight"] > 1)
    if seen["packets_out"][is_unanswered].sum() < _SAMPLED_PACKETS_PER_MINUTE:
        return False
    sources = len(np.unique(seen["src"][is_unanswered]))
    return bool(sources >= _FEWEST_SAMPLED_SOURCES and is_unanswered.sum() >= _DOMINANT * in_minute.sum())


def _is_heavy_everywhere(loads: np.ndarray, flows: int) -> bool:
    """Flows of thousands of packets each. There is no need to wait until each address has had several."""
    return len(loads) >= _FEWEST_HOSTS and np.median(loads) >= 3 * flows / len(loads)


def _served_share(seen: np.ndarray) -> float:
    """Of the load, what looks like a server's daily work: a resolver's, a proxy's, or replies that all differ."""
    is_answered = ~(seen["is_failed"] | seen["is_unconfirmed"]) & (seen["bytes_in"] > 0)
    if not is_answered.any():
        return 0.0
    replies = seen["bytes_in"][is_answered] / np.median(seen["bytes_in"][is_answered])
    variety = by_share(((replies * _SAME_REPLY < 1) | (replies > _SAME_REPLY)).mean(), {0.3: 0, 0.6: 1})
    has_role = INFRASTRUCTURE.hold(seen)
    is_ours = seen["direction"] != Direction.INBOUND
    trust = np.where(is_ours, np.maximum(has_role, variety), has_role * variety / 2)  # a public name server has guests
    return float((seen["weight"] * trust * is_answered).sum() / max(seen["weight"].sum(), 1))


def _host_opening(seen: np.ndarray, rows: np.ndarray) -> Opening | None:
    burst = chosen(seen, rows)
    is_main_source = _is_dominant(burst["src"], burst["weight"])
    is_main_port = _is_dominant(burst["dst_port"], burst["weight"])
    if not is_main_port.any() and len(np.unique(burst["src"])) < _MANY_SOURCES:
        return None  # a few hosts on many ports are scanning
    is_own = (is_main_source | ~is_main_source.any()) & (is_main_port | ~is_main_port.any())
    first, last = rows[is_own][[0, -1]].tolist()
    flow = Conversation.of(seen[last])
    selector = Selector(
        src_ip=flow.src_ip if is_main_source.any() else None,
        dst_ip=flow.dst_ip,
        dst_port=flow.dst_port if is_main_port.any() else None,
    )
    return Opening(first=first, typical=last, selector=selector, quiet_us=SLOT_US)


def _is_dominant(values: np.ndarray, weights: np.ndarray) -> np.ndarray:
    return count_alike(values, weights) >= _DOMINANT * weights.sum()
