"""A sensor's baseline and thresholds. They follow its presumed-benign windows, a bounded distance from an anchor."""

from collections.abc import Callable
from dataclasses import asdict, replace

import numpy as np

from detector.analysers.window.batch import WindowBatch
from detector.analysers.window.methods.baselines import GaussianFitter, PartFitter
from detector.analysers.window.methods.benign_memory import BenignMemory
from detector.analysers.window.methods.interface import Setup
from detector.analysers.window.methods.normal import Normal, Observed
from detector.analysers.window.methods.parts import Baseline, Threshold
from detector.analysers.window.methods.thresholds import (
    Scale,
    fit_tail,
    flow_scale,
    local_classifier_scale,
    trained_classifier_scale,
)
from detector.analysers.window.methods.unfamiliarity import distance_from_training
from detector.networks import NO_CLASSIFIER
from detector.state.sections import Plain
from detector.tuning import TUNING


class Calibration:
    def __init__(
        self,
        setup: Setup,
        observe: Callable[[WindowBatch], Observed],
        baseline: type[Baseline] | None,
        threshold: type[Threshold] | None,
    ) -> None:
        self._setup = setup
        self._observe = observe
        manifest = setup.scorer.checkpoint.manifest
        has_classifier = manifest.network != NO_CLASSIFIER
        self.budget = setup.settings.budget_per_score if has_classifier else setup.settings.false_alarm_budget
        self.is_covered = bool(setup.used.mean() >= TUNING.low_coverage)
        rule = threshold(setup) if threshold else None
        self._odds_rule = rule if has_classifier else None
        self._fitter = (
            PartFitter(setup, rule, self.budget, baseline) if baseline else GaussianFitter(setup, rule, self.budget)
        )
        if self._odds_rule and len(setup.benign):
            classifier = self.classifier_scale(observe(setup.benign).odds)
        else:
            classifier = trained_classifier_scale(manifest.thresholds, self.budget)
        tail = manifest.thresholds.flow_tail
        flows = tail and flow_scale(tail, setup.settings.false_alarm_budget)
        self.trained = Normal(*self._fitter.trained, classifier, flows=flows)
        self.anchor = self.trained
        # Until there is a memory to follow, the threshold is as lenient as it could become.
        self.normal = replace(self.trained, novelty=self.trained.novelty.raised(TUNING.furthest_novelty_rise))

    def classifier_scale(self, benign_odds: np.ndarray) -> Scale:
        scale = local_classifier_scale(benign_odds, self.budget)
        return scale.at(float(self._odds_rule.choose(benign_odds, self.budget))) if self._odds_rule else scale

    def update(self, memory: BenignMemory, may_move_anchor: bool) -> None:
        if len(memory.recent) < TUNING.learning_windows:
            return
        recent = self._setup.batch_of(memory.recent)
        if may_move_anchor:
            self.anchor = self._local_anchor(memory) if self.needs_local_anchor(memory) else self.trained
        self.normal = self._following(self._observe(recent))

    def save(self) -> Plain:
        return {"anchor": _stored(self.anchor), "normal": _stored(self.normal)}

    def load(self, stored: Plain) -> None:
        self.anchor = self._loaded(stored["anchor"])
        self.normal = self._loaded(stored["normal"])

    def needs_local_anchor(self, memory: BenignMemory) -> bool:
        if memory.has_changed or self.anchor.is_local or not self.is_covered:
            return True
        recent = self._setup.batch_of(memory.recent)
        return not self._fitter.knows_training_traffic or distance_from_training(self._setup, recent) > 1

    def _following(self, recent: Observed) -> Normal:
        """The anchor, moved towards these windows as far as the bounds allow."""
        anchor = self.anchor
        baseline = anchor.baseline.towards(recent.windows, anchor.novelty)
        return replace(
            anchor,
            baseline=baseline,
            novelty=anchor.novelty.following(baseline.scale_of(recent.windows), TUNING.furthest_novelty_rise),
            classifier=anchor.classifier.following(self.classifier_scale(recent.odds), TUNING.furthest_odds_rise),
        )

    def _local_anchor(self, memory: BenignMemory) -> Normal:
        benign = memory.warm_up if len(memory.warm_up) >= TUNING.learning_windows else memory.recent
        observed = self._observe(self._setup.batch_of(benign))
        classifier = self.classifier_scale(observed.odds)
        if self.is_covered:
            classifier = classifier.at(max(classifier.threshold, self.trained.classifier.threshold))
        flows = self.trained.flows
        if flows and observed.odds_of_flows is not None:
            own = flow_scale(fit_tail(observed.odds_of_flows.ravel()), self._setup.settings.false_alarm_budget)
            flows = own.at(max(own.threshold, flows.threshold))
        return Normal(*self._fitter.local(benign, self.is_covered), classifier, is_local=True, flows=flows)

    def _loaded(self, stored: Plain) -> Normal:
        scales = Scale(**stored["novelty"]), Scale(**stored["classifier"])
        flows = Scale(**stored["flows"]) if stored.get("flows") else None
        return Normal(self._fitter.load(stored), *scales, stored["is_local"], flows)


def _stored(normal: Normal) -> Plain:
    scales = {"novelty": asdict(normal.novelty), "classifier": asdict(normal.classifier)}
    if normal.flows:
        scales["flows"] = asdict(normal.flows)
    return normal.baseline.save() | scales | {"is_local": normal.is_local}
