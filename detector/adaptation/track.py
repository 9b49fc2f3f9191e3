"""One way of scoring a sensor: a judge under one policy, with what labels have corrected."""

from collections.abc import Callable

import numpy as np

from detector.adaptation.corrections import Corrections
from detector.adaptation.judge import Judge
from detector.adaptation.memory import Memory
from detector.adaptation.normal import Reading
from detector.adaptation.scores import WindowScores
from detector.inference.scorer import Scorer
from detector.settings import Settings
from detector.state.sections import Plain


class Track:
    def __init__(self, scorer: Scorer, settings: Settings, measured: np.ndarray) -> None:
        self.judge = Judge(scorer, settings, measured)
        self.corrections = Corrections(self.judge)

    def score(self, windows: Reading, flows_of: Callable[[np.ndarray], np.ndarray]) -> WindowScores:
        scores = self.judge.score(windows, flows_of, self.corrections.normal)
        self.corrections.excuse(windows, scores)
        return scores

    def learn(self, sample: Memory, block_windows: int) -> None:
        self.judge.learn(sample, block_windows)
        self.corrections.accept(self.corrections.accepted)

    def inherit(self, earlier: "Track", needed: np.ndarray | None = None) -> None:
        """Carry on from a track of another model, or of fewer features: then only windows with those `needed` stay."""
        memory = earlier.judge.memory
        founders = earlier.judge.founders
        admitted = earlier.judge.admitted
        if needed is not None:
            founders = memory = memory[np.flatnonzero(memory.measured()[:, needed].all(axis=1))]
            admitted = len(memory)
        self.judge.inherit(memory, founders, admitted)
        self.corrections.accept(earlier.corrections.accepted)

    def save(self) -> Plain:
        """All but the founders, which soon stop changing and so are stored apart."""
        return {
            "memory": self.judge.memory.save(),
            "admitted": self.judge.admitted,
            "accepted": self.corrections.accepted.save(),
            "fitted": self.judge.save_fitted(),
            "corrected": self.corrections.save_fitted(),
        }

    def load(self, stored: Plain, founders: Memory, is_same_model: bool) -> None:
        memory = Memory.load(stored["memory"])
        if is_same_model:
            self.judge.memory = memory
            self.judge.founders = founders
            self.judge.admitted = stored["admitted"]
            self.judge.load_fitted(stored["fitted"])
            self.corrections.load_fitted(stored["corrected"])
        else:
            self.judge.inherit(memory, founders, stored["admitted"])
        self.corrections.accept(Memory.load(stored["accepted"]))
