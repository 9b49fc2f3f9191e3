"""What training and scoring ask of a network."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

import torch
from torch import Tensor, nn

from detector.flows.scaler import ScalerKind

RecipeName = Literal["episodes", "mixed", "published", "tad-ids"]


@dataclass(frozen=True)
class TrainingOutputs:
    logits: Tensor
    """(B, 2): benign, attack."""
    expert_logits: tuple[Tensor, ...] = ()
    embedding: Tensor | None = None
    """(B, d), to be aligned between data sets."""
    reconstruction: Tensor | None = None
    """(B, features): a guess at the window's mean."""


class Network(nn.Module):
    """Scaled windows (B, window, features) to logits (B, 2), in two steps. Its `BatchNorm1d` layers adapt online."""

    reads_only_means = False
    """`per_window` gives the same for a window's mean as for its flows, so scoring may pass that alone."""

    def per_flow(self, flows: Tensor) -> Tensor:
        """The layers that see one flow at a time, without BatchNorm. They run once for a flow's eight windows."""
        return flows

    def per_window(self, encoded: Tensor) -> Tensor:
        raise NotImplementedError

    def forward(self, windows: Tensor) -> Tensor:
        return self.per_window(self.per_flow(windows))

    def training_outputs(self, encoded: Tensor) -> TrainingOutputs:
        """`per_window`, with whatever else the loss needs."""
        return TrainingOutputs(self.per_window(encoded))

    def norm_layers(self) -> dict[str, nn.BatchNorm1d]:
        return {name: module for name, module in self.named_modules() if isinstance(module, nn.BatchNorm1d)}

    def norm_slices(self) -> dict[str, slice]:
        """Where each BatchNorm layer's channels lie when those of all layers stand side by side."""
        slices, start = {}, 0
        for name, layer in self.norm_layers().items():
            slices[name] = slice(start, start + layer.num_features)
            start += layer.num_features
        return slices

    def norm_channels(self) -> int:
        return sum(layer.num_features for layer in self.norm_layers().values())


class FlowNetwork(Network):
    """Judges one flow at a time. A window is as suspect as its worst flow, so one attack flow can flag it."""

    def flow_odds(self, flows: Tensor) -> Tensor:
        """Scaled flows (B, features) to their log-odds of an attack (B,)."""
        raise NotImplementedError

    def per_window(self, encoded: Tensor) -> Tensor:
        worst = self.flow_odds(encoded.flatten(0, 1)).view(len(encoded), -1).amax(1)
        return torch.stack([torch.zeros_like(worst), worst], 1)


class ContextNetwork(Network):
    """Judges each flow in the light of its window, and the window as a whole.

    Its BatchNorm layers see single flows, and their statistics are those of benign flows alone.
    """

    def odds(self, windows: Tensor) -> Tensor:
        """(B, 2 + window): the expected share of intruders, the highest log-odds of a known attack among the flows,
        and then each flow's log-odds of any attack.
        """
        raise NotImplementedError

    def family_logits(self, windows: Tensor) -> Tensor:
        """(B, window, 1 + families), from each flow alone. The first is for no known attack."""
        raise NotImplementedError

    def per_window(self, encoded: Tensor) -> Tensor:
        odds = self.window_odds(self.odds(encoded))
        return torch.stack([torch.zeros_like(odds), odds], 1)

    @staticmethod
    def window_odds(odds: Tensor) -> Tensor:
        """Those of a flow that is drawn from the window at random."""
        return torch.logit(odds[:, 0], eps=1e-6)


class Silent(Network):
    """Stands where there is no classifier, and never suspects a window."""

    odds = -20.0

    def per_window(self, encoded: Tensor) -> Tensor:
        benign = encoded.new_zeros(len(encoded))  # filled on the device: a CUDA graph cannot copy from the host
        return torch.stack([benign, benign + self.odds], 1)


@dataclass(frozen=True)
class Blueprint:
    """How to build a network, and how `train` treats it unless told otherwise."""

    build: Callable[[int, int], Network]
    """From the number of features and of flows in a window."""
    features: Literal["all", "slots"] | tuple[str, ...] = "slots"
    """All that the training flows measure, the 46 canonical slots, or exactly these. A context network also gets the
    destination port, as its last."""
    scaler: ScalerKind = "robust"
    recipe: RecipeName = "published"


def dense(inputs: int, outputs: int, dropout: float) -> nn.Sequential:
    return nn.Sequential(nn.Linear(inputs, outputs), nn.BatchNorm1d(outputs), nn.GELU(), nn.Dropout(dropout))


def without_norm_layers(name: str) -> str:
    return f"{name} has no BatchNorm layer, so BatchNorm adaptation does nothing for it; novelty and thresholds adapt"
