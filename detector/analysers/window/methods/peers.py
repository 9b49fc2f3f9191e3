"""Published anomaly detectors to measure ours by. Each reads a window's mean, as our novelty score does.

They are fitted to the checkpoint's benign training windows, and take their threshold from a quarter that is held out.
They learn nothing from the stream, where a flood would become normal. `benchmarks/tuning.py` chose their settings.
"""

from importlib.util import find_spec
from typing import ClassVar

import numpy as np

from detector.analysers.window.batch import WindowBatch
from detector.analysers.window.methods.interface import Method, Setup
from detector.errors import InputError

_STRETCHES = 20  # windows overlap, so they are held out in stretches
_HELD_OUT_EVERY = 4
_FEWEST_WINDOWS = 200  # so that more are fitted than any peer takes for neighbours


class Peer(Method):
    """It has nothing to save: after a restart it is fitted to the same windows with the same seed."""

    library: ClassVar[str] = "pysad"
    reads_logarithms: ClassVar[bool]

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        means = self._means(setup.benign)
        if len(means) < _FEWEST_WINDOWS:
            raise InputError(
                f"the method {setup.settings.method} is fitted to the checkpoint's benign windows, and this one kept "
                f"{len(means)} of the {_FEWEST_WINDOWS} needed; train a model on more flows"
            )
        stretch_numbers = np.arange(len(means)) * _STRETCHES // len(means)
        is_held_out = stretch_numbers % _HELD_OUT_EVERY == 0
        seed = setup.scorer.checkpoint.manifest.training.get("seed", 0)
        self.fit(np.random.default_rng(seed).permutation(means[~is_held_out]), seed)
        held_out_scores = self.raw_scores(means[is_held_out])
        self._typical = np.median(held_out_scores)
        threshold = np.quantile(held_out_scores, 1 - setup.settings.false_alarm_budget)
        self._unit = max(threshold - self._typical, 1e-12)

    @classmethod
    def check_installed(cls, name: str) -> None:
        if not find_spec(cls.library):
            raise InputError(f"{name} needs the experiments extra: run pip install '.[experiments]'")

    def fit(self, benign_means: np.ndarray, seed: int) -> None:
        raise NotImplementedError

    def raw_scores(self, means: np.ndarray) -> np.ndarray:
        raise NotImplementedError

    def score(self, windows: WindowBatch) -> np.ndarray:
        scores = (self.raw_scores(self._means(windows)) - self._typical) / self._unit
        return scores.clip(max=np.finfo(np.float32).max)

    def _means(self, windows: WindowBatch) -> np.ndarray:
        """Of the features that the sensor measures."""
        means = windows.means if self.reads_logarithms else np.nan_to_num(windows.values).mean(axis=1, dtype=float)
        return means[:, self.setup.used].astype(float)


class HalfSpaceTrees(Peer):
    """Tan et al. 2011, from PySAD. Departure: its one reference window is all of the training windows."""

    reads_logarithms = False  # on a held-out training day, an F1 of 0.74, against 0.13 on them
    depth = 15  # its authors'; shallower trees found almost nothing

    def fit(self, benign_means: np.ndarray, seed: int) -> None:
        from pysad import models

        lowest = benign_means.min(axis=0)
        highest = benign_means.max(axis=0)
        self._trees = models.HalfSpaceTrees(lowest, highest, len(benign_means), max_depth=self.depth, random_state=seed)
        self._trees.fit(benign_means)

    def raw_scores(self, means: np.ndarray) -> np.ndarray:
        return self._trees.score(means)


class KitNet(Peer):
    """Mirsky et al. 2018, from PySAD."""

    reads_logarithms = False  # it scales for itself. They won on the training day, but hide the later days' floods
    largest_autoencoder = 5  # on a held-out training day, slightly better than its authors' 10
    mapping_share = 0.1  # of its training windows group the features; its authors' proportion

    def fit(self, benign_means: np.ndarray, seed: int) -> None:
        from pysad import models

        mapping = int(self.mapping_share * len(benign_means))
        self._ensemble = models.KitNet(
            self.largest_autoencoder, mapping, len(benign_means) - mapping - 1, random_state=seed
        )
        self._ensemble.fit(benign_means)

    def raw_scores(self, means: np.ndarray) -> np.ndarray:
        with np.errstate(over="ignore"):  # its sigmoid, on a value far beyond those of training
            return self._ensemble.score(means)


class LocalOutlierFactor(Peer):
    """Breunig et al. 2000, from scikit-learn."""

    library = "sklearn"
    reads_logarithms = True  # on a held-out training day, an F1 of 0.60, against 0 on raw means
    neighbours = 20  # the library's; 50 and 150 did worse

    def fit(self, benign_means: np.ndarray, seed: int) -> None:
        from sklearn import neighbors

        # A tree, since the distances of a brute-force search vary with how windows are batched.
        self._factor = neighbors.LocalOutlierFactor(self.neighbours, algorithm="ball_tree", novelty=True)
        self._factor.fit(benign_means)

    def raw_scores(self, means: np.ndarray) -> np.ndarray:
        return -self._factor.score_samples(means)


PEERS: dict[str, type[Peer]] = {
    "half-space-trees": HalfSpaceTrees,
    "kitnet": KitNet,
    "local-outlier-factor": LocalOutlierFactor,
}
