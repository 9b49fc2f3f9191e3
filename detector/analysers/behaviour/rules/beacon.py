"""A host that keeps calling one peer, or a few in turn. Regular timing alone is no beacon: machines are full of timers.

What sets an implant apart is that it calls more often and more evenly than they do, to a peer that few hosts use.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np

from detector.analysers.behaviour.engine import peers
from detector.analysers.behaviour.engine.conversation_rule import (
    CONVERSATION,
    ConversationRule,
    Scope,
    connections,
    conversation_keys,
    keys_for,
    scopes_of,
)
from detector.analysers.behaviour.engine.habits import Habits
from detector.analysers.behaviour.engine.rhythm import RHYTHM, count_rhythm, same_share, steady_gap_s, steady_share
from detector.analysers.behaviour.engine.rule import Round, Setting, Signature
from detector.analysers.behaviour.engine.services import LOGINS, MAILBOXES, Ports
from detector.analysers.behaviour.engine.sightings import is_background, sight_records
from detector.analysers.behaviour.engine.signals import Signals, by_scale, by_share
from detector.analysers.behaviour.engine.table_rule import Entries, Lined
from detector.analysers.behaviour.wording import counted, span
from detector.analysers.finding import LOW, MEDIUM, POINTS, Figures
from detector.flows.batch import DAY_US, HOUR_US, MINUTE_US, SECOND_US, TCP, UDP
from detector.flows.digests import digest
from detector.flows.home import PRIVATE_RANGES, Direction, is_chatter
from detector.names.batch import Event
from detector.state.tables import chosen, count_alike

FITTED: dict[str, dict[float, float]] = {
    "The number of calls": {20: -0.5, 50: 2.1, 150: 3.7},
    "The gaps between calls are uneven": {0.35: -1.7, 0.65: -0.5, 0.85: 0.0},
    "What it sends differs from call to call": {0.2: -1.2, 0.8: 0.0},
    "The replies differ from call to call": {0.2: -0.3, 0.8: 0.0},
    "It opens several connections at a time, as a browser does": {1.5: 0.0, 3: -2.7},
    "Its connections stay open for minutes": {60: 0.0, 240: -1.3},
    "It has gone on for little of the time watched": {0.02: -0.1, 0.5: 0.0},
    "It goes to several peers": {1: 0.0, 2: -0.3},
}
"""Points at marks of each measure of rhythm, from `python -m benchmarks.beacon_fit`. The other points are judgement."""

_QUEUED_CALLS = 150
_FEWEST_CALLS = 20
_CALLS_FOR_EACH_SERVER = 3  # of a group. With fewer it is visiting many, as a crawler or a scan does
_OWN_FLOWS = 1.5  # between a group's flows and its members'. Beyond that, chance has put the flows together
_LARGEST_MEMBER = 0.8  # of a group's flows. With more, that member is the matter
_REPEATED_LOOKUPS = 3  # in one round. Most names are asked once, and get no row
_LONGEST_GAP_US = 13 * HOUR_US
_LONGEST_PAUSE_US = 4 * DAY_US  # of one that has shown a rhythm: a long weekend
_WATCHED_US = (HOUR_US, 8 * HOUR_US)  # the least and the most against which persistence counts
_MOST_SUSPECTS = 3  # other callers that do not make a peer common. With more, it is some group's software
_MOSTLY = 0.9
_STEADY = 0.65  # for a title to say so
_LOGIN = Ports(LOGINS)
_MAIL = Ports((25, *MAILBOXES))
_SMALL_TALK = Ports((53, 123, 137, 161))  # names, time and monitoring, whose whole job is to come back
_DATA_QUERIES = (10, 16)  # NULL and TXT


class Beacon(ConversationRule):
    kind = "beacon"
    signature = Signature(9_100_014, "Beacon to a rare peer", technique=("T1071", "Application_Layer_Protocol"))
    advice = "Updaters and chat programs also call home. Who owns the peer, and which program on the host calls it?"
    tunable = (Setting("calls", _QUEUED_CALLS, "At which nine in ten are queued. They are listed from a third of it"),)
    groups_need_returns = True
    fields = (
        *CONVERSATION,
        *RHYTHM,
        *((name, "<i8") for name in ("nameless", "not_tls", "data_queries")),
        *((name, "<f8") for name in ("packets_out", "connected_s", "log_bytes_out", "log_bytes_in")),
    )

    def is_relevant(self, seen: np.ndarray) -> np.ndarray:
        """Logins at our own servers are the guessing rule's to judge."""
        return ~(is_background(seen) | (_LOGIN.hold(seen) & (seen["direction"] & Direction.INBOUND > 0)))

    def group_keys(self, seen: np.ndarray) -> dict[Scope, np.ndarray]:
        is_rare = peers.is_outside(seen, self.habits) & (peers.commonness(seen, self.habits) < 0.5)
        return {
            Scope.NEIGHBOURS: keys_for(Scope.NEIGHBOURS, seen, seen["neighbourhood"]) * is_rare,
            Scope.ALIKE: keys_for(Scope.ALIKE, seen, *self._size_classes(seen)) * is_rare,
            Scope.REQUESTS: keys_for(Scope.REQUESTS, seen, seen["peer"]),
        }

    def entries(self, latest: Round) -> Iterator[Entries]:
        """The flows, and then requests and lookups, of which one connection may hold hundreds."""
        yield from super().entries(latest)
        records = latest.records
        if not len(records):
            return
        batch = records.batch
        is_lookup = batch.are(Event.DNS) & ~records.is_relayed & (batch.names != "")
        if is_lookup.any():
            is_lookup[is_lookup] = count_alike(np.fromiter(map(hash, batch.names[is_lookup]), int)) >= _REPEATED_LOOKUPS
        records = records[(is_lookup | batch.are(Event.HTTP)) & (batch.headers["src_ip"] != b"")]
        records = records[~is_chatter(records.batch.headers)]
        seen, texts = sight_records(records, self.context.home)
        rows = np.flatnonzero(seen["direction"] != Direction.INBOUND)
        if len(rows):
            self.habits.learn_clients(seen["src"][rows], seen["peer"][rows], int(seen["clock_us"][-1]))
            columns = {"is_data_query": np.isin(records.batch.details["query_type"], _DATA_QUERIES)}
            yield Entries(seen, texts, rows, keys_for(Scope.REQUESTS, seen, seen["peer"])[rows], columns=columns)

    def count(self, totals: np.ndarray, lined: Lined) -> None:
        super().count(totals, lined)
        count_rhythm(totals, lined)
        groups = lined.groups
        totals["nameless"] += groups.sums(lined["is_nameless"])
        totals["not_tls"] += groups.sums(peers.is_not_tls(lined.entries.seen, self.habits)[lined.rows])
        totals["packets_out"] += groups.sums(lined["packets_out"])
        totals["connected_s"] += groups.sums(lined["duration_s"])
        for way in ("out", "in"):
            totals[f"log_bytes_{way}"] += groups.sums(np.log2(lined[f"bytes_{way}"] + 1))
        if "is_data_query" in lined.entries.columns:
            totals["data_queries"] += groups.sums(lined["is_data_query"])

    def kept_us(self, totals: np.ndarray) -> np.ndarray:
        has_rhythm = (totals["calls"] > 3) & (steady_share(totals) >= 0.5)
        is_kept = has_rhythm | (totals["score"] >= POINTS[LOW])
        return np.where(is_kept | self.in_a_group(is_kept), _LONGEST_PAUSE_US, _LONGEST_GAP_US)

    def is_candidate(self, totals: np.ndarray) -> np.ndarray:
        return (self._calls(totals) >= _FEWEST_CALLS) & super().is_candidate(totals)

    def is_fragment(self, conversation: np.void, group: np.void) -> bool:
        """Its calls lie among the group's others. A server that is used alone for hours is a finding of its own."""
        is_in_turn = steady_gap_s(conversation) >= 1.3 * steady_gap_s(group) and scopes_of(group) != Scope.ALIKE
        return bool(is_in_turn or steady_share(conversation) < _STEADY)

    def says_more(self, group: np.ndarray, members: np.ndarray, severity: int) -> bool:
        if scopes_of(group)[0] != Scope.REQUESTS:
            addresses = len(members) if peers.is_proxied(group, self.habits)[0] else len(np.unique(members["dst"]))
            servers = min(addresses, len(np.unique(members["peer"])))
            is_coming_back = group["calls"][0] >= _CALLS_FOR_EACH_SERVER * servers
            is_theirs = 1 / _OWN_FLOWS <= members["flows"].sum() / group["flows"][0] <= _OWN_FLOWS
            has_rhythm = steady_share(group)[0] >= _STEADY or scopes_of(group)[0] == Scope.NEIGHBOURS
            is_spread = members["flows"].max() < _LARGEST_MEMBER * members["flows"].sum()
            if not (is_coming_back and is_theirs and has_rhythm and is_spread):
                return False
        return super().says_more(group, members, severity)

    def measures(self, totals: np.ndarray) -> list[np.ndarray]:
        """In the order of `FITTED`."""
        dead = _dead_share(totals)  # its retries come in bursts and back off, which says nothing against it
        watched_us = np.clip(totals["clock_us"] - (self.habits.since_us or 0), *_WATCHED_US)
        return [
            self._calls(totals),
            dead + (1 - dead) * steady_share(totals),
            same_share(totals, "same_size"),
            same_share(totals, "same_reply"),
            1 + (1 - dead) * totals["in_bursts"] / np.maximum(totals["calls"], 1),
            totals["connected_s"] / connections(totals),
            (totals["last_us"] - totals["first_us"]) / watched_us,
            1 + (totals["peer_changes"] > 0),
        ]

    def signals(self, totals: np.ndarray) -> Signals:
        rhythm = zip(FITTED.items(), self.measures(totals), strict=True)
        signals: Signals = {words: by_scale(measure, marks) for (words, marks), measure in rhythm}
        return signals | self._of_the_calls(totals) | self._of_the_peer(totals) | _of_failures(totals)

    def describe(self, totals: np.ndarray) -> dict[str, Any]:
        [row] = totals
        client, server = self.ends(totals)
        times = int(connections(totals)[0])
        lasted = span((row["last_us"] - row["first_us"]) / SECOND_US)
        if scopes_of(totals)[0] != Scope.REQUESTS:
            verb = "tried in vain to reach" if row["failed"] >= _MOSTLY * row["flows"] else "connected to"
            title = f"{client} {verb} {server} {times:,} times in {lasted}"
        elif row["dst_port"] in (53, -1):
            title = f"{client} looked up {server} {times:,} times in {lasted}"
        else:
            title = f"{client} sent {counted(times, 'request')} to {server} in {lasted}"
        evidence: Figures = {
            "calls": int(row["calls"]),
            "ten_minute_slots": int(row["slots"]),
            "steady_share": round(float(steady_share(row)), 2),
            "same_size_share": round(float(same_share(totals, "same_size")[0]), 2),
            "failed_share": round(float(row["failed"] / row["flows"]), 2),
        }
        if steady_share(row) >= _STEADY:
            evidence["gap_s"] = gap_s = round(float(steady_gap_s(row)), 1)
            title += f", {'in bursts ' if row['in_bursts'] > row['calls'] else ''}about every {span(gap_s)}"
        elif same_share(totals, "same_size")[0] >= _STEADY and row["bytes_out"]:
            title += f", sending about {row['bytes_out'] / row['flows']:,.0f} bytes each time"
        is_outside = peers.is_outside(totals, self.habits)[0]
        if is_outside or not (peers.is_proxied(totals, self.habits)[0] or row["direction"] == Direction.INBOUND):
            title += f"; {peers.standing(totals, self.habits)}"
        elif row["direction"] != Direction.INBOUND:
            title += "; that is a proxy, which hides the peer"
        return {"title": title, "evidence": evidence, "is_lasting": True}

    def most_severe_of(self, totals: np.ndarray) -> np.ndarray:
        return np.where(peers.is_outside(totals, self.habits), MEDIUM, LOW)

    def _calls(self, totals: np.ndarray) -> np.ndarray:
        return totals["calls"] * _QUEUED_CALLS / self.tuned["calls"]

    def _of_the_calls(self, totals: np.ndarray) -> Signals:
        # The timers of many hosts behind one address also add up to thousands, but not steadily.
        thousands = by_scale(self._calls(totals), {400: 0, 3000: 1}) * by_share(steady_share(totals), {0.5: 0, 0.8: 1})
        call_bytes = (totals["bytes_out"] + totals["bytes_in"]) / connections(totals)
        return {
            "It has kept its rhythm for thousands of calls": thousands,
            "The port is no everyday one": 1.2 * peers.is_odd_port(totals),
            "It is on port 443, but is not TLS": by_share(totals["not_tls"] / totals["flows"], {0.7: 0, 1: 0.7}),
            "Its calls carry megabytes, as a stream or a transfer does": by_scale(call_bytes, {1e5: 0, 3e6: -4}),
            "It is what this service is for": _routine(totals, self.habits),
        }

    def _of_the_peer(self, totals: np.ndarray) -> Signals:
        habits = self.habits
        is_outside = peers.is_outside(totals, habits)
        is_one = is_outside & (totals["peer_changes"] == 0)
        is_hidden = peers.is_proxied(totals, habits) & (totals["name"] == 0)
        callers = self._callers(totals)
        suspects = np.minimum(callers - 1, _MOST_SUSPECTS) * is_outside
        new = peers.newness(totals, habits) * is_one
        # Software that many hosts run may keep its server's address, or look it up where the sensor cannot see.
        is_claimed = peers.is_only_claimed(totals, habits) & (callers - 1 <= _MOST_SUSPECTS)
        common = peers.commonness(totals, habits, suspects=suspects)
        if is_claimed.any():
            common = np.where(is_claimed, np.minimum(common, peers.commonness(totals, habits, "dst", suspects)), common)
        common *= ~is_hidden & (totals["direction"] != Direction.INBOUND)
        common_near = np.maximum(peers.commonness(totals, habits, "neighbourhood", suspects) - common, 0) * is_outside
        common_near *= ~is_claimed
        # An implant may go through its domain's names, but then keeps one rhythm across them.
        is_in_turn = ~is_one & (scopes_of(totals) == Scope.NEIGHBOURS) & (steady_share(totals) >= 0.8)
        site_names = habits.peers.values(totals["neighbourhood"], "names") * (is_outside & ~is_in_turn)
        # Monitoring polls our servers all day, but a relay or a controller on one of them looks just the same.
        at_home = by_scale(totals["last_us"] - totals["first_us"], {HOUR_US: -5, 3 * HOUR_US: -2.6}) * ~is_outside
        return {
            "The peer is new to this network": 0.6 * (new == 1),
            "Several hosts began the same habit together": by_scale(callers, {1: 0, 3: 1.2, 10: 2}) * (new > 0),
            "It used no name for the peer": by_share(totals["nameless"] / totals["flows"], {0.5: 0, 1: 1}) * is_outside,
            "Many of your hosts use this peer": -6 * common,
            "Many of your hosts use the peer's domain or network": np.where(totals["name"], -3, -1.5) * common_near,
            "The domain has many other names in use, as a web site has": by_scale(site_names, {3: 0, 8: -1}),
            "The server is one of yours": at_home,
        }

    def _callers(self, totals: np.ndarray) -> np.ndarray:
        """How many hosts call each one's peer steadily."""
        if not (self.habits.peers.values(totals["peer"], "clients") > 1).any():
            return np.ones(len(totals))
        records = self.table.records
        others = chosen(records, self._calls(records) >= _FEWEST_CALLS)
        others = chosen(others, (steady_share(others) >= _STEADY) & (others["peer_changes"] == 0))
        _, firsts = np.unique(digest(others["peer"], others["src"]), return_index=True)
        called = np.sort(others["peer"][firsts])
        return np.maximum(np.searchsorted(called, totals["peer"], "right") - np.searchsorted(called, totals["peer"]), 1)

    def _size_classes(self, seen: np.ndarray) -> list[np.ndarray]:
        """Of each one's whole conversation so far, since single calls fall on either side of a class's edge."""
        keys, places = np.unique(conversation_keys(seen), return_inverse=True)
        flows = self.table.values(keys, "flows") + np.bincount(places)
        classes = []
        for way, doublings in (("out", 1), ("in", 2)):
            logs = self.table.values(keys, f"log_bytes_{way}") + np.bincount(places, np.log2(seen[f"bytes_{way}"] + 1))
            classes.append((logs / flows / doublings).astype(int)[places])
        return classes


