"""Training batches, gathered from the scaled flows one at a time, so that no window is ever stored."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from detector.flows.labels import BENIGN
from detector.windows.table import WINDOW
from training.fitting.corpus import Corpus
from training.fitting.losses import balanced_weights

_MIXED_STEPS = (50, 400)


class WindowSet:
    """A corpus on the device."""

    def __init__(self, scaled: Tensor, corpus: Corpus) -> None:
        self.scaled, self.corpus = scaled, corpus
        self.rows = torch.from_numpy(corpus.windows).to(scaled.device)
        self.targets = torch.from_numpy(corpus.targets()).long().to(scaled.device)
        self.domains = torch.from_numpy(corpus.domains).to(scaled.device)

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, chosen: Tensor | np.ndarray | slice) -> Tensor:
        return self.scaled[self.rows[chosen]]

    def in_order(self, batch: int = 512) -> Iterator[Tensor]:
        return (self[start : start + batch] for start in range(0, len(self), batch))


@dataclass(frozen=True)
class Batch:
    flows: Tensor
    """(n, WINDOW, features)."""
    targets: Tensor
    domains: Tensor
    members: Tensor | None = None
    """(B, WINDOW) places among all those flows; None when they are the windows themselves."""

    def windows_of(self, flows: Tensor) -> Tensor:
        return flows if self.members is None else functional.embedding(self.members, flows.flatten(0, 1))


class PlainBatches:
    """Every window once, shuffled."""

    def __init__(self, windows: WindowSet, batch: int) -> None:
        self._windows, self._batch = windows, batch
        self.class_weights = balanced_weights(windows.targets)

    def __len__(self) -> int:
        return min(math.ceil(len(self._windows) / self._batch), len(self._windows) // 2)

    def __iter__(self) -> Iterator[Batch]:
        # Nearly equal sizes: a last batch of one window would make BatchNorm raise.
        for chosen in torch.randperm(len(self._windows)).tensor_split(len(self)):
            yield Batch(self._windows[chosen], self._windows.targets[chosen], self._windows.domains[chosen])


class MixedBatches:
    """Real windows, and as many made by laying 1 to 32 flows of one attack family over a benign window.

    Every family is drawn equally often. Real windows alone teach only the floods: a sparse family such as brute force
    never holds a window's majority.
    """

    def __init__(self, windows: WindowSet, batch: int) -> None:
        corpus = windows.corpus
        self._windows, self._batch = windows, batch
        self._quiet = np.flatnonzero(corpus.attack_share() == 0)
        rows = corpus.flow_rows()
        rows = rows[corpus.codes[rows] > BENIGN]
        self._attack_rows = rows[np.lexsort((corpus.ranks[rows], corpus.codes[rows]))]
        _, self._starts, self._sizes = np.unique(corpus.codes[self._attack_rows], return_index=True, return_counts=True)
        self._generator = np.random.default_rng(int(torch.randint(1 << 62, ())))
        self.class_weights = torch.ones(2, device=windows.scaled.device)

    def __len__(self) -> int:
        return int(np.clip(len(self._windows) // self._batch, *_MIXED_STEPS))

    def __iter__(self) -> Iterator[Batch]:
        return (self._draw() for _ in range(len(self)))

    def _draw(self) -> Batch:
        draw, corpus, steps = self._generator, self._windows.corpus, np.arange(WINDOW)
        # The flow layers cost the most, so many windows are made from a few stretches of flows.
        stretches, made = self._batch // 8, self._batch // 2
        real = np.concatenate([draw.choice(self._quiet, stretches), draw.integers(len(corpus.windows), size=stretches)])
        families = draw.integers(len(self._sizes), size=(stretches, 1))
        within = (draw.integers(self._sizes[families]) + steps) % self._sizes[families]
        rows = np.concatenate([corpus.windows[real], self._attack_rows[self._starts[families] + within]])

        under, over = draw.integers(stretches, size=(2, made, 1))
        laid = draw.permuted(np.tile(steps, (made, 1)), axis=1) < draw.integers(1, WINDOW + 1, size=(made, 1))
        own = np.arange(2 * stretches)[:, None]
        members = np.concatenate([own + 0 * steps, np.where(laid, 2 * stretches + over, under)]) * WINDOW + steps
        targets = (corpus.codes[rows.ravel()[members]] > BENIGN).mean(axis=1) > corpus.majority
        domains = corpus.domains[real[np.concatenate([own, under]).ravel()]]
        rows_, targets_, domains_, members_ = (
            torch.from_numpy(each).long().to(self._windows.scaled.device) for each in (rows, targets, domains, members)
        )
        return Batch(self._windows.scaled[rows_], targets_, domains_, members_)
