"""Trains `set-net`, one episode a step, after ACR (Li et al., NeurIPS 2023)."""

import copy

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from detector.networks.set_net import FAMILIES, SetNet
from detector.tuning import TUNING
from training.episodes.episodes import Episode, Episodes
from training.episodes.flow_pool import FlowPool
from training.fitting.loop import Progress, Recipe

_FLOWS_PER_STEP = 50
"""An epoch has a step for this many benign flows."""
_EPOCH_STEPS = range(40, 500)
"""With fewer, a small log teaches too little about intruders. More would pass a few minutes on one core."""
_INTRUSION_WEIGHT = 3.0
"""Of a lone intruder, beside a benign flow. In a larger intrusion each counts less, by the root of their number."""
_FAMILY_WEIGHT = 3.0
_TYPICAL_ABOVE_SURE = 2.0
"""In log-odds. Nine in ten of a family's whole connections are then sure, on the CIC-IDS-2017 sample."""
_BENIGN_BELOW_SURE = 3.0
"""Later days' benign flows came 2 nearer than any of the training days did."""


class _EpisodeNorm(nn.Module):
    """BatchNorm whose statistics are those of its first input. Gradients pass through them."""

    def __init__(self, epsilon: float) -> None:
        super().__init__()
        self._epsilon = epsilon
        self.statistics: tuple[Tensor, Tensor] | None = None

    def forward(self, inputs: Tensor) -> Tensor:  # (B, C, L)
        flows = inputs.mT
        if self.statistics is None:
            mean = flows.flatten(0, 1).mean(0)
            variance = (flows - mean).square().flatten(0, 1).mean(0)
            self.statistics = (mean, (variance + self._epsilon).rsqrt())
        mean, inverse_deviation = self.statistics
        return ((flows - mean) * inverse_deviation).mT


def fit_in_episodes(network: SetNet, pool: FlowPool, recipe: Recipe, seed: int, progress: Progress) -> None:
    """Leaves `network` with the statistics of the pool's benign flows."""
    pupil, norms = _with_episode_norms(network)
    episodes = Episodes(pool, seed)
    steps = min(max(len(pool.benign) // _FLOWS_PER_STEP, _EPOCH_STEPS.start), _EPOCH_STEPS.stop)
    optimiser = torch.optim.AdamW(
        pupil.parameters(), recipe.learning_rate, weight_decay=recipe.weight_decay, fused=True
    )
    schedule = torch.optim.lr_scheduler.LambdaLR(optimiser, lambda step: recipe.rate_factor((step + 0.5) / steps))
    for step in range(recipe.epochs * steps):
        for norm in norms:
            norm.statistics = None
        optimiser.zero_grad()
        _loss(pupil, episodes.next()).backward()
        nn.utils.clip_grad_norm_(pupil.parameters(), recipe.gradient_clip)
        optimiser.step()
        schedule.step()
        progress((step + 1) / steps / recipe.epochs, f"epoch {step // steps + 1}")
    network.load_state_dict(pupil.state_dict(), strict=False)
    _take_statistics(network, pool)
    _lift_timid_families(network, pool)


def _with_episode_norms(network: SetNet) -> tuple[SetNet, list[_EpisodeNorm]]:
    pupil = copy.deepcopy(network).requires_grad_(True)
    norms = {name: _EpisodeNorm(layer.eps) for name, layer in network.norm_layers().items()}
    for name, norm in norms.items():
        pupil.set_submodule(name, norm)
    return pupil, list(norms.values())


def _loss(pupil: SetNet, episode: Episode) -> Tensor:
    usual, judged, is_intruder, families = (
        torch.from_numpy(each).to(pupil.encoder.weight.device)
        for each in (episode.usual, episode.judged, episode.is_intruder, episode.families)
    )
    pupil.describe(usual)
    flows = pupil.describe(judged)
    intruders = is_intruder.sum(1, keepdim=True).clamp(min=1)
    weights = torch.where(is_intruder > 0, _INTRUSION_WEIGHT / intruders.sqrt(), 1)
    naming = functional.cross_entropy(flows.families.flatten(0, 1), families.flatten(), reduction="none")
    loss = _FAMILY_WEIGHT * (naming * weights.flatten()).mean()
    if episode.is_stale:
        return loss
    return loss + functional.binary_cross_entropy_with_logits(pupil.intruder_odds(flows), is_intruder, weights)


@torch.no_grad()
def _take_statistics(network: SetNet, pool: FlowPool) -> None:
    for layer in network.norm_layers().values():
        layer.momentum = 1.0
    network.train().describe(torch.from_numpy(pool.scale(pool.benign))[None].to(network.encoder.weight.device))
    network.eval()


@torch.no_grad()
def _lift_timid_families(network: SetNet, pool: FlowPool) -> None:
    """Training leaves some families' odds low, though no benign flow comes near. One of their flows should alert."""

    def odds_of(flows: np.ndarray) -> Tensor:
        logits = network.family_logits(torch.from_numpy(pool.scale(flows))[None].to(network.encoder.weight.device))[0]
        return logits - logits[:, :1]

    room = TUNING.sure_odds - _BENIGN_BELOW_SURE - odds_of(pool.benign).amax(0)
    for family, flows in pool.attacks.items():
        typical = odds_of(flows)[:, family].quantile(0.75)  # up to half of an attack's flows are stubs
        lift = torch.minimum(TUNING.sure_odds + _TYPICAL_ABOVE_SURE - typical, room[family]).clamp(min=0)
        network.readings.bias[family - 1 - FAMILIES] += lift
