"""RoTTA (Yuan et al. 2023): a student learns from a slow teacher, on a balanced memory of recent and sure samples.

Departures: the strong augmentation of images is Gaussian noise on scaled features. Student and teacher share one set
of statistics.
"""

import math

import numpy as np
import torch
from torch import Tensor

from detector.analysers.window.policies.interface import StatefulPolicy
from detector.analysers.window.policies.steps import entropy, follow_statistics, step_adam, untuned
from detector.inference.scorer import Scorer
from detector.state.sections import Plain


class Rotta(StatefulPolicy):
    capacity = 64
    learning_rate = 1e-3  # its authors'; ten times as much changes nothing, behind so slow a teacher
    statistics_rate = 0.002  # the slowest tried, and the best on training days; its authors' is 0.05
    teacher_rate = 0.001
    noise = 0.1

    def start(self, scorer: Scorer) -> Plain:
        teacher = {"teacher": scorer.trained_parameters, "statistics": scorer.trained_statistics}
        return untuned(scorer) | teacher | {"memory": [], "seen": 0}

    def step(self, scorer: Scorer, state: Plain, windows: np.ndarray) -> np.ndarray:
        tuner = scorer.tuner
        used = np.concatenate([state["statistics"], state["teacher"]])
        logits = tuner.logits(windows, state["teacher"], state["statistics"])
        for window, predicted, doubt in zip(windows, logits.argmax(1).tolist(), entropy(logits).tolist(), strict=True):
            state["seen"] += 1
            self._remember(state, {"window": window.copy(), "class": predicted, "doubt": doubt, "at": state["seen"]})

        memory = np.stack([item["window"] for item in state["memory"]])
        follow_statistics(scorer, state, memory, state["teacher"], self.statistics_rate)
        targets = tuner.logits(memory, state["teacher"], state["statistics"]).softmax(1)
        timeliness = torch.tensor([1 - self._staleness(state, item) for item in state["memory"]])

        def disagreement(logits: Tensor) -> Tensor:
            return (timeliness * -(targets * logits.log_softmax(1)).sum(1)).mean()

        noisy = memory + self.noise * np.random.default_rng(state["steps"]).standard_normal(memory.shape, np.float32)
        step_adam(
            state, tuner.gradient(disagreement, noisy, state["parameters"], state["statistics"]), self.learning_rate
        )
        state["teacher"] = state["teacher"] + self.teacher_rate * (state["parameters"] - state["teacher"])
        return used

    def _remember(self, state: Plain, item: Plain) -> None:
        """Each class has half of the memory. Within it, a newcomer replaces the stalest and least sure."""
        memory = state["memory"]
        rivals = [place for place, each in enumerate(memory) if each["class"] == item["class"]]
        if len(rivals) < self.capacity // 2:
            memory.append(item)
            return
        worst = max(rivals, key=lambda place: self._unworthiness(state, memory[place]))
        if self._unworthiness(state, memory[worst]) > self._unworthiness(state, item):
            memory[worst] = item

    def _unworthiness(self, state: Plain, item: Plain) -> float:
        return self._staleness(state, item) + item["doubt"] / math.log(2)

    def _staleness(self, state: Plain, item: Plain) -> float:
        return 1 / (1 + math.exp(-(state["seen"] - item["at"]) / self.capacity))
