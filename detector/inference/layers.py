"""Layers that stand in for PyTorch's own at inference."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

import torch
from torch import Tensor, nn
from torch.nn import functional

Supply = Callable[[slice, Tensor], Tensor]
"""From a BatchNorm layer's channels and its input, its scale and shift (B or 1, 2, channels)."""


class AffineSource:
    """Where a network's `SuppliedNorm` layers ask. It holds a supply only during a pass, and so keeps nothing alive."""

    _supply: Supply

    def __call__(self, channels: slice, inputs: Tensor) -> Tensor:
        return self._supply(channels, inputs)

    @contextmanager
    def supplying(self, supply: Supply) -> Iterator[None]:
        self._supply = supply
        try:
            yield
        finally:
            del self._supply


class SuppliedNorm(nn.Module):
    """A BatchNorm layer whose scale and shift are an input, so that adapting changes no weight and no graph."""

    def __init__(self, supply: Supply, channels: slice) -> None:
        super().__init__()
        self._supply, self._channels = supply, channels

    def forward(self, inputs: Tensor) -> Tensor:  # (B, C) or (B, C, L)
        affine = self._supply(self._channels, inputs).to(inputs.dtype)  # (B or 1, 2, C)
        scale, shift = (affine if inputs.dim() == 2 else affine.unsqueeze(3)).unbind(1)
        return torch.addcmul(shift, inputs, scale)


class Affine(nn.Module):
    """A Linear layer, perhaps with its ReLU. On a CPU it goes to oneDNN with its weights packed once, which is
    twice as fast as PyTorch's default library on processors that are not Intel's.
    """

    def __init__(self, weight: Tensor, bias: Tensor | None, relu: bool = False) -> None:
        super().__init__()
        self.weight, self.bias, self._relu = weight.detach().contiguous(), bias, relu
        if weight.device.type == "cpu" and torch.backends.mkldnn.is_available():
            self.weight = torch.ops.mkldnn._reorder_linear_weight(self.weight, 1024)

    def forward(self, inputs: Tensor) -> Tensor:
        if self.weight.is_mkldnn:
            then = "relu" if self._relu else "none"
            return torch.ops.mkldnn._linear_pointwise(inputs, self.weight, self.bias, then, [], "")
        outputs = functional.linear(inputs, self.weight, self.bias)
        return outputs.relu_() if self._relu else outputs


def pack_linears(module: nn.Module) -> None:
    """Only in plain sequences: attention layers read their Linear layers' weights themselves."""
    for sequence in [each for each in module.modules() if type(each) is nn.Sequential]:
        for place, layer in enumerate(sequence):
            if type(layer) is nn.Linear:
                sequence[place] = Affine(layer.weight, layer.bias)
            elif type(layer) is nn.Dropout:
                sequence[place] = nn.Identity()
