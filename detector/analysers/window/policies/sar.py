"""SAR (Niu et al. 2023): sharpness-aware steps on confident samples, and a reset when the network collapses.

Departures: it tunes BatchNorm, where its authors advise group or layer norms. The entropy that counts as a collapse is
scaled from 1,000 classes to two.
"""

import math

import numpy as np
from torch import Tensor

from detector.analysers.window.policies.interface import StatefulPolicy
from detector.analysers.window.policies.steps import RELIABLE_ENTROPY, by_own_statistics, entropy, step_sgd, untuned
from detector.inference.scorer import Scorer
from detector.state.sections import Plain


class Sar(StatefulPolicy):
    learning_rate = 0.01  # on training days, ImageNet's 0.00025 moves nothing, and 0.25 loses F1
    radius = 0.05
    collapsed_entropy = 0.2 * math.log(2) / math.log(1000)
    average_rate = 0.1

    def start(self, scorer: Scorer) -> Plain:
        return untuned(scorer) | {"average_entropy": None}

    def step(self, scorer: Scorer, state: Plain, windows: np.ndarray) -> np.ndarray:
        tuner = scorer.tuner
        parameters = state["parameters"]
        used = by_own_statistics(scorer, windows, parameters)
        is_reliable = entropy(tuner.logits(windows, parameters)) < RELIABLE_ENTROPY

        def reliable_entropy(logits: Tensor) -> Tensor:
            return entropy(logits[is_reliable]).mean()

        if not is_reliable.any():
            return used
        uphill = tuner.gradient(reliable_entropy, windows, parameters)
        worst_nearby = parameters + self.radius * uphill / (np.linalg.norm(uphill) + 1e-12)
        logits = tuner.logits(windows, worst_nearby)
        is_reliable &= entropy(logits) < RELIABLE_ENTROPY
        if not is_reliable.any():
            return used
        step_sgd(state, tuner.gradient(reliable_entropy, windows, worst_nearby), self.learning_rate)

        latest = float(reliable_entropy(logits))
        average = latest if state["average_entropy"] is None else state["average_entropy"]
        state["average_entropy"] = average + self.average_rate * (latest - average)
        if state["average_entropy"] < self.collapsed_entropy:
            state.update(self.start(scorer))
        return used
