"""Analysts' verdicts. Each belongs to the runs that the analyst saw, as they were then, and not to an incident."""

from dataclasses import dataclass
from typing import Literal

import msgspec

from detector.incidents.grouping import Group, Grouping
from detector.state.sections import Plain

Verdict = Literal["benign", "attack", "clear"]
NOTE_CHARACTERS = 500


class Mark(msgspec.Struct, frozen=True):
    verdict: Verdict
    flows: int
    """Those that the run had when it was marked."""
    written_ms: int
    note: str = ""


@dataclass(frozen=True)
class Standing:
    verdict: Verdict | None = None
    review: Literal["conflict", "grown"] | None = None
    """Why it needs another look: its parts have opposite marks, or it has flows that no mark covers."""
    note: str = ""
    """That of the latest mark."""

    @property
    def is_settled(self) -> bool:
        return bool(self.verdict and not self.review)


class Marks:
    def __init__(self) -> None:
        self._by_run: dict[str, Mark] = {}
        self._by_incident: dict[str, Mark] = {}
        """The first release did not say which runs it marked. They are those that had been raised by then."""

    def add(self, incident_id: str, verdict: str, flows_by_run: str | None, written_ms: int, note: str = "") -> None:
        """From the headers of a verdict's labels. They may come in any order."""
        checked = msgspec.convert(verdict, Verdict)
        marks = self._by_run if flows_by_run else self._by_incident
        seen = msgspec.json.decode(flows_by_run, type=dict[str, int]) if flows_by_run else {incident_id: 0}
        for name, flows in seen.items():
            if name not in marks or marks[name].written_ms <= written_ms:
                marks[name] = Mark(checked, min(max(flows, 0), 1 << 62), written_ms, note[:NOTE_CHARACTERS])

    def of(self, group: Group, run_id: str) -> Mark | None:
        """None too where the mark was cleared."""
        mark = self._by_run.get(run_id) or self._early_mark(group, run_id)
        return mark if mark and mark.verdict != "clear" else None

    def standing(self, group: Group) -> Standing:
        if not (self._by_run or self._by_incident):
            return Standing()
        by_run = {run: self.of(group, run.id) for run in group.runs.values()}
        if not (marks := [mark for mark in by_run.values() if mark]):
            return Standing()
        latest = max(marks, key=lambda mark: mark.written_ms)
        if any(mark.verdict != latest.verdict for mark in marks):
            return Standing(review="conflict", note=latest.note)
        has_grown = any(not mark or run.details.flows.count > mark.flows for run, mark in by_run.items())
        return Standing(latest.verdict, "grown" if has_grown else None, latest.note)

    def forget_old(self, grouping: Grouping, before_ms: float) -> None:
        """A recent mark stays though its run is unknown: it may have been read before its alerts."""
        for marks in (self._by_run, self._by_incident):
            for name in [
                name for name, mark in marks.items() if mark.written_ms < before_ms and name not in grouping.runs
            ]:
                del marks[name]

    def save(self) -> Plain:
        return {"by_run": self._by_run, "by_incident": self._by_incident}

    def load(self, stored: Plain) -> None:
        self._by_run = msgspec.convert(stored["by_run"], dict[str, Mark])
        self._by_incident = msgspec.convert(stored["by_incident"], dict[str, Mark])

    def _early_mark(self, group: Group, run_id: str) -> Mark | None:
        run = group.runs[run_id]
        marks = [mark for name, mark in self._by_incident.items() if name in group.runs]
        mark = self._by_incident.get(run_id) or max(marks, key=lambda each: each.written_ms, default=None)
        if not mark or mark.written_ms < run.written_ms[0]:
            return None
        return Mark(mark.verdict, run.details.flows.count * (run.written_ms[1] <= mark.written_ms), mark.written_ms)
