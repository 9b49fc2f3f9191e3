"""One sensor's way from flows to alerts: window, score, judge, alert, and learn when a block of windows ends.

Blocks end at fixed window counts, and what is learned from one applies to the next, so batching changes no result.
"""

from collections.abc import Generator, Iterable
from dataclasses import dataclass, field, replace

import msgspec
import numpy as np

from detector.adaptation.drift import describe_drift
from detector.adaptation.events import DriftEvent
from detector.adaptation.feedback import Feedback
from detector.adaptation.judge import Belief, Judge
from detector.adaptation.memory import Memory
from detector.adaptation.novelty import window_means
from detector.adaptation.policies import policy_named
from detector.alerts.composing import Judged
from detector.alerts.runs import MOST_OPEN_RUNS, Runs
from detector.flows.batch import SECOND_US, FlowBatch, Record
from detector.flows.labels import LabelBatch
from detector.flows.vocabulary import FEATURES, columns_of
from detector.scoring.output import Output, ScoreBatch, scored_flows
from detector.scoring.scorer import Job, Scorer
from detector.scoring.settings import Settings
from detector.scoring.windower import OpenWindows, Windower
from detector.scoring.windows import WINDOW, Key, Windows

Work = Generator[Job, list[np.ndarray], None]
"""Yields what the network must score and is sent the answer, so that many sensors can share one batch."""

_SHORTEST_BLOCK = 8
_LONGEST_BLOCK = (2048, 16_384)
_BLOCK_US = 600 * SECOND_US
_FEEDBACK_EVERY_WINDOWS = 32
_RECENT_SAMPLED = 256
_SAMPLED_PER_BLOCK = 32
_COVERAGE_CHANGE = 0.25
_STEADY_WINDOWS = 64
_DRIFT_EVERY_WINDOWS = 128


@dataclass
class Progress:
    """A stream's own state, apart from its open windows and its judges."""

    pending: Windows
    """Closed, and waiting for a policy that needs a whole block."""
    afresh: bool = False
    windows: int = 0
    measured: np.ndarray = field(default_factory=lambda: np.zeros(len(FEATURES), bool))
    measured_since: int = 0
    block_start: int = 0
    block_clock_us: int = 0
    longest_block: int = _LONGEST_BLOCK[0]
    own_block_end: int = 0
    sample: Memory = field(default_factory=Memory.empty)
    told: DriftEvent | None = None
    runs: Runs = field(default_factory=Runs)
    feedback: Feedback = field(default_factory=Feedback)


@dataclass(frozen=True)
class StreamState:
    open_windows: OpenWindows
    progress: Progress
    beliefs: dict[str, Belief]
    """By policy."""


