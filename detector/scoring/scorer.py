"""Runs a checkpoint's network on a device, with the BatchNorm statistics as an input.

Statistics are an array (2, channels): the means and the variances of all layers, side by side. Each window of a batch
can have its own, so several sensors share one batch.
"""

import copy
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from detector.errors import CheckpointError, InputError
from detector.models.checkpoint import Checkpoint
from detector.networks import FlowNetwork
from detector.scoring.windows import WINDOW

Rule = Callable[[slice, np.ndarray], np.ndarray]
"""From a layer's channels and the statistics (2, its channels) of its input, the statistics that it is to use."""

_LARGE_NETWORK_PARAMETERS = 500_000


@dataclass(frozen=True)
class Job:
    scaled: np.ndarray
    """(flows, features)."""
    members: np.ndarray
    """(windows, WINDOW) rows of `scaled`."""
    statistics: Sequence[np.ndarray]
    """The windows are scored once with each."""


def choose_device(name: str = "auto") -> torch.device:
    if name == "auto":
        return torch.device("cuda" if torch.cuda.is_available() else "cpu")
    try:
        device = torch.device(name.lower())
        torch.zeros(1, device=device).cpu()
    except (RuntimeError, AssertionError, ImportError) as error:
        raise InputError(f"the device {name!r} is not available here; use auto, cpu, cuda or cuda:N") from error
    return device


class _SuppliedNorm(nn.Module):
    """Stands in for a BatchNorm layer, and asks the scorer for its scale and shift."""

    def __init__(self, supply: Callable[[slice, Tensor], Tensor], channels: slice) -> None:
        super().__init__()
        self._supply, self._channels = supply, channels

    def forward(self, inputs: Tensor) -> Tensor:  # (B, C) or (B, C, L)
        affine = self._supply(self._channels, inputs)  # (B or 1, 2, C)
        scale, shift = (affine if inputs.dim() == 2 else affine.unsqueeze(3)).unbind(1)
        return torch.addcmul(shift, inputs, scale)


class Scorer:
    """Not for use by two threads at once."""

    def __init__(self, checkpoint: Checkpoint, device: str = "auto") -> None:
        self.checkpoint, self.device = checkpoint, choose_device(device)
        network = copy.deepcopy(checkpoint.network).cpu().eval().requires_grad_(False)
        self.judges_flows = isinstance(network, FlowNetwork)
        is_large = sum(each.numel() for each in network.parameters()) > _LARGE_NETWORK_PARAMETERS
        # Floating point varies with a batch's shape, so every batch is padded to one.
        self._batch_windows = 1024 if self.device.type == "cuda" else 64 if is_large else 256
        self._batch_flows = 4 * self._batch_windows
        self._batch_windows = self._batch_flows if self.judges_flows else self._batch_windows
        columns, start = [torch.zeros(5, 0)], 0
        for name, layer in network.norm_layers().items():
            parts = (layer.running_mean, layer.running_var, layer.weight, layer.bias, layer.bias * 0 + layer.eps)
            columns.append(torch.stack(parts))  # type: ignore[arg-type]
            network.set_submodule(name, _SuppliedNorm(self._supply, slice(start, start + layer.num_features)))
            start += layer.num_features
        self.trained_statistics, self._learned = np.split(torch.cat(columns, 1).numpy(), [2])
        self._network = network.to(self.device)
        self._affine: Callable[[slice, Tensor], Tensor]
        self._warm_up()

    @torch.inference_mode()
    def score(self, jobs: Sequence[Job]) -> list[list[np.ndarray]]:
        """For each job and each of its statistics, the log-odds of an attack: (windows, 1), or from a per-flow
        network (windows, WINDOW). A window's own is the highest in its row.
        """
        if not self.judges_flows:
            return [[odds[:, None] for odds in answer] for answer in self._score(jobs)]
        alone = [Job(job.scaled, np.arange(len(job.scaled))[:, None], job.statistics) for job in jobs]
        return [[odds[job.members] for odds in answer] for job, answer in zip(jobs, self._score(alone), strict=True)]

    def _score(self, jobs: Sequence[Job]) -> list[list[np.ndarray]]:
        bases = np.cumsum([0, *(len(job.scaled) for job in jobs)])
        scaled = self._tensor(np.concatenate([job.scaled for job in jobs]))
        encoded = torch.cat([self._network.per_flow(each) for each in _padded(scaled, self._batch_flows)])
        passes = [(job.members + base, each) for job, base in zip(jobs, bases, strict=False) for each in job.statistics]
        counts = [len(members) for members, _ in passes]
        members = self._tensor(np.concatenate([members for members, _ in passes]))
        owners = self._tensor(np.repeat(np.arange(len(passes)), counts))
        affines = self._tensor(np.stack([self._affine_of(statistics, slice(None)) for _, statistics in passes]))
        logits = []
        for rows, owner in zip(*(_padded(each, self._batch_windows) for each in (members, owners)), strict=True):
            chosen = affines if len(passes) == 1 else affines[owner]
            self._affine = lambda channels, _, chosen=chosen: chosen[:, :, channels]  # type: ignore[misc]
            logits.append(self._network.per_window(functional.embedding(rows, encoded)))
        odds = iter(np.split(_log_odds(torch.cat(logits)), np.cumsum(counts)))
        return [[next(odds) for _ in job.statistics] for job in jobs]

    @torch.inference_mode()
    def observe(self, windows: np.ndarray, rule: Rule) -> tuple[np.ndarray, np.ndarray]:
        """Pass scaled `windows` through as one batch, with `rule` choosing each layer's statistics from its input.

        Returns the statistics chosen and the windows' log-odds under them.
        """
        statistics = self.trained_statistics.copy()

        def affine(channels: slice, inputs: Tensor) -> Tensor:
            by_channel = inputs.transpose(0, 1).flatten(1)
            mean = by_channel.mean(1, keepdim=True)
            seen = torch.stack([mean.squeeze(1), (by_channel - mean).square().mean(1)])
            statistics[:, channels] = rule(channels, seen.cpu().numpy())
            return self._tensor(self._affine_of(statistics, channels)).unsqueeze(0)

        self._affine = affine
        return statistics, _log_odds(self._network(self._tensor(windows)))

    def _supply(self, channels: slice, inputs: Tensor) -> Tensor:
        return self._affine(channels, inputs)

    def _affine_of(self, statistics: np.ndarray, channels: slice) -> np.ndarray:
        (mean, variance), (weight, bias, epsilon) = statistics[:, channels], self._learned[:, channels]
        scale = weight / np.sqrt(variance + epsilon)
        return np.stack([scale, bias - mean * scale])

    def _tensor(self, array: np.ndarray) -> Tensor:
        return torch.from_numpy(array).to(self.device)

    def _warm_up(self) -> None:
        typical = np.zeros((1, len(self.checkpoint.manifest.scaler.features)), np.float32)
        with np.errstate(invalid="ignore"):
            [[odds]] = self.score([Job(typical, np.zeros((1, WINDOW), np.int64), [self.trained_statistics])])
        if not np.isfinite(odds).all():
            raise CheckpointError(f"version {self.checkpoint.version}: gives no finite score for a typical window")


def _padded(rows: Tensor, size: int) -> Iterator[Tensor]:
    for batch in rows.split(size):
        yield batch if len(batch) == size else torch.cat([batch, batch.new_zeros(size - len(batch), *batch.shape[1:])])


def _log_odds(logits: Tensor) -> np.ndarray:
    return (logits[:, 1] - logits[:, 0]).float().cpu().numpy()
