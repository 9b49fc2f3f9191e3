"""Runs the behaviour rules on one sensor.

Everything that learns or forgets happens in a round. Where rounds fall depends only on event times and on counts of
records, so batching changes no finding. A busy sensor has one every ten minutes, a quiet one every hour, and a silent
one only when a matter is due to end.
"""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import cache
from importlib import import_module
from pkgutil import iter_modules

import numpy as np

from detector.analysers.behaviour import rules as own_rules
from detector.analysers.behaviour.engine import upgrades
from detector.analysers.behaviour.engine.blind_spots import BlindSpots
from detector.analysers.behaviour.engine.habits import SLOT_US, Habits
from detector.analysers.behaviour.engine.limits import Losses
from detector.analysers.behaviour.engine.reports import Moment, Reports
from detector.analysers.behaviour.engine.rule import Context, Round, Rule
from detector.analysers.behaviour.engine.sightings import Traffic, sight_flows
from detector.analysers.behaviour.engine.tuning import tuned_values
from detector.analysers.behaviour.engine.waiting import Waiting
from detector.analysers.finding import Finding
from detector.analysers.interface import Analyser
from detector.flows.batch import HOUR_US
from detector.flows.event_time import TimedFlows
from detector.flows.home import Home, is_chatter
from detector.flows.selector import Selector
from detector.names.named import NamedFlows
from detector.plugins import with_plugin_classes
from detector.settings import Settings
from detector.state.sections import Plain, Section, StoredSections

_WORTH_A_ROUND = 500  # records. With fewer, a round's fixed cost would be most of the work
_MOST_WAITING = 65_536
_NEVER = 1 << 62

_PROGRESS = Section("behaviour.progress", [upgrades.progress_2, upgrades.progress_3])
_HABITS = Section("behaviour.habits", [upgrades.habits_2])


@cache
def rule_classes() -> Mapping[str, type[Rule]]:
    """By name: those of the package `rules`, named as their modules are, and those of plug-ins."""
    found = {}
    for each in iter_modules(own_rules.__path__):
        module = import_module(f"{own_rules.__name__}.{each.name}")
        for value in vars(module).values():
            if isinstance(value, type) and issubclass(value, Rule) and value.__module__ == module.__name__:
                found[each.name.replace("_", "-")] = value
    return with_plugin_classes(found, "driftgate.rules", Rule)


