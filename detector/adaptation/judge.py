"""One sensor's idea of normal, and the verdicts that follow from it. docs/adaptation.md gives the method."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace

import numpy as np

from detector.adaptation.corrections import (
    ACCEPTED_WINDOWS,
    FEWEST_LABELLED,
    Corrections,
    proven_threshold,
    ranking_auc,
)
from detector.adaptation.memory import Memory
from detector.adaptation.novelty import Baseline, fit_baseline, means_of, variety
from detector.adaptation.policies import Evidence, policy_named
from detector.adaptation.thresholds import (
    Scale,
    local_classifier_scale,
    novelty_scale,
    trained_classifier_scale,
)
from detector.networks import NO_CLASSIFIER
from detector.scoring.scorer import Job, Scorer
from detector.scoring.settings import Settings
from detector.scoring.windows import WINDOW

MEMORY_WINDOWS = 256
LEARNING_WINDOWS = 32
"""Until the memory holds this many, any varied window is taken for benign."""
LOW_COVERAGE = 0.9
FEWEST_KINDS = 8
"""A window with fewer kinds of flow than this looks like a flood."""
FEWEST_NOVELTY_FEATURES = 12
"""On a sensor that gives fewer of the trained features, benign changes look as novel as attacks."""
_ADMITTED_UP_TO = 1.1
_FLOOD_SHARE = 0.5
_FURTHEST_MOVE = 0.4
_FURTHEST_NOVELTY_RISE = 0.5
_FURTHEST_ODDS_RISE = 1.0
_ACCEPTED_ODDS_MARGIN = 2.0
_ACCEPTED_SCORE = 0.7


@dataclass(frozen=True)
class Anchor:
    """What all later movement is measured from: the training traffic, or else this sensor's first benign windows."""

    baseline: Baseline
    novelty: Scale
    classifier: Scale
    is_local: bool = False


@dataclass
class Belief:
    """All that a judge has learned."""

    used: np.ndarray
    """The baseline's features that this sensor measures."""
    statistics: np.ndarray
    anchor: Anchor
    current: Anchor
    """The anchor, moved towards the memory."""
    memory: Memory = field(default_factory=Memory.empty)
    admitted: int = 0
    corrections: Corrections = field(default_factory=Corrections)


@dataclass(frozen=True)
class Verdicts:
    odds: np.ndarray
    novelty: np.ndarray
    by_classifier: np.ndarray
    """Relative to the threshold, as is the next: above 1 is flagged."""
    by_novelty: np.ndarray
    by_flow: np.ndarray
    """The classifier's, for each flow of each window: (windows, 1) where they all share the window's."""

    @property
    def flow_scores(self) -> np.ndarray:
        return _together(self.by_flow, self.by_novelty[:, None]).astype(np.float32)

    @property
    def scores(self) -> np.ndarray:
        return _together(self.by_classifier, self.by_novelty).astype(np.float32)


