"""A sensor's window analysers: that of the main key, and one for each key of `--also-by`."""

import logging
from dataclasses import replace
from operator import itemgetter

import msgspec

from detector.analysers.drift_events import DriftEvent
from detector.analysers.finding import Finding, derived_id
from detector.analysers.interface import Report, Rounds, side_by_side
from detector.analysers.window.analyser import WindowAnalyser
from detector.flows.event_time import TimedFlows
from detector.flows.labels import LabelBatch
from detector.inference.scorer import Scorer
from detector.kinds import ALSO_BY
from detector.settings import Settings
from detector.state.sections import Plain, Section, StoredSections
from detector.windows.table import Key, key_values

log = logging.getLogger(__name__)

_HELD = Section("window.held")
_MOST_HELD = 1024  # bounds the snapshot of a sensor whose clock stands still
_Held = tuple[int, Key, Finding]
"""When it was due by the event clock, and the key that found it."""


class WindowKeys:
    """Only the main key has twins, and gives scores and drift events.

    Findings go out by the time at which they were due, and then by key. So that batching cannot change that order,
    each is held until every key has got past its time.
    """

    def __init__(
        self, sensor: str, settings: Settings, scorer: Scorer, key: Key, afresh: bool, shadow: Scorer | None
    ) -> None:
        self._main = WindowAnalyser(sensor, settings, scorer, key, afresh, shadow)
        without_twins = replace(settings, twin=False, static=False)
        others = (each for each in settings.also_by if each != key)
        self._all = [self._main, *(WindowAnalyser(sensor, without_twins, scorer, each) for each in others)]
        self._held: list[_Held] = []
        self._told_of_missing: set[Key] = set()

    @property
    def flows_waiting(self) -> int:
        return self._main.flows_waiting

    def work(self, timed: TimedFlows, is_last: bool, report: Report) -> Rounds:
        works = [self._main.work(timed, is_last, report)]
        works += [each.work(self._with_address(timed, each.key), is_last, None) for each in self._all[1:]]
        yield from side_by_side(works)
        if is_last or len(self._all) == 1:
            report.findings += self._release()
        else:
            report.findings += self._release(before_us=min(each.judged_until_us for each in self._all))

    def end_events(self) -> list[DriftEvent]:
        return self._main.end_events()

    def swap(self, scorer: Scorer) -> list[Finding]:
        for analyser in self._all:
            analyser.swap(scorer)
        return self._release()

    def add_labels(self, labels: LabelBatch) -> None:
        for analyser in self._all:
            analyser.add_labels(labels)

    def save(self) -> dict[Section, Plain]:
        sections = self._main.save()
        for analyser in self._all[1:]:
            sections |= {each.within(_prefix(analyser.key)): content for each, content in analyser.save().items()}
        return sections | ({_HELD: {"findings": self._held}} if self._held else {})

    def load(self, stored: StoredSections) -> None:
        self._main.load(stored)
        for analyser in self._all[1:]:
            analyser.load(stored.within(_prefix(analyser.key)))
        if held := stored.get(_HELD):
            self._held = msgspec.convert(held["findings"], list[_Held])

    def _with_address(self, timed: TimedFlows, key: Key) -> TimedFlows:
        """The rest would make one stream, as if by sensor."""
        if key == "sensor" or (has_address := key_values(timed.flows.headers, key) != b"").all():
            return timed
        if key not in self._told_of_missing:
            self._told_of_missing.add(key)
            log.warning("%s has flows with no %s address, which --also-by %s passes over", self._main.sensor, key, key)
        return timed[has_address]

    def _release(self, before_us: float = float("inf")) -> list[Finding]:
        for analyser in self._all:
            for due_us, finding in analyser.take_due():
                self._held.append((due_us, analyser.key, finding if analyser is self._main else _marked(finding)))
        if len(self._all) > 1:
            self._held.sort(key=itemgetter(0, 1))
        count = max(sum(due_us < before_us for due_us, _, _ in self._held), len(self._held) - _MOST_HELD)
        released = [finding for _, _, finding in self._held[:count]]
        del self._held[:count]
        return released


def _prefix(key: Key) -> str:
    return f"by-{key}."


def _marked(finding: Finding) -> Finding:
    """Runs of two keys can have one host and one first flow, and so would have one id."""
    run_id = derived_id(finding.run_id, finding.key_type)
    return msgspec.structs.replace(finding, run_id=run_id, evidence=finding.evidence | {ALSO_BY: finding.key_type})
