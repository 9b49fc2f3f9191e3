"""What the pipeline asks of an analyser. docs/python.md shows one from another package."""

from collections.abc import Generator, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import ClassVar

import numpy as np

from detector.analysers.drift_events import DriftEvent
from detector.analysers.finding import Finding
from detector.flows.event_time import TimedFlows
from detector.flows.home import Home
from detector.inference.job import Job, Odds
from detector.names.named import NamedFlows
from detector.settings import Settings
from detector.state.sections import Plain, Section, StoredSections
from detector.suppression.rules import Rules
from detector.windows.scores import ScoreBatch

Work = Generator[Job, Odds, None]
"""Yields what a network must score and is sent the answer, so that many sensors can share one micro-batch."""
Rounds = Generator[list[Job], list[Odds], None]
"""Several pieces of work side by side: a job of each that still has one, and then their answers."""


@dataclass
class Report:
    """What an analyser has to say after some flows."""

    findings: list[Finding] = field(default_factory=list)
    scores: list[ScoreBatch] = field(default_factory=list)
    events: list[DriftEvent] = field(default_factory=list)


class Analyser:
    """Watches one sensor. Its findings must not depend on how flows are batched, and its state must be bounded."""

    kinds: ClassVar[Sequence[str]] = ()
    """Those of its findings, for suppression rules to name. A plug-in that gives none has its entry point's name."""
    rules = Rules()
    """Those in force. Flows that they drop, or hide from all of its `kinds`, never arrive."""

    def __init__(self, sensor: str, settings: Settings) -> None:
        self.sensor = sensor
        self.settings = settings

    def take(self, timed: TimedFlows) -> list[Finding]:
        """The sensor's next flows. There are none when only time has passed."""
        raise NotImplementedError

    def finish(self) -> list[Finding]:
        """The stream has ended. What was learned stays, since more flows may yet come."""
        return []

    def save(self) -> dict[Section, Plain]:
        """All its state. Only sections that have changed are written, so keep what changes rarely apart."""
        return {}

    def load(self, stored: StoredSections) -> None:
        """A section is missing when the snapshot was taken without this analyser."""

    def work(self, timed: TimedFlows, is_last: bool, report: Report) -> Work:
        """What the pipeline calls. Only an analyser that runs a network needs to replace it."""
        report.findings += self.take(self._unhidden(timed))
        if is_last:
            report.findings += self.finish()
        yield from ()

    def _unhidden(self, timed: TimedFlows) -> TimedFlows:
        if not (self.kinds and self.rules.names_kinds):
            return timed
        names = NamedFlows.of(timed).names
        home = Home(self.settings.home)
        hidden = [self.rules.hidden_from(kind, timed.flows.headers, home, names) for kind in self.kinds]
        return timed[~np.all(hidden, axis=0)]


def side_by_side(works: Iterable[Work]) -> Rounds:
    jobs = {work: job for work in works if (job := next(work, None)) is not None}
    while jobs:
        answers = zip(jobs, (yield list(jobs.values())), strict=True)
        jobs = {}
        for work, odds in answers:
            with suppress(StopIteration):
                jobs[work] = work.send(odds)
