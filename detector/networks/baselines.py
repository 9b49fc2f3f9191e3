"""The ten neural baselines of BRIDGE (Bhilwarawala et al. 2026)."""

import math
from collections.abc import Callable
from functools import partial
from itertools import pairwise

import torch
from torch import Tensor, nn

from detector.networks.network import Network

DROPOUT = 0.3


def _layer(inputs: int, outputs: int, norm: bool, activation: type[nn.Module] = nn.ReLU) -> nn.Sequential:
    normalise = nn.BatchNorm1d(outputs) if norm else nn.Identity()
    return nn.Sequential(nn.Linear(inputs, outputs), normalise, activation(), nn.Dropout(DROPOUT))


def _head(inputs: int, width: int, norm: bool, activation: type[nn.Module] = nn.ReLU) -> nn.Sequential:
    return nn.Sequential(_layer(inputs, width, norm, activation), nn.Linear(width, 2))


def _convolution(inputs: int, outputs: int, kernel: int, then: nn.Module | None = None) -> nn.Sequential:
    convolve = nn.Conv1d(inputs, outputs, kernel, padding=kernel // 2)
    return nn.Sequential(convolve, nn.ReLU(), then or nn.BatchNorm1d(outputs))


class Transformer(Network):
    positions: Tensor

    def __init__(self, features: int, window: int) -> None:
        super().__init__()
        self.embed = nn.Linear(features, 128)
        self.class_token = nn.Parameter(0.02 * torch.randn(1, 1, 128))
        angles = torch.arange(window + 1).unsqueeze(1) * torch.exp(torch.arange(0, 128, 2) * -math.log(10_000) / 128)
        self.register_buffer("positions", torch.stack([angles.sin(), angles.cos()], 2).flatten(1), persistent=False)
        layers = (nn.TransformerEncoderLayer(128, 8, 512, 0.2, batch_first=True, norm_first=True) for _ in range(3))
        self.encoder = nn.Sequential(*layers, nn.LayerNorm(128))
        self.head = _head(128, 128, norm=False, activation=nn.GELU)

    def per_flow(self, flows: Tensor) -> Tensor:
        return self.embed(flows)

    def per_window(self, encoded: Tensor) -> Tensor:
        tokens = torch.cat([self.class_token.expand(len(encoded), -1, -1), encoded], 1) + self.positions
        return self.head(self.encoder(tokens)[:, 0])


class Sequential(Network):
    """Convolutions along the window, then a recurrent layer's last step or else the mean, then a head."""

    def __init__(self, convolutions: list[nn.Module], recurrent: nn.RNNBase | None, head: nn.Module) -> None:
        super().__init__()
        self.convolutions, self.recurrent, self.head = nn.Sequential(*convolutions), recurrent, head

    def per_window(self, encoded: Tensor) -> Tensor:
        steps = self.convolutions(encoded.transpose(1, 2)).transpose(1, 2)  # (B, L, C)
        return self.head(steps.mean(1) if self.recurrent is None else self.recurrent(steps)[0][:, -1])


def _both_ways(kind: type[nn.LSTM] | type[nn.GRU], inputs: int, width: int, layers: int) -> nn.RNNBase:
    return kind(inputs, width, layers, batch_first=True, bidirectional=True, dropout=DROPOUT * (layers > 1))


def _recurrent(features: int, window: int, kind: type[nn.LSTM] | type[nn.GRU]) -> Network:
    return Sequential([], _both_ways(kind, features, 128, 2), _head(256, 128, norm=True))


def _cnn(features: int, window: int) -> Network:
    convolutions: list[nn.Module] = [_convolution(*widths, 3) for widths in pairwise((features, 64, 128, 64))]
    return Sequential(convolutions, None, _head(64, 128, norm=True))


def _cnn_lstm(features: int, window: int) -> Network:
    convolutions = [_convolution(features, 64, 3), _convolution(64, 128, 3), nn.AdaptiveAvgPool1d(8)]
    return Sequential(convolutions, _both_ways(nn.LSTM, 128, 64, 1), _head(128, 64, norm=True))


def _deep_defense(features: int, window: int) -> Network:
    convolutions: list[nn.Module] = [
        _convolution(features, 64, 5, nn.MaxPool1d(2)),
        _convolution(64, 128, 5, nn.MaxPool1d(2)),
        _convolution(128, 128, 3, nn.Identity()),
    ]
    return Sequential(convolutions, _both_ways(nn.LSTM, 128, 64, 2), _head(128, 64, norm=False))


class GraphSAGE(Network):
    """The window's mean is a node, and the means of its even and of its odd flows are its neighbours."""

    def __init__(self, features: int, window: int) -> None:
        super().__init__()
        self.with_even, self.with_odd = _layer(2 * features, 128, False), _layer(128 + features, 128, False)
        self.head = _head(128, 64, norm=False)

    def per_window(self, encoded: Tensor) -> Tensor:
        node = self.with_even(torch.cat([encoded.mean(1), encoded[:, ::2].mean(1)], 1))
        return self.head(self.with_odd(torch.cat([node, encoded[:, 1::2].mean(1)], 1)))


class Kitsune(Network):
    def __init__(self, features: int, window: int) -> None:
        super().__init__()
        self._sizes = [len(group) for group in torch.arange(features).tensor_split(min(5, features))]
        self.encoders = nn.ModuleList(
            nn.Sequential(nn.Linear(size, 32), nn.ReLU(), nn.Linear(32, 16), nn.ReLU()) for size in self._sizes
        )
        self.head = _head(16 * len(self._sizes), 32, norm=False)

    def per_window(self, encoded: Tensor) -> Tensor:
        groups = encoded.mean(1).split(self._sizes, 1)
        return self.head(torch.cat([encode(group) for encode, group in zip(self.encoders, groups, strict=True)], 1))


class Flattened(Network):
    def __init__(self, features: int, window: int, last: int | None = None) -> None:
        super().__init__()
        layers = (_layer(*widths, norm=True) for widths in pairwise((features * window, 512, 256, 128)))
        self.layers = nn.Sequential(nn.Flatten(), *layers, _head(128, last, False) if last else nn.Linear(128, 2))

    def per_window(self, encoded: Tensor) -> Tensor:
        return self.layers(encoded)


NETWORKS: dict[str, Callable[[int, int], Network]] = {
    "transformer": Transformer,
    "bilstm": partial(_recurrent, kind=nn.LSTM),
    "bigru": partial(_recurrent, kind=nn.GRU),
    "cnn-lstm": _cnn_lstm,
    "cnn": _cnn,
    "deep-defense": _deep_defense,
    "graphsage": GraphSAGE,
    "kitsune": Kitsune,
    "iot-dnn": partial(Flattened, last=64),
    "mlp": Flattened,
}
