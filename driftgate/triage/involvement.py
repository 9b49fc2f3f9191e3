"""Whether a host has a part in an incident. An alert lists ten hosts and a few names; its flows have the rest."""

import threading
import time
from collections.abc import Collection, Iterable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Literal, get_args
from weakref import WeakKeyDictionary

import msgspec
import numpy as np

from detector.alerts.record import FlowRange
from detector.analysers.finding import Breakdown, FlowId
from detector.errors import DriftgateError
from detector.flows.addresses import ADDRESS, distinct
from detector.flows.batch import HOUR_US, iso_time
from detector.incidents.grouping import Group
from detector.incidents.runs import Run
from driftgate.history.catalog import Kind
from driftgate.history.query import Found
from driftgate.triage.searching import Hosts
from driftgate.triage.sources import Source, picked_by

Part = Literal["yes", "later", "checking", "unknown"]
"""`later` is for a host that only the flows since an incident's last alert have.

`unknown` is for an incident whose flows have expired, cannot be read, or have too many hosts to remember.
"""
_MOST_HOSTS = 200_000  # of one run: 10 MB
_ASK_AGAIN_S = 60  # for flows that could not all be found
_FOLLOW_EVERY_S = 10  # for the flows since a run's last alert
_NEXT_ALERT_US = 6 * HOUR_US  # a run that has grown alerts again within five hours
_LOGGED_LATE_US = HOUR_US  # a flow is logged when it ends, so it may have begun before the last one that was counted
_NO_FLOW = FlowId("", -1)


@dataclass
class _Members:
    """The hosts and names in the flows of one run."""

    run: Run
    addresses: np.ndarray = field(default_factory=lambda: np.zeros(0, ADDRESS))
    names: set[str] = field(default_factory=set)
    flows: int = 0
    is_cut: bool = False
    read_at: float = field(default_factory=time.monotonic)

    @property
    def is_short(self) -> bool:
        return self.flows < self.run.details.flows.count

    @property
    def is_stale(self) -> bool:
        age_s = time.monotonic() - self.read_at
        if self.run.details.flows.last == _NO_FLOW:
            return age_s > _FOLLOW_EVERY_S
        return self.is_short and age_s > _ASK_AGAIN_S

    def add(self, found: Found) -> None:
        self.flows += len(found)
        if len(self.addresses) + len(self.names) > _MOST_HOSTS:
            self.is_cut = True
            return
        headers = found.flows.headers
        self.addresses = distinct(np.concatenate([self.addresses, headers["src_ip"], headers["dst_ip"]]))[0]
        self.names.update(found.names.tolist())

    def include(self, hosts: Hosts) -> bool:
        return bool(hosts.hold(self.addresses).any() or hosts.hold_names(np.array(list(self.names), object)).any())


