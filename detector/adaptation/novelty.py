"""How unlike benign traffic a window is: the Mahalanobis distance of its mean, on a log scale."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch

from detector.scoring.windows import WINDOW

CLIP = 3.0
"""Scaled features are clipped here, so that one freak flow cannot move a window far."""
_FOLDS = 4
_RIDGE = 1e-3
"""Keeps one flow with a rare flag from making its window novel."""
_ALIKE_SQUARED = 0.05
_FURTHEST_MIXTURE = 1.25


@dataclass(frozen=True)
class Baseline:
    mean: np.ndarray
    covariance: np.ndarray
    used: np.ndarray
    """The features that count. Those that the sensor does not measure are left out."""

    def novelty(self, means: np.ndarray, lengths: np.ndarray) -> np.ndarray:
        """About 0 for a typical window. A short one is less evidence, and its distance shrinks to match."""
        squared = self._squared(means) * (lengths / WINDOW)
        return (0.5 * np.log(squared + 1e-6)).astype(np.float32)

    def deviations(self, means: np.ndarray) -> np.ndarray:
        """Feature by feature, in standard deviations of a benign window."""
        return self.used * (means - self.mean) / np.sqrt(np.diag(self.covariance))

    def towards(self, mean: np.ndarray, furthest: float) -> "Baseline":
        """The same shape, moved to `mean` but no further than the novelty `furthest`."""
        share = min(1.0, np.exp(furthest) / np.sqrt(self._squared(mean[None])[0] + 1e-12))
        return Baseline(self.mean + share * (mean - self.mean), self.covariance, self.used)

    def novelty_beside(self, means: np.ndarray, lengths: np.ndarray, accepted: np.ndarray) -> np.ndarray:
        """(windows, accepted): the novelty that is left if any mixture of normal and that accepted window is normal."""
        points, ends = self._whitened(means), self._whitened(accepted)
        along, reach = points @ ends.T, np.square(ends).sum(axis=1) + 1e-12
        share = (along / reach).clip(0, _FURTHEST_MIXTURE)
        squared = np.square(points).sum(axis=1, keepdims=True) - 2 * share * along + share**2 * reach
        return 0.5 * np.log(squared.clip(0) * (lengths[:, None] / WINDOW) + 1e-6)

    def _squared(self, means: np.ndarray) -> np.ndarray:
        return np.square(self._whitened(means)).sum(axis=1)

    def _whitened(self, means: np.ndarray) -> np.ndarray:
        return (means - self.mean)[:, self.used] @ self._whitening

    @cached_property
    def _whitening(self) -> np.ndarray:
        root = np.linalg.cholesky(self.covariance[np.ix_(self.used, self.used)])
        return np.linalg.inv(root).T / np.sqrt(max(len(root), 1))


def means_of(windows: np.ndarray) -> np.ndarray:
    return windows.clip(-CLIP, CLIP).mean(axis=1)


def window_means(scaled: np.ndarray, members: np.ndarray) -> np.ndarray:
    clipped = torch.from_numpy(scaled.clip(-CLIP, CLIP))
    return torch.nn.functional.embedding_bag(torch.from_numpy(members), clipped, mode="mean").numpy()


def fit_baseline(windows: np.ndarray, lengths: np.ndarray, used: np.ndarray) -> tuple[Baseline, np.ndarray]:
    """The baseline of benign scaled `windows` in stream order, and the novelty of each against the other stretches."""
    folds = np.array_split(np.arange(len(windows)), _FOLDS)
    means, flow_moments = np.empty((len(windows), len(used))), np.empty((_FOLDS, len(used), len(used)))
    for number, fold in enumerate(folds):
        flows = windows[fold].clip(-CLIP, CLIP).astype(np.float64)
        means[fold] = flows.mean(axis=1)
        flows = flows.reshape(-1, len(used))
        flow_moments[number] = flows.T @ flows / WINDOW

    def fitted(chosen: list[int]) -> Baseline:
        kept = means[np.concatenate([folds[number] for number in chosen])]
        mean = kept.mean(axis=0)
        between = (kept - mean).T @ (kept - mean) / len(kept)
        single = flow_moments[chosen].sum(axis=0) / len(kept) - np.outer(mean, mean)
        # Few windows show few of the mixtures that benign traffic can form. The second term allows any mixture of the
        # flows seen, as if a window held eight independent ones.
        return Baseline(mean, (between + single / 8) / 2 + _RIDGE * np.eye(len(used)), used)

    held_out = [
        fitted([other for other in range(_FOLDS) if other != number]).novelty(means[fold], lengths[fold])
        for number, fold in enumerate(folds)
    ]
    return fitted(list(range(_FOLDS))), np.concatenate(held_out)


def variety(windows: np.ndarray, used: np.ndarray) -> np.ndarray:
    """How many kinds of flow each scaled window holds, from 1 for a flood of copies to 32."""
    flows = windows[:, :, used].clip(-CLIP, CLIP).astype(np.float64)
    products = flows @ flows.transpose(0, 2, 1)
    norms = np.diagonal(products, axis1=1, axis2=2)
    squared = (norms[:, :, None] + norms[:, None, :] - 2 * products) / max(int(used.sum()), 1)
    return (1 / np.exp(-squared / _ALIKE_SQUARED).sum(axis=2)).sum(axis=1)
