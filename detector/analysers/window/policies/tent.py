"""Tent (Wang et al. 2021): normalise each batch by itself, and make the network surer of what it predicts.

Departure: a batch is 64 consecutive windows, which overlap and are mostly of one class. Images were shuffled.
"""

import numpy as np

from detector.analysers.window.policies.interface import StatefulPolicy
from detector.analysers.window.policies.steps import by_own_statistics, entropy, step_adam, untuned
from detector.inference.scorer import Scorer
from detector.state.sections import Plain


class Tent(StatefulPolicy):
    learning_rate = 1e-3  # its authors'; on training days, lower rates do no better and higher ones lose F1

    def start(self, scorer: Scorer) -> Plain:
        return untuned(scorer)

    def step(self, scorer: Scorer, state: Plain, windows: np.ndarray) -> np.ndarray:
        used = by_own_statistics(scorer, windows, state["parameters"])
        gradient = scorer.tuner.gradient(lambda logits: entropy(logits).mean(), windows, state["parameters"])
        step_adam(state, gradient, self.learning_rate)
        return used
