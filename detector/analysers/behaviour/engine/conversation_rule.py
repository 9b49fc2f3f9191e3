"""A rule about conversations: one client, server, name, port and protocol.

What is spread over several servers is also counted as a group, in a row of its own. A group is reported only where it
says more than its members do alone, and its finding then stands for theirs.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from enum import IntEnum
from typing import ClassVar

import numpy as np

from detector.analysers.behaviour.engine.peers import is_proxied, is_return
from detector.analysers.behaviour.engine.reports import Assessment
from detector.analysers.behaviour.engine.rule import Round
from detector.analysers.behaviour.engine.sightings import is_background
from detector.analysers.behaviour.engine.signals import Signals, severities_of
from detector.analysers.behaviour.engine.table_rule import Entries, Lined, TableRule, extent_of, only
from detector.analysers.behaviour.wording import counted, service
from detector.analysers.finding import Breakdown, Conversation, Count, Totals
from detector.flows.addresses import format_address
from detector.flows.digests import digest
from detector.flows.home import Direction
from detector.flows.selector import Selector
from detector.names.text import domain_of
from detector.state.tables import chosen

_SHOWN = 10
_MOST_LISTED = 256  # addresses in a selector. With more, it goes by client and port alone


class Scope(IntEnum):
    """What a row counts. The numbers are stored, and are the low bits of its key."""

    CONVERSATION = 0
    NEIGHBOURS = 1
    """Servers in one registered domain or small network."""
    ALIKE = 2
    """Servers that have only their traffic in common."""
    REQUESTS = 3
    """Name records, whose members are the flows that carried them."""


_GROUPS = {Scope.NEIGHBOURS: "neighbours_key", Scope.ALIKE: "alike_key", Scope.REQUESTS: "requests_key"}
CONVERSATION = [
    *((name, "<u8") for name in _GROUPS.values()),  # the groups that it belongs to
    ("later_pieces", "<i8"),  # flows that continue a connection
    ("failed", "<i8"),
    ("server_changes", "<i8"),  # flows that went to another address or name than the one before
    ("peer_changes", "<i8"),
    ("bytes_out", "<f8"),
    ("bytes_in", "<f8"),
]
_SCOPE_BITS = np.uint64(3)


def keys_for(scope: Scope, seen: np.ndarray, *columns: np.ndarray) -> np.ndarray:
    return digest(seen["src"], seen["dst_port"], seen["protocol"], *columns) & ~_SCOPE_BITS | np.uint64(scope)


def conversation_keys(seen: np.ndarray) -> np.ndarray:
    return keys_for(Scope.CONVERSATION, seen, seen["dst"], seen["name"])


def scopes_of(totals: np.ndarray | np.void) -> np.ndarray:
    return totals["key"] & _SCOPE_BITS


def connections(totals: np.ndarray) -> np.ndarray:
    """At least one, though a connection's first piece came before its conversation was last forgotten."""
    return np.maximum(totals["flows"] - totals["later_pieces"], 1)


