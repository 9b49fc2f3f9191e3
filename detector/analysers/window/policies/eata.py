"""EATA (Niu et al. 2022): Tent on confident and unrepetitive samples alone, held near the trained weights.

Departures: the Fisher information that says which weights matter comes from the sensor's first block, since a worker
has no training data. The redundancy filter is open, since with two classes it passes almost nothing.
"""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from detector.analysers.window.policies.interface import StatefulPolicy
from detector.analysers.window.policies.steps import RELIABLE_ENTROPY, by_own_statistics, entropy, step_sgd, untuned
from detector.inference.scorer import Scorer
from detector.state.sections import Plain


class Eata(StatefulPolicy):
    learning_rate = 0.05  # on training days, it has the F1 of its authors' 0.005 with fewer false alarms
    redundant_similarity = np.inf  # at its authors' 0.4, no learning rate made a difference
    fisher_weight = 1.0
    average_rate = 0.1

    def start(self, scorer: Scorer) -> Plain:
        return untuned(scorer) | {"fisher": None, "average_prediction": None}

    def step(self, scorer: Scorer, state: Plain, windows: np.ndarray) -> np.ndarray:
        tuner = scorer.tuner
        parameters = state["parameters"]
        if state["fisher"] is None:
            state["fisher"] = tuner.gradient(_loss_on_own_predictions, windows, parameters) ** 2
        logits = tuner.logits(windows, parameters)
        predictions = logits.softmax(1)
        average = state["average_prediction"]
        is_chosen = entropy(logits) < RELIABLE_ENTROPY
        if average is not None:
            similarity = functional.cosine_similarity(predictions, torch.tensor(average)[None])
            is_chosen &= similarity < self.redundant_similarity

        def weighted_entropy(logits: Tensor) -> Tensor:
            chosen = entropy(logits[is_chosen])
            return (chosen * torch.exp(RELIABLE_ENTROPY - chosen.detach())).mean()

        if is_chosen.any():
            pull = 2 * self.fisher_weight * state["fisher"] * (parameters - scorer.trained_parameters)
            step_sgd(state, tuner.gradient(weighted_entropy, windows, parameters) + pull, self.learning_rate)
            latest = predictions[is_chosen].mean(0).numpy()
            state["average_prediction"] = (
                latest if average is None else average + self.average_rate * (latest - average)
            )
        return by_own_statistics(scorer, windows, parameters)


def _loss_on_own_predictions(logits: Tensor) -> Tensor:
    return functional.cross_entropy(logits, logits.argmax(1))
