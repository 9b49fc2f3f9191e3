"""TAD-IDS (Pulikanti 2025) and its two ablations. They read CICFlowMeter's 78 columns, one flow at a time."""

from itertools import chain, pairwise

import torch
from torch import Tensor, nn

from detector.errors import InputError
from detector.flows.vocabulary import PORT
from detector.networks.network import FlowNetwork, dense

DROPOUT = 0.3
_WIDTH = 32
_SPREAD = ("min", "max", "mean", "std")


def _both_ways(*patterns: str) -> tuple[str, ...]:
    return tuple(pattern.format(way) for pattern in patterns for way in ("fwd", "bwd"))


GROUPS = {
    "packet": (
        *_both_ways("pkt_count_{}", "byte_count_{}", "{}_seg_size_mean", *(f"{{}}_pkt_len_{of}" for of in _SPREAD)),
        *(f"pkt_len_{of}" for of in (*_SPREAD, "var")),
        "pkt_size_mean",
    ),
    "timing": (
        "flow_duration",
        *(f"iat_{of}" for of in _SPREAD),
        *_both_ways(*(f"{{}}_iat_{of}" for of in (*_SPREAD, "total"))),
    ),
    "flag": (
        *(f"flag_{flag}" for flag in ("syn", "ack", "fin", "rst", "psh", "urg", "cwr", "ece")),
        *_both_ways("{}_flag_psh", "{}_flag_urg"),
    ),
    "flow": (
        *("pkt_rate", "byte_rate", "down_up_ratio"),
        *_both_ways("{}_pkt_rate", "{}_header_len", "subflow_{}_pkts", "subflow_{}_bytes"),
        *_both_ways("{}_bulk_bytes", "{}_bulk_pkts", "{}_bulk_rate"),
    ),
    "connection": (
        *(f"{span}_{of}" for span in ("active", "idle") for of in _SPREAD),
        *("init_win_fwd", "init_win_bwd", "fwd_data_pkts", "fwd_seg_size_min"),
    ),
    "remaining": (PORT, "fwd_header_len"),
}
COLUMNS = tuple(dict.fromkeys(chain(*GROUPS.values())))
"""77, since the files hold the forward header length twice."""


class _Reader(FlowNetwork):
    def __init__(self, features: int) -> None:
        super().__init__()
        if features != len(COLUMNS):
            raise InputError("this network reads CICFlowMeter's 78 columns and no others; leave --features out")

    def columns(self, flows: Tensor) -> Tensor:  # (B, 77) -> (B, 78)
        repeated = COLUMNS.index("fwd_header_len")
        return torch.cat([flows, flows[:, repeated : repeated + 1]], 1)


class _GroupEncoder(nn.Module):
    def __init__(self, size: int) -> None:
        super().__init__()
        self.deep = nn.Sequential(nn.Linear(size, _WIDTH), nn.GELU(), nn.Linear(_WIDTH, _WIDTH))
        self.skip, self.norm = nn.Linear(size, _WIDTH), nn.BatchNorm1d(_WIDTH)

    def forward(self, group: Tensor) -> Tensor:
        return self.norm(self.deep(group) + self.skip(group))


class _AttentionPool(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.norm, self.attention = nn.LayerNorm(_WIDTH), nn.MultiheadAttention(_WIDTH, 2, batch_first=True)
        self.weights = nn.Parameter(torch.zeros(len(GROUPS)))

    def forward(self, tokens: Tensor) -> Tensor:  # (B, 6, 32) -> (B, 32)
        normal = self.norm(tokens)
        tokens = tokens + self.attention(normal, normal, normal, need_weights=False)[0]
        return (tokens * self.weights.softmax(0).unsqueeze(1)).sum(1)


class Grouped(_Reader):
    def __init__(self, features: int, window: int, attention: bool) -> None:
        super().__init__(features)
        self._sizes = [len(group) for group in GROUPS.values()]
        self.encoders = nn.ModuleList(map(_GroupEncoder, self._sizes))
        self.pool = _AttentionPool() if attention else None
        self.head = nn.Sequential(dense(_WIDTH, 64, DROPOUT), nn.Linear(64, 32), nn.GELU(), nn.Linear(32, 1))

    def flow_odds(self, flows: Tensor) -> Tensor:
        groups = self.columns(flows).split(self._sizes, 1)
        tokens = torch.stack([encode(group) for encode, group in zip(self.encoders, groups, strict=True)], 1)
        return self.head(tokens.mean(1) if self.pool is None else self.pool(tokens)).squeeze(1)


class FlatMLP(_Reader):
    def __init__(self, features: int, window: int) -> None:
        super().__init__(features)
        layers = (dense(*widths, DROPOUT) for widths in pairwise((features + 1, 256, 128, 64)))
        self.layers = nn.Sequential(*layers, nn.Linear(64, 1))

    def flow_odds(self, flows: Tensor) -> Tensor:
        return self.layers(self.columns(flows)).squeeze(1)
