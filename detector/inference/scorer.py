"""Runs a checkpoint's network, with the BatchNorm statistics as an input.

Statistics are an array (2, channels): the means and the variances of all layers, side by side. Each window of a batch
can have its own, so several sensors share one batch. A policy that also learns weights and biases puts those
below them, as (4, channels).
"""

import copy
import logging
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple, get_args

import numpy as np

from detector.errors import CheckpointError, InputError
from detector.inference.answers import deciding_odds
from detector.inference.backend import Backend
from detector.inference.choosing import CPU, best_backend, cause_of, choose_device
from detector.inference.job import Job, Odds
from detector.inference.tuner import Tuner
from detector.models.checkpoint import Checkpoint
from detector.networks.network import ContextNetwork
from detector.settings import Precision
from detector.windows.table import WINDOW

__all__ = ["Job", "Rule", "Scorer", "choose_device"]

log = logging.getLogger(__name__)

Rule = Callable[[slice, np.ndarray], np.ndarray]
"""From a layer's channels and the statistics (2, its channels) of its input, the statistics that it is to use."""


class KnownAttacks(NamedTuple):
    """Both are (windows, WINDOW)."""

    family: np.ndarray
    """A place in the manifest's `families`."""
    odds: np.ndarray
    """The log-odds of that family against none."""


