"""`h-net` on a CPU, as matrix products with compiled loops between them."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from detector.inference.backend import ChooseAffine
from detector.inference.kernels import affine_and_gelu, norm_and_add, norm_and_gelu, window_means
from detector.networks.network import Network
from detector.networks.tch_net import TCHNet
from detector.windows.table import WINDOW

_BLOCK_ROWS = 256
"""Every product has this many rows, since floating point varies with the shape. They fit a core's own cache."""


@dataclass(frozen=True)
class _FlowLayer:
    """A Linear layer and its LayerNorm. Subtracting the mean is linear, so it is folded into the weights."""

    weight: np.ndarray
    norm: tuple[np.ndarray, np.ndarray, np.ndarray, float]

    @classmethod
    def of(cls, linear: Any, norm: Any) -> "_FlowLayer":
        weight = _array(linear.weight.T - linear.weight.T.mean(1, keepdim=True))
        return cls(weight, (_array(linear.bias - linear.bias.mean()), _array(norm.weight), _array(norm.bias), norm.eps))


@dataclass(frozen=True)
class _WindowLayer:
    """A Linear layer, its BatchNorm and GELU."""

    weight: np.ndarray
    bias: np.ndarray
    channels: slice

    def folded(self, affines: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Scales and shifts, from those of its BatchNorm (n, 2, its channels)."""
        return np.ascontiguousarray(affines[:, 0]), affines[:, 1] + affines[:, 0] * self.bias


Normalise = Callable[[_WindowLayer, np.ndarray], None]
"""Finishes a layer in place, from its product."""


class HNetBackend:
    width = WINDOW
    description = "cpu, compiled float32"

    @staticmethod
    def can_run(network: Network) -> bool:
        return type(network) is TCHNet and network.reads_only_means and len(network.branches) == 1

    def __init__(self, network: Any) -> None:
        projection = network.projection
        self._widen = _FlowLayer.of(projection[0], projection[1])
        self._narrow = _FlowLayer.of(projection[4], projection[5])
        slices = dict(zip(network.norm_layers().values(), network.norm_slices().values(), strict=True))
        [branch] = network.branches
        [(hidden, last)] = network.experts
        self._layers = [
            _WindowLayer(_array(linear.weight.T), _array(linear.bias), slices[norm])
            for linear, norm, *_ in (*branch.deep, branch.shallow, hidden)
        ]
        self._to_odds = _array(last.weight[1] - last.weight[0])
        self._odds_bias = np.float32((last.bias[1] - last.bias[0]).item())

    def encode(self, scaled: np.ndarray) -> np.ndarray:
        scaled = np.ascontiguousarray(scaled, np.float32)
        encoded = np.empty_like(scaled)
        for start in range(0, len(scaled), _BLOCK_ROWS):
            flows = _padded(scaled[start : start + _BLOCK_ROWS])
            wide = _product(flows, self._widen.weight)
            norm_and_gelu(wide, *self._widen.norm)
            narrow = _product(wide, self._narrow.weight)
            norm_and_add(narrow, *self._narrow.norm, flows, encoded[start : start + _BLOCK_ROWS])
        return encoded

    def odds(self, encoded: np.ndarray, members: np.ndarray, affines: np.ndarray, owners: np.ndarray) -> np.ndarray:
        folded = {layer.channels.start: layer.folded(affines[:, :, layer.channels]) for layer in self._layers}
        odds = np.empty(len(members), np.float32)
        for start in range(0, len(members), _BLOCK_ROWS):
            block = slice(start, start + _BLOCK_ROWS)

            def normalise(layer: _WindowLayer, rows: np.ndarray, own: np.ndarray = owners[block]) -> None:
                affine_and_gelu(rows, *folded[layer.channels.start], own)

            means = window_means(encoded, members[block], np.inf)
            odds[block] = self._odds_of(_padded(means), normalise)[: len(means)]
        return odds

    def observe(self, windows: np.ndarray, choose: ChooseAffine) -> np.ndarray:
        def normalise(layer: _WindowLayer, rows: np.ndarray) -> None:
            affine = choose(layer.channels, np.stack([rows.mean(axis=0) + layer.bias, rows.var(axis=0)]))
            affine_and_gelu(rows, *layer.folded(affine[None]), np.zeros(len(rows), np.int64))

        encoded = self.encode(windows.reshape(-1, windows.shape[2]))
        return self._odds_of(
            window_means(encoded, np.arange(len(encoded)).reshape(len(windows), -1), np.inf), normalise
        )

    def family_logits(self, windows: np.ndarray, affine: np.ndarray) -> np.ndarray:
        raise NotImplementedError("h-net names no families")

    def _odds_of(self, means: np.ndarray, normalise: Normalise) -> np.ndarray:
        def through(layer: _WindowLayer, rows: np.ndarray) -> np.ndarray:
            product = _product(rows, layer.weight)
            normalise(layer, product)
            return product

        first, second, shallow, hidden = self._layers
        summary = np.concatenate([through(second, through(first, means)), through(shallow, means)], axis=1)
        return (through(hidden, summary) * self._to_odds).sum(axis=1) + self._odds_bias


def _product(rows: np.ndarray, weight: np.ndarray) -> np.ndarray:
    """By PyTorch, since NumPy's OpenBLAS rounds a row differently according to its place."""
    return torch.mm(torch.from_numpy(rows), torch.from_numpy(weight)).numpy()


def _padded(rows: np.ndarray) -> np.ndarray:
    if len(rows) == _BLOCK_ROWS:
        return rows
    return np.concatenate([rows, np.zeros((_BLOCK_ROWS - len(rows), rows.shape[1]), np.float32)])


def _array(tensor: Any) -> np.ndarray:
    return np.ascontiguousarray(tensor.detach().cpu().numpy())
