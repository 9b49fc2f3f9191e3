"""One sensor: its event clock, and the analysers that watch its flows."""

import heapq
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import groupby
from typing import TYPE_CHECKING

from detector.alerts.composing import alert_of
from detector.analysers.interface import Analyser, Report, Rounds, side_by_side
from detector.analysers.registry import behaviour_analysers
from detector.analysers.window.sieve import WindowSieve
from detector.flows.batch import FlowBatch, Mark
from detector.flows.home import Home
from detector.flows.labels import LabelBatch
from detector.names.batch import NameBatch, SensorRecord
from detector.names.named import NamedFlows
from detector.pipeline.arrivals import Arrivals
from detector.pipeline.output import Output
from detector.settings import Settings
from detector.state.sections import Section, StoredSections
from detector.suppression.rules import Rules
from detector.windows.table import Key

if TYPE_CHECKING:
    from detector.analysers.window.keys import WindowKeys
    from detector.inference.scorer import Scorer

_REPLAY = Section("replay")


class Sensor:
    _windows: "WindowKeys | None"
    _idle_sections: dict[str, bytes]
    """Those of analysers that do not run now. They are kept for the day that they do again."""

    def __init__(
        self, name: str, settings: Settings, scorer: "Scorer | None", key: Key, shadow: "Scorer | None" = None
    ) -> None:
        self.name = name
        self._shadow = shadow
        self._settings = settings
        self._scorer = scorer
        self._key = key
        self._rules = Rules()
        self._home = Home(settings.home)
        self._sieve = WindowSieve(settings)
        self._replay = 0
        self._start(afresh=False)

    @property
    def flows_waiting(self) -> int:
        return self._arrivals.flows_waiting + (self._windows.flows_waiting if self._windows else 0)

    def work(self, records: Iterable[SensorRecord], rules: Rules, output: Output) -> Rounds:
        self._rules = rules
        ready: list[NamedFlows] = []
        for record in _joined(records):
            if not isinstance(record, Mark):
                ready += self._arrivals.read(record)
                continue
            if ready:
                yield from self._analyse(NamedFlows.join(ready), output)
                ready = []
            yield from self._heed(record, output)
        if ready:
            yield from self._analyse(NamedFlows.join(ready), output)

    def swap(self, scorer: "Scorer", key: Key, output: Output) -> None:
        self._scorer = scorer
        self._key = key
        if self._windows:
            output.alerts += [alert_of(self._sieve.in_context(each)) for each in self._windows.swap(scorer)]
        else:
            self._windows = self._new_window_analyser(afresh=False)

    def add_labels(self, labels: LabelBatch) -> None:
        if self._windows:
            self._windows.add_labels(labels)

    def save(self) -> dict[str, bytes]:
        """Encoded sections, by name."""
        sections = self._arrivals.save() | ({_REPLAY: {"start_us": self._replay}} if self._replay else {})
        for analyser in self._analysers():
            sections |= analyser.save()
        return self._idle_sections | {section.name: section.encode(content) for section, content in sections.items()}

    def load(self, stored: StoredSections) -> None:
        self._arrivals.load(stored)
        if replay := stored.get(_REPLAY):
            self._replay = replay["start_us"]
        for analyser in self._analysers():
            analyser.load(stored)
        self._idle_sections = stored.unread()

    def _start(self, afresh: bool) -> None:
        reads_outcomes = self._settings.behaviour or self._settings.home
        self._arrivals = Arrivals(self.name, features_only=not reads_outcomes)
        self._windows = self._new_window_analyser(afresh)
        kinds = behaviour_analysers().values() if self._settings.behaviour else ()
        self._behaviour = [kind(self.name, self._settings) for kind in kinds]
        self._idle_sections = {}

    def _new_window_analyser(self, afresh: bool) -> "WindowKeys | None":
        if self._scorer is None:
            return None
        from detector.analysers.window.keys import WindowKeys  # imports PyTorch

        return WindowKeys(self.name, self._settings, self._scorer, self._key, afresh, self._shadow)

    def _analysers(self) -> "Sequence[Analyser | WindowKeys]":
        return [self._windows, *self._behaviour] if self._windows else self._behaviour

    def _heed(self, mark: Mark, output: Output) -> Rounds:
        if mark.kind == "tick":
            for timed in self._arrivals.tick(mark.time_us):
                yield from self._analyse(timed, output)
            return
        remaining = self._arrivals.finish()
        for timed in remaining:
            yield from self._analyse(timed, output, is_last=timed is remaining[-1])
        if mark.kind == "start":
            self._replay = mark.time_us
            self._start(afresh=True)
        elif self._windows:
            output.events += self._windows.end_events()

    def _unsuppressed(self, timed: NamedFlows, output: Output) -> NamedFlows:
        """Rules that give no name have dropped their flows before now. A name record first had its flows to name."""
        if self._rules.gives_names:
            timed = timed[self._rules.kept(timed.flows.headers, output.suppressed, self._home, names=timed.names)]
        if self._rules.each and len(timed.records):
            batch = timed.records.batch
            is_kept = self._rules.kept(batch.headers, Counter(), self._home, names=batch.names)
            timed = replace(timed, records=timed.records[is_kept])
        return timed

    def _analyse(self, timed: NamedFlows, output: Output, is_last: bool = False) -> Rounds:
        timed = self._unsuppressed(timed, output)
        reports = []
        for analyser in self._analysers():
            reports.append(report := Report())
            if isinstance(analyser, Analyser):
                analyser.rules = self._rules
                yield from side_by_side([analyser.work(timed, is_last, report)])
            else:
                yield from analyser.work(self._sieve.kept(timed, self._rules, output.suppressed), is_last, report)
                report.findings = list(map(self._sieve.in_context, report.findings))
            output.scores += [replace(each, method=self._settings.adapt, replay=self._replay) for each in report.scores]
            output.events += report.events
        findings = heapq.merge(*(report.findings for report in reports), key=lambda finding: finding.raised_us)
        output.alerts += map(alert_of, findings)


def _joined(records: Iterable[SensorRecord]) -> Iterator[SensorRecord]:
    """Flows that nothing else divides as one batch, and name records likewise."""
    for kind, alike in groupby(records, key=type):
        if issubclass(kind, FlowBatch | NameBatch):
            yield kind.join(list(alike))  # type: ignore[arg-type]  # all are of that kind
        else:
            yield from alike
