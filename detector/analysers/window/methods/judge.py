"""What one sensor learns without labels, and the scores that follow from it. docs/adaptation.md gives the method."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from detector.analysers.window.following.services import ServiceMix
from detector.analysers.window.memory import Memory
from detector.analysers.window.methods.normal import Normal, Reading
from detector.analysers.window.methods.novelty import Baseline, fit_baseline, means_of, variety
from detector.analysers.window.methods.scores import WindowScores
from detector.analysers.window.methods.thresholds import local_classifier_scale, novelty_scale, trained_classifier_scale
from detector.analysers.window.policies.interface import Evidence, StatefulPolicy
from detector.analysers.window.policies.registry import Anchored, policy_named, warning_if_trained
from detector.flows.vocabulary import columns_of
from detector.inference.scorer import Scorer
from detector.networks import NO_CLASSIFIER
from detector.settings import Settings
from detector.state.sections import Plain
from detector.tuning import TUNING
from detector.windows.table import WINDOW


class Judge:
    """Normal follows the memory of presumed-benign windows, but only a bounded distance from an anchor."""

    def __init__(self, scorer: Scorer, settings: Settings, measured: np.ndarray) -> None:
        """`measured` says which of all features the sensor gives."""
        manifest = scorer.checkpoint.manifest
        reference = scorer.checkpoint.reference
        self.scorer = scorer
        self.settings = settings
        self.policy = policy_named(settings.adapt)
        self.has_classifier = manifest.network != NO_CLASSIFIER
        self.budget = settings.budget_per_score if self.has_classifier else settings.false_alarm_budget
        self._scaler = manifest.scaler
        self._baseline_scaler = manifest.baseline_scaler

        self.used = measured[columns_of(manifest.baseline_scaler.features)]
        self._is_covered = bool(self.used.mean() >= TUNING.low_coverage)
        has_enough_features = self._is_covered or bool(self.used.sum() >= TUNING.fewest_novelty_features)
        self.uses_novelty = settings.novelty and (has_enough_features or not self.has_classifier)
        self.trained = Normal(
            Baseline(reference.mean, reference.covariance, self.used),
            novelty_scale(manifest.thresholds.novelty_tail, self.budget),
            trained_classifier_scale(manifest.thresholds, self.budget),
        )

        self.statistics = scorer.trained_statistics
        self.policy_state: Plain | None = None
        self.anchor = self.trained
        # Until there is a memory to follow, the threshold is as lenient as it could become.
        self.normal = replace(self.trained, novelty=self.trained.novelty.raised(TUNING.furthest_novelty_rise))
        self.memory = Memory.empty()
        self.founders = Memory.empty()
        """The sensor's first presumed-benign windows. A local anchor is made from these, under any model."""
        self.admitted = 0
        self.has_changed = False
        """The founders are those since a change in mid-stream."""

    @property
    def is_on_probation(self) -> bool:
        return self.has_changed and self.admitted < TUNING.memory_windows

    @property
    def is_learning(self) -> bool:
        return self.admitted < TUNING.learning_windows

    def read(self, windows: Memory) -> Reading:
        scaled = self._scaler.scale(windows.values)
        odds = self.scorer.window_odds(scaled, self.statistics)
        if self._scaler != self._baseline_scaler:
            scaled = self._baseline_scaler.scale(windows.values)
        return Reading(odds[:, None], means_of(scaled), windows.lengths)

    def score(self, windows: Reading, normal: Normal) -> WindowScores:
        """`normal` is the judge's own, or that with corrections."""
        fixed = self.settings.threshold
        classifier = normal.classifier if fixed is None else normal.classifier.at(float(np.log(fixed / (1 - fixed))))
        novelty = normal.novelty_of(windows)
        by_novelty = normal.novelty.relative(novelty) if self.uses_novelty else np.full_like(novelty, -np.inf)
        by_flow = classifier.relative(windows.flow_odds)
        return WindowScores(windows.odds, novelty, classifier, normal.novelty, by_flow, by_novelty)

    def score_bare(self, windows: Reading) -> WindowScores:
        """By the classifier alone, at its trained threshold."""
        classifier = self.trained.classifier.at(self.scorer.checkpoint.manifest.thresholds.classifier)
        unused = np.full(len(windows.lengths), -np.inf, np.float32)
        by_flow = classifier.relative(windows.flow_odds)
        return WindowScores(windows.odds, unused, classifier, self.trained.novelty, by_flow, unused)

    def excuse_while_learning(
        self, scores: WindowScores, flows_of: Callable[[np.ndarray], np.ndarray], lengths: np.ndarray
    ) -> None:
        """On a new network everything is novel. Until there is a baseline, only what looks like a flood is."""
        flagged = np.flatnonzero(scores.final > 1)
        excused = flagged[self._is_varied(flows_of(flagged), lengths[flagged])]
        scores.by_novelty[excused] = scores.by_novelty[excused].clip(max=0)
        if self.settings.threshold is None and not self._is_covered:
            scores.by_flow[excused] = 0

    def excuse_on_probation(self, scores: WindowScores, has_usual_mix: Callable[[np.ndarray], np.ndarray]) -> None:
        """The new baseline is still too narrow. A window with the usual mix of services gets the benefit of that."""
        flagged = np.flatnonzero((scores.final > 1) & (scores.final <= self._probation_score))
        excused = flagged[has_usual_mix(flagged)]
        scores.by_novelty[excused] = scores.by_novelty[excused].clip(max=TUNING.excused_score)
        if self.settings.threshold is None:
            scores.by_flow[excused] = scores.by_flow[excused].clip(max=TUNING.excused_score)

    def distance(self, windows: Memory) -> float:
        """Of the typical one of these windows from the training traffic. Above 1, no bounded move can reach it."""
        means = means_of(self._baseline_scaler.scale(windows.values))
        novelty = np.median(self.trained.baseline.novelty(means, windows.lengths))
        return float(np.exp(novelty - self.trained.novelty.threshold - TUNING.furthest_novelty_rise))

    def learn(self, sample: Memory, block_windows: int, is_vouched_for: np.ndarray | None = None) -> None:
        """A block has ended: remember those of its sampled windows that pass for benign, and adapt."""
        is_suspect = self._suspects_among(sample)
        admitted = sample[self._passes_for_benign(sample, is_suspect, is_vouched_for)]
        is_founding = self.admitted < TUNING.memory_windows
        self.memory = (self.memory + admitted)[-TUNING.memory_windows :]
        self.admitted += len(admitted)
        if is_founding:
            self.founders = self.memory
        # So few founders may be half an attack's first windows, and statistics from them would hide the rest.
        is_wary = isinstance(self.policy, Anchored) and len(self.founders) < TUNING.fewest_founders and is_suspect.any()
        if is_wary:
            self.statistics = self.scorer.trained_statistics
        else:
            self._update_statistics(sample, block_windows)
        self._update_normal(refound=is_founding)

    def normalise_by(self, own_block: np.ndarray) -> None:
        """For a policy that needs its own block: these raw windows are the next to be scored."""
        scaled = self._scaler.scale(own_block)
        with warning_if_trained(self.scorer, self.policy):
            if not isinstance(self.policy, StatefulPolicy):
                self.statistics = self.policy.of_own_block(self.scorer, scaled)
            elif len(scaled) > 1 and self.statistics.size:  # else there is no variance, or no BatchNorm layer
                if self.policy_state is None:
                    self.policy_state = self.policy.start(self.scorer)
                self.statistics = self.policy.step(self.scorer, self.policy_state, scaled)

    def inherit(self, memory: Memory, founders: Memory, admitted: int) -> None:
        """Rebuild statistics and thresholds for this model from the windows kept under another."""
        self.memory = memory
        self.founders = founders
        self.admitted = admitted
        self._update_statistics(Memory.empty(), 0)
        self._update_normal(refound=True)

    def begin_probation(self) -> None:
        """Until there are enough new founders, windows that are not excused are scored against the old normal."""
        self.memory = self.founders = Memory.empty()
        self.admitted = 0
        self.has_changed = True

    def resume(self, founders: Memory, has_changed: bool) -> None:
        """An earlier state of the sensor has come back."""
        self.has_changed = has_changed
        self.anchor = self.trained
        self.inherit(founders, founders, TUNING.memory_windows if has_changed else len(founders))

    def forget(self, windows: Memory) -> None:
        self.memory = self.memory[~self.memory.among(windows)]
        self.founders = self.founders[~self.founders.among(windows)]

    def save_fitted(self) -> Plain:
        """What holds for this model alone."""
        return {
            "statistics": self.statistics,
            "policy_state": self.policy_state,
            "anchor": self.anchor.save(),
            "normal": self.normal.save(),
        }

    def load_fitted(self, stored: Plain) -> None:
        self.statistics = stored["statistics"]
        self.policy_state = stored["policy_state"]
        self.anchor = Normal.load(stored["anchor"])
        self.normal = Normal.load(stored["normal"])

    @property
    def _probation_score(self) -> float:
        return np.inf if self.is_learning else TUNING.probation_score

    def _passes_for_benign(
        self, sample: Memory, is_suspect: np.ndarray, is_vouched_for: np.ndarray | None
    ) -> np.ndarray:
        scores = self.normal.unusualness(self.read(sample))
        if self.is_on_probation and is_vouched_for is not None:
            return is_vouched_for & (scores <= self._probation_score)
        if self.is_learning:
            is_varied = self._is_varied(self._baseline_scaler.scale(sample.values), sample.lengths)
            return ((scores <= 1) | is_varied) & ~is_suspect
        is_ordinary = (scores <= TUNING.admitted_score) & ~is_suspect
        is_flood = np.mean(~is_ordinary) > TUNING.flood_share
        return is_ordinary & ~is_flood

    def _suspects_among(self, sample: Memory) -> np.ndarray:
        """Windows that a trusted classifier flags, and that also crowd a service as the founders never did."""
        if not (len(sample) and self._trusts_classifier()):
            return np.zeros(len(sample), bool)
        return self._frozen_flags(sample) & ~ServiceMix.fit(self.founders).is_usual(sample.ports())

    def _trusts_classifier(self) -> bool:
        """An unfamiliar network is being learned, and the classifier has shown no false alarms there to unlearn."""
        is_founding = TUNING.fewest_labelled <= len(self.founders) and self.admitted < TUNING.memory_windows
        if not (is_founding and self._is_covered and self.has_classifier) or self.has_changed:
            return False
        false_alarm_rate = self._frozen_flags(self.founders).mean()
        return self.distance(self.founders) > 1 and bool(false_alarm_rate < TUNING.trusted_false_alarms)

    def _frozen_flags(self, windows: Memory) -> np.ndarray:
        odds = self.scorer.window_odds(self._scaler.scale(windows.values), self.scorer.trained_statistics)
        return odds > self.trained.classifier.threshold

    def _update_statistics(self, sample: Memory, block_windows: int) -> None:
        presumed_benign = self._scaler.scale(self.memory.values)
        evidence = Evidence(self.statistics, self._scaler.scale(sample.values), block_windows, presumed_benign)
        with warning_if_trained(self.scorer, self.policy):
            self.statistics = self.policy.update(self.scorer, evidence)

    def _update_normal(self, refound: bool) -> None:
        if len(self.memory) < TUNING.learning_windows:
            return
        if refound:
            is_local = (
                self.has_changed or self.anchor.is_local or not self._is_covered or self.distance(self.memory) > 1
            )
            self.anchor = self._local_anchor() if is_local else self.trained
        self.normal = self._following(self.read(self.memory))

    def _following(self, recent: Reading) -> Normal:
        """The anchor, moved towards these windows as far as the bounds allow."""
        anchor = self.anchor
        reach = anchor.novelty.threshold + np.log(TUNING.furthest_move)
        baseline = anchor.baseline.towards(recent.means.mean(axis=0), reach)
        novelty = novelty_scale(baseline.novelty(recent.means, recent.lengths), self.budget)
        classifier = local_classifier_scale(recent.odds, self.budget)
        return replace(
            anchor,
            baseline=baseline,
            novelty=anchor.novelty.following(novelty, TUNING.furthest_novelty_rise),
            classifier=anchor.classifier.following(classifier, TUNING.furthest_odds_rise),
        )

    def _local_anchor(self) -> Normal:
        founders = self.founders if len(self.founders) >= TUNING.learning_windows else self.memory
        baseline, novelty = fit_baseline(self._baseline_scaler.scale(founders.values), founders.lengths, self.used)
        classifier = local_classifier_scale(self.read(founders).odds, self.budget)
        if not self._is_covered:
            return Normal(baseline, novelty_scale(novelty, self.budget), classifier, is_local=True)
        # A few hundred windows give a poor covariance and a worse threshold, so both lean on the trained ones.
        share = TUNING.new_covariance_share
        covariance = share * baseline.covariance + (1 - share) * self.trained.baseline.covariance
        return Normal(
            replace(baseline, covariance=covariance),
            self.trained.novelty.raised(TUNING.new_novelty_rise),
            classifier.at(max(classifier.threshold, self.trained.classifier.threshold)),
            is_local=True,
        )

    def _is_varied(self, scaled: np.ndarray, lengths: np.ndarray) -> np.ndarray:
        fewest = TUNING.fewest_kinds if self._is_covered else TUNING.fewest_kinds / 2
        return variety(scaled, self.used) >= fewest * lengths / WINDOW
