"""Networks and classical models behind one interface, as the experiments need them."""

import time
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from importlib.util import find_spec
from typing import Any

import numpy as np
import torch
from sklearn.ensemble import RandomForestClassifier
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression
from torch import Tensor

from detector.errors import InputError
from detector.networks import blueprint_named, build_network
from detector.networks.network import Network
from detector.windows.table import WINDOW
from training.experiments.study import Study
from training.fitting.batches import WindowSet
from training.fitting.loop import RECIPES, Progress, fit, recalibrate_gate
from training.fitting.trainer import seeded

_TIMINGS = 30


def _xgboost(seed: int) -> Any:
    from xgboost import XGBClassifier

    return XGBClassifier(n_estimators=200, max_depth=8, learning_rate=0.1, random_state=seed)


CLASSICAL: dict[str, Callable[[int], Any]] = {
    "logistic-regression": lambda seed: LogisticRegression(max_iter=300),
    "random-forest": lambda seed: RandomForestClassifier(200, max_depth=20, n_jobs=-1, random_state=seed),
    "xgboost": _xgboost,
}


@dataclass(frozen=True)
class Learned:
    probabilities: Callable[[Tensor], np.ndarray]
    """Of an attack, for scaled windows."""
    network: Network | None = None

    def predict(self, windows: WindowSet) -> np.ndarray:
        return np.concatenate([self.probabilities(batch) for batch in windows.in_order(2048)])

    def cost(self, window: Tensor) -> dict[str, float | None]:
        """Its parameters, and the median time to score one window."""
        times = []
        for _ in range(_TIMINGS):
            began = time.perf_counter()
            self.probabilities(window)
            times.append(time.perf_counter() - began)
        size = sum(each.numel() for each in self.network.parameters()) if self.network else None
        return {"parameters": size, "latency_ms": 1000 * float(np.median(times))}


def check_models(names: Sequence[str], is_allowed: Callable[[str], bool], kind: str) -> list[str]:
    """Before hours of training, not after."""
    for name in names:
        if name not in CLASSICAL:
            blueprint_named(name)
        if not is_allowed(name):
            raise InputError(f"this experiment takes {kind}, and {name} is none")
    if "xgboost" in names and not find_spec("xgboost"):
        raise InputError(
            "xgboost is not installed: run pip install '.[experiments]' in the checkout, or choose with --model"
        )
    return list(dict.fromkeys(names))


def learn(
    name: str, recipe: str, sets: tuple[WindowSet, WindowSet], study: Study, seed: int, progress: Progress
) -> Learned:
    """`sets` are the training and the validation windows."""
    if name in CLASSICAL:
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            model = CLASSICAL[name](seed).fit(_flat(sets[0][:]), sets[0].targets.cpu().numpy())
        return Learned(lambda windows: model.predict_proba(_flat(windows))[:, 1])
    scaled = sets[0].scaled
    with seeded(seed, scaled.device):
        network = build_network(name, scaled.shape[1], WINDOW).to(scaled.device)
        fit(network, *sets, study.recipe(RECIPES[recipe]), progress)
    recalibrate_gate(network, sets[1])

    @torch.no_grad()
    def probabilities(windows: Tensor) -> np.ndarray:
        return network(windows).cpu().double().softmax(1)[:, 1].numpy()

    return Learned(probabilities, network)


def _flat(windows: Tensor) -> np.ndarray:
    return windows.flatten(1).cpu().numpy()
