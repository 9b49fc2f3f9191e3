"""`set-net` judges each flow against its sensor's usual flows, and in the light of its window.

All that it knows of a sensor is in its BatchNorm statistics: the level and spread of each feature, and how common each
kind of flow and each port is. docs/set-net.md gives the design, and `training/episodes` trains it to rely on them.
"""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from detector.networks.network import ContextNetwork

HIDDEN = 48  # with 32, and two views, a fifth fewer of a sparse flood's flows are found
VIEWS = 4
"""Each sorts flows into kinds in its own way, so that a flow which is usual in one can be rare in another."""
KINDS = 16
SHAPE = 8
"""The dimensions in which two flows of a window are compared."""
JUDGING = 16
FAMILIES = 15
"""The attack families that it can name."""
READINGS = (VIEWS * KINDS, SHAPE, JUDGING, 1 + FAMILIES)
FURTHEST_DEVIATION = 6.0
KNOWN_BONUS = 3.0
"""Added to a family's log-odds. Half of some attacks' flows are stubs that benign traffic has too, if seldom."""
PORT_GAIN = 4.0
"""Lets a family's ports be learned as quickly as its many features are."""

PORT_SPREAD = 2.0
"""The port is the last feature. Its logarithm is divided by this alone, so that the number can be recovered."""
PORT_BINS = 64
LOW_PORT_BINS = 47  # a prime, under which FTP, SSH, SMTP, DNS, HTTP, NTP and HTTPS each have their own
FIRST_HIGH_PORT = 1024
HIGH_PORTS_PER_BIN = 4096
LAST_PORT = 65_535

_FLAT_VARIANCE = 0.02  # a feature that never varies may move by a seventh of its usual spread before that counts
_RAREST_SHARE = 1e-3  # a memory of a few thousand flows cannot tell rarer kinds apart


class Described(NamedTuple):
    """What is known of each flow without its window. All are (B, window, ...)."""

    kinds: Tensor
    """(..., VIEWS, KINDS), normalised: about 1 / sqrt(its share of the usual flows) for the flow's own kind."""
    ports: Tensor
    """(..., 1, PORT_BINS), likewise."""
    port_bin: Tensor
    shape: Tensor
    alone: Tensor
    """(..., JUDGING): the flow's own part in its verdict."""
    suspicion: Tensor
    """(..., 1), from 0 to 1: how much it counts against the flows that are like it."""
    families: Tensor


class SetNet(ContextNetwork):
    def __init__(self, features: int, window: int) -> None:
        super().__init__()
        measurements = features - 1
        self.feature_norm = nn.BatchNorm1d(measurements, eps=_FLAT_VARIANCE)
        self.encoder = nn.Linear(measurements, HIDDEN)
        self.readings = nn.Linear(HIDDEN, sum(READINGS))
        self.kind_norm = nn.BatchNorm1d(VIEWS * KINDS, eps=_RAREST_SHARE)
        self.port_norm = nn.BatchNorm1d(PORT_BINS, eps=_RAREST_SHARE)
        self.family_ports = nn.Linear(PORT_BINS, 1 + FAMILIES, bias=False)
        self.rarity = nn.Linear(VIEWS + 2, JUDGING)
        self.suspicion = nn.Linear(JUDGING, 1)
        self.company = nn.Linear(VIEWS + 4, JUDGING, bias=False)
        self.verdict = nn.Linear(JUDGING, 1)

    def describe(self, windows: Tensor) -> Described:
        deviations = _normalised(self.feature_norm, windows[..., :-1]).clamp(-FURTHEST_DEVIATION, FURTHEST_DEVIATION)
        affinities, shape, alone, families = self.readings(self.encoder(deviations).relu()).split(READINGS, -1)
        memberships = affinities.unflatten(-1, (VIEWS, KINDS)).softmax(-1).flatten(-2)
        kinds = _normalised(self.kind_norm, memberships).unflatten(-1, (VIEWS, KINDS))

        port_bin = port_bins(windows[..., -1])
        one_hot = (port_bin[..., None] == torch.arange(PORT_BINS, device=windows.device)).to(windows.dtype)
        ports = _normalised(self.port_norm, one_hot)[..., None, :]
        families = families + PORT_GAIN * self.family_ports(one_hot)

        rarities = [each.square().sum(-1).log1p() for each in (kinds, ports, deviations[..., None, :])]
        alone = alone + self.rarity(torch.cat(rarities, -1))
        return Described(kinds, ports, port_bin, shape, alone, self.suspicion(alone.relu()).sigmoid(), families)

    def intruder_odds(self, flows: Described) -> Tensor:
        """(B, window): the log-odds that a flow is not one of the sensor's own, whatever its family."""
        squares = flows.shape.square().sum(-1)
        distances = squares[:, :, None] + squares[:, None] - 2 * flows.shape @ flows.shape.mT
        likeness = (1 + distances).square().reciprocal()  # (B, window, window)
        same_port = (flows.port_bin[:, :, None] == flows.port_bin[:, None]).to(likeness.dtype)
        company = [
            _crowding(flows.kinds),
            _crowding(flows.ports),
            likeness.sum(-1, keepdim=True),
            likeness @ flows.suspicion,
            same_port @ flows.suspicion,
        ]
        return self.verdict((flows.alone + self.company(torch.cat(company, -1).log1p())).relu())[..., 0]

    def odds(self, windows: Tensor) -> Tensor:
        flows = self.describe(windows)
        known = flows.families[..., 1:].amax(-1) - flows.families[..., 0]
        intruding = self.intruder_odds(flows)
        of_flows = torch.maximum(intruding, known + KNOWN_BONUS)
        return torch.cat([intruding.sigmoid().mean(1, keepdim=True), known.amax(1, keepdim=True), of_flows], 1)

    def family_logits(self, windows: Tensor) -> Tensor:
        return self.describe(windows).families


def port_bins(scaled: Tensor) -> Tensor:
    """Services are told apart, and the high ports, which clients draw at random, only by their range."""
    port = (scaled * PORT_SPREAD).expm1().round().clamp(0, LAST_PORT).long()
    return torch.where(port < FIRST_HIGH_PORT, port % LOW_PORT_BINS, LOW_PORT_BINS + port // HIGH_PORTS_PER_BIN)


def _normalised(norm: nn.Module, flows: Tensor) -> Tensor:
    return norm(flows.mT).mT


def _crowding(kinds: Tensor) -> Tensor:
    """For each view, about how many times more common a flow's kind is in its window than usual, less one."""
    return (kinds * kinds.mean(1, keepdim=True)).sum(-1).relu()