class SensorStream:
    def __init__(self, sensor: str, key: Key, scorer: Scorer, settings: Settings) -> None:
        self.sensor, self._key, self._scorer, self._settings = sensor, key, scorer, settings
        self._start(afresh=False)

    @property
    def flows_waiting(self) -> int:
        return self._windower.flows_waiting + int(self._at.pending.spans["fresh"].sum())

    def work(self, records: Iterable[Record], output: Output) -> Work:
        flows: list[FlowBatch] = []
        for record in records:
            if isinstance(record, FlowBatch):
                flows.append(record)
                continue
            yield from self._push(flows, output)
            flows = []
            if record.kind == "tick":
                yield from self._judge_all(self._windower.tick(record.time_us), output)
                if not len(self._at.pending):
                    output.alerts += self._at.runs.tick(self._windower.clock.now_us)
                continue
            yield from self._judge_all(self._windower.finish(), output, is_last=True)
            output.alerts += self._at.runs.close()
            if record.kind == "start":
                self._start(afresh=True)
            elif self._at.told:
                output.events.append(msgspec.structs.replace(self._at.told, ended=True))
        yield from self._push(flows, output)

    def swap(self, scorer: Scorer, output: Output) -> None:
        """Open runs end under the old model, so a run has one model version."""
        output.alerts += self._at.runs.close()
        self._scorer = scorer
        self._adopt({judge.settings.adapt: judge.belief for judge in self._judges}, same_model=False)

    def add_labels(self, labels: LabelBatch) -> None:
        self._at.feedback.add_labels(labels)

    def snapshot(self) -> StreamState:
        beliefs = {judge.settings.adapt: judge.belief for judge in self._judges}
        return StreamState(self._windower.snapshot(), self._at, beliefs)

    def restore(self, state: StreamState, same_model: bool) -> None:
        self._windower.restore(state.open_windows)
        self._at = state.progress
        self._adopt(state.beliefs, same_model)

    def _start(self, afresh: bool) -> None:
        self._windower = Windower(self.sensor, self._key)
        self._at = Progress(Windows.none(self.sensor), afresh)
        self._judges: list[Judge] = []

    def _new_judges(self) -> list[Judge]:
        manifest, settings = self._scorer.checkpoint.manifest, self._settings
        used = self._at.measured[columns_of(manifest.baseline_scaler.features)]
        policies = dict.fromkeys([settings.adapt, "off"] if settings.twin else [settings.adapt])
        return [Judge(self._scorer, replace(settings, adapt=name), used) for name in policies]

    def _adopt(self, beliefs: dict[str, Belief], same_model: bool) -> None:
        self._judges = self._new_judges() if beliefs else []
        for judge in self._judges:
            if same_model and judge.settings.adapt in beliefs:
                judge.belief = beliefs[judge.settings.adapt]
            else:
                judge.inherit(beliefs.get(judge.settings.adapt, next(iter(beliefs.values()))))

    def _push(self, flows: list[FlowBatch], output: Output) -> Work:
        if flows:
            yield from self._judge_all(self._windower.push(FlowBatch.join(flows)), output)

    def _judge_all(self, closed: Windows, output: Output, is_last: bool = False) -> Work:
        at, policy = self._at, policy_named(self._settings.adapt)
        windows, done = Windows.join([at.pending, closed]), 0
        if not len(windows):
            return
        absent = np.isnan(windows.flows.values).sum(axis=1, dtype=np.uint8)
        coverage = len(FEATURES) - absent[windows.members()].min(axis=1).astype(int)
        while done < len(windows):
            own_block_begins = policy.own_block and at.windows >= at.own_block_end
            if own_block_begins and len(windows) - done < policy.own_block and not is_last:
                break
            changed = self._coverage_changes(coverage[done : done + at.longest_block])
            if not self._judges or changed[0]:
                self._relearn(windows[done : done + 1].flows.measured())
                continue
            count = min(len(changed), *np.flatnonzero(changed)[:1], self._block_end() - at.windows)
            if own_block_begins:
                block = windows[done : done + policy.own_block]
                scaled = self._scorer.checkpoint.manifest.scaler.scale(block.flows.values)[block.members()]
                self._judges[0].belief.statistics = policy.of_own_block(self._scorer, scaled)
                at.own_block_end = at.windows + len(block)
            if policy.own_block:
                count = min(count, at.own_block_end - at.windows)
            yield from self._judge(windows if count == len(windows) else windows[done : done + count], output)
            done += count
        at.pending = windows[done:] if done < len(windows) else Windows.none(self.sensor)

    def _coverage_changes(self, coverage: np.ndarray) -> np.ndarray:
        """Where the sensor starts to measure other features: it is then another network, to be learned anew."""
        at, known = self._at, self._at.measured.sum()
        is_steady = at.windows + np.arange(len(coverage)) >= at.measured_since + _STEADY_WINDOWS
        return is_steady & (np.abs(coverage - known) > _COVERAGE_CHANGE * np.maximum(coverage, known))

    def _relearn(self, measured: np.ndarray) -> None:
        at = self._at
        at.measured, at.sample, at.told = measured, Memory.empty(), None
        at.measured_since = at.block_start = at.own_block_end = at.windows
        self._judges = self._new_judges()

    def _block_end(self) -> int:
        """Blocks start short, so that a new sensor is learned quickly, and grow with the stream."""
        at = self._at
        return at.block_start + min(max((at.block_start - at.measured_since) // 4, _SHORTEST_BLOCK), at.longest_block)

    def _judge(self, windows: Windows, output: Output) -> Work:
        at, checkpoint, manifest = self._at, self._scorer.checkpoint, self._scorer.checkpoint.manifest
        if at.feedback.has_news and at.windows >= at.feedback.taken_at + _FEEDBACK_EVERY_WINDOWS:
            self._take_verdicts()
        statistics = [judge.belief.statistics for judge in self._judges]
        is_shared = len(statistics) > 1 and np.array_equal(statistics[0], statistics[1])
        job = Job(manifest.scaler.scale(windows.flows.values), windows.members(), statistics[is_shared:])
        odds = yield job
        is_same = manifest.scaler == manifest.baseline_scaler
        scaled = job.scaled if is_same else manifest.baseline_scaler.scale(windows.flows.values)
        seen = window_means(scaled, job.members), windows.spans["length"], lambda chosen: scaled[job.members[chosen]]
        adapted = self._judges[0].verdicts(odds[0], *seen)
        scores = {"adapted": adapted.flow_scores}
        if self._settings.twin:
            twin = self._judges[-1]
            scores["frozen"] = twin.verdicts(odds[-1], *seen).flow_scores
            scores["classifier"] = twin.trained.classifier.at(manifest.thresholds.classifier).relative(odds[-1])
        alerts = at.runs.advance(Judged(self._key, windows, adapted, self._judges[0]))
        output.alerts += alerts
        if alerts and self._settings.feedback:
            is_told = np.isin(windows.flows.headers["row"], [alert.driftgate.flows.last.row for alert in alerts])
            at.feedback.add_alerted(Memory.of(windows, np.flatnonzero(is_told[windows.last_rows()])))
        place = self.sensor, at.windows, at.afresh and not at.windows, checkpoint.version
        output.scores.append(ScoreBatch(*place, scored_flows(windows), windows.spans, windows.keys(self._key), scores))
        block_windows = self._block_end() - at.block_start
        places = np.arange(len(windows)) + at.windows - at.block_start
        at.sample += Memory.of(windows, np.flatnonzero(places % max(block_windows // _SAMPLED_PER_BLOCK, 2) == 0))
        at.windows += len(windows)
        if at.windows == self._block_end():
            self._learn(block_windows, windows[len(windows) - 1 :], output)

    def _learn(self, block_windows: int, last: Windows, output: Output) -> None:
        at, clock_us = self._at, int(last.spans["clock_us"][0])
        for judge in self._judges:
            judge.learn(at.sample, block_windows)
        if self._settings.feedback:
            at.feedback.add_sampled(at.sample)
            self._take_verdicts()
            labelled = at.feedback.labelled(at.feedback.sampled, fewest_benign=WINDOW // 8)
            for judge in self._judges:
                judge.recalibrate(*labelled)
        time_us = int(last.flows.headers["time_us"][-1])
        event = describe_drift(self._judges[0], at.sample, self.sensor, time_us, at.windows)
        if not at.told or event.state != at.told.state or at.windows >= at.told.windows + _DRIFT_EVERY_WINDOWS:
            output.events.append(event)
            at.told = event
        output.alerts += at.runs.close(keep=MOST_OPEN_RUNS)
        # Learning has a fixed cost, so a busy sensor gets longer blocks. They still last only minutes.
        in_time = block_windows * _BLOCK_US // max(clock_us - at.block_clock_us, 1)
        at.longest_block = min(max(in_time, _LONGEST_BLOCK[0]), _LONGEST_BLOCK[1])
        at.block_start, at.block_clock_us, at.sample = at.windows, clock_us, Memory.empty()

    def _take_verdicts(self) -> None:
        feedback = self._at.feedback
        labelled = feedback.labelled(
            feedback.alerted + feedback.sampled[-_RECENT_SAMPLED:], fewest_benign=WINDOW * 3 // 4
        )
        for judge in self._judges:
            judge.take_verdicts(*labelled)
        feedback.has_news, feedback.taken_at = False, self._at.windows
