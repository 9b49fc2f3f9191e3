"""All incidents that are remembered: which are still open, and which are old enough to forget."""

import heapq
import math
from collections import defaultdict

import msgspec

from detector import health
from detector.alerts.reading import decode_alert
from detector.alerts.record import Alert
from detector.analysers.drift_events import DriftEvent
from detector.flows.batch import DAY_US
from detector.incidents.grouping import Group, Grouping
from detector.incidents.queue import within_budget
from detector.incidents.record import Incident
from detector.incidents.runs import Run, microseconds
from detector.state.sections import Plain

REMEMBERED_US = 7 * DAY_US
"""By the wall's clock or the sensor's. The flows and scores topics keep as much."""
_FEW_RUNS = 500  # up to here the sensor's clock forgets nothing, so a replay of several weeks stays whole
_MOST_RUNS = 50_000  # about 300 MB
_WRONGLY_DATED = 3  # incidents that may lie far ahead without making the others look old
_LONGEST_SILENCE_US = DAY_US // 4  # between a behaviour analyser's alerts on one matter


class Register:
    def __init__(self, budget: int | None = None) -> None:
        self.budget = budget
        self.grouping = Grouping()
        self._clocks_us: dict[str, float] = {}
        """From drift events, which only a worker with a model sends."""
        self._raised_us: dict[str, int] = {}
        """From the behaviour analysers' alerts, for a sensor without those events."""

    def add_alert(self, alert: Alert, written_ms: int) -> None:
        run = Run.of(alert, written_ms)
        self.grouping.add(run)
        if run.is_named:
            sensor = run.details.sensor
            self._raised_us[sensor] = max(self._raised_us.get(sensor, 0), run.raised_us)

    def add_event(self, event: DriftEvent) -> None:
        time_us = microseconds(event.timestamp)
        self._clocks_us[event.sensor] = math.inf if event.ended else time_us

    def incidents(self, now_ms: float) -> list[Incident]:
        return within_budget((self._incident(group, now_ms) for group in self.grouping.groups), self.budget)

    def forget_old(self, now_ms: float) -> None:
        groups = self.grouping.all_groups
        old = {group for group in groups if 1000 * (now_ms - group.written_ms) > REMEMBERED_US}
        if len(self.grouping.runs) > _FEW_RUNS:
            old |= _left_behind(groups)
        excess = len(self.grouping.runs) - sum(len(group.runs) for group in old) - _MOST_RUNS
        if excess > 0:
            health.limit(f"over {_MOST_RUNS:,} runs of alerts, so the least serious are forgotten", is_logged_once=True)
            for group in sorted(groups - old, key=_least_serious_first):
                old.add(group)
                if (excess := excess - len(group.runs)) <= 0:
                    break
        for run in (run for group in old for run in group.runs.values()):
            self.grouping.remove(run)

    def save(self) -> Plain:
        runs = [
            (msgspec.json.encode(run.latest), run.found_us, run.written_ms, run.earlier)
            for run in self.grouping.runs.values()
        ]
        return {"runs": runs, "clocks_us": self._clocks_us, "raised_us": self._raised_us}

    def load(self, stored: Plain) -> None:
        for latest, found_us, written_ms, earlier in stored["runs"]:
            self.grouping.add(Run(decode_alert(latest), found_us, tuple(written_ms), earlier))
        self._clocks_us = stored["clocks_us"]
        self._raised_us = stored["raised_us"]

    def _incident(self, group: Group, now_ms: float) -> Incident:
        return group.closed_summary if self.is_closed(group, now_ms) else group.summary

    def is_closed(self, group: Group, now_ms: float) -> bool:
        """Nothing more can join it, by its sensors' clocks or by the wall's."""
        clock_us = min(self._clocks_us.get(sensor, self._raised_us.get(sensor, 0)) for sensor in group.sensors)
        quiet_us = max(group.reach_us, _LONGEST_SILENCE_US * group.expects_more)
        return clock_us > group.raised_us + quiet_us or 1000 * (now_ms - group.written_ms) > quiet_us


def _least_serious_first(group: Group) -> tuple[bool, int, int, str]:
    return group.is_incident, -group.summary.severity, group.raised_us, group.id


def _left_behind(groups: set[Group]) -> set[Group]:
    """Those whose last alert lies a week before their sensor's latest."""
    times_us = defaultdict(list)
    for group in groups:
        times_us[min(group.sensors)].append(group.raised_us)
    latest_us = {sensor: heapq.nlargest(_WRONGLY_DATED + 1, own)[-1] for sensor, own in times_us.items()}
    return {group for group in groups if group.raised_us < latest_us[min(group.sensors)] - REMEMBERED_US}
