"""What training and scoring ask of a network."""

from dataclasses import dataclass

from torch import Tensor, nn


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

    def norm_channels(self) -> int:
        return sum(layer.num_features for layer in self.norm_layers().values())


def dense(inputs: int, outputs: int, dropout: float) -> nn.Sequential:
    return nn.Sequential(nn.Linear(inputs, outputs), nn.BatchNorm1d(outputs), nn.GELU(), nn.Dropout(dropout))
