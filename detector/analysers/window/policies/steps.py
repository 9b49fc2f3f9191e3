"""What the published methods share: entropy, and optimisers whose state is plain arrays."""

import math

import numpy as np
from torch import Tensor

from detector.inference.scorer import Scorer
from detector.state.sections import Plain

RELIABLE_ENTROPY = 0.4 * math.log(2)
"""EATA's and SAR's margin, for two classes."""
_MOMENTUM = 0.9
_SECOND_MOMENTUM = 0.999


def entropy(logits: Tensor) -> Tensor:
    return -(logits.softmax(1) * logits.log_softmax(1)).sum(1)


def untuned(scorer: Scorer) -> Plain:
    """The trained weights and biases, with an optimiser that has taken no step."""
    zeros = np.zeros_like(scorer.trained_parameters)
    return {"parameters": scorer.trained_parameters, "velocity": zeros, "squares": zeros, "steps": 0}


def step_sgd(state: Plain, gradient: np.ndarray, rate: float) -> None:
    state["velocity"] = _MOMENTUM * state["velocity"] + gradient
    state["parameters"] = state["parameters"] - rate * state["velocity"]


def step_adam(state: Plain, gradient: np.ndarray, rate: float) -> None:
    state["steps"] += 1
    state["velocity"] = _MOMENTUM * state["velocity"] + (1 - _MOMENTUM) * gradient
    state["squares"] = _SECOND_MOMENTUM * state["squares"] + (1 - _SECOND_MOMENTUM) * gradient**2
    velocity = state["velocity"] / (1 - _MOMENTUM ** state["steps"])
    squares = state["squares"] / (1 - _SECOND_MOMENTUM ** state["steps"])
    state["parameters"] = state["parameters"] - rate * velocity / (np.sqrt(squares) + 1e-8)


def by_own_statistics(scorer: Scorer, windows: np.ndarray, parameters: np.ndarray) -> np.ndarray:
    """(4, channels) that normalise these windows by themselves, as a network in training mode does."""
    statistics, _ = scorer.observe(windows, lambda _, seen: seen, parameters)
    return np.concatenate([statistics, parameters])


def follow_statistics(scorer: Scorer, state: Plain, windows: np.ndarray, parameters: np.ndarray, rate: float) -> None:
    """Move `state["statistics"]` towards those of these windows, layer by layer."""
    kept = state["statistics"]

    def moved(channels: slice, seen: np.ndarray) -> np.ndarray:
        return (1 - rate) * kept[:, channels] + rate * seen

    state["statistics"], _ = scorer.observe(windows, moved, parameters)
