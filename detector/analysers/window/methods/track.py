"""One way of scoring a sensor: a judge under one policy, its watch for changes, and what labels have corrected."""

from collections.abc import Callable
from functools import partial

import numpy as np

from detector.analysers.window.following.changes import Change, ChangeWatch
from detector.analysers.window.following.crowding import CrowdWatch
from detector.analysers.window.memory import Memory
from detector.analysers.window.methods.corrections import Corrections
from detector.analysers.window.methods.judge import Judge
from detector.analysers.window.methods.normal import Reading
from detector.analysers.window.methods.scores import WindowScores
from detector.inference.scorer import Scorer
from detector.settings import Settings
from detector.state.sections import Plain
from detector.windows.table import Windows


class Track:
    def __init__(self, scorer: Scorer, settings: Settings, measured: np.ndarray) -> None:
        self.judge = Judge(scorer, settings, measured)
        self.corrections = Corrections(self.judge)
        self.changes = ChangeWatch()
        self.crowds = CrowdWatch()

    def score(self, windows: Windows, reading: Reading, flows_of: Callable[[np.ndarray], np.ndarray]) -> WindowScores:
        """`flows_of` gives chosen windows' flows, by the baseline scaler."""
        scores = self.judge.score(reading, self.corrections.normal)
        if self.judge.is_on_probation:
            self.judge.excuse_on_probation(scores, partial(self.changes.has_usual_mix, windows))
        elif self.judge.is_learning:
            self.judge.excuse_while_learning(scores, flows_of, reading.lengths)
        self.corrections.excuse(reading, scores)
        return scores

    def flag_crowds(self, windows: Windows, scores: WindowScores, first_window: int, block_windows: int) -> None:
        """Raises, in place, the novelty score of windows that hold a lasting crowd, unless labels excuse it."""
        if self.changes.mix and self.judge.uses_novelty:
            by_crowd = self.crowds.score(
                self.judge, self.changes.mix, windows, scores.final > 1, first_window, block_windows
            )
            if len(self.corrections.accepted) and len(crowded := np.flatnonzero(by_crowd > 1)):
                is_accepted = self.corrections.resemble_accepted(self.judge.read(Memory.of(windows, crowded)))
                by_crowd[crowded[is_accepted]] = -np.inf
            np.maximum(scores.by_novelty, by_crowd, out=scores.by_novelty)

    def learn(self, sample: Memory, block_windows: int) -> Change | None:
        """Returns a change whose probation this block ended."""
        is_on_probation = self.judge.is_on_probation
        if self.crowds.crowd:
            return None
        self.judge.learn(sample, block_windows, self.changes.vouch_for(sample) if is_on_probation else None)
        self.corrections.accept(self.corrections.accepted)
        return self.changes.end_block(self.judge, is_on_probation) if self.judge.settings.follows_changes else None

    def follow(self, change: Change) -> None:
        self.changes.follow(self.judge, change)
        self.crowds = CrowdWatch()
        self.corrections.accept(self.corrections.accepted)

    def inherit(self, earlier: "Track", needed: np.ndarray | None = None) -> None:
        """Carry on from a track of another model, or of fewer features: then only windows with those `needed` stay."""
        memory = earlier.judge.memory
        if needed is None:
            self.changes = earlier.changes
            self.crowds = earlier.crowds
            self.judge.has_changed = earlier.judge.has_changed
            self.judge.inherit(memory, earlier.judge.founders, earlier.judge.admitted)
        else:
            memory = memory[np.flatnonzero(memory.measured()[:, needed].all(axis=1))]
            self.judge.inherit(memory, memory, len(memory))
        self.corrections.accept(earlier.corrections.accepted)

    def save(self) -> Plain:
        return {
            "memory": self.judge.memory.save(),
            "admitted": self.judge.admitted,
            "has_changed": self.judge.has_changed,
            "accepted": self.corrections.accepted.save(),
            "fitted": self.judge.save_fitted(),
            "corrected": self.corrections.save_fitted(),
        }

    def save_watches(self) -> Plain:
        return {"changes": self.changes.save(), "crowds": self.crowds.save()}

    def save_founders(self) -> Plain:
        """They soon stop changing, so they are stored apart."""
        return {"present": self.judge.founders.save(), "earlier": self.changes.earlier_founders.save()}

    def load(self, stored: Plain, founders: Plain, watches: Plain | None, is_same_model: bool) -> None:
        judge = self.judge
        memory = Memory.load(stored["memory"])
        judge.has_changed = stored["has_changed"]
        if is_same_model:
            judge.memory = memory
            judge.founders = Memory.load(founders["present"])
            judge.admitted = stored["admitted"]
            judge.load_fitted(stored["fitted"])
            self.corrections.load_fitted(stored["corrected"])
        else:
            judge.inherit(memory, Memory.load(founders["present"]), stored["admitted"])
        self.corrections.accept(Memory.load(stored["accepted"]))
        if watches:
            self.changes.load(watches["changes"], Memory.load(founders["earlier"]))
            self.crowds.load(watches["crowds"])
