"""One key's way from flows to findings: cut windows, score them, report runs, and learn when a block ends."""

from collections.abc import Generator
from dataclasses import replace
from functools import partial

import numpy as np

from detector.analysers.drift_events import DriftEvent
from detector.analysers.finding import Finding
from detector.analysers.interface import Report, Work
from detector.analysers.window.coverage import count_features
from detector.analysers.window.drift import Moment
from detector.analysers.window.drift_reports import DriftReports
from detector.analysers.window.evidence import explain
from detector.analysers.window.judged import Judged
from detector.analysers.window.memory import Memory
from detector.analysers.window.methods.scores import WindowScores
from detector.analysers.window.runs import Due, Runs
from detector.analysers.window.stored_tracks import sections_of, tracks_in
from detector.analysers.window.track import Ahead
from detector.analysers.window.tracks import Tracks
from detector.analysers.window.windower import Windower
from detector.flows.addresses import format_addresses
from detector.flows.event_time import TimedFlows
from detector.flows.labels import LabelBatch
from detector.inference.job import Job, Odds
from detector.inference.scorer import Scorer
from detector.settings import Settings
from detector.state.sections import Plain, Section, StoredSections
from detector.tuning import TUNING
from detector.windows.scores import ScoreBatch, scored_flows
from detector.windows.table import Key, Windows

_OPEN = Section("window.open")
_PROGRESS = Section(
    "window.progress",
    [
        lambda old: old | {"drift": {"last_event": old["last_drift_event"]}},
        lambda old: old | {"shared_by_tracks": old},
    ],
)


def _with_confident_windows(stored: Plain) -> Plain:
    """The releases kept only a run's peak, and whether both scores had fired."""
    for run in stored["open"].values():
        run.pop("both_fired", None)
        run.setdefault("confident_windows", run["windows"] if run["peak"] >= TUNING.confident_score else 0)
    return stored


_RUNS = Section("window.runs", [lambda old: old | {"short_runs": (0, 0)}, _with_confident_windows])


