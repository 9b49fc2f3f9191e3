"""From labelled flows to a checkpoint."""

import time
from dataclasses import asdict, dataclass, replace
from typing import Literal

import msgspec
import numpy as np
import torch

from detector.errors import InputError
from detector.flows.batch import iso_time
from detector.flows.vocabulary import FEATURES, SLOTS
from detector.models.checkpoint import Checkpoint
from detector.models.scaler import Scaler, ScalerKind
from detector.networks import build_network
from detector.scoring.scorer import choose_device
from detector.scoring.windows import WINDOW, Key
from producers.playlist import Playlist
from training.batches import WindowSet
from training.calibration import calibrate
from training.corpus import Corpus, gather, split
from training.fitting import RECIPES, Progress, fit, recalibrate_gate
from training.scaling import fit_scaler

DEFAULT_NETWORK = "h-net"
_SCALED_AT_ONCE = 65_536


@dataclass(frozen=True)
class TrainingPlan:
    """Left at None, the default network takes the best choices that we know, and any other its published ones."""

    network: str = DEFAULT_NETWORK
    key: Key = "sensor"
    seed: int = 42
    epochs: int | None = None
    features: Literal["all", "slots"] | None = None
    scaler: ScalerKind | None = None
    recipe: Literal["mixed", "published"] | None = None
    device: str = "auto"

    def __post_init__(self) -> None:
        if self.epochs is not None and self.epochs < 1:
            raise InputError(f"--epochs takes 1 or more, not {self.epochs}")
        if not 0 <= self.seed < 2**63:
            raise InputError(f"--seed takes a whole number from 0, not {self.seed}")
        build_network(self.network, len(SLOTS), WINDOW)
        choose_device(self.device)


def train(playlist: Playlist, plan: TrainingPlan, progress: Progress = lambda share, news: None) -> Checkpoint:
    corpus = gather(playlist, plan.key, playlist.rows)
    training, validation = split(corpus, plan.seed)
    is_default = plan.network == DEFAULT_NETWORK
    recipe = RECIPES[plan.recipe or ("mixed" if is_default else "published")]
    recipe = replace(recipe, epochs=plan.epochs or recipe.epochs)

    rows = training.flow_rows()
    present = ~np.isnan(np.fmax.reduce(corpus.values, axis=0))
    measured = [name for name, has in zip(FEATURES, present, strict=True) if has]
    features = measured if (plan.features or ("all" if is_default else "slots")) == "all" else list(SLOTS)
    scaler = fit_scaler(corpus.values, rows, plan.scaler or ("log" if is_default else "robust"), features)
    device = choose_device(plan.device)
    scaled = _scaled(corpus, scaler).to(device)
    sets = WindowSet(scaled, training), WindowSet(scaled, validation)

    with torch.random.fork_rng([device] if device.type == "cuda" else []):
        torch.manual_seed(plan.seed)
        network = build_network(plan.network, len(features), WINDOW).to(device)
        best_epoch = fit(network, *sets, recipe, progress)
    recalibrate_gate(network, sets[1])
    used = tuple(name for name in features if name in measured)
    checkpoint = calibrate(plan.network, network, scaler, used, plan.key, *sets)
    record = {
        "seed": plan.seed,
        "recipe": asdict(recipe),
        "best_epoch": best_epoch,
        "windows": len(training.windows),
        "files": [file.name for file in playlist.files],
        "flows_by_source": corpus.sources,
    }
    manifest = msgspec.structs.replace(checkpoint.manifest, created=iso_time(time.time_ns() // 1000), training=record)
    return replace(checkpoint, manifest=manifest)


def _scaled(corpus: Corpus, scaler: Scaler) -> torch.Tensor:
    scaled = np.empty((len(corpus.values), len(scaler.features)), np.float32)
    for start in range(0, len(scaled), _SCALED_AT_ONCE):
        scaled[start : start + _SCALED_AT_ONCE] = scaler.scale(corpus.values[start : start + _SCALED_AT_ONCE])
    return torch.from_numpy(scaled)
