"""Runs of alerts that share an attacker or a victim, and come close in time, are one incident.

The result depends only on which alerts have been seen: not on their order, and not on how often. So a crash, a repeat
or another interleaving of partitions changes no count.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from datetime import datetime

from detector.adaptation.events import DriftEvent
from detector.alerts.record import Alert, Details
from detector.analysers.finding import Breakdown, Count, Totals
from detector.flows.batch import SECOND_US, iso_time
from detector.incidents.record import Incident

QUIET_US = 1800 * SECOND_US
REMEMBERED_MS = 7 * 86_400_000
_SHOWN = 5
_Subject = tuple[str, str]


@dataclass(eq=False)
class Group:
    first: tuple[int, str]
    """The time and the run of its earliest alert."""
    last_us: int
    raised_us: int
    """The event time of its latest alert. For a long flow or a quiet host, that is well after `last_us`."""
    written_ms: tuple[int, int]
    """When its first and last alerts reached the broker."""
    subjects: set[_Subject]
    runs: dict[str, dict[int, Alert]]
    """By run id and update."""
    sensors: set[str]
    summary: Incident | None = field(default=None, repr=False)

    @property
    def id(self) -> str:
        return self.first[1]

    def latest(self) -> list[Alert]:
        return [updates[max(updates)] for _, updates in sorted(self.runs.items())]

    def absorb(self, other: "Group") -> None:
        self.first = min(self.first, other.first)
        self.last_us = max(self.last_us, other.last_us)
        self.raised_us = max(self.raised_us, other.raised_us)
        self.written_ms = min(self.written_ms[0], other.written_ms[0]), max(self.written_ms[1], other.written_ms[1])
        self.subjects |= other.subjects
        self.sensors |= other.sensors
        for run, updates in other.runs.items():
            self.runs.setdefault(run, {}).update(updates)
        self.summary = None


class Grouping:
    def __init__(self) -> None:
        self._by_run: dict[str, Group] = {}
        self._by_subject: dict[_Subject, set[Group]] = defaultdict(set)
        self._shared: set[_Subject] = set()
        self._clocks_us: dict[str, float] = {}
        self.groups: set[Group] = set()

    def add_alert(self, alert: Alert, written_ms: int) -> None:
        details = alert.driftgate
        time_us = microseconds(alert.timestamp)
        group = Group(
            first=(time_us, details.run_id),
            last_us=time_us,
            raised_us=microseconds(details.raised),
            written_ms=(written_ms, written_ms),
            subjects=_subjects(details),
            runs={details.run_id: {details.update: alert}},
            sensors={details.sensor},
        )
        self._register(group, group.subjects)
        if known := self._by_run.get(details.run_id):
            group = self._join(known, group)
        self._by_run[details.run_id] = group
        while near := self._neighbour(group):
            group = self._join(group, near)

    def add_event(self, event: DriftEvent) -> None:
        """Drift events are the sensors' clocks."""
        self._clocks_us[event.sensor] = float("inf") if event.ended else microseconds(event.timestamp)

    def group_of(self, run_id: str) -> Group | None:
        return self._by_run.get(run_id)

    def incident(self, group: Group, now_ms: float) -> Incident:
        """It is closed once it has been quiet for half an hour, by its sensors' clocks or by the wall's."""
        has_passed = all(self._clocks_us.get(sensor, 0) > group.raised_us + QUIET_US for sensor in group.sensors)
        is_closed = has_passed or now_ms > group.written_ms[1] + QUIET_US / 1000
        if group.summary is None or (group.summary.status == "closed") != is_closed:
            group.summary = _summary(group, is_closed)
        return group.summary

    def forget_old(self, now_ms: float) -> None:
        for group in [each for each in self.groups if now_ms > each.written_ms[1] + REMEMBERED_MS]:
            self._unregister(group)
            for run in group.runs:
                del self._by_run[run]

    def _neighbour(self, group: Group) -> Group | None:
        # Only subjects that several groups have are looked at, or a flood's every source would slow the next.
        shared = group.subjects & self._shared
        sharing = (other for subject in shared for other in self._by_subject[subject] if other is not group)
        reach = group.first[0] - QUIET_US, group.last_us + QUIET_US
        return next((other for other in sharing if other.last_us >= reach[0] and other.first[0] <= reach[1]), None)

    def _join(self, one: Group, other: Group) -> Group:
        larger, smaller = (one, other) if len(one.runs) >= len(other.runs) else (other, one)
        self._unregister(smaller)
        larger.absorb(smaller)
        self._by_run.update(dict.fromkeys(smaller.runs, larger))
        self._register(larger, smaller.subjects)
        return larger

    def _register(self, group: Group, subjects: set[_Subject]) -> None:
        self.groups.add(group)
        for subject in subjects:
            self._by_subject[subject].add(group)
            if len(self._by_subject[subject]) > 1:
                self._shared.add(subject)

    def _unregister(self, group: Group) -> None:
        self.groups.remove(group)
        for subject in group.subjects:
            self._by_subject[subject].remove(group)
            if len(self._by_subject[subject]) < 2:
                self._shared.discard(subject)
            if not self._by_subject[subject]:
                del self._by_subject[subject]


def microseconds(timestamp: str) -> int:
    return round(datetime.fromisoformat(timestamp).timestamp() * SECOND_US)


def _subjects(details: Details) -> set[_Subject]:
    totals = details.totals or Totals()
    if not (totals.sources.distinct or totals.destinations.distinct):
        return {("sensor", details.sensor)}
    roles = {"attacker": totals.sources, "victim": totals.destinations}
    return {(role, host) for role, hosts in roles.items() if (host := hosts.majority_of(details.flows.count))}


def _summary(group: Group, is_closed: bool) -> Incident:
    alerts = group.latest()
    runs = [alert.driftgate for alert in alerts]
    flows = sum(run.flows.count for run in runs)
    worst = max(runs, key=lambda run: run.peak)
    totals = [run.totals or Totals() for run in runs]
    sources = _summed(each.sources for each in totals)
    destinations = _summed(each.destinations for each in totals)
    return Incident(
        incident_id=group.id,
        status="closed" if is_closed else "open",
        attacker=sources.majority_of(flows),
        victim=destinations.majority_of(flows),
        sensors=sorted(group.sensors),
        first_seen=iso_time(group.first[0]),
        last_seen=iso_time(group.last_us),
        alerts=sum(map(len, group.runs.values())),
        runs=len(runs),
        flows=flows,
        peak=worst.peak,
        severity=min(alert.alert.severity for alert in alerts),
        reason=worst.reason,
        features=worst.features,
        sources=sources.leading,
        destinations=destinations.leading,
        destination_ports=_summed(each.destination_ports for each in totals).leading,
    )


def _summed(breakdowns: Iterable[Breakdown]) -> Breakdown:
    flows = Counter[str | int]()
    for breakdown in breakdowns:
        for count in breakdown.leading:
            flows[count.value] += count.flows
    return Breakdown([Count(*pair) for pair in flows.most_common(_SHOWN)], len(flows))
