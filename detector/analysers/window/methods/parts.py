"""The replaceable parts of the adaptive method. A fourth, the BatchNorm policy, has its own package."""

import numpy as np

from detector.analysers.window.batch import WindowBatch
from detector.analysers.window.methods.interface import Setup
from detector.analysers.window.methods.thresholds import fit_tail


class Part:
    def __init__(self, setup: Setup) -> None:
        self.setup = setup


class Baseline(Part):
    """A model of benign windows. It needs no `save`: after a restart it is fitted to the same windows again.

    So `fit` must give the same model for the same windows, and `score` must change nothing.
    """

    def fit(self, benign: WindowBatch) -> None:
        """Called once, with training windows or, after a change or on an unfamiliar network, the sensor's own."""
        raise NotImplementedError

    def score(self, windows: WindowBatch) -> np.ndarray:
        """(n,), on any scale. Higher is more unusual."""
        raise NotImplementedError


class Threshold(Part):
    def choose(self, benign_scores: np.ndarray, budget: float) -> float:
        """The score above which a window is flagged, if a share `budget` of such benign windows may be."""
        return fit_tail(benign_scores).exceeded_by(budget)


class ChangeTest(Part):
    def differs(self, before: WindowBatch, recent: WindowBatch) -> bool:
        """Whether traffic has changed since the windows from which the sensor was learned. It must keep no state.

        `recent` holds only windows with the usual mix of services, so that floods and scans are not put to the test.
        """
        raise NotImplementedError
