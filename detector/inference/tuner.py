"""Gradients with respect to a network's BatchNorm weights and biases, for policies that learn those.

The network itself never changes. Weights, biases and statistics are arrays (2, channels) that the caller keeps, so
each sensor has its own, and they are in its snapshot.
"""

import copy
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from detector.inference.layers import AffineSource, SuppliedNorm
from detector.networks.network import Network

Loss = Callable[[Tensor], Tensor]
"""From logits (windows, 2) to one number."""


class Tuner:
    def __init__(self, network: Network, device: torch.device) -> None:
        self._device = device
        self._network = copy.deepcopy(network).to(device).eval().requires_grad_(False)
        self._epsilons = {}
        self._affines = AffineSource()
        layers = network.norm_layers()
        for name, channels in network.norm_slices().items():
            self._epsilons[channels.start] = layers[name].eps
            self._network.set_submodule(name, SuppliedNorm(self._affines, channels))

    def logits(self, windows: np.ndarray, parameters: np.ndarray, statistics: np.ndarray | None = None) -> Tensor:
        """With no `statistics`, each layer uses those of this batch, as in training."""
        with torch.no_grad():
            return self._forward(windows, torch.tensor(parameters, device=self._device), statistics).cpu()

    def gradient(
        self, loss: Loss, windows: np.ndarray, parameters: np.ndarray, statistics: np.ndarray | None = None
    ) -> np.ndarray:
        """Of `loss` with respect to `parameters`."""
        learned = torch.tensor(parameters, device=self._device, requires_grad=True)
        threads = torch.get_num_threads()
        torch.set_num_threads(1)  # sums over a batch vary with the thread count, and each step builds on the last
        try:
            with torch.backends.cudnn.flags(enabled=False):  # cuDNN's recurrent layers give no gradient in eval mode
                [gradient] = torch.autograd.grad(loss(self._forward(windows, learned, statistics).cpu()), learned)
        finally:
            torch.set_num_threads(threads)
        return np.nan_to_num(gradient.cpu().numpy(), posinf=0, neginf=0)

    def _forward(self, windows: np.ndarray, parameters: Tensor, statistics: np.ndarray | None) -> Tensor:
        def supply(channels: slice, inputs: Tensor) -> Tensor:
            if statistics is None:
                variance, mean = torch.var_mean(inputs.movedim(1, -1).flatten(0, -2), 0, correction=0)
            else:
                mean, variance = torch.tensor(statistics[:, channels], device=self._device)
            weight, bias = parameters[:, channels]
            scale = weight / torch.sqrt(variance + self._epsilons[channels.start])
            return torch.stack([scale, bias - mean * scale]).unsqueeze(0)

        with self._affines.supplying(supply):
            return self._network(torch.from_numpy(windows).to(self._device))
