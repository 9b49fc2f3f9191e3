"""What one sensor learns without labels, and the scores that follow from it. docs/adaptation.md gives the method."""

from collections.abc import Callable

import numpy as np

from detector.analysers.window.batch import WindowBatch
from detector.analysers.window.following.services import ServiceMix
from detector.analysers.window.memory import Memory
from detector.analysers.window.methods.benign_memory import BenignMemory
from detector.analysers.window.methods.calibration import Calibration
from detector.analysers.window.methods.gaussian import variety
from detector.analysers.window.methods.interface import Setup
from detector.analysers.window.methods.normal import Normal, Observed
from detector.analysers.window.methods.normalisation import Normalisation
from detector.analysers.window.methods.parts import Baseline, Threshold
from detector.analysers.window.methods.scores import WindowScores
from detector.analysers.window.methods.unfamiliarity import distance_from_training
from detector.analysers.window.policies.registry import policy_named
from detector.inference.answers import odds_of_known_attack
from detector.inference.scorer import KnownAttacks
from detector.networks import NO_CLASSIFIER
from detector.state.sections import Plain
from detector.tuning import TUNING
from detector.windows.table import WINDOW


class SensorModel:
    """Decides which windows pass for benign. Its BatchNorm statistics, baseline and thresholds follow those."""

    def __init__(
        self, setup: Setup, baseline: type[Baseline] | None = None, threshold: type[Threshold] | None = None
    ) -> None:
        self.setup = setup
        self.memory = BenignMemory()
        self.normalisation = Normalisation(setup.scorer, policy_named(setup.settings.adapt))
        self.calibration = Calibration(setup, self._observe, baseline, threshold)
        self.has_classifier = setup.scorer.checkpoint.manifest.network != NO_CLASSIFIER
        has_enough_features = self.calibration.is_covered or bool(setup.used.sum() >= TUNING.fewest_novelty_features)
        self.uses_novelty = setup.settings.novelty and (has_enough_features or not self.has_classifier)

    @property
    def normal(self) -> Normal:
        return self.calibration.normal

    def read(self, windows: Memory) -> Observed:
        return self._observe(self.setup.batch_of(windows))

    def score(self, observed: Observed, normal: Normal) -> WindowScores:
        """`normal` is the model's own, or that with corrections."""
        fixed = self.setup.settings.threshold
        classifier = normal.classifier if fixed is None else normal.classifier.at(float(np.log(fixed / (1 - fixed))))
        novelty = normal.novelty_of(observed)
        scale = normal.novelty.widened(TUNING.backstop_novelty) if normal.flows else normal.novelty
        by_novelty = scale.relative(novelty) if self.uses_novelty else np.full_like(novelty, -np.inf)
        odds = normal.odds_of(observed)
        by_flow = classifier.relative(odds)
        of_flows = normal.relative_flows(observed)
        return WindowScores(odds.max(axis=1), novelty, classifier, scale, by_flow, by_novelty, of_flows=of_flows)

    def score_bare(self, observed: Observed) -> WindowScores:
        """By the classifier alone, at its trained threshold."""
        trained = self.calibration.trained
        classifier = trained.classifier.at(self.setup.scorer.checkpoint.manifest.thresholds.classifier)
        unused = np.full(len(observed.windows), -np.inf, np.float32)
        odds = trained.odds_of(observed)
        by_flow = classifier.relative(odds)
        of_flows = trained.relative_flows(observed)
        return WindowScores(odds.max(axis=1), unused, classifier, trained.novelty, by_flow, unused, of_flows=of_flows)

    def known_attacks(self, windows: WindowBatch) -> KnownAttacks | None:
        return self.setup.scorer.known_attacks(self._scaled(windows), self.normalisation.statistics)

    def hold_known_attack(self, windows: WindowBatch) -> np.ndarray:
        """Such windows are never tolerated, learned or taken as evidence of a benign change."""
        is_stranger = self.memory.is_learning and not self.memory.has_changed  # its flows may resemble anything
        if is_stranger or not (known := self.known_attacks(windows)):
            return np.zeros(len(windows), bool)
        is_likely = known.odds > self.normal.sure_odds - TUNING.accepted_odds_margin
        return is_likely.mean(axis=1) >= TUNING.known_attack_share

    def tolerate_while_learning(self, scores: WindowScores, observed: Observed) -> None:
        """On a new network everything is novel. Until there is a baseline, only what looks like a flood is."""
        flagged = np.flatnonzero(scores.final > 1)
        tolerated = flagged[self._is_varied(observed.windows[flagged])]
        scores.by_novelty[tolerated] = scores.by_novelty[tolerated].clip(max=0)
        if self.setup.settings.threshold is None and not self.calibration.is_covered:
            scores.by_flow[tolerated] = 0
            scores.cap_classifier(tolerated, 0)
        elif self.setup.settings.threshold is None and (known := odds_of_known_attack(observed.answer)) is not None:
            # It has no statistics of this sensor yet. The trained ones can name an attack amid traffic like their own.
            is_familiar = self.calibration.trained.novelty.relative(scores.novelty) <= 1
            is_named = is_familiar & (known > self.normal.sure_odds)
            scores.cap_classifier(tolerated[~is_named[tolerated]], 0)

    def tolerate_on_probation(
        self, scores: WindowScores, windows: WindowBatch, has_usual_mix: Callable[[np.ndarray], np.ndarray]
    ) -> None:
        """The new baseline is still too narrow. A window with the usual mix of services gets the benefit of that."""
        flagged = np.flatnonzero((scores.final > 1) & (scores.final <= self._probation_score))
        tolerated = flagged[has_usual_mix(flagged) & ~self.hold_known_attack(windows[flagged])]
        scores.by_novelty[tolerated] = scores.by_novelty[tolerated].clip(max=TUNING.tolerated_score)
        if self.setup.settings.threshold is None and not self._has_relearned:
            scores.cap_classifier(tolerated, TUNING.tolerated_score)

    def learn(self, sample: Memory, block_windows: int, is_vouched_for: np.ndarray | None = None) -> None:
        """A block has ended: remember those of its sampled windows that pass for benign, and adapt."""
        memory = self.memory
        was_warming_up = memory.is_warming_up
        is_suspect = self._suspects_among(sample)
        is_known_attack = self.hold_known_attack(self.setup.batch_of(sample))
        memory.admit(sample[self._passes_for_benign(sample, is_suspect, is_vouched_for) & ~is_known_attack])
        if was_warming_up:
            self._move_anchor()
        # So few windows may be half an attack's first ones, and statistics from them would hide the rest.
        is_doubtful = len(memory.warm_up) < TUNING.fewest_warm_up_windows and is_suspect.any()
        if is_doubtful and self.normalisation.policy.needs_clean_memory:
            self.normalisation.reset()
        else:
            self.normalisation.update(sample, block_windows, memory.recent)
        self.calibration.update(memory, may_move_anchor=was_warming_up)

    def refit(self, memory: BenignMemory) -> None:
        """Rebuild statistics and thresholds from windows that were kept under another model or state."""
        self.memory = memory
        self._move_anchor()
        self.normalisation.update(Memory.empty(), 0, memory.recent)
        self.calibration.update(memory, may_move_anchor=True)

    def begin_probation(self) -> None:
        """Until the new warm-up has enough windows, those that are not tolerated are scored against the old normal."""
        self.memory = BenignMemory(has_changed=True)

    def resume(self, warm_up: Memory, has_changed: bool) -> None:
        """An earlier state of the sensor has come back."""
        self.calibration.anchor = self.calibration.trained
        admitted = TUNING.memory_windows if has_changed else len(warm_up)
        self.refit(BenignMemory(warm_up, warm_up, admitted, has_changed))

    def save_fitted(self) -> Plain:
        """What holds for this model alone."""
        return self.normalisation.save() | self.calibration.save()

    def load_fitted(self, stored: Plain) -> None:
        self.normalisation.load(stored)
        self.calibration.load(stored)

    @property
    def _probation_score(self) -> float:
        return np.inf if self.memory.is_learning else TUNING.probation_score

    @property
    def _has_relearned(self) -> bool:
        """A network that was trained to adapt can be believed as soon as it has the new statistics."""
        has_new_statistics = not np.array_equal(self.normalisation.anchor, self.setup.scorer.trained_statistics)
        return has_new_statistics and not self.memory.is_learning

    def _observe(self, windows: WindowBatch) -> Observed:
        return Observed(windows, self.setup.scorer.answer_for(self._scaled(windows), self.normalisation.statistics))

    def _scaled(self, windows: WindowBatch) -> np.ndarray:
        return windows.flows_by(self.setup.scorer.checkpoint.manifest.scaler)[windows.members]

    def _move_anchor(self) -> None:
        memory = self.memory
        is_local = len(memory.recent) > 0 and self.calibration.needs_local_anchor(memory)
        self.normalisation.move_anchor(memory.warm_up if is_local else Memory.empty())

    def _passes_for_benign(
        self, sample: Memory, is_suspect: np.ndarray, is_vouched_for: np.ndarray | None
    ) -> np.ndarray:
        observed = self.read(sample)
        scores = self.normal.unusualness(observed)
        if self.memory.is_on_probation and is_vouched_for is not None:
            is_intruded = self._has_relearned & (observed.odds > self.normal.classifier.threshold)
            return is_vouched_for & (scores <= self._probation_score) & ~is_intruded
        if self.memory.is_learning:
            return ((scores <= 1) | self._is_varied(observed.windows)) & ~is_suspect
        is_ordinary = (scores <= TUNING.admitted_score) & ~is_suspect
        is_flood = np.mean(~is_ordinary) > TUNING.flood_share
        return is_ordinary & ~is_flood

    def _suspects_among(self, sample: Memory) -> np.ndarray:
        """Windows that a trusted classifier flags, and that also crowd a service as the warm-up never did."""
        if not (len(sample) and self._trusts_classifier()):
            return np.zeros(len(sample), bool)
        is_flagged = self._frozen_flags(self.setup.batch_of(sample))
        return is_flagged & ~ServiceMix.fit(self.memory.warm_up).is_usual(sample.ports())

    def _trusts_classifier(self) -> bool:
        """An unfamiliar network is being learned, and the classifier has shown no false alarms there to unlearn."""
        memory = self.memory
        has_evidence = len(memory.warm_up) >= TUNING.fewest_labelled and memory.is_warming_up
        if not (has_evidence and self.calibration.is_covered and self.has_classifier) or memory.has_changed:
            return False
        warm_up = self.setup.batch_of(memory.warm_up)
        false_alarm_rate = self._frozen_flags(warm_up).mean()
        return distance_from_training(self.setup, warm_up) > 1 and bool(false_alarm_rate < TUNING.trusted_false_alarms)

    def _frozen_flags(self, windows: WindowBatch) -> np.ndarray:
        odds = self.setup.scorer.window_odds(self._scaled(windows), self.setup.scorer.trained_statistics)
        return odds > self.calibration.trained.classifier.threshold

    def _is_varied(self, windows: WindowBatch) -> np.ndarray:
        fewest = TUNING.fewest_kinds if self.calibration.is_covered else TUNING.fewest_kinds / 2
        return variety(windows.scaled, self.setup.used) >= fewest * windows.lengths / WINDOW