class Scorer:
    """Not for use by two threads at once."""

    def __init__(self, checkpoint: Checkpoint, device: str = "auto", precision: Precision = "auto") -> None:
        if precision not in get_args(Precision):
            raise InputError(f"--precision takes auto, float32 or plain, not {precision!r}")
        self.checkpoint = checkpoint
        self.device = choose_device(device)
        self.trained_statistics = np.stack([self._of_layers("running_mean"), self._of_layers("running_var")])
        self.trained_parameters = np.stack([self._of_layers("weight"), self._of_layers("bias")])
        self.epsilons = self._of_layers("eps")
        self.backend: Backend
        try:
            self._start(precision)
        except Exception as error:
            if device != "auto" or self.device == CPU:
                raise
            failed = self.device
            self.device = CPU
            self._start(precision)
            log.warning("using the CPU, since the model does not start on %s: %s", failed, cause_of(error))

    @cached_property
    def tuner(self) -> Tuner:
        return Tuner(self.checkpoint.network, self.device)

    def private_copy(self) -> "Scorer":
        """For a plug-in. It scores alike, and whatever is written to its checkpoint or arrays stays with it."""
        private = copy.copy(self)
        vars(private).pop("tuner", None)
        private.checkpoint = copy.deepcopy(self.checkpoint)
        private.trained_statistics = self.trained_statistics.copy()
        private.trained_parameters = self.trained_parameters.copy()
        return private

    def describe(self) -> str:
        return f"{self.checkpoint.manifest.network} version {self.checkpoint.version} on {self.backend.description}"

    def score(self, jobs: Sequence[Job]) -> list[Odds]:
        """All jobs in shared batches."""
        if self.backend.width == WINDOW:
            return [[odds[:, None] if odds.ndim == 1 else odds for odds in answer] for answer in self._score(jobs)]
        single_flows = [replace(job, members=np.arange(len(job.scaled))[:, None]) for job in jobs]
        answers = zip(jobs, self._score(single_flows), strict=True)
        return [[odds[job.members] for odds in answer] for job, answer in answers]

    def window_odds(self, windows: np.ndarray, statistics: np.ndarray) -> np.ndarray:
        """The log-odds of each scaled window (n, WINDOW, features)."""
        return deciding_odds(self.answer_for(windows, statistics)).max(axis=1)

    def answer_for(self, windows: np.ndarray, statistics: np.ndarray) -> np.ndarray:
        """For scaled windows (n, WINDOW, features), in one of the shapes of `Odds`."""
        if not len(windows):
            return np.zeros((0, 2 + WINDOW if isinstance(self.checkpoint.network, ContextNetwork) else 1), np.float32)
        flows = windows.reshape(-1, windows.shape[2])
        [[odds]] = self.score([Job(flows, np.arange(len(flows)).reshape(-1, WINDOW), [statistics])])
        return odds

    def known_attacks(self, windows: np.ndarray, statistics: np.ndarray) -> KnownAttacks | None:
        """Which trained family each flow of scaled `windows` resembles most. None if the network names none."""
        if not (self.checkpoint.manifest.families and len(windows)):
            return None
        logits = self.backend.family_logits(windows, self.affine_of(statistics))
        of_families = logits[..., 1 : 1 + len(self.checkpoint.manifest.families)]
        return KnownAttacks(of_families.argmax(axis=2), of_families.max(axis=2) - logits[..., 0])

    def observe(
        self, windows: np.ndarray, rule: Rule, parameters: np.ndarray | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """Pass scaled `windows` through as one batch, with `rule` choosing each layer's statistics from its input.

        Returns the statistics chosen and the windows' log-odds under them.
        """
        chosen = np.concatenate(
            [self.trained_statistics, self.trained_parameters if parameters is None else parameters]
        )

        def choose(channels: slice, seen: np.ndarray) -> np.ndarray:
            chosen[:2, channels] = rule(channels, seen)
            return self.affine_of(chosen, channels)

        odds = self.backend.observe(windows, choose)
        return chosen[:2], odds

    def affine_of(self, statistics: np.ndarray, channels: slice = slice(None)) -> np.ndarray:
        """The scale and shift (2, channels) that BatchNorm comes to, with these statistics."""
        mean, variance = statistics[:2, channels]
        weight, bias = (statistics[2:] if len(statistics) > 2 else self.trained_parameters)[:, channels]
        scale = weight / np.sqrt(variance + self.epsilons[channels])
        return np.stack([scale, bias - mean * scale]).astype(np.float32)

    def _start(self, precision: Precision) -> None:
        """Builds the backend, and takes it through scoring and learning once."""
        features = len(self.checkpoint.manifest.scaler.features)
        typical = np.zeros((2, WINDOW, features), np.float32)
        statistics = self.trained_statistics
        with np.errstate(invalid="ignore"):  # a negative variance is refused below, by its result
            affine = self.affine_of(statistics)
            self.backend = best_backend(self.checkpoint.network, features, affine, self.device, precision)
            _, observed = self.observe(typical, lambda channels, _: statistics[:, channels])
            odds = self.window_odds(typical, statistics)
        if not (np.isfinite(odds).all() and np.isfinite(observed).all()):
            raise CheckpointError(f"version {self.checkpoint.version}: gives no finite score for a typical window")

    def _score(self, jobs: Sequence[Job]) -> list[Odds]:
        members, affines = [], []
        first_flow = 0
        for job in jobs:
            for statistics in job.statistics:
                members.append(job.members + first_flow)
                affines.append(self.affine_of(statistics))
            first_flow += len(job.scaled)
        counts = [len(each) for each in members]
        flows = [job.scaled if job.is_encoded else self.backend.encode(job.scaled) for job in jobs]
        encoded = flows[0] if len(jobs) == 1 else np.concatenate(flows)
        owners = np.repeat(np.arange(len(counts)), counts)
        odds = self.backend.odds(encoded, np.concatenate(members), np.stack(affines), owners)
        answers = iter(np.split(odds, np.cumsum(counts)))
        return [[next(answers) for _ in job.statistics] for job in jobs]

    def _of_layers(self, name: str) -> np.ndarray:
        """One attribute of all BatchNorm layers, with a value for each channel."""
        parts = [np.zeros(0, np.float32)]
        for layer in self.checkpoint.network.norm_layers().values():
            value = getattr(layer, name)
            parts.append(np.full(layer.num_features, value if name == "eps" else value.tolist(), np.float32))
        return np.concatenate(parts)