class ConversationRule(TableRule):
    """A subclass's `fields` begin with `CONVERSATION`."""

    fields: ClassVar[Sequence[tuple]] = CONVERSATION
    groups_need_returns: ClassVar[bool] = False
    """A group gets a row only once the client has come back to a member. Most servers are visited once."""

    def is_relevant(self, seen: np.ndarray) -> np.ndarray:
        return ~is_background(seen)

    def is_notable(self, seen: np.ndarray) -> np.ndarray | None:
        """Which sightings are worth a new row. None means all."""
        return None

    def group_keys(self, seen: np.ndarray) -> dict[Scope, np.ndarray]:
        """For each sighting, from `keys_for`, or 0 where it joins no group of that scope."""
        return {}

    def is_fragment(self, conversation: np.void, group: np.void) -> bool:
        """Whether the group's finding says all that there is to say about this member."""
        return True

    def says_more(self, group: np.ndarray, members: np.ndarray, severity: int) -> bool:
        """Whether most of its flows are in members that are less serious alone, and in no narrower group's finding."""
        if members is group:
            return bool(scopes_of(group)[0] == Scope.REQUESTS)  # their connection may not have been logged yet
        is_untold = np.maximum(severities_of(members["score"]), self.most_severe_of(members)) > severity
        for name in ("key", *(name for scope, name in _GROUPS.items() if scope <= scopes_of(group)[0])):
            is_untold &= np.array([self.reports.severity_of(key) > severity for key in members[name].tolist()])
        return bool(2 * members["flows"][is_untold].sum() > members["flows"].sum())

    def entries(self, latest: Round) -> Iterator[Entries]:
        is_relevant = self.is_relevant(latest.flows)
        opens = self.is_notable(latest.flows)
        if not (is_relevant if opens is None or len(self.table) else is_relevant & opens).any():
            return
        seen = chosen(latest.flows, is_relevant)
        joined = self.group_keys(seen)
        rows = [np.arange(len(seen))]
        keys = [conversation_keys(seen)]
        for scope in sorted(joined.keys() - {Scope.REQUESTS}):
            rows.append(np.flatnonzero(joined[scope]))
            keys.append(joined[scope][rows[-1]])
        columns = {_GROUPS[scope]: each for scope, each in joined.items()}
        entered = np.concatenate(rows)
        opens = np.ones(len(entered), bool) if opens is None else opens[is_relevant][entered]
        if self.groups_need_returns:
            opens[len(seen) :] &= is_return(seen, self.habits)[entered[len(seen) :]]
        yield Entries(seen, latest.texts, entered, np.concatenate(keys), opens, columns)

    def count(self, totals: np.ndarray, lined: Lined) -> None:
        groups = lined.groups
        totals["later_pieces"] += groups.sums(lined["is_later_piece"])
        totals["failed"] += groups.sums(lined["is_failed"])
        totals["bytes_out"] += groups.sums(lined["bytes_out"])
        totals["bytes_in"] += groups.sums(lined["bytes_in"])
        changes = {}
        for name in ("dst", "peer"):
            values = lined[name]
            changes[name] = values != groups.previous(
                values, np.where(totals["flows"], totals[name], values[groups.firsts])
            )
        totals["server_changes"] += groups.sums(changes["dst"] | changes["peer"])
        totals["peer_changes"] += groups.sums(changes["peer"])
        is_single = scopes_of(totals) == Scope.CONVERSATION
        for name in lined.entries.columns.keys() & _GROUPS.values():
            joined = lined[name]
            is_repeat = (joined == groups.previous(joined, totals[name])) & (joined != 0)  # one odd flow moves nothing
            repeats = np.maximum.reduceat(np.where(is_repeat, np.arange(len(joined)), -1), groups.firsts)
            unmoved = np.where(totals[name], totals[name], joined[groups.lasts])
            totals[name] = np.where(repeats >= 0, joined[repeats], unmoved) * is_single

    def is_candidate(self, totals: np.ndarray) -> np.ndarray:
        return np.isin(scopes_of(totals), (Scope.CONVERSATION, Scope.REQUESTS)) | (totals["server_changes"] > 0)

    def reportable(self, totals: np.ndarray, severities: np.ndarray, clock_us: int) -> Iterator[int]:
        """Groups come first, and the narrower before the wider."""
        scopes = scopes_of(totals)
        ranks = np.where(scopes == Scope.CONVERSATION, len(Scope), scopes)
        for place in sorted(super().reportable(totals, severities, clock_us), key=ranks.__getitem__):
            row = totals[place]
            severity = int(severities[place])
            if self.reports.severity_of(int(row["key"])) <= severity:
                yield place
            elif scopes[place] == Scope.CONVERSATION:
                if not self._is_spoken_for(row, severity):
                    yield place
            elif self.says_more(group := totals[place : place + 1], self.members(group), severity):
                yield place

    def members(self, totals: np.ndarray) -> np.ndarray:
        """The conversations behind one row. A group whose members are not known stands for itself."""
        scope = Scope(scopes_of(totals)[0])
        if scope == Scope.CONVERSATION:
            return totals
        records = self.table.records
        members = chosen(records, records[_GROUPS[scope]] == totals["key"][0])
        return members if len(members) else totals

    def in_a_group(self, is_chosen: np.ndarray) -> np.ndarray:
        """For each row of the table, whether it is a member of one of the chosen rows."""
        records = self.table.records
        keys = records["key"][is_chosen & (scopes_of(records) != Scope.CONVERSATION)]
        return np.any([np.isin(records[name], keys) for name in _GROUPS.values()], axis=0)

    def names_of(self, members: np.ndarray) -> list[str]:
        """The busiest first."""
        flows = Counter[str]()
        for name, count in zip(members["name"].tolist(), members["flows"].tolist(), strict=True):
            if name:
                flows[self.texts[name]] += count
        return [name for name, _ in flows.most_common()]

    def ends(self, totals: np.ndarray) -> tuple[str, str]:
        """The client and the service of one row, for a title."""
        members = self.members(totals)
        flow = Conversation.of(members[members["flows"].argmax()])
        names = self.names_of(members)
        addresses = len(np.unique(members["dst"]))
        server = service(flow.dst_ip or "", flow.dst_port)
        if len(names) > 1:
            server = f"{counted(len(names), 'name')}, such as {names[0]} at {server},"
        elif names:
            server = f"{names[0]} {'through' if is_proxied(totals, self.habits)[0] else 'at'} {server}"
            server += f" and {counted(addresses - 1, 'other')}," if addresses > 1 else ""
        elif addresses > 1:
            server = f"{addresses:,} addresses, such as {server},"
        return flow.src_ip or "", server

    def assess(self, totals: np.ndarray, signals: Signals) -> Assessment:
        matter = super().assess(totals, signals)
        members = self.members(totals)
        extent = extent_of(members)
        flow = Conversation.of(members[members["flows"].argmax()])
        names = self.names_of(members)
        servers = Counter[str]()
        for address, flows in zip(members["dst_ip"].tolist(), members["flows"].tolist(), strict=True):
            servers[format_address(address)] += flows
        destinations = Breakdown([Count(*each) for each in servers.most_common(_SHOWN)], len(servers))
        domains = set(map(domain_of, names))
        selector = Selector(
            src_ip=flow.src_ip,
            dst_ip=flow.dst_ip if len(servers) == 1 else None,
            dst_ips=sorted(servers) if 1 < len(servers) <= _MOST_LISTED else None,
            dst_port=int(totals["dst_port"][0]),
            protocol=int(totals["protocol"][0]),
            outcome="not failed" if totals["direction"][0] == Direction.INBOUND else None,
            name=(names[0] if len(names) == 1 else min(domains))
            if len(domains) == 1 and members["name"].all()
            else None,
        )
        counts = Totals(only(flow.src_ip, extent.count), destinations, only(flow.dst_port, extent.count))
        if members is totals and scopes_of(totals)[0] == Scope.CONVERSATION and not names:
            ends = (totals[name] for name in ("src", "dst", "dst_port", "protocol"))
            matter = replace(matter, run_key=int(digest(*ends)[0]))
        return replace(matter, conversation=flow, extent=extent, totals=counts, selector=selector, names=names[:_SHOWN])

    def _is_spoken_for(self, conversation: np.void, severity: int) -> bool:
        keys = [int(conversation[name]) for name in _GROUPS.values()]
        rows = self.table.find(np.array([key for key in keys if self.reports.severity_of(key) <= severity], np.uint64))
        return any(self.is_fragment(conversation, self.table.records[row]) for row in rows)
