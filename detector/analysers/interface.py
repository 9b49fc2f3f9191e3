"""What the pipeline asks of an analyser. docs/python.md shows one from another package."""

from collections.abc import Generator, Iterable
from contextlib import suppress
from dataclasses import dataclass, field

from detector.analysers.drift_events import DriftEvent
from detector.analysers.finding import Finding
from detector.flows.event_time import TimedFlows
from detector.inference.job import Job, Odds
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

    rules = Rules()
    """Those in force. Flows that they drop never arrive, but an analyser must itself heed those that name a kind."""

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
        report.findings += self.take(timed)
        if is_last:
            report.findings += self.finish()
        yield from ()


def side_by_side(works: Iterable[Work]) -> Rounds:
    jobs = {work: job for work in works if (job := next(work, None)) is not None}
    while jobs:
        answers = zip(jobs, (yield list(jobs.values())), strict=True)
        jobs = {}
        for work, odds in answers:
            with suppress(StopIteration):
                jobs[work] = work.send(odds)