class WindowAnalyser:
    def __init__(
        self,
        sensor: str,
        settings: Settings,
        scorer: Scorer,
        key: Key,
        afresh: bool = False,
        shadow: Scorer | None = None,
    ) -> None:
        """`afresh` says that a start mark has voided the sensor's earlier scores."""
        self.sensor = sensor
        self.settings = settings
        self.key = key
        self._afresh = afresh
        self._windower = Windower(sensor, key)
        self._tracks = Tracks(scorer, replace(settings, key=key), shadow)
        self._runs = Runs(sensor, key)
        self._drift = DriftReports()
        self._pending = Windows.none(sensor)
        """Closed, and waiting for a method that needs its own block of windows."""
        self._due: list[Due] = []

    @property
    def flows_waiting(self) -> int:
        return self._windower.flows_waiting + int(self._pending.spans["fresh"].sum())

    @property
    def judged_until_us(self) -> int:
        """No finding that is still to come is due earlier."""
        return int(self._pending.spans["clock_us"][0]) if len(self._pending) else self._windower.clock_us

    def work(self, timed: TimedFlows, is_last: bool, report: Report | None) -> Work:
        """`report` takes the scores and drift events, if anyone wants them. Findings wait for `take_due`."""
        closed = [self._pending, self._windower.push(timed)]
        if is_last:
            closed.append(self._windower.finish())
        yield from self._judge_all(Windows.join(closed), is_last, report)
        self._due += self._runs.expire(self.judged_until_us)
        if is_last:
            self._add_due(self.judged_until_us, self._runs.close())

    def take_due(self) -> list[Due]:
        due = self._due
        self._due = []
        return due

    def end_events(self) -> list[DriftEvent]:
        return self._drift.at_end()

    def swap(self, scorer: Scorer) -> None:
        """Open runs end under the old model, so a run has one model version."""
        self._tracks.swap(scorer)
        self._add_due(self.judged_until_us, self._runs.close())

    def add_labels(self, labels: LabelBatch) -> None:
        for track in self._tracks.by_name.values():
            track.add_labels(labels)

    def save(self) -> dict[Section, Plain]:
        progress = {"afresh": self._afresh, "drift": self._drift.save(), "pending": self._pending.save()}
        sections = {_OPEN: self._windower.save(), _PROGRESS: progress, _RUNS: self._runs.save()}
        return sections | sections_of(self._tracks.save())

    def load(self, stored: StoredSections) -> None:
        if not (progress := stored.get(_PROGRESS)):
            return
        self._afresh = progress["afresh"]
        self._drift = DriftReports.load(progress["drift"])
        self._pending = Windows.load(progress["pending"])
        self._windower.load(stored.require(_OPEN))
        self._runs.load(stored.require(_RUNS))
        self._tracks.load(tracks_in(stored, progress.get("shared_by_tracks")))

    def _add_due(self, clock_us: int, findings: list[Finding]) -> None:
        self._due += [Due(clock_us, finding) for finding in findings]

    def _judge_all(self, windows: Windows, is_last: bool, report: Report | None) -> Work:
        """In stretches within which nothing is learned."""
        adapted = self._tracks.adapted
        feature_counts = count_features(windows)
        done = 0
        while done < len(windows):
            ahead = Ahead(windows, feature_counts, done)
            coverage = adapted.coverage
            count = self._tracks.prepare(ahead, may_wait=not is_last)
            if adapted.coverage is not coverage:  # another extractor, so the sensor is learned anew
                self._drift = DriftReports()
            if not count:
                break
            done += yield from self._judge(ahead, count, report)
        self._pending = windows[done:] if done < len(windows) else Windows.none(self.sensor)

    def _judge(self, ahead: Ahead, count: int, report: Report | None) -> Generator[Job, Odds, int]:
        """Returns how many were judged: all, or those up to a change."""
        track = self._tracks.adapted
        windows = ahead.first(count)
        scores, change = yield from track.score(windows)
        if len(scores) < count:
            windows = windows[: len(scores)]
        due = self._runs.advance(Judged(windows, scores.final, partial(explain, track.method, windows, scores)))
        self._due += due
        if report:
            report.scores.append(self._score_batch(windows, (yield from self._tracks.beside(ahead, scores))))
        if due and self.settings.feedback:
            last_flows = windows.flows.headers["row"][windows.last_rows()]
            is_reported = np.isin(last_flows, [finding.extent.last.row for _, finding in due])
            track.feedback.add_alerted(Memory.of(windows, np.flatnonzero(is_reported)))
        self._drift.count(scores.final > 1)
        clock_us = int(windows.spans["clock_us"][-1])
        if change:
            self._add_due(clock_us, self._runs.withdraw())
        if ended := track.advance(windows, change):
            moment = Moment(self.sensor, windows.closing_date_us(len(windows) - 1), track.blocks.judged)
            if report:
                report.events += self._drift.due(track.method, ended.sample, moment, ended.change)
            self._add_due(clock_us, self._runs.close(keep=TUNING.most_open_runs))
        return len(windows)

    def _score_batch(self, windows: Windows, scored: dict[str, list[WindowScores]]) -> ScoreBatch:
        track = self._tracks.adapted
        keys = windows.keys(self.key)
        return ScoreBatch(
            sensor=self.sensor,
            first_window=track.blocks.judged,
            afresh=self._afresh and not track.blocks.judged,
            model_version=track.scorer.checkpoint.version,
            flows=scored_flows(windows),
            spans=windows.spans,
            keys=keys if self.key == "sensor" else format_addresses(keys),
            scores={name: np.concatenate([each.final_by_flow for each in pieces]) for name, pieces in scored.items()},
            parts={name: np.concatenate([each.parts for each in pieces]) for name, pieces in scored.items()},
            window_scores={
                name: np.concatenate([each.final for each in pieces])
                for name, pieces in scored.items()
                if pieces[0].of_flows is not None
            },
        )
