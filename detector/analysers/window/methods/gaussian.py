"""How unlike benign traffic a window is: the Mahalanobis distance of its mean, on a log scale."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from detector.inference import kernels
from detector.tuning import TUNING
from detector.windows.table import WINDOW

FOLDS = 4


@dataclass(frozen=True)
class Gaussian:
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
        return (means - self.mean) * self._inverse_deviations

    def shares_of_distance(self, flows: np.ndarray, mean: np.ndarray) -> np.ndarray:
        """How far each of a window's clipped flows pulls it in the direction in which its `mean` is off."""
        direction = self._whitening @ self._whitened(mean)
        return flows @ direction - self.mean @ direction

    def towards(self, mean: np.ndarray, furthest: float) -> "Gaussian":
        """The same shape, moved to `mean` but no further than the novelty `furthest`."""
        share = min(1.0, np.exp(furthest) / np.sqrt(self._squared(mean[None])[0] + 1e-12))
        return Gaussian(self.mean + share * (mean - self.mean), self.covariance, self.used)

    def novelty_beside(self, means: np.ndarray, lengths: np.ndarray, accepted: np.ndarray) -> np.ndarray:
        """(windows, accepted): the novelty that is left if any mixture of normal and that accepted window is normal."""
        points = self._whitened(means)
        ends = self._whitened(accepted)
        along = points @ ends.T
        reach = np.square(ends).sum(axis=1) + 1e-12
        share = (along / reach).clip(0, TUNING.accepted_mixture)
        squared = np.square(points).sum(axis=1, keepdims=True) - 2 * share * along + share**2 * reach
        return 0.5 * np.log(squared.clip(0) * (lengths[:, None] / WINDOW) + 1e-6)

    def _squared(self, means: np.ndarray) -> np.ndarray:
        whitened = self._whitened(means)
        return np.einsum("ij,ij->i", whitened, whitened)

    def _whitened(self, means: np.ndarray) -> np.ndarray:
        return (means - self.mean) @ self._whitening

    @cached_property
    def _whitening(self) -> np.ndarray:
        """(features, used features). The rows of the others are zero."""
        root = np.linalg.cholesky(self.covariance[np.ix_(self.used, self.used)])
        whitening = np.zeros((len(self.used), len(root)))
        whitening[self.used] = np.linalg.inv(root).T / np.sqrt(max(len(root), 1))
        return whitening

    @cached_property
    def _inverse_deviations(self) -> np.ndarray:
        return self.used / np.sqrt(np.diag(self.covariance))


def clipped(scaled: np.ndarray) -> np.ndarray:
    return scaled.clip(-TUNING.novelty_clip, TUNING.novelty_clip)


def means_of(windows: np.ndarray) -> np.ndarray:
    flows = windows.reshape(-1, windows.shape[2])
    return window_means(flows, np.arange(len(flows)).reshape(windows.shape[:2]))


def window_means(scaled: np.ndarray, members: np.ndarray) -> np.ndarray:
    return kernels.window_means(scaled, np.ascontiguousarray(members), TUNING.novelty_clip)


def fit_baseline(windows: np.ndarray, lengths: np.ndarray, used: np.ndarray) -> tuple[Gaussian, np.ndarray]:
    """The baseline of benign scaled `windows` in stream order, and the novelty of each against the other stretches."""
    folds = np.array_split(np.arange(len(windows)), FOLDS)
    means = np.empty((len(windows), len(used)))
    flow_moments = np.empty((FOLDS, len(used), len(used)))
    for number, fold in enumerate(folds):
        flows = clipped(windows[fold]).astype(np.float64)
        means[fold] = flows.mean(axis=1)
        flows = flows.reshape(-1, len(used))
        flow_moments[number] = flows.T @ flows / WINDOW

    def fitted(chosen: list[int]) -> Gaussian:
        kept = means[np.concatenate([folds[number] for number in chosen])]
        mean = kept.mean(axis=0)
        between = (kept - mean).T @ (kept - mean) / len(kept)
        single = flow_moments[chosen].sum(axis=0) / len(kept) - np.outer(mean, mean)
        # Few windows show few of the mixtures that benign traffic can form. The second term allows any mixture of the
        # flows seen.
        covariance = (between + single / TUNING.independent_flows) / 2
        return Gaussian(mean, covariance + TUNING.novelty_ridge * np.eye(len(used)), used)

    held_out = [
        fitted([other for other in range(FOLDS) if other != number]).novelty(means[fold], lengths[fold])
        for number, fold in enumerate(folds)
    ]
    return fitted(list(range(FOLDS))), np.concatenate(held_out)


def variety(windows: np.ndarray, used: np.ndarray) -> np.ndarray:
    """How many kinds of flow each scaled window holds, from 1 for a flood of copies to 32."""
    flows = clipped(windows[:, :, used])
    return (1 / likeness(flows, flows).sum(axis=2)).sum(axis=1)


def likeness(flows: np.ndarray, others: np.ndarray) -> np.ndarray:
    """For each pair of scaled flows (..., n, features) and (..., m, features): 1 for copies, near 0 for other kinds."""
    flows = flows.astype(np.float64)
    others = others.astype(np.float64).swapaxes(-1, -2)
    squared = np.square(flows).sum(axis=-1, keepdims=True) + np.square(others).sum(axis=-2, keepdims=True)
    squared = (squared - 2 * flows @ others) / max(flows.shape[-1], 1)
    return np.exp(-squared / TUNING.alike_distance)
