"""TCH-Net's temporal branch: three readings of a window, brought to one grid of 8 steps and merged by attention."""

import torch
from torch import Tensor, nn
from torch.nn import functional

STEPS = 8


def _separable(inputs: int, outputs: int) -> nn.Sequential:
    return nn.Sequential(
        nn.Conv1d(inputs, inputs, 3, padding=1, groups=inputs, bias=False),
        nn.Conv1d(inputs, outputs, 1, bias=False),
        nn.BatchNorm1d(outputs),
        nn.ReLU(),
    )


class _ResidualBlock(nn.Module):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.convolutions = nn.Sequential(_separable(inputs, outputs), _separable(outputs, outputs))
        self.excitation = nn.Sequential(
            nn.Linear(outputs, outputs // 8), nn.ReLU(), nn.Linear(outputs // 8, outputs), nn.Sigmoid()
        )
        self.skip: nn.Module = nn.Identity()
        if inputs != outputs:
            self.skip = nn.Sequential(nn.Conv1d(inputs, outputs, 1, bias=False), nn.BatchNorm1d(outputs))

    def forward(self, channels: Tensor) -> Tensor:  # (B, C, L)
        convolved = self.convolutions(channels)
        return torch.relu(convolved * self.excitation(convolved.mean(2)).unsqueeze(2) + self.skip(channels))


def _to_grid(sequence: Tensor) -> Tensor:  # (B, L, C) -> (B, 8, C)
    return functional.adaptive_avg_pool1d(sequence.transpose(1, 2), STEPS).transpose(1, 2)


class TemporalBranch(nn.Module):
    def __init__(self, features: int, window: int, dropout: float, multi_scale: bool = True) -> None:
        """Without `multi_scale`, the first path is all there is."""
        super().__init__()
        self.multi_scale, self.width = multi_scale, 512 if multi_scale else 256
        self.blocks = nn.Sequential(
            _ResidualBlock(features, 64),
            nn.MaxPool1d(2),
            _ResidualBlock(64, 128),
            nn.MaxPool1d(2),
            _ResidualBlock(128, 128),
        )
        self.fine_gru = nn.GRU(128, 128, num_layers=2, batch_first=True, bidirectional=True, dropout=dropout)
        self.norm = nn.LayerNorm(self.width)
        self.attention = nn.MultiheadAttention(self.width, 8, dropout, batch_first=True)
        if not multi_scale:
            return
        self.strided = nn.Sequential(
            nn.Conv1d(features, 64, 3, stride=2, padding=1, bias=False), nn.BatchNorm1d(64), nn.ReLU()
        )
        self.coarse_gru = nn.GRU(64, 64, batch_first=True, bidirectional=True)
        self.embed = nn.Linear(features, 128)
        self.positions = nn.Parameter(0.02 * torch.randn(1, window, 128))
        self.class_token = nn.Parameter(0.02 * torch.randn(1, 1, 128))
        self.encoder = nn.Sequential(
            *(nn.TransformerEncoderLayer(128, 8, 512, dropout, batch_first=True, norm_first=True) for _ in range(2))
        )

    def forward(self, flows: Tensor) -> Tensor:  # (B, W, F) -> (B, width)
        channels = flows.transpose(1, 2)
        paths = [self.fine_gru(self.blocks(channels).transpose(1, 2))[0]]  # (B, W/4, 256)
        if self.multi_scale:
            paths.append(self.coarse_gru(self.strided(channels).transpose(1, 2))[0])  # (B, W/2, 128)
            tokens = torch.cat([self.class_token.expand(len(flows), -1, -1), self.embed(flows) + self.positions], 1)
            paths.append(self.encoder(tokens)[:, 1:])  # (B, W, 128)
        grid = self.norm(torch.cat([_to_grid(path) for path in paths], 2))  # (B, 8, width)
        return self.attention(grid, grid, grid, need_weights=False)[0].mean(1)