class Judge:
    def __init__(self, scorer: Scorer, settings: Settings, used: np.ndarray) -> None:
        self.scorer, self.settings, self.policy = scorer, settings, policy_named(settings.adapt)
        manifest, reference = scorer.checkpoint.manifest, scorer.checkpoint.reference
        is_only_score = manifest.network == NO_CLASSIFIER
        share = self._share = settings.false_alarm_budget if is_only_score else settings.budget_per_score
        self._scaler, self._baseline_scaler = manifest.scaler, manifest.baseline_scaler
        self._covered = bool(used.mean() >= LOW_COVERAGE)
        self.uses_novelty = settings.novelty and bool(
            is_only_score or self._covered or used.sum() >= FEWEST_NOVELTY_FEATURES
        )
        self.trained = Anchor(
            Baseline(reference.mean, reference.covariance, used),
            novelty_scale(manifest.thresholds.novelty_tail, share),
            trained_classifier_scale(manifest.thresholds, share),
        )
        lenient = replace(self.trained, novelty=self.trained.novelty.raised(_FURTHEST_NOVELTY_RISE))
        self.belief = Belief(used, scorer.trained_statistics, self.trained, lenient)

    @property
    def is_learning(self) -> bool:
        return self.belief.admitted < LEARNING_WINDOWS

    @property
    def classifier_scale(self) -> Scale:
        fixed, labelled = self.settings.threshold, self.belief.corrections.classifier_threshold
        return self.belief.current.classifier.at(labelled if fixed is None else float(np.log(fixed / (1 - fixed))))

    @property
    def novelty_scale(self) -> Scale:
        return self.belief.current.novelty.at(self.belief.corrections.novelty_threshold)

    def verdicts(
        self, flow_odds: np.ndarray, means: np.ndarray, lengths: np.ndarray, scaled: Callable[[np.ndarray], np.ndarray]
    ) -> Verdicts:
        """`scaled` gives the flows of chosen windows. They and the means are by the baseline scaler."""
        odds, novelty = flow_odds.max(axis=1), self.belief.current.baseline.novelty(means, lengths)
        by_flow, by_novelty = self.classifier_scale.relative(flow_odds), self.novelty_scale.relative(novelty)
        raised = np.flatnonzero(_together(by_flow.max(axis=1), by_novelty) > 1)
        if self.is_learning:
            # On a new network everything is novel. Until there is a baseline, only what looks like a flood is.
            excused = raised[self._is_varied(scaled(raised), lengths[raised])]
            by_novelty[excused] = 0
            if self.settings.threshold is None and not self._covered:
                by_flow[excused] = 0
        excused = raised[self._accepted_by(odds[raised], means[raised], lengths[raised]).any(axis=1)]
        by_flow[excused], by_novelty[excused] = (
            each[excused].clip(max=_ACCEPTED_SCORE) for each in (by_flow, by_novelty)
        )
        by_novelty = by_novelty if self.uses_novelty else by_novelty - np.inf
        return Verdicts(odds, novelty, by_flow.max(axis=1), by_novelty, by_flow)

    def distance(self, means: np.ndarray, lengths: np.ndarray) -> float:
        """Of the typical one of these windows from the training traffic. Above 1, no bounded move can reach it."""
        novelty = np.median(self.trained.baseline.novelty(means, lengths))
        return float(np.exp(novelty - self.trained.novelty.threshold - _FURTHEST_NOVELTY_RISE))

    def learn(self, sample: Memory, block_windows: int) -> None:
        """A block has ended: remember those of its sampled windows that pass for benign, and adapt."""
        scores = self._unusualness(*self._read(sample), sample.lengths)
        if self.is_learning:
            admitted = (scores <= 1) | self._is_varied(self._baseline_scaler.scale(sample.values), sample.lengths)
        elif np.mean(scores > _ADMITTED_UP_TO) > _FLOOD_SHARE:
            admitted = np.zeros(len(sample), bool)
        else:
            admitted = scores <= _ADMITTED_UP_TO
        is_founding = self.belief.admitted < MEMORY_WINDOWS
        self.belief.memory = (self.belief.memory + sample[admitted])[-MEMORY_WINDOWS:]
        self.belief.admitted += int(admitted.sum())
        self._adapt(sample, block_windows, refound=is_founding)

    def inherit(self, belief: Belief) -> None:
        """Rebuild statistics and thresholds for this model from the windows kept under another."""
        self.belief.memory, self.belief.admitted = belief.memory, belief.admitted
        self.belief.corrections = Corrections(belief.corrections.accepted)
        self._adapt(Memory.empty(), 0, refound=True)

    def take_verdicts(self, benign: Memory, attacks: Memory) -> None:
        """Flagged windows labelled benign become normal however odd they look; those labelled attacks are forgotten."""
        belief, corrections = self.belief, self.belief.corrections
        benign = benign[~benign.among(corrections.accepted)]
        read = *self._read(benign), benign.lengths
        disputed = (self._unusualness(*read) > 1) & ~self._accepted_by(*read).any(axis=1)
        if disputed.any():
            self._accept((corrections.accepted + benign[disputed])[-ACCEPTED_WINDOWS:])
        if len(corrections.accepted) and len(attacks):  # no window may vouch for a labelled attack
            read = *self._read(attacks), attacks.lengths
            excused = self._accepted_by(*read)[self._unusualness(*read) > 1].sum(axis=0)
            self._accept(corrections.accepted[excused == 0])
        belief.memory = belief.memory[~belief.memory.among(attacks)]

    def recalibrate(self, benign: Memory, attacks: Memory) -> None:
        """From labelled windows that were sampled evenly."""
        current, corrections, share = self.belief.current, self.belief.corrections, self._share
        (odds, means), (attack_odds, attack_means) = self._read(benign), self._read(attacks)
        if min(len(benign), len(attacks)) >= FEWEST_LABELLED:
            corrections.auc = ranking_auc(odds, attack_odds)
        read = odds, means, benign.lengths
        plain = ~self._accepted_by(*read).any(axis=1) | (self._unusualness(*read) <= 1)
        if plain.sum() < FEWEST_LABELLED:
            return
        odds, novelty = odds[plain], current.baseline.novelty(means, benign.lengths)[plain]
        attack_novelty = current.baseline.novelty(attack_means, attacks.lengths)
        missed = self._unusualness(attack_odds, attack_means, attacks.lengths) <= 1
        corrections.classifier_threshold = proven_threshold(
            current.classifier, local_classifier_scale(odds, share), odds, attack_odds[missed], share
        )
        corrections.novelty_threshold = proven_threshold(
            current.novelty, novelty_scale(novelty, share), novelty, attack_novelty[missed], share
        )

    def _adapt(self, sample: Memory, block_windows: int, refound: bool) -> None:
        belief, lengths, share = self.belief, self.belief.memory.lengths, self._share
        inputs = self._scaler.scale(belief.memory.values)
        evidence = Evidence(belief.statistics, self._scaler.scale(sample.values), block_windows, inputs)
        belief.statistics = self.policy.update(self.scorer, evidence)
        self._accept(belief.corrections.accepted)
        if len(inputs) < LEARNING_WINDOWS:
            return
        memory = inputs if self._scaler == self._baseline_scaler else self._baseline_scaler.scale(belief.memory.values)
        odds, means = self._odds(inputs), means_of(memory)
        if refound:
            is_local = self.distance(means, lengths) > 1 or belief.anchor.is_local or not self._covered
            belief.anchor = self._local_anchor(memory, odds) if is_local else self.trained
        anchor = belief.anchor
        baseline = anchor.baseline.towards(means.mean(axis=0), anchor.novelty.threshold + np.log(_FURTHEST_MOVE))
        recent = novelty_scale(baseline.novelty(means, lengths), share)
        belief.current = replace(
            anchor,
            baseline=baseline,
            novelty=anchor.novelty.following(recent, _FURTHEST_NOVELTY_RISE),
            classifier=anchor.classifier.following(local_classifier_scale(odds, share), _FURTHEST_ODDS_RISE),
        )

    def _local_anchor(self, memory: np.ndarray, odds: np.ndarray) -> Anchor:
        share = self._share
        baseline, novelty = fit_baseline(memory, self.belief.memory.lengths, self.belief.used)
        classifier = local_classifier_scale(odds, share)
        if self._covered:
            classifier = classifier.at(max(classifier.threshold, self.trained.classifier.threshold))
        return Anchor(baseline, novelty_scale(novelty, share), classifier, is_local=True)

    def _read(self, windows: Memory) -> tuple[np.ndarray, np.ndarray]:
        """Their log-odds and their means."""
        return self._odds(self._scaler.scale(windows.values)), means_of(self._baseline_scaler.scale(windows.values))

    def _odds(self, inputs: np.ndarray) -> np.ndarray:
        if not len(inputs):
            return np.zeros(0, np.float32)
        flows = inputs.reshape(-1, inputs.shape[2])
        [[odds]] = self.scorer.score([Job(flows, np.arange(len(flows)).reshape(-1, WINDOW), [self.belief.statistics])])
        return odds.max(axis=1)

    def _unusualness(self, odds: np.ndarray, means: np.ndarray, lengths: np.ndarray) -> np.ndarray:
        """By both scores and the adaptive thresholds, whatever the user chose to alert on."""
        current = self.belief.current
        by_novelty = current.novelty.relative(current.baseline.novelty(means, lengths))
        return _together(current.classifier.relative(odds), by_novelty)

    def _accept(self, windows: Memory) -> None:
        corrections = self.belief.corrections
        corrections.accepted = windows
        corrections.accepted_odds, corrections.accepted_means = self._read(windows)

    def _accepted_by(self, odds: np.ndarray, means: np.ndarray, lengths: np.ndarray) -> np.ndarray:
        """(windows, accepted windows): which resembles which."""
        current, corrections = self.belief.current, self.belief.corrections
        if not len(corrections.accepted):
            return np.zeros((len(odds), 0), bool)
        is_near = current.baseline.novelty_beside(means, lengths, corrections.accepted_means) < current.novelty.high
        highest = np.maximum(corrections.accepted_odds + _ACCEPTED_ODDS_MARGIN, current.classifier.threshold)
        return is_near & (odds[:, None] <= highest)

    def _is_varied(self, scaled: np.ndarray, lengths: np.ndarray) -> np.ndarray:
        fewest = FEWEST_KINDS if self._covered else FEWEST_KINDS / 2
        return variety(scaled, self.belief.used) >= fewest * lengths / WINDOW


def _together(by_classifier: np.ndarray, by_novelty: np.ndarray) -> np.ndarray:
    """Either score past its threshold flags a window, and so do both when each comes close."""
    larger, smaller = np.maximum(by_classifier, by_novelty), np.minimum(by_classifier, by_novelty)
    return np.where(smaller > 0, np.hypot(larger, smaller), larger)
