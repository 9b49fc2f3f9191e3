"""Runs one method over a sensor's windows. A track shares nothing with another, so none alters another's figures."""

from collections.abc import Generator
from typing import NamedTuple

import numpy as np

from detector.analysers.window.blocks import Blocks
from detector.analysers.window.coverage import Coverage, features_of
from detector.analysers.window.feedback import Feedback
from detector.analysers.window.memory import Memory
from detector.analysers.window.methods.interface import Change, Method, Scoring, Setup, Stretch
from detector.analysers.window.methods.registry import build_method
from detector.analysers.window.methods.scores import WindowScores
from detector.analysers.window.stored_tracks import StoredTrack
from detector.flows.labels import LabelBatch
from detector.inference.job import Job, Odds
from detector.inference.scorer import Scorer
from detector.settings import DEFAULT_METHOD, Settings
from detector.state.sections import Plain
from detector.windows.table import STRIDE, WINDOW, Windows

_DISJOINT_EVERY = WINDOW // STRIDE


class Ahead(NamedTuple):
    """The windows that are yet to be scored: those from `start` on."""

    windows: Windows
    feature_counts: np.ndarray
    start: int

    def first(self, count: int) -> Windows:
        return self.windows if count == len(self.windows) else self.windows[self.start : self.start + count]


class BlockEnd(NamedTuple):
    sample: Memory
    change: Change | None


class Track:
    def __init__(self, scorer: Scorer, settings: Settings) -> None:
        self.scorer = scorer
        self.settings = settings
        self.blocks = Blocks()
        self.coverage = Coverage()
        self.feedback = Feedback()
        self._method: Method | None = None
        """None until the first window shows which features the sensor measures."""
        self._own_block_end = 0

    @property
    def method(self) -> Method:
        assert self._method, "`prepare` makes it"
        return self._method

    @property
    def name(self) -> str:
        """What tells it from the other tracks of its model."""
        settings = self.settings
        policy = "off, following" if settings.adapt == "off" and settings.follows_changes else settings.adapt
        return policy if settings.method == DEFAULT_METHOD else f"{settings.method}, {policy}"

    def prepare(self, ahead: Ahead, may_wait: bool) -> int:
        """How many windows can be scored before something is learned. 0 if it must wait for more."""
        blocks = self.blocks
        left = len(ahead.windows) - ahead.start
        while True:
            own_block = self._method.own_block if self._method else 0
            begins_own_block = own_block > 0 and blocks.judged >= self._own_block_end
            if begins_own_block and left < own_block and may_wait:
                return 0
            feature_counts = ahead.feature_counts[ahead.start : ahead.start + blocks.room]
            count = self.coverage.windows_until_change(feature_counts, blocks.judged)
            if self._method and count:
                break
            self._start_afresh(features_of(ahead.first(1).flows))
        if begins_own_block:
            self.method.preview(ahead.first(min(own_block, left)))
            self._own_block_end = blocks.judged + min(own_block, left)
        return min(count, self._own_block_end - blocks.judged) if own_block else count

    def score(self, windows: Windows) -> Scoring:
        """No more than `prepare` allowed. `advance` must follow, with those that were scored."""
        self.feedback.pass_on_news(self.method, self.blocks.judged)
        return self.method.work(Stretch(windows, self.blocks.judged, self.blocks.length))

    def advance(self, windows: Windows, change: Change | None) -> BlockEnd | None:
        blocks = self.blocks
        blocks.add(windows)
        if not change and blocks.room:
            return None
        ended = BlockEnd(blocks.sample, change)
        if change:
            self.method.follow(change)
        else:
            ended = BlockEnd(blocks.sample, self._learn())
        blocks.begin_next(int(windows.spans["clock_us"][-1]))
        if change:
            blocks.restart()
        return ended

    def run_silently(self, ahead: Ahead, count: int) -> Generator[Job, Odds, list[WindowScores]]:
        """The scores of the next `count` windows, for a track that raises no alerts."""
        parts = []
        stop = ahead.start + count
        while ahead.start < stop:
            windows = ahead.first(min(self.prepare(ahead, may_wait=False), stop - ahead.start))
            scores, change = yield from self.score(windows)
            windows = windows if len(scores) == len(windows) else windows[: len(scores)]
            if self.settings.feedback:  # with no alerts of its own, it keeps some of the windows that it flags
                is_spaced = (self.blocks.judged + np.arange(len(scores))) % _DISJOINT_EVERY == 0
                self.feedback.add_alerted(Memory.of(windows, np.flatnonzero(is_spaced & (scores.final > 1))))
            self.advance(windows, change)
            parts.append(scores)
            ahead = ahead._replace(start=ahead.start + len(scores))
        return parts

    def swap(self, scorer: Scorer) -> None:
        self.scorer = scorer
        self._rebuild()

    def add_labels(self, labels: LabelBatch) -> None:
        self.feedback.add_labels(labels, self._method)

    def save(self) -> StoredTrack:
        progress = {
            "blocks": self.blocks.save(),
            "coverage": self.coverage.save(),
            "own_block_end": self._own_block_end,
            "method": self.settings.method,
            "fitted_to": self._fitted_to(),
        }
        return StoredTrack(progress, self._method.save() if self._method else None, self.feedback.save())

    def load(self, stored: StoredTrack, is_own: bool) -> None:
        """Under another model, budget or policy, the method is rebuilt from what was stored, as for a swap."""
        progress = stored.progress
        self.blocks = Blocks.load(progress["blocks"])
        self.coverage = Coverage.load(progress["coverage"])
        self.feedback = Feedback.load(stored.feedback)
        self._own_block_end = progress["own_block_end"]
        if stored.state is None or progress["method"] != self.settings.method:
            return
        self._method = self._new_method()
        if is_own and progress["fitted_to"] == self._fitted_to():
            self._method.load(stored.state)
        else:
            self._method.inherit_stored(stored.state)

    def _learn(self) -> Change | None:
        blocks = self.blocks
        if gained := self.coverage.gained_in(blocks.sample):
            self.coverage.measured = self.coverage.measured | gained
            self._rebuild(needed=gained)
        change = self.method.end_block(blocks.sample, blocks.length)
        if self.settings.feedback:
            self.feedback.end_block(blocks.sample, self.method, blocks.judged)
        return change

    def _start_afresh(self, measured: frozenset[str]) -> None:
        self.coverage = Coverage(measured, since=self.blocks.judged)
        self.blocks.restart()
        self._own_block_end = self.blocks.judged
        self._method = self._new_method()

    def _rebuild(self, needed: frozenset[str] | None = None) -> None:
        """For the present model and coverage, from what the old method remembers."""
        if earlier := self._method:
            self._method = self._new_method()
            self._method.inherit(earlier, needed)

    def _new_method(self) -> Method:
        return build_method(Setup(self.scorer, self.settings, self.coverage.measured))

    def _fitted_to(self) -> Plain:
        return {"model": self.scorer.checkpoint.manifest.weights_sha256, "budget": self.settings.budget_per_score}
