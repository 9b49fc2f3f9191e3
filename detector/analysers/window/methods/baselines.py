"""Fits a sensor's baseline: our Gaussian, or one that is given as a part."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from detector.analysers.window.batch import WindowBatch
from detector.analysers.window.memory import Memory
from detector.analysers.window.methods.gaussian import Gaussian, fit_baseline
from detector.analysers.window.methods.interface import Setup
from detector.analysers.window.methods.normal import Novelty
from detector.analysers.window.methods.parts import Baseline, Threshold
from detector.analysers.window.methods.thresholds import Scale, novelty_scale
from detector.errors import InputError
from detector.state.sections import Plain
from detector.tuning import TUNING

_STRETCHES = 20
_HELD_OUT_EVERY = 4  # stretches. Neighbouring windows share flows, so single ones cannot be held out
_NARROWEST_SPREAD = 1e-12


class GaussianFitter:
    def __init__(self, setup: Setup, threshold: Threshold | None, budget: float) -> None:
        self.setup = setup
        self.threshold = threshold
        self.budget = budget

    @cached_property
    def trained(self) -> tuple[Novelty, Scale]:
        baseline = _Mahalanobis(self, self.setup.trained_profile)
        if self.threshold and len(self.setup.benign):
            return baseline, baseline.scale_of(self.setup.benign)
        return baseline, novelty_scale(self.setup.scorer.checkpoint.manifest.thresholds.novelty_tail, self.budget)

    @property
    def knows_training_traffic(self) -> bool:
        return True

    def local(self, benign: Memory, is_covered: bool) -> tuple[Novelty, Scale]:
        """`is_covered` says that the sensor measures about all that the training flows did."""
        profile, novelty = fit_baseline(self.setup.batch_of(benign).scaled, benign.lengths, self.setup.used)
        if not is_covered:
            return _Mahalanobis(self, profile), self.scale_of(novelty)
        # A few hundred windows give a poor covariance and a worse threshold, so both lean on the trained ones.
        share = TUNING.new_covariance_share
        covariance = share * profile.covariance + (1 - share) * self.setup.trained_profile.covariance
        _, trained_scale = self.trained
        scale = trained_scale.raised(TUNING.new_novelty_rise)
        return _Mahalanobis(self, replace(profile, covariance=covariance)), scale

    def load(self, stored: Plain) -> Novelty:
        return _Mahalanobis(self, Gaussian(stored["mean"], stored["covariance"], stored["used"]))

    def scale_of(self, novelty: np.ndarray) -> Scale:
        scale = novelty_scale(novelty, self.budget)
        return scale.at(float(self.threshold.choose(novelty, self.budget))) if self.threshold else scale


class PartFitter(GaussianFitter):
    def __init__(self, setup: Setup, threshold: Threshold | None, budget: float, kind: type[Baseline]) -> None:
        super().__init__(setup, None, budget)
        self.chosen_threshold = threshold or Threshold(setup)
        self._kind = kind
        self._latest: _FittedPart | None = None

    @cached_property
    def trained(self) -> tuple[Novelty, Scale]:
        """Without training windows, the Gaussian stands in until the sensor has given some."""
        if not self.knows_training_traffic:
            return GaussianFitter(self.setup, None, self.budget).trained
        fitted = self._fit(None)
        return fitted, fitted.held_out_scale

    @property
    def knows_training_traffic(self) -> bool:
        return len(self.setup.benign) >= TUNING.learning_windows

    def local(self, benign: Memory, is_covered: bool) -> tuple[Novelty, Scale]:
        self._latest = self._fit(benign)
        return self._latest, self._latest.held_out_scale

    def load(self, stored: Plain) -> Novelty:
        if "fitted_to" not in stored:
            return super().load(stored)
        if stored["fitted_to"] is None:
            return self.trained[0]
        self._latest = self._latest or self._fit(Memory.load(stored["fitted_to"]))  # an anchor and its normal share it
        return self._latest

    def _fit(self, own: Memory | None) -> "_FittedPart":
        benign = self.setup.benign if own is None else self.setup.batch_of(own)
        stretches = np.arange(len(benign)) * _STRETCHES // len(benign)
        is_held_out = stretches % _HELD_OUT_EVERY == 0
        part = self._kind(self.setup)
        part.fit(benign[~is_held_out])
        scores = _scores_by(part, benign[is_held_out])
        typical = float(np.median(scores))
        spread = max(float(self.chosen_threshold.choose(scores, self.budget)) - typical, _NARROWEST_SPREAD)
        high = (float(np.quantile(scores, 0.9)) - typical) / spread
        profile = self.setup.trained_profile
        if own is not None:
            profile = replace(profile, mean=benign.means.mean(axis=0))
        return _FittedPart(self, part, own, profile, typical, spread, Scale(0.0, high, 1.0))


@dataclass(frozen=True)
class _Mahalanobis:
    fitter: GaussianFitter
    profile: Gaussian

    def of(self, windows: WindowBatch) -> np.ndarray:
        return self.profile.novelty(windows.means, windows.lengths)

    def scale_of(self, benign: WindowBatch) -> Scale:
        return self.fitter.scale_of(self.of(benign))

    def towards(self, recent: WindowBatch, scale: Scale) -> Novelty:
        reach = scale.threshold + np.log(TUNING.furthest_move)
        return replace(self, profile=self.profile.towards(recent.means.mean(axis=0), reach))

    def resemblance(self, windows: WindowBatch, accepted: WindowBatch, scale: Scale) -> np.ndarray:
        return self.profile.novelty_beside(windows.means, windows.lengths, accepted.means) < scale.high

    def save(self) -> Plain:
        """Its columns are the model's own, so it is loaded only under the same model."""
        return {"mean": self.profile.mean, "covariance": self.profile.covariance, "used": self.profile.used}


@dataclass(frozen=True)
class _FittedPart:
    """Its scores are brought to 0 for a typical benign window and 1 at its threshold."""

    fitter: PartFitter
    part: Baseline
    fitted_to: Memory | None
    """None for the training windows."""
    profile: Gaussian
    typical: float
    spread: float
    held_out_scale: Scale

    def of(self, windows: WindowBatch) -> np.ndarray:
        return ((_scores_by(self.part, windows) - self.typical) / self.spread).astype(np.float32)

    def scale_of(self, benign: WindowBatch) -> Scale:
        chosen = self.fitter.chosen_threshold.choose(_scores_by(self.part, benign), self.fitter.budget)
        return self.held_out_scale.at((float(chosen) - self.typical) / self.spread)

    def towards(self, recent: WindowBatch, scale: Scale) -> Novelty:
        """Nothing bounds how far a refit would move it, so only its threshold follows."""
        return self

    def resemblance(self, windows: WindowBatch, accepted: WindowBatch, scale: Scale) -> np.ndarray:
        tail = self.fitter.setup.scorer.checkpoint.manifest.thresholds.novelty_tail
        high = novelty_scale(tail, self.fitter.budget).high
        return self.profile.novelty_beside(windows.means, windows.lengths, accepted.means) < high

    def save(self) -> Plain:
        return {"fitted_to": None if self.fitted_to is None else self.fitted_to.save()}


def _scores_by(part: Baseline, windows: WindowBatch) -> np.ndarray:
    if not len(windows):
        return np.zeros(0)
    scores = np.asarray(part.score(windows), np.float64)
    if scores.shape != (len(windows),) or not np.isfinite(scores).all():
        raise InputError(
            f"the baseline {type(part).__name__} must score {len(windows)} windows with as many finite numbers; "
            f"it gave an array of shape {scores.shape}"
        )
    return scores
