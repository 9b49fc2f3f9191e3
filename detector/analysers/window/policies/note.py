"""NOTE (Gong et al. 2022): learn slowly, from a memory that is balanced between the predicted classes.

Departure: there is no instance-aware normalisation. It corrects by one sample's own spread over positions, and the
default network has averaged a window's flows before its first BatchNorm layer.
"""

import numpy as np

from detector.analysers.window.policies.interface import StatefulPolicy
from detector.analysers.window.policies.steps import entropy, follow_statistics, step_adam, untuned
from detector.inference.scorer import Scorer
from detector.state.sections import Plain


class Note(StatefulPolicy):
    capacity = 64
    learning_rate = 1e-3  # on training days, slightly better than its authors' 0.0001
    statistics_rate = 0.002  # the slowest tried, and the best there; its authors' is 0.01

    def start(self, scorer: Scorer) -> Plain:
        memory = {"windows": [], "classes": [], "seen": [0, 0]}
        return untuned(scorer) | memory | {"statistics": scorer.trained_statistics}

    def step(self, scorer: Scorer, state: Plain, windows: np.ndarray) -> np.ndarray:
        parameters = state["parameters"]
        used = np.concatenate([state["statistics"], parameters])
        predicted = scorer.tuner.logits(windows, parameters, state["statistics"]).argmax(1).tolist()
        draw = np.random.default_rng(state["steps"])
        for window, predicted_class in zip(windows, predicted, strict=True):
            self._remember(state, window, predicted_class, draw)
        memory = np.stack(state["windows"])
        follow_statistics(scorer, state, memory, parameters, self.statistics_rate)
        gradient = scorer.tuner.gradient(lambda logits: entropy(logits).mean(), memory, parameters)
        step_adam(state, gradient, self.learning_rate)
        return used

    def _remember(self, state: Plain, window: np.ndarray, predicted_class: int, draw: np.random.Generator) -> None:
        """Prediction-balanced reservoir sampling."""
        classes = state["classes"]
        state["seen"][predicted_class] += 1
        if len(classes) == self.capacity:
            own = classes.count(predicted_class)
            is_largest = 2 * own >= self.capacity
            if is_largest and draw.random() > own / state["seen"][predicted_class]:
                return
            shrinking = predicted_class if is_largest else 1 - predicted_class
            dropped = draw.choice(np.flatnonzero(np.array(classes) == shrinking))
            del classes[dropped], state["windows"][dropped]
        classes.append(predicted_class)
        state["windows"].append(window.copy())