class Behaviour(Analyser):
    def __init__(self, sensor: str, settings: Settings) -> None:
        super().__init__(sensor, settings)
        self._home = Home(settings.home)
        self._losses = Losses(sensor)
        self._habits = Habits(self._losses)
        self._blind_spots = BlindSpots(sensor)
        self._waiting = Waiting(sensor)
        self._running: dict[str, Rule] = {}
        tuned = tuned_values(rule_classes(), settings.tune)
        for name, rule in sorted(rule_classes().items(), key=lambda each: (each[1].looks_last, each[0])):
            if tuned[name]["enabled"]:
                reports = Reports(sensor, rule.kind, rule.key_type, tuned[name]["points"], self._habits, self._losses)
                self._running[name] = rule(Context(sensor, settings, tuned[name], self._home, self._habits, reports))
        self._due_us = _NEVER
        self._urgency = 0
        """Of what waits: 1 for each record, and more for one that a rule calls urgent."""
        self._clock_us = 0
        self._date_offset_us = 0
        """From the clock to the sensor's date, at its last record."""

    def take(self, timed: TimedFlows) -> list[Finding]:
        traffic = self._sight(NamedFlows.of(timed))
        stream = _Stream(traffic, self._running.values())
        findings = []
        done = 0
        while done < len(stream.clocks_us):
            findings += self._pass_time(int(stream.clocks_us[done]))
            stop = self._plan_round(stream, done)
            findings += self._take_stretch(stream.stretch(done, stop))
            self._urgency += int(stream.urgency_before[stop] - stream.urgency_before[done])
            self._clock_us = int(stream.clocks_us[stop - 1])
            self._date_offset_us = int(stream.dates_us[stop - 1]) - self._clock_us
            if self._waiting.count >= _MOST_WAITING:
                findings += self._hold_round(self._clock_us)
            done = stop
        return findings + self._pass_time(timed.clock_us)

    def finish(self) -> list[Finding]:
        findings = self._hold_round(self._clock_us, is_last=True)
        self._losses.tell_all()
        return findings

    def save(self) -> dict[Section, Plain]:
        progress = {
            "counts": self._blind_spots.counts,
            "waiting": self._waiting.save(),
            "due_us": self._due_us,
            "urgency": self._urgency,
            "clock_us": self._clock_us,
            "date_offset_us": self._date_offset_us,
        }
        sections = {_PROGRESS: progress, _HABITS: self._habits.save()}
        for name, rule in self._running.items():
            sections[_section_of(name, rule)] = rule.save() | {"reports": rule.reports.save()}
        return sections

    def load(self, stored: StoredSections) -> None:
        if not (progress := stored.get(_PROGRESS)):
            return
        self._blind_spots.counts = progress["counts"]
        self._waiting.load(progress["waiting"])
        self._due_us = progress["due_us"]
        self._urgency = progress["urgency"]
        self._clock_us = progress["clock_us"]
        self._date_offset_us = progress["date_offset_us"]
        self._habits.load(stored.require(_HABITS))
        divided = upgrades.divided_conversations(stored, self.sensor)
        for name, rule in self._running.items():
            if own := stored.get(_section_of(name, rule)) or divided.get(name):
                rule.load(own)
                rule.reports.load(own["reports"])

    def _sight(self, named: NamedFlows) -> Traffic:
        headers = named.flows.headers
        is_wanted = (headers["src_ip"] != b"") & (headers["dst_ip"] != b"")
        if is_wanted.any():
            is_wanted &= ~is_chatter(headers)
        named = named if is_wanted.all() else named[is_wanted]
        seen, texts = sight_flows(named, self._home, self._blind_spots.counts["flows"])
        if len(seen):
            self._blind_spots.add(seen, named.flows.headers)
        return Traffic(seen, texts, named.records)

    def _plan_round(self, stream: "_Stream", first: int) -> int:
        """Sets the next round's time, and returns the place in the stream before which it falls."""
        self._due_us = min(self._due_us, _next_mark(int(stream.clocks_us[first]), HOUR_US))
        enough = stream.urgency_before[first] + _WORTH_A_ROUND - self._urgency
        filling = max(int(np.searchsorted(stream.urgency_before, enough)) - 1, first)
        if filling < len(stream.clocks_us):
            self._due_us = min(self._due_us, _next_mark(int(stream.clocks_us[filling]), SLOT_US))
        return min(int(np.searchsorted(stream.clocks_us, self._due_us)), first + _MOST_WAITING - self._waiting.count)

    def _take_stretch(self, traffic: Traffic) -> list[Finding]:
        self._waiting.add(traffic)
        found = []
        for rule in self._running.values():
            for matter in rule.take(traffic.unhidden(rule.kind, self.rules, self._home)):
                assert matter.at, "`take` must say when it found a matter"
                if finding := rule.reports.finding_on(matter, matter.at):
                    found.append(((matter.at.clock_us, matter.at.position), finding))
        return [finding for _, finding in sorted(found, key=lambda each: each[0])]

    def _pass_time(self, clock_us: int) -> list[Finding]:
        findings = []
        while self._due_us <= clock_us:
            findings += self._hold_round(self._due_us)
        return findings

    def _hold_round(self, clock_us: int, is_last: bool = False) -> list[Finding]:
        traffic = self._waiting.traffic()
        self._habits.learn(traffic, self._home)
        now = Moment(0, clock_us, clock_us + self._date_offset_us)
        latest = Round(traffic.flows, traffic.texts, traffic.records, clock_us, now.date_us, is_last, self._claimed)
        findings = []
        for rule in self._running.values():
            for matter in rule.look(latest.unhidden(rule.kind, self.rules, self._home)):
                if finding := rule.reports.finding_on(matter, now):
                    findings.append(finding)
        for rule in self._running.values():
            rule.reports.end_round(is_last)
        self._waiting.clear()
        self._urgency = 0
        wishes_us = [due_us for rule in self._running.values() if (due_us := rule.due_us()) is not None]
        self._due_us = _next_mark(max(min(wishes_us) - 1, clock_us), SLOT_US) if wishes_us else _NEVER
        return findings

    def _claimed(self) -> list[Selector]:
        claiming = (rule.reports.latest for rule in self._running.values() if rule.claims_flows)
        return [each.selector for latest in claiming for each in latest.values() if each.selector]


class _Stream:
    """A batch's flows and name records, in the one order in which they came."""

    def __init__(self, traffic: Traffic, rules: Iterable[Rule]) -> None:
        self._traffic = traffic
        flows = traffic.flows
        records = traffic.records
        is_urgent = np.zeros(len(flows), bool)
        for rule in rules if len(flows) else ():
            is_urgent |= rule.is_urgent(flows)
        self.clocks_us = np.insert(flows["clock_us"], records.places, records.clocks_us)
        self.dates_us = np.insert(flows["date_us"], records.places, records.dates_us)
        urgency = np.insert(np.where(is_urgent, _WORTH_A_ROUND, 1), records.places, 1)
        self.urgency_before = np.append(0, np.cumsum(urgency))
        self._record_places = records.places + np.arange(len(records))

    def stretch(self, first: int, stop: int) -> Traffic:
        first_record, record_stop = np.searchsorted(self._record_places, (first, stop)).tolist()
        first_flow = first - first_record
        records = self._traffic.records
        if len(records):
            records = records[first_record:record_stop]
            records = replace(records, places=records.places - first_flow)
        return Traffic(self._traffic.flows[first_flow : stop - record_stop], self._traffic.texts, records)


def _section_of(name: str, rule: Rule) -> Section:
    return Section(f"behaviour.{name}", rule.upgrades)


def _next_mark(clock_us: int, every_us: int) -> int:
    return (clock_us // every_us + 1) * every_us
