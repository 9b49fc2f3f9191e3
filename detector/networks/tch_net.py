"""TCH-Net v2 (Bhilwarawala et al. 2026), and its single branches as `t-net` and `h-net`."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from detector.networks.network import Network, TrainingOutputs, dense
from detector.networks.temporal import TemporalBranch

DROPOUT = 0.2


class StatisticalBranch(nn.Module):
    width = 128

    def __init__(self, features: int) -> None:
        super().__init__()
        self.deep = nn.Sequential(dense(features, 128, DROPOUT), dense(128, 64, DROPOUT))
        self.shallow = nn.Sequential(nn.Linear(features, 64), nn.BatchNorm1d(64), nn.GELU())

    def forward(self, flows: Tensor) -> Tensor:  # (B, W, F) -> (B, 128)
        mean = flows.mean(1)
        return torch.cat([self.deep(mean), self.shallow(mean)], 1)


class TCHNet(Network):
    fixed_mix: Tensor
    """Zeros while the learned gate mixes the experts; otherwise each expert's weight, as chosen after training."""

    def __init__(
        self,
        features: int,
        window: int,
        branches: Sequence[str] = ("temporal", "statistical"),
        multi_scale: bool = True,
        gated: bool = True,
        reconstruction: bool = True,
        coral: bool = True,
    ) -> None:
        """The switches are the study's ablations. Without the gate, one head reads both branches side by side."""
        super().__init__()
        self.gated = gated
        self.coral = coral
        self.reads_only_means = "temporal" not in branches
        self.projection = nn.Sequential(
            nn.Linear(features, 2 * features),
            nn.LayerNorm(2 * features),
            nn.GELU(),
            nn.Dropout(DROPOUT / 2),
            nn.Linear(2 * features, features),
            nn.LayerNorm(features),
        )
        built = [
            TemporalBranch(features, window, DROPOUT, multi_scale)
            if name == "temporal"
            else StatisticalBranch(features)
            for name in branches
        ]
        widths = [branch.width for branch in built] if gated else [sum(branch.width for branch in built)]
        self.branches = nn.ModuleList(built)
        self.experts = nn.ModuleList(nn.Sequential(dense(width, 128, DROPOUT), nn.Linear(128, 2)) for width in widths)
        self.gate = None
        if len(widths) > 1:
            self.gate = nn.Sequential(
                nn.Linear(sum(widths), 128), nn.GELU(), nn.Dropout(DROPOUT), nn.Linear(128, len(built)), nn.Softmax(1)
            )
        self.register_buffer("fixed_mix", torch.zeros(len(widths)))
        # Used in training only.
        self.embeddings = nn.ModuleList(nn.Sequential(nn.Linear(width, 128), nn.GELU()) for width in widths)
        self.decoder = nn.Sequential(nn.Linear(128, 64), nn.GELU(), nn.Linear(64, features)) if reconstruction else None

    def per_flow(self, flows: Tensor) -> Tensor:
        return flows + self.projection(flows)

    def per_window(self, encoded: Tensor) -> Tensor:
        _, logits, weights = self._experts(encoded)
        return _mixed(logits, weights)

    def training_outputs(self, encoded: Tensor) -> TrainingOutputs:
        summaries, logits, weights = self._experts(encoded)
        embedding = _mixed([embed(each) for embed, each in zip(self.embeddings, summaries, strict=True)], weights)
        return TrainingOutputs(
            _mixed(logits, weights),
            tuple(logits) if self.gated else (),
            embedding if self.coral else None,
            self.decoder(embedding) if self.decoder else None,
        )

    def _experts(self, encoded: Tensor) -> tuple[list[Tensor], list[Tensor], Tensor]:
        summaries = [branch(encoded) for branch in self.branches]
        summaries = summaries if self.gated else [torch.cat(summaries, 1)]
        logits = [expert(summary) for expert, summary in zip(self.experts, summaries, strict=True)]
        if self.gate is None:
            return summaries, logits, encoded.new_ones(len(encoded), 1)
        return summaries, logits, torch.where(self.fixed_mix.any(), self.fixed_mix, self.gate(torch.cat(summaries, 1)))


def _mixed(parts: list[Tensor], weights: Tensor) -> Tensor:  # n of (B, d), (B, n) -> (B, d)
    return (torch.stack(parts, 1) * weights.unsqueeze(2)).sum(1)
