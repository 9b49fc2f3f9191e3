"""TCH-Net's loss (focal, plus the experts', plus reconstruction, plus CORAL), and TAD-IDS's."""

from itertools import combinations

import torch
from torch import Tensor
from torch.nn import functional

from detector.networks.network import TrainingOutputs

GAMMA = 2.5
SMOOTHING = 0.01
EXPERT_WEIGHT = 0.3
RECONSTRUCTION_WEIGHT = 0.05
CORAL_WEIGHT = 0.5
BCE_SMOOTHING = 0.05


def balanced_weights(targets: Tensor) -> Tensor:
    return len(targets) / (2 * torch.bincount(targets, minlength=2))


def focal(logits: Tensor, targets: Tensor, class_weights: Tensor) -> Tensor:
    entropy = functional.cross_entropy(logits, targets, reduction="none", label_smoothing=SMOOTHING)
    right = logits.softmax(1).gather(1, targets.unsqueeze(1)).squeeze(1)
    return (class_weights[targets] * (1 - right) ** GAMMA * entropy).mean()


def coral(embedding: Tensor, domains: Tensor) -> Tensor:
    """How far apart the covariances of the data sets in a batch are; 0 with a single data set."""
    groups = [embedding[domains == domain] for domain in domains.unique()]
    covariances = [group.T.cov() for group in groups if len(group) > 1]
    distances = [(one - other).square().sum() for one, other in combinations(covariances, 2)]
    if not distances:
        return embedding.new_zeros(())
    return torch.stack(distances).mean() / (4 * embedding.shape[1] ** 2)


def total_loss(
    outputs: TrainingOutputs, windows: Tensor, targets: Tensor, domains: Tensor, class_weights: Tensor
) -> Tensor:
    loss = focal(outputs.logits, targets, class_weights)
    if outputs.expert_logits:
        experts = torch.stack([focal(logits, targets, class_weights) for logits in outputs.expert_logits])
        loss = loss + EXPERT_WEIGHT * experts.mean()
    if outputs.reconstruction is not None:
        loss = loss + RECONSTRUCTION_WEIGHT * functional.mse_loss(outputs.reconstruction, windows.mean(1))
    if outputs.embedding is not None:
        loss = loss + CORAL_WEIGHT * coral(outputs.embedding, domains)
    return loss


def weighted_bce(logits: Tensor, targets: Tensor, class_weights: Tensor) -> Tensor:
    """TAD-IDS's loss. An attack weighs benign / (2 x attack) flows."""
    smoothed = targets * (1 - BCE_SMOOTHING) + BCE_SMOOTHING / 2
    attack_weight = class_weights[1] / class_weights[0] / 2
    return functional.binary_cross_entropy_with_logits(logits[:, 1] - logits[:, 0], smoothed, pos_weight=attack_weight)
