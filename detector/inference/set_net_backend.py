"""`set-net` on a CPU. Each flow is described once, however many windows hold it."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from detector.inference import set_net_kernels as kernels
from detector.inference.backend import ChooseAffine
from detector.networks.set_net import PORT_BINS, PORT_GAIN, VIEWS, SetNet, port_bins
from detector.windows.table import WINDOW

_BLOCK_FLOWS = 256
"""Every product is of this many flows, since floating point varies with the shape. They fit a core's own cache."""


class _Block(NamedTuple):
    flows: slice
    readings: np.ndarray
    """(rows, _BLOCK_FLOWS), with the kinds as memberships."""
    squares: np.ndarray
    """Of each flow's deviations."""


class SetNetBackend:
    width = WINDOW
    description = "cpu, compiled float32"

    def __init__(self, network: SetNet) -> None:
        self._features, self._kinds, self._ports = network.norm_slices().values()
        self._encoder = _tensor(network.encoder.weight), _tensor(network.encoder.bias[:, None])
        self._readings = _tensor(network.readings.weight), _tensor(network.readings.bias[:, None])
        self._family_ports = _tensor(PORT_GAIN * network.family_ports.weight).numpy()
        self._rarity = _with_bias(network.rarity)
        self._suspicion = _with_bias(network.suspicion)[0]
        self._company = _tensor(network.company.weight).numpy()
        self._verdict = _with_bias(network.verdict)[0]

    def encode(self, scaled: np.ndarray) -> np.ndarray:
        """BatchNorm comes first in this network, so nothing can be done ahead."""
        return scaled

    def odds(self, encoded: np.ndarray, members: np.ndarray, affines: np.ndarray, owners: np.ndarray) -> np.ndarray:
        answer = np.empty((len(members), 2 + WINDOW), np.float32)
        for owner in np.unique(owners):
            own = np.flatnonzero(owners == owner)
            rows = members[own]
            first = rows.min()
            flows = encoded[first : rows.max() + 1]
            bins = _bins_of(flows)
            blocks = self._read(flows, bins, affines[owner][:, self._features])
            answer[own] = self._judge(blocks, bins, rows - first, affines[owner])
        return answer

    def observe(self, windows: np.ndarray, choose: ChooseAffine) -> np.ndarray:
        flows = windows.reshape(-1, windows.shape[2])
        bins = _bins_of(flows)
        affine = np.empty((2, self._ports.stop), np.float32)
        affine[:, self._features] = choose(self._features, _moments(flows[:, :-1].T))
        blocks = list(self._read(flows, bins, affine[:, self._features]))
        kinds = np.concatenate([block.readings[: kernels.SHAPE_ROW] for block in blocks], axis=1)
        affine[:, self._kinds] = choose(self._kinds, _moments(kinds[:, : len(flows)]))
        shares = np.bincount(bins[: len(flows)], minlength=PORT_BINS).astype(np.float32) / len(flows)
        affine[:, self._ports] = choose(self._ports, np.stack([shares, shares * (1 - shares)]))
        answer = self._judge(iter(blocks), bins, np.arange(len(flows)).reshape(-1, WINDOW), affine)
        return SetNet.window_odds(torch.from_numpy(answer)).numpy()

    def family_logits(self, windows: np.ndarray, affine: np.ndarray) -> np.ndarray:
        flows = windows.reshape(-1, windows.shape[2])
        blocks = self._read(flows, _bins_of(flows), affine[:, self._features])
        logits = np.concatenate([block.readings[kernels.FAMILY_ROW :].T for block in blocks])
        return logits[: len(flows)].reshape(*windows.shape[:2], -1)

    def _read(self, flows: np.ndarray, bins: np.ndarray, feature_affine: np.ndarray) -> Iterator[_Block]:
        flows = np.ascontiguousarray(flows, np.float32)
        scale, shift = np.ascontiguousarray(feature_affine)
        deviations = np.zeros((_BLOCK_FLOWS, len(scale)), np.float32)
        for start in range(0, len(flows), _BLOCK_FLOWS):
            block = slice(start, start + _BLOCK_FLOWS)
            squares = np.zeros(_BLOCK_FLOWS, np.float32)
            kernels.deviate(flows[block], scale, shift, deviations, squares)
            hidden = _through(self._encoder, torch.from_numpy(deviations).T).relu_()
            readings = _through(self._readings, hidden).numpy()
            kernels.memberships(readings)
            kernels.add_family_ports(readings, bins[block], self._family_ports)
            yield _Block(block, readings, squares)

    def _judge(self, blocks: Iterator[_Block], bins: np.ndarray, members: np.ndarray, affine: np.ndarray) -> np.ndarray:
        kind_affine = np.ascontiguousarray(affine[:, self._kinds])
        port_affine = np.ascontiguousarray(affine[:, self._ports])
        scale, shift = port_affine
        port_squares = np.square(shift).sum() + scale * (scale + 2 * shift)
        described = np.empty((kernels.DESCRIBED_ROWS, len(bins) + _BLOCK_FLOWS // 16), np.float32)
        rarities = np.empty((VIEWS + 2, _BLOCK_FLOWS), np.float32)
        for block in blocks:
            rarities[VIEWS] = port_squares[bins[block.flows]]
            rarities[VIEWS + 1] = block.squares
            kernels.describe(block.readings, rarities, kind_affine, self._rarity, self._suspicion)
            described[:, block.flows] = block.readings[: kernels.DESCRIBED_ROWS]
        return kernels.judge(described, bins, np.ascontiguousarray(members), port_affine, self._company, self._verdict)


def _bins_of(flows: np.ndarray) -> np.ndarray:
    """Padded to whole blocks."""
    bins = np.zeros(len(flows) + -len(flows) % _BLOCK_FLOWS, np.int32)
    bins[: len(flows)] = port_bins(torch.from_numpy(flows[:, -1].copy()))
    return bins


def _through(layer: tuple[Tensor, Tensor], columns: Tensor) -> Tensor:
    weight, bias = layer
    return torch.addmm(bias, weight, columns)


def _moments(rows: np.ndarray) -> np.ndarray:
    return np.stack([rows.mean(axis=1), rows.var(axis=1)])


def _with_bias(layer: nn.Linear) -> np.ndarray:
    return _tensor(torch.cat([layer.weight, layer.bias[:, None]], 1)).numpy()


def _tensor(weights: Tensor) -> Tensor:
    return weights.detach().cpu().contiguous()