def _of_failures(totals: np.ndarray) -> Signals:
    dead = _dead_share(totals)
    is_dead_end = (dead >= _MOSTLY) & (scopes_of(totals) == Scope.CONVERSATION)
    is_cut_off = (totals["failed"] >= _MOSTLY * totals["flows"]) & (count_alike(totals["src"], is_dead_end) > 1)
    outage = by_scale(totals["last_us"] - totals["first_us"], {15 * MINUTE_US: -2.5, 40 * MINUTE_US: 0}) * is_cut_off
    is_away = (totals["direction"] & Direction.INBOUND == 0) & PRIVATE_RANGES.hold(totals["dst_ip"])
    return {
        "It keeps trying a server that does not answer": by_share(dead, {0.3: 0, _MOSTLY: 0.5}),
        "It has briefly failed at several servers, as in an outage": outage,
        "The address is a private one that is not here, as a visitor's laptop tries": -3 * is_away * dead,
    }


def _dead_share(totals: np.ndarray) -> np.ndarray:
    """Much UDP expects no answer, and failures at unrelated servers are all alike."""
    return totals["failed"] / totals["flows"] * (totals["protocol"] == TCP) * (scopes_of(totals) != Scope.ALIKE)


def _routine(totals: np.ndarray, habits: Habits) -> np.ndarray:
    """Points against small talk and mail. A tunnel's packets are large, and its lookups ask for data."""
    is_small_talk = _SMALL_TALK.hold(totals) | ((totals["protocol"] != TCP) & (totals["protocol"] != UDP))
    packet_bytes = totals["bytes_out"] / np.maximum(totals["packets_out"], totals["flows"])
    is_small = by_scale(packet_bytes, {110: 1, 160: 0}) * (1 - totals["data_queries"] / totals["flows"])
    is_past_resolvers = (totals["dst_port"] == 53) & ~peers.involves_resolver(totals, habits)
    return np.where(is_past_resolvers, -1.2, -4.5) * is_small * is_small_talk - 1.5 * _MAIL.hold(totals)
