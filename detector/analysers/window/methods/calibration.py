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
from detector.inference.answers import odds_of_known_attack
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
        flows = flow_scale(tail, setup.settings.false_alarm_budget) if tail else None
        sure_odds = TUNING.sure_odds if manifest.families else np.inf
        self.trained = Normal(*self._fitter.trained, classifier, flows=flows, sure_odds=sure_odds)
        self.anchor = self.trained
        # Until there is a memory to follow, the threshold is as lenient as it could become.
        self.normal = replace(self.trained, novelty=self.trained.novelty.raised(TUNING.furthest_novelty_rise))

    def classifier_scale(self, benign_odds: np.ndarray) -> Scale:
        is_of_shares = self._setup.scorer.checkpoint.manifest.thresholds.flow_tail is not None
        narrowest = TUNING.narrowest_share_odds if is_of_shares else TUNING.narrowest_odds
        scale = local_classifier_scale(benign_odds, self.budget, narrowest)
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
        local = Normal(*self._fitter.local(benign, self.is_covered), classifier, is_local=True)
        return self._with_flows(local, observed, memory.has_changed)

    def _with_flows(self, local: Normal, benign: Observed, has_changed: bool) -> Normal:
        """On a stranger's network, usual flows may resemble a known attack. After a change of meter, they do not."""
        trained = self.trained
        odds = benign.odds_of_flows
        known = odds_of_known_attack(benign.answer)
        if not trained.flows or odds is None or known is None:
            return local
        own = flow_scale(fit_tail(odds.ravel()), self._setup.settings.false_alarm_budget)
        if has_changed and self.is_covered:  # it was trained under other meters, so its odds keep their meaning
            flows = trained.flows.following(own, TUNING.furthest_odds_rise)
            return replace(local, classifier=trained.classifier, flows=flows, sure_odds=trained.sure_odds)
        sure_odds = max(trained.sure_odds, float(known.max()) + TUNING.accepted_odds_margin)
        return replace(local, flows=trained.flows.following(own, np.inf), sure_odds=sure_odds)

    def _loaded(self, stored: Plain) -> Normal:
        scales = Scale(**stored["novelty"]), Scale(**stored["classifier"])
        flows = Scale(**stored["flows"]) if stored.get("flows") else None
        return Normal(self._fitter.load(stored), *scales, stored["is_local"], flows, stored.get("sure_odds", np.inf))


def _stored(normal: Normal) -> Plain:
    scales = {"novelty": asdict(normal.novelty), "classifier": asdict(normal.classifier)}
    of_flows = {"flows": asdict(normal.flows), "sure_odds": normal.sure_odds} if normal.flows else {}
    return normal.baseline.save() | scales | of_flows | {"is_local": normal.is_local}
