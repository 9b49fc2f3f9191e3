"""Runs of alerts that are about one host, and come close in time, are one incident.

Runs first gather by the host that began their flows. Those gatherings that say nothing of their own about that host
then gather by the host that they went to. Each has one such host, so unrelated alerts cannot chain.

Weak runs gather like any other, but a group of weak runs alone is no incident. It waits for a run that makes it one.

The result depends only on which alerts have been seen: not on their order, and not on how often. So a crash, a repeat
or another interleaving of partitions changes no count.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from functools import cached_property

import msgspec

from detector.flows.batch import DAY_US
from detector.incidents.record import Incident
from detector.incidents.runs import Run, Subject
from detector.incidents.summary import summary

# A matter that never goes quiet starts a new incident past both of these, so that the old one can be forgotten.
_LONGEST_US = 2 * DAY_US
_MOST_RUNS = 200


class Group:
    """The runs of one matter. It never changes: when they do, a new group takes its place."""

    def __init__(self, runs: Iterable[Run]) -> None:
        self.runs = {run.id: run for run in sorted(runs, key=lambda run: (run.found_us, run.id))}
        own = self.runs.values()
        opener = next((run for run in own if not run.is_weak), None)
        self.is_incident = opener is not None
        self.id = opener.id if opener else next(iter(self.runs))
        self.start_us = min(run.start_us for run in own)
        self.end_us = max(run.active_until_us for run in own)
        self.raised_us = max(run.raised_us for run in own)
        self.reach_us = max(run.reach_us for run in own)
        self.written_ms = max(run.written_ms[1] for run in own)
        self.sensors = {run.details.sensor for run in own}
        self.expects_more = any(run.is_named and not run.details.final for run in own)

    @cached_property
    def summary(self) -> Incident:
        """As an open incident."""
        return summary(self.id, list(self.runs.values()))

    @cached_property
    def closed_summary(self) -> Incident:
        return msgspec.structs.replace(self.summary, status="closed")

    @cached_property
    def hosts(self) -> set[str]:
        """All that its alerts list, for a search."""
        sides = (side for run in self.runs.values() for side in (run.totals.sources, run.totals.destinations))
        return {*self.summary.hosts, *(str(each.value) for side in sides for each in side.leading)}

    @cached_property
    def destination(self) -> str | None:
        """The host that it is about, unless it is about its source."""
        runs = self.runs.values()
        role, host = next(iter(runs)).subject
        if role == "destination":
            return host
        if role != "source" or any(run.is_named and run.details.key_type == "src" for run in runs):
            return None
        if named := [run for run in runs if run.is_named]:
            keys = {run.details.key for run in named}
            return keys.pop() if len(keys) == 1 else None
        flows = Counter[str | int]()
        for run in runs:
            flows.update({each.value: each.flows for each in run.totals.destinations.leading})
        total = sum(run.details.flows.count for run in runs)
        return next((str(host) for host, count in flows.items() if 2 * count > total), None)


class Grouping:
    """Only the hosts that a change touches are grouped again."""

    def __init__(self) -> None:
        self.runs: dict[str, Run] = {}
        self._by_subject: dict[Subject, set[Run]] = defaultdict(set)
        self._stale: set[Subject] = set()
        self._gatherings: dict[Subject, list[Group]] = {}
        self._by_destination: dict[str, set[Group]] = defaultdict(set)
        self._of_destination: dict[str, list[Group]] = {}
        self._groups: set[Group] = set()
        self._group_of: dict[str, Group] = {}

    @property
    def groups(self) -> set[Group]:
        """The incidents."""
        return {group for group in self.all_groups if group.is_incident}

    @property
    def all_groups(self) -> set[Group]:
        self._regroup()
        return self._groups

    @property
    def weak_runs(self) -> list[Run]:
        """Those that are in no incident."""
        return [run for group in self.all_groups if not group.is_incident for run in group.runs.values()]

    def group_of(self, run_id: str) -> Group | None:
        """The incident that holds this run."""
        self._regroup()
        group = self._group_of.get(run_id)
        return group if group and group.is_incident else None

    def add(self, run: Run) -> None:
        if known := self.runs.get(run.id):
            self.remove(known)
            run = known.joined(run)
        self.runs[run.id] = run
        self._by_subject[run.subject].add(run)
        self._stale.add(run.subject)

    def remove(self, run: Run) -> None:
        del self.runs[run.id]
        self._by_subject[run.subject].remove(run)
        self._stale.add(run.subject)

    def _regroup(self) -> None:
        gone: list[Group] = []
        made: list[Group] = []
        destinations = set()
        for subject in self._stale:
            before = self._gatherings.pop(subject, [])
            runs = self._by_subject.pop(subject)
            if after := _gathered([Group([run]) for run in runs], before):
                self._by_subject[subject] = runs
                self._gatherings[subject] = after
            for group in set(before) ^ set(after):
                if group.destination:
                    self._by_destination[group.destination] ^= {group}
                    destinations.add(group.destination)
            gone += [group for group in before if not group.destination]
            made += [group for group in after if not group.destination]
        for host in destinations:
            before = self._of_destination.pop(host, [])
            parts = self._by_destination.pop(host)
            if after := _gathered(parts, before):
                self._by_destination[host] = parts
                self._of_destination[host] = after
            gone += before
            made += after
        self._stale.clear()
        self._replace(set(gone) - set(made), set(made) - set(gone))

    def _replace(self, gone: set[Group], made: set[Group]) -> None:
        self._groups -= gone
        self._groups |= made
        for run_id in (run_id for group in gone for run_id in group.runs):
            del self._group_of[run_id]
        for group in made:
            self._group_of.update(dict.fromkeys(group.runs, group))


def _gathered(parts: Iterable[Group], before: list[Group]) -> list[Group]:
    """A group that is as it was `before` is kept, and with it its summary."""
    known = {frozenset(group.runs.values()): group for group in before}
    return [known.get(frozenset(runs)) or Group(runs) for runs in _close_in_time(parts)]


def _close_in_time(parts: Iterable[Group]) -> Iterator[list[Run]]:
    runs: list[Run] = []
    start_us = end_us = reached_us = 0
    for part in sorted(parts, key=lambda part: (part.start_us, part.id)):
        is_near = part.start_us <= max(reached_us, end_us + part.reach_us)
        is_full = len(runs) >= _MOST_RUNS and part.start_us > start_us + _LONGEST_US
        if runs and (is_full or not is_near):
            yield runs
            runs = []
        if not runs:
            start_us = end_us = reached_us = part.start_us
        runs += part.runs.values()
        end_us = max(end_us, part.end_us)
        reached_us = max(reached_us, part.end_us + part.reach_us)
    if runs:
        yield runs
