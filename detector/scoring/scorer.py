"""Runs a checkpoint's network on a device, with the BatchNorm statistics as an input.

Statistics are an array (2, channels): the means and the variances of all layers, side by side. Each window of a batch
can have its own, so several sensors share one batch.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import get_args

import numpy as np
import torch
from torch import Tensor

from detector.errors import CheckpointError, InputError
from detector.inference.engine import Precision, best_engine
from detector.models.checkpoint import Checkpoint
from detector.scoring.windows import WINDOW

Rule = Callable[[slice, np.ndarray], np.ndarray]
"""From a layer's channels and the statistics (2, its channels) of its input, the statistics that it is to use."""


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


class Scorer:
    """Not for use by two threads at once."""

    def __init__(self, checkpoint: Checkpoint, device: str = "auto", precision: Precision = "auto") -> None:
        if precision not in get_args(Precision):
            raise InputError(f"--precision takes auto, float32 or plain, not {precision!r}")
        self.checkpoint, self.device, columns = checkpoint, choose_device(device), [torch.zeros(5, 0)]
        for layer in checkpoint.network.norm_layers().values():
            parts = (layer.running_mean, layer.running_var, layer.weight, layer.bias, layer.bias * 0 + layer.eps)
            columns.append(torch.stack(parts).detach().cpu())  # type: ignore[arg-type]
        self.trained_statistics, self._learned = np.split(torch.cat(columns, 1).numpy(), [2])
        features = len(checkpoint.manifest.scaler.features)
        with np.errstate(invalid="ignore"):
            affine = self._tensor(self._affine_of(self.trained_statistics, slice(None)))
            self.engine = best_engine(checkpoint.network, features, affine, precision)
            typical = Job(
                np.zeros((1, features), np.float32), np.zeros((1, WINDOW), np.int64), [self.trained_statistics]
            )
            if not np.isfinite(self.score([typical])[0][0]).all():
                raise CheckpointError(f"version {checkpoint.version}: gives no finite score for a typical window")

    def describe(self) -> str:
        path = f"tuned {str(self.engine.dtype).removeprefix('torch.')}" if self.engine.dtype else "plain float32"
        return f"{self.checkpoint.manifest.network} version {self.checkpoint.version} on {self.device}, {path}"

    def score(self, jobs: Sequence[Job]) -> list[list[np.ndarray]]:
        """For each job and each of its statistics, the log-odds of an attack: (windows, 1), or from a per-flow
        network (windows, WINDOW). A window's own is the highest in its row.
        """
        if self.engine.width == WINDOW:
            return [[odds[:, None] for odds in answer] for answer in self._score(jobs)]
        alone = [Job(job.scaled, np.arange(len(job.scaled))[:, None], job.statistics) for job in jobs]
        return [[odds[job.members] for odds in answer] for job, answer in zip(jobs, self._score(alone), strict=True)]

    @torch.inference_mode()
    def observe(self, windows: np.ndarray, rule: Rule) -> tuple[np.ndarray, np.ndarray]:
        """Pass scaled `windows` through as one batch, with `rule` choosing each layer's statistics from its input.

        Returns the statistics chosen and the windows' log-odds under them.
        """
        statistics = self.trained_statistics.copy()

        def supply(channels: slice, inputs: Tensor) -> Tensor:
            by_channel = inputs.movedim(1, -1).flatten(0, -2).float()
            mean = by_channel.mean(0)
            seen = torch.stack([mean, (by_channel - mean).square_().mean(0)])
            statistics[:, channels] = rule(channels, seen.cpu().numpy())
            return self._tensor(self._affine_of(statistics, channels)).unsqueeze(0)

        return statistics, self.engine.odds_at_once(self._tensor(windows), supply).cpu().numpy()

    @torch.inference_mode()
    def _score(self, jobs: Sequence[Job]) -> list[list[np.ndarray]]:
        bases = np.cumsum([0, *(len(job.scaled) for job in jobs)])
        passes = [(job.members + base, each) for job, base in zip(jobs, bases, strict=False) for each in job.statistics]
        counts = [len(members) for members, _ in passes]
        arrays = (
            jobs[0].scaled if len(jobs) == 1 else np.concatenate([job.scaled for job in jobs]),
            np.concatenate([members for members, _ in passes]),
            np.stack([self._affine_of(statistics, slice(None)) for _, statistics in passes]),
            np.repeat(np.arange(len(passes)), counts),
        )
        odds = iter(np.split(self.engine.odds(*map(self._tensor, arrays)).cpu().numpy(), np.cumsum(counts)))
        return [[next(odds) for _ in job.statistics] for job in jobs]

    def _affine_of(self, statistics: np.ndarray, channels: slice) -> np.ndarray:
        (mean, variance), (weight, bias, epsilon) = statistics[:, channels], self._learned[:, channels]
        scale = weight / np.sqrt(variance + epsilon)
        return np.stack([scale, bias - mean * scale])

    def _tensor(self, array: np.ndarray) -> Tensor:
        return torch.from_numpy(array).to(self.device)