class Involvement:
    """It remembers the hosts of each run that it has read, so a search that is repeated every second costs little."""

    def __init__(self, source: Source) -> None:
        self._source = source
        self._members: dict[Run, _Members] = {}
        self._sequels = WeakKeyDictionary[Run, Run]()
        self._reading: threading.Thread | None = None
        self._lock = threading.Lock()

    def of(self, hosts: Hosts, groups: Collection[Group], patience_s: float | None = None) -> dict[str, Part]:
        """By the id of each of all the incidents that cannot be ruled out. Reading goes on after `patience_s`."""
        listed = {group: listed_in(group) for group in groups}
        held = hosts.among(set().union(*listed.values()))
        parts: dict[str, Part] = {group.id: "yes" for group in groups if not held.isdisjoint(listed[group])}
        unlisted = {
            group: [run for run in group.runs.values() if hosts.domains or _lists_only_some(run)]
            for group in groups
            if group.id not in parts
        }
        sequels = {group: self._sequels_in(group) for group in unlisted}
        self._read([run for group in unlisted for run in unlisted[group] + sequels[group]], groups).join(patience_s)
        for group, runs in unlisted.items():
            part = self._part_in(runs, hosts)
            since = self._part_in(sequels[group], hosts)
            if since == "yes" and part != "yes":
                parts[group.id] = "later"
            elif either := part or since:
                parts[group.id] = either
        return parts

    def _sequels_in(self, group: Group) -> list[Run]:
        runs = [run for run in group.runs.values() if _may_take_in_more_hosts(run)]
        return [self._sequels.get(run) or self._sequels.setdefault(run, _sequel_of(run)) for run in runs]

    def _part_in(self, runs: list[Run], hosts: Hosts) -> Part | None:
        known = [members for run in runs if (members := self._members.get(run))]
        if any(members.include(hosts) for members in known):
            return "yes"
        if len(known) < len(runs):
            return "checking"
        return "unknown" if any(members.is_short or members.is_cut for members in known) else None

    def _read(self, runs: list[Run], groups: Collection[Group]) -> threading.Thread:
        """One reading at a time."""
        with self._lock:
            if not (self._reading and self._reading.is_alive()):
                current = (run for group in groups for run in (*group.runs.values(), *self._sequels_in(group)))
                self._members = {run: self._members[run] for run in current if run in self._members}
                due = [run for run in runs if run not in self._members or self._members[run].is_stale]
                self._reading = threading.Thread(target=self._learn, args=[due], daemon=True)
                self._reading.start()
            return self._reading

    def _learn(self, runs: list[Run]) -> None:
        by_id = {run.id: _Members(run) for run in runs}
        with suppress(DriftgateError):  # their flows then fall short, so they count as unknown
            for kind in get_args(Kind):
                for picked in picked_by(self._source, [each.run for each in by_id.values() if each.is_short], kind):
                    for run_id, rows in picked.rows_by_run.items():
                        if len(rows):
                            by_id[run_id].add(picked.found[rows])
        self._members = self._members | {members.run: members for members in by_id.values()}


def listed_in(group: Group) -> set[str]:
    """The addresses and names that its alerts give."""
    return group.hosts | {name for run in group.runs.values() for name in run.details.names}


def peers_in_findings(hosts: Hosts, groups: Iterable[Group]) -> frozenset[str]:
    """The addresses that a named finding lists opposite one of the `hosts`."""
    runs = [run for group in groups for run in group.runs.values() if run.is_named]
    sides = [(_values(run.totals.sources), _values(run.totals.destinations) | set(run.details.names)) for run in runs]
    held = hosts.among({host for sources, destinations in sides for host in sources | destinations})
    peers: set[str] = set()
    for sources, destinations in sides:
        if sources & held:
            peers |= destinations
        if destinations & held:
            peers |= sources
    return frozenset(peers)


def _values(breakdown: Breakdown) -> set[str]:
    return {str(each.value) for each in breakdown.leading}


def _may_take_in_more_hosts(run: Run) -> bool:
    selector = run.details.selector
    if not selector or run.details.final or not run.is_named:
        return False
    return not (selector.src_ip and selector.dst_ip)


def _sequel_of(run: Run) -> Run:
    """What its next alert would add: the flows that its selector picks, from the last one that it has counted.

    A run alerts only when it has grown fourfold or hours have passed, so most of a scan's targets may be here.
    """
    flows = FlowRange(
        first=run.details.flows.last,
        last=_NO_FLOW,
        count=1,
        start=iso_time(max(run.start_us, run.end_us - _LOGGED_LATE_US)),
        end=iso_time(run.raised_us + _NEXT_ALERT_US),
    )
    details = msgspec.structs.replace(run.details, run_id=f"after {run.id}", flows=flows)
    return replace(run, latest=msgspec.structs.replace(run.latest, driftgate=details))


def _lists_only_some(run: Run) -> bool:
    sides = run.totals.sources, run.totals.destinations
    return any(side.distinct > len(side.leading) or not side.is_complete for side in sides)
