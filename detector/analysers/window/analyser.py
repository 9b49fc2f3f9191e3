"""One sensor's way from flows to findings: cut windows, score them, report runs, and learn when a block ends."""

from collections.abc import Generator
from functools import partial

import numpy as np

from detector.analysers.drift_events import DriftEvent
from detector.analysers.finding import Finding
from detector.analysers.interface import Analyser, Report, Work
from detector.analysers.window.blocks import Blocks
from detector.analysers.window.coverage import Coverage, count_features
from detector.analysers.window.drift import Moment
from detector.analysers.window.drift_reports import DriftReports
from detector.analysers.window.evidence import explain
from detector.analysers.window.following.changes import Change
from detector.analysers.window.memory import Memory
from detector.analysers.window.methods.feedback import Feedback
from detector.analysers.window.methods.scores import WindowScores
from detector.analysers.window.policies.registry import policy_named
from detector.analysers.window.runs import Judged, Runs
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
_PROGRESS = Section("window.progress", [lambda old: old | {"drift": {"last_event": old["last_drift_event"]}}])
_RUNS = Section("window.runs", [lambda old: old | {"short_runs": (0, 0)}])
_FEEDBACK = Section("window.feedback")


class WindowAnalyser(Analyser):
    def __init__(
        self, sensor: str, settings: Settings, scorer: Scorer, key: Key, afresh: bool, shadow: Scorer | None
    ) -> None:
        """`afresh` says that a start mark has voided the sensor's earlier scores."""
        super().__init__(sensor, settings)
        self._scorer = scorer
        self._shadow = shadow
        self._key = key
        self._afresh = afresh
        self._policy = policy_named(settings.adapt)
        self._windower = Windower(sensor, key)
        self._blocks = Blocks()
        self._coverage = Coverage()
        self._runs = Runs(sensor, key)
        self._feedback = Feedback()
        self._drift = DriftReports()
        self._tracks: Tracks | None = None
        """None until the first window shows which features the sensor measures."""
        self._pending = Windows.none(sensor)
        """Closed, and waiting for a policy that needs its own block of windows."""
        self._own_block_end = 0

    @property
    def flows_waiting(self) -> int:
        return self._windower.flows_waiting + int(self._pending.spans["fresh"].sum())

    def work(self, timed: TimedFlows, is_last: bool, report: Report) -> Work:
        closed = [self._pending, self._windower.push(timed)]
        if is_last:
            closed.append(self._windower.finish())
        yield from self._judge_all(Windows.join(closed), is_last, report)
        if not len(self._pending):
            report.findings += self._runs.expire(timed.clock_us)
        if is_last:
            report.findings += self._runs.close()

    def end_events(self) -> list[DriftEvent]:
        return self._drift.at_end()

    def swap(self, scorer: Scorer) -> list[Finding]:
        """Open runs end under the old model, so a run has one model version."""
        self._scorer = scorer
        self._rebuild_tracks()
        return self._runs.close()

    def add_labels(self, labels: LabelBatch) -> None:
        self._feedback.add_labels(labels, self._tracks.each if self._tracks else [])

    def save(self) -> dict[Section, Plain]:
        progress = {
            "afresh": self._afresh,
            "blocks": self._blocks.save(),
            "coverage": self._coverage.save(),
            "drift": self._drift.save(),
            "has_tracks": self._tracks is not None,
            "pending": self._pending.save(),
            "own_block_end": self._own_block_end,
        }
        sections = {_OPEN: self._windower.save(), _PROGRESS: progress, _RUNS: self._runs.save()}
        return sections | {_FEEDBACK: self._feedback.save()} | (self._tracks.save() if self._tracks else {})

    def load(self, stored: StoredSections) -> None:
        if not (progress := stored.get(_PROGRESS)):
            return
        self._afresh = progress["afresh"]
        self._blocks = Blocks.load(progress["blocks"])
        self._coverage = Coverage.load(progress["coverage"])
        self._drift = DriftReports.load(progress["drift"])
        self._pending = Windows.load(progress["pending"])
        self._own_block_end = progress["own_block_end"]
        self._windower.load(stored.require(_OPEN))
        self._runs.load(stored.require(_RUNS))
        self._feedback = Feedback.load(stored.require(_FEEDBACK))
        if progress["has_tracks"]:
            self._tracks = Tracks(self._scorer, self.settings, self._coverage.measured, self._shadow)
            self._tracks.load(stored)

    def _judge_all(self, windows: Windows, is_last: bool, report: Report) -> Work:
        """In stretches within which nothing is learned."""
        blocks = self._blocks
        own_block = self._policy.own_block
        feature_counts = count_features(windows)
        done = 0
        while done < len(windows):
            begins_own_block = own_block > 0 and blocks.judged >= self._own_block_end
            if begins_own_block and len(windows) - done < own_block and not is_last:
                break
            count = self._coverage.windows_until_change(feature_counts[done : done + blocks.room], blocks.judged)
            if not self._tracks or not count:
                self._relearn(windows[done : done + 1].flows.measured())
                continue
            if begins_own_block:
                self._normalise_by(windows[done : done + own_block], self._tracks)
            if own_block:
                count = min(count, self._own_block_end - blocks.judged)
            stretch = windows if count == len(windows) else windows[done : done + count]
            done += yield from self._judge(stretch, self._tracks, report)
        self._pending = windows[done:] if done < len(windows) else Windows.none(self.sensor)

    def _judge(self, windows: Windows, tracks: Tracks, report: Report) -> Generator[Job, Odds, int]:
        """Returns how many were judged: all, or those up to a change."""
        blocks = self._blocks
        judge = tracks.adapted.judge
        self._feedback.pass_on_news(tracks.each, blocks.judged)
        scored = yield from tracks.score(windows, self._key)
        count, change = tracks.adapted.changes.watch(
            judge, windows, scored["adapted"].final > 1, blocks.judged, blocks.length
        )
        if count < len(windows):
            windows = windows[:count]
            scored = {name: scores.first(count) for name, scores in scored.items()}
        for name, track in tracks.following.items():
            track.flag_crowds(windows, scored[name], blocks.judged, blocks.length)
        explain_window = partial(explain, judge, windows, scored["adapted"])
        findings = self._runs.advance(Judged(windows, scored["adapted"].final, explain_window))
        report.findings += findings
        report.scores.append(self._score_batch(windows, scored))
        if findings and self.settings.feedback:
            last_flows = windows.flows.headers["row"][windows.last_rows()]
            is_reported = np.isin(last_flows, [finding.extent.last.row for finding in findings])
            self._feedback.add_alerted(Memory.of(windows, np.flatnonzero(is_reported)))
        blocks.add(windows)
        self._drift.count(scored["adapted"].final > 1)
        if change:
            report.findings += self._runs.withdraw()
            self._end_block(windows, tracks, report, change)
            blocks.restart()
        elif not blocks.room:
            self._end_block(windows, tracks, report)
        return count

    def _end_block(self, latest: Windows, tracks: Tracks, report: Report, change: Change | None = None) -> None:
        blocks = self._blocks
        if change:
            for track in tracks.following.values():
                track.follow(change)
        else:
            if (gained := self._coverage.gained_in(blocks.sample)).any():
                self._coverage.measured = self._coverage.measured | gained
                tracks = self._rebuild_tracks(needed=gained) or tracks
            change, *_ = [track.learn(blocks.sample, blocks.length) for track in tracks.each]
            if self.settings.feedback:
                self._feedback.end_block(blocks.sample, tracks.each, blocks.judged)
        moment = Moment(self.sensor, latest.closing_date_us(len(latest) - 1), blocks.judged)
        report.events += self._drift.due(tracks.adapted, blocks.sample, moment, change)
        report.findings += self._runs.close(keep=TUNING.most_open_runs)
        blocks.begin_next(int(latest.spans["clock_us"][-1]))

    def _relearn(self, measured: np.ndarray) -> None:
        self._coverage = Coverage(measured, since=self._blocks.judged)
        self._blocks.restart()
        self._own_block_end = self._blocks.judged
        self._drift = DriftReports()
        self._tracks = Tracks(self._scorer, self.settings, measured, self._shadow)

    def _rebuild_tracks(self, needed: np.ndarray | None = None) -> Tracks | None:
        """For the present model and coverage, from the windows that the old tracks remember."""
        if earlier := self._tracks:
            self._tracks = Tracks(self._scorer, self.settings, self._coverage.measured, self._shadow)
            self._tracks.inherit(earlier, needed)
        return self._tracks

    def _normalise_by(self, own_block: Windows, tracks: Tracks) -> None:
        tracks.adapted.judge.normalise_by(own_block.flows.values[own_block.members()])
        self._own_block_end = self._blocks.judged + len(own_block)

    def _score_batch(self, windows: Windows, scored: dict[str, WindowScores]) -> ScoreBatch:
        keys = windows.keys(self._key)
        return ScoreBatch(
            sensor=self.sensor,
            first_window=self._blocks.judged,
            afresh=self._afresh and not self._blocks.judged,
            model_version=self._scorer.checkpoint.version,
            flows=scored_flows(windows),
            spans=windows.spans,
            keys=keys if self._key == "sensor" else format_addresses(keys),
            scores={name: scores.final_by_flow for name, scores in scored.items()},
            parts={name: scores.parts for name, scores in scored.items()},
        )
