"""The training loop, and its recipes."""

import copy
import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from sklearn.metrics import f1_score
from torch import Tensor

from detector.networks.network import FlowNetwork, Network
from detector.networks.tch_net import TCHNet
from training.fitting.batches import MixedBatches, PlainBatches, WindowSet
from training.fitting.losses import focal, total_loss, weighted_bce

Progress = Callable[[float, str], None]
"""Told the share that is done, and a few words on how it goes."""


@dataclass(frozen=True)
class Recipe:
    """The defaults are TCH-Net's, as published."""

    epochs: int = 30
    patience: int | None = 7
    """None runs the whole schedule and keeps its last epoch."""
    warmup_epochs: int = 3
    batch: int = 512
    learning_rate: float = 5e-4
    weight_decay: float = 1e-4
    gradient_clip: float = 1.0
    noise: float = 0.01
    noise_probability: float = 0.3
    mixed: bool = False
    """Add windows in which attack flows are laid over benign ones."""
    plateau: int | None = None
    """If set, TAD-IDS's way: weighted BCE and Adam, whose rate is halved after this many epochs without a gain."""

    def rate_factor(self, epochs_done: float) -> float:
        warmup = min(self.warmup_epochs, self.epochs / 2)
        if epochs_done < warmup:
            return epochs_done / warmup
        return 0.5 * (1 + math.cos(math.pi * (epochs_done - warmup) / (self.epochs - warmup)))


RECIPES = {
    "episodes": Recipe(epochs=12, patience=None, warmup_epochs=1, learning_rate=8e-3, weight_decay=0.01),
    "published": Recipe(),
    # Validation windows come from the same floods as training ones, and are all right within an epoch: stopping on
    # them would end training long before the rare families are learned.
    "mixed": Recipe(epochs=12, patience=None, warmup_epochs=2, batch=256, learning_rate=2e-3, mixed=True),
    "tad-ids": Recipe(epochs=20, patience=3, batch=2048, learning_rate=3e-4, noise_probability=0, plateau=2),
}


def fit(network: Network, training: WindowSet, validation: WindowSet, recipe: Recipe, progress: Progress) -> int:
    """Leave `network` at its best epoch, and return that epoch."""
    if isinstance(network, FlowNetwork) and not recipe.mixed:
        training, validation = (WindowSet(each.scaled, each.corpus.single_flows()) for each in (training, validation))
    batches = (MixedBatches if recipe.mixed else PlainBatches)(training, recipe.batch)
    steps, weights = len(batches), batches.class_weights
    adam = torch.optim.Adam if recipe.plateau else torch.optim.AdamW
    optimiser = adam(network.parameters(), recipe.learning_rate, weight_decay=recipe.weight_decay, fused=True)
    if recipe.plateau:
        halving = torch.optim.lr_scheduler.ReduceLROnPlateau(optimiser, "max", factor=0.5, patience=recipe.plateau)
    else:
        cosine = torch.optim.lr_scheduler.LambdaLR(optimiser, lambda step: recipe.rate_factor((step + 0.5) / steps))
    best, best_epoch, best_state, last_gain = (-1.0, 0.0), recipe.epochs, None, 0
    for epoch in range(1, recipe.epochs + 1):
        network.train()
        for step, batch in enumerate(batches, 1):
            noisy = torch.rand(len(batch.flows), 1, 1, device=batch.flows.device) < recipe.noise_probability
            encoded = network.per_flow(batch.flows + noisy * recipe.noise * torch.randn_like(batch.flows))
            outputs = network.training_outputs(batch.windows_of(encoded))
            optimiser.zero_grad()
            if recipe.plateau:
                weighted_bce(outputs.logits, batch.targets, weights).backward()
            else:
                total_loss(outputs, batch.windows_of(batch.flows), batch.targets, batch.domains, weights).backward()
            torch.nn.utils.clip_grad_norm_(network.parameters(), recipe.gradient_clip)
            optimiser.step()
            if not recipe.plateau:
                cosine.step()
            news = f", best validation F1 {best[0]:.3f}" if best_state else ""
            progress((epoch - 1 + step / steps) / recipe.epochs, f"epoch {epoch}{news}")
        if recipe.patience is None:
            continue
        logits = predict(network, validation)
        # A small validation set gives many epochs the same F1: the loss decides between them.
        merit = (_f1(logits, validation), -float(focal(logits, validation.targets, weights)))
        if recipe.plateau:
            halving.step(merit[0])
        if merit[0] > best[0]:
            last_gain = epoch
        if merit > best:
            best, best_epoch, best_state = merit, epoch, copy.deepcopy(network.state_dict())
        if epoch - last_gain >= recipe.patience:
            break
    if best_state:
        network.load_state_dict(best_state)
    network.eval()
    return best_epoch


@torch.no_grad()
def predict(network: Network, windows: WindowSet) -> Tensor:
    network.eval()
    # Filled in place: small results kept between large temporaries fragment the heap.
    logits, start = torch.empty(len(windows), 2, device=windows.scaled.device), 0
    for batch in windows.in_order():
        logits[start : start + len(batch)] = network(batch)
        start += len(batch)
    return logits


@torch.no_grad()
def recalibrate_gate(network: Network, validation: WindowSet) -> float | None:
    """Fix the temporal expert's weight where some weight beats the learned gate on validation windows."""
    if not isinstance(network, TCHNet) or network.gate is None:
        return None
    outputs = [network.training_outputs(network.per_flow(batch)) for batch in validation.in_order()]
    temporal, statistical = (torch.cat([each.expert_logits[expert] for each in outputs]) for expert in (0, 1))
    tried = {float(w): _f1(w * temporal + (1 - w) * statistical, validation) for w in np.arange(21) / 20}
    weight = max(tried, key=lambda each: (tried[each], -abs(each - 0.5)))
    if tried[weight] <= _f1(torch.cat([each.logits for each in outputs]), validation):
        return None
    network.fixed_mix.copy_(torch.tensor([weight, 1 - weight]))
    return weight


def _f1(logits: Tensor, windows: WindowSet) -> float:
    return float(f1_score(windows.targets.cpu(), logits.argmax(1).cpu(), zero_division=0))
