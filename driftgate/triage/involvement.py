"""Whether a host has a part in an incident. An alert lists only ten hosts, so for the rest its flows are read."""

import math
import threading
import time
from collections.abc import Iterable
from concurrent.futures import Future, wait
from dataclasses import dataclass
from typing import Literal, get_args

import numpy as np

from detector.analysers.finding import Breakdown
from detector.errors import DriftgateError
from detector.flows.addresses import ADDRESS, distinct
from detector.incidents.grouping import Group
from detector.incidents.runs import Run
from driftgate.history.catalog import Kind
from driftgate.history.run_rows import Picked
from driftgate.triage.searching import Hosts
from driftgate.triage.sources import Source

Part = Literal["yes", "checking", "unknown"]
"""`unknown` is for an incident whose flows have expired, cannot be read, or have too many hosts to remember."""
_MOST_HOSTS = 200_000  # of one run: 10 MB
_ASK_AGAIN_S = 60  # for flows that could not all be found


@dataclass(frozen=True)
class _Members:
    addresses: np.ndarray
    is_whole: bool
    stale_at: float


class Involvement:
    """It remembers the hosts of each run that it has read, so a search that is repeated every second costs little."""

    def __init__(self, source: Source) -> None:
        self._source = source
        self._members: dict[Run, _Members] = {}
        self._reading: Future[None] | None = None
        self._lock = threading.Lock()

    def of(self, hosts: Hosts, groups: Iterable[Group], patience_s: float | None = None) -> dict[str, Part]:
        """By the id of each incident that cannot be ruled out. Reading goes on after `patience_s`."""
        groups = list(groups)
        listed = {group: listed_in(group) for group in groups}
        held = hosts.among(set().union(*listed.values()))
        parts: dict[str, Part] = {group.id: "yes" for group in groups if not held.isdisjoint(listed[group])}
        unlisted = {group: [run for run in group.runs.values() if _lists_only_some(run)] for group in groups}
        self._read([run for runs in unlisted.values() for run in runs], patience_s)
        for group, runs in unlisted.items():
            if group.id not in parts and (part := self._part_in(runs, hosts)):
                parts[group.id] = part
        return parts

    def _part_in(self, runs: list[Run], hosts: Hosts) -> Part | None:
        members = [self._members.get(run) for run in runs]
        if any(each and hosts.hold(each.addresses).any() for each in members):
            return "yes"
        if None in members:
            return "checking"
        return None if all(each and each.is_whole for each in members) else "unknown"

    def _read(self, runs: list[Run], patience_s: float | None) -> None:
        with self._lock:
            if not self._reading or self._reading.done():
                now = time.monotonic()
                self._members = {run: self._members[run] for run in runs if run in self._members}
                if not (due := [run for run in runs if run not in self._members or self._members[run].stale_at < now]):
                    return
                self._reading = Future()
                threading.Thread(target=self._learn, args=[due, self._reading], daemon=True).start()
            reading = self._reading
        wait([reading], patience_s)

    def _learn(self, runs: list[Run], reading: Future[None]) -> None:
        by_id = {run.id: run for run in runs}
        addresses = {run: np.zeros(0, ADDRESS) for run in runs}
        flows = dict.fromkeys(runs, 0)

        def note(picked: Picked) -> None:
            for run_id, rows in picked.rows_by_run.items():
                run = by_id[run_id]
                if len(rows) and len(addresses[run]) <= _MOST_HOSTS:
                    headers = picked.found.flows.headers_at(rows)
                    addresses[run] = distinct(np.concatenate([addresses[run], headers["src_ip"], headers["dst_ip"]]))[0]
                    flows[run] += len(rows)

        try:
            for kind in get_args(Kind):
                short = [run for run in runs if flows[run] < run.details.flows.count]
                for picked in self._source.of_runs(short, kind):
                    note(picked)
        except DriftgateError:
            pass  # their flows fall short, so they count as unknown
        finally:
            for run in runs:
                is_whole = flows[run] >= run.details.flows.count
                stale_at = math.inf if is_whole else time.monotonic() + _ASK_AGAIN_S
                self._members[run] = _Members(addresses[run], is_whole, stale_at)
            reading.set_result(None)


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


def _lists_only_some(run: Run) -> bool:
    sides = run.totals.sources, run.totals.destinations
    return any(side.distinct > len(side.leading) or not side.is_complete for side in sides)
