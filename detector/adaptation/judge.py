"""One sensor's idea of normal, and the verdicts that follow from it. docs/adaptation.md gives the method."""

from dataclasses import dataclass, field, replace

import numpy as np

from detector.adaptation.memory import Memory
from detector.adaptation.novelty import CLIP, Baseline, fit_baseline, variety
from detector.adaptation.policies import Evidence, policy_named
from detector.adaptation.thresholds import (
    Scale,
    fit_tail,
    local_classifier_scale,
    novelty_scale,
    trained_classifier_scale,
)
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
_FEWEST_LABELLED = 16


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
    """The model's features that this sensor measures."""
    statistics: np.ndarray
    anchor: Anchor
    current: Anchor
    """The anchor, moved towards the memory."""
    memory: Memory = field(default_factory=Memory.empty)
    admitted: int = 0
    labelled_threshold: float | None = None
    labelled_auc: float | None = None


@dataclass(frozen=True)
class Verdicts:
    odds: np.ndarray
    novelty: np.ndarray
    by_classifier: np.ndarray
    """Relative to the threshold, as is the next: above 1 is flagged."""
    by_novelty: np.ndarray

    @property
    def scores(self) -> np.ndarray:
        return _together(self.by_classifier, self.by_novelty).astype(np.float32)


class Judge:
    def __init__(self, scorer: Scorer, settings: Settings, used: np.ndarray) -> None:
        self.scorer, self.settings, self.policy = scorer, settings, policy_named(settings.adapt)
        manifest, reference = scorer.checkpoint.manifest, scorer.checkpoint.reference
        thresholds, share = manifest.thresholds, settings.budget_per_score
        self._scaler, self._covered = manifest.scaler, used.sum() >= LOW_COVERAGE * len(manifest.measured)
        self.uses_novelty = bool(settings.novelty and (self._covered or used.sum() >= FEWEST_NOVELTY_FEATURES))
        self.trained = Anchor(
            Baseline(reference.mean, reference.covariance, used),
            novelty_scale(thresholds.novelty_tail, share),
            trained_classifier_scale(thresholds, share),
        )
        lenient = replace(self.trained, novelty=self.trained.novelty.raised(_FURTHEST_NOVELTY_RISE))
        self.belief = Belief(used, scorer.trained_statistics, self.trained, lenient)

    @property
    def is_learning(self) -> bool:
        return self.belief.admitted < LEARNING_WINDOWS

    @property
    def classifier_scale(self) -> Scale:
        scale, fixed, labelled = self.belief.current.classifier, self.settings.threshold, self.belief.labelled_threshold
        if fixed is not None:
            return scale.at(float(np.log(fixed / (1 - fixed))))
        return scale if labelled is None else scale.at(labelled)

    def verdicts(self, odds: np.ndarray, means: np.ndarray, lengths: np.ndarray, job: Job) -> Verdicts:
        current = self.belief.current
        novelty = current.baseline.novelty(means, lengths)
        by_classifier, by_novelty = self.classifier_scale.relative(odds), current.novelty.relative(novelty)
        if self.is_learning:
            # On a new network everything is novel. Until there is a baseline, only what looks like a flood is.
            raised = np.flatnonzero(_together(by_classifier, by_novelty) > 1)
            excused = raised[self._is_varied(job.scaled[job.members[raised]], lengths[raised])]
            by_novelty[excused] = 0
            if self.settings.threshold is None and not self._covered:
                by_classifier[excused] = 0
        return Verdicts(odds, novelty, by_classifier, by_novelty if self.uses_novelty else by_novelty - np.inf)

    def distance(self, means: np.ndarray, lengths: np.ndarray) -> float:
        """Of the typical one of these windows from the training traffic. Above 1, no bounded move can reach it."""
        novelty = np.median(self.trained.baseline.novelty(means, lengths))
        return float(np.exp(novelty - self.trained.novelty.threshold - _FURTHEST_NOVELTY_RISE))

    def learn(self, sample: Memory, block_windows: int) -> None:
        """A block has ended: remember those of its sampled windows that pass for benign, and adapt."""
        scaled = self._scaler.scale(sample.values)
        scores = self._unusualness(scaled, sample.lengths)
        if self.is_learning:
            admitted = (scores <= 1) | self._is_varied(scaled, sample.lengths)
        elif np.mean(scores > _ADMITTED_UP_TO) > _FLOOD_SHARE:
            admitted = np.zeros(len(sample), bool)
        else:
            admitted = scores <= _ADMITTED_UP_TO
        is_founding = self.belief.admitted < MEMORY_WINDOWS
        self._remember(sample[admitted])
        self._adapt(scaled, block_windows, refound=is_founding)

    def inherit(self, belief: Belief) -> None:
        """Rebuild statistics and thresholds for this model from the memory kept under another."""
        self.belief.memory, self.belief.admitted = belief.memory, belief.admitted
        self._adapt(self._scaler.scale(belief.memory.values[:0]), 0, refound=True)

    def take_labels(self, benign: Memory, attacks: Memory) -> None:
        """Windows labelled benign become normal however odd they look; those labelled attacks are forgotten."""
        belief, scaled = self.belief, self._scaler.scale(benign.values)
        disputed = benign[(self._unusualness(scaled, benign.lengths) > 1) & ~benign.among(belief.memory)]
        mistaken = belief.memory.among(attacks)
        if len(disputed) or mistaken.any():
            belief.memory = belief.memory[~mistaken]
            self._remember(disputed[-MEMORY_WINDOWS // 2 :])
            self._adapt(scaled[:0], 0, refound=True, vouched=len(disputed) > 0)
        benign_odds, attack_odds = self._odds(scaled), self._odds(self._scaler.scale(attacks.values))
        if len(benign) >= _FEWEST_LABELLED:
            belief.labelled_threshold = fit_tail(benign_odds).exceeded_by(self.settings.budget_per_score)
        elif len(benign):
            belief.labelled_threshold = max(belief.current.classifier.threshold, float(benign_odds.max()) + 0.1)
        if min(len(benign), len(attacks)) >= _FEWEST_LABELLED:
            belief.labelled_auc = float((np.sign(attack_odds[:, None] - benign_odds).mean() + 1) / 2)

    def _remember(self, windows: Memory) -> None:
        self.belief.memory = (self.belief.memory + windows)[-MEMORY_WINDOWS:]
        self.belief.admitted += len(windows)

    def _adapt(self, sample: np.ndarray, block_windows: int, refound: bool, vouched: bool = False) -> None:
        belief, lengths = self.belief, self.belief.memory.lengths
        memory = self._scaler.scale(belief.memory.values)
        belief.statistics = self.policy.update(self.scorer, Evidence(belief.statistics, sample, block_windows, memory))
        if len(memory) < LEARNING_WINDOWS:
            return
        odds, means = self._odds(memory), _means(memory)
        if refound:
            strange = self.distance(means, lengths) > 1
            is_local = strange or vouched or belief.anchor.is_local or not self._covered
            belief.anchor = self._local_anchor(memory, odds) if is_local else self.trained
        anchor, share = belief.anchor, self.settings.budget_per_score
        baseline = anchor.baseline.towards(means.mean(axis=0), anchor.novelty.threshold + np.log(_FURTHEST_MOVE))
        belief.current = replace(
            anchor,
            baseline=baseline,
            novelty=anchor.novelty.following(
                novelty_scale(baseline.novelty(means, lengths), share), _FURTHEST_NOVELTY_RISE
            ),
            classifier=anchor.classifier.following(local_classifier_scale(odds, share), _FURTHEST_ODDS_RISE),
        )

    def _local_anchor(self, memory: np.ndarray, odds: np.ndarray) -> Anchor:
        share = self.settings.budget_per_score
        baseline, novelty = fit_baseline(memory, self.belief.memory.lengths, self.belief.used)
        classifier = local_classifier_scale(odds, share)
        if self._covered:
            classifier = classifier.at(max(classifier.threshold, self.trained.classifier.threshold))
        return Anchor(baseline, novelty_scale(novelty, share), classifier, is_local=True)

    def _unusualness(self, scaled: np.ndarray, lengths: np.ndarray) -> np.ndarray:
        """By both scores and the adaptive thresholds, whatever the user chose to alert on."""
        current = self.belief.current
        by_classifier = current.classifier.relative(self._odds(scaled))
        by_novelty = current.novelty.relative(current.baseline.novelty(_means(scaled), lengths))
        return _together(by_classifier, by_novelty)

    def _odds(self, scaled: np.ndarray) -> np.ndarray:
        if not len(scaled):
            return np.zeros(0, np.float32)
        flows = scaled.reshape(-1, scaled.shape[2])
        return self.scorer.score([Job(flows, np.arange(len(flows)).reshape(-1, WINDOW), [self.belief.statistics])])[0][
            0
        ]

    def _is_varied(self, scaled: np.ndarray, lengths: np.ndarray) -> np.ndarray:
        fewest = FEWEST_KINDS if self._covered else FEWEST_KINDS / 2
        return variety(scaled, self.belief.used) >= fewest * lengths / WINDOW


def _means(scaled: np.ndarray) -> np.ndarray:
    return scaled.clip(-CLIP, CLIP).mean(axis=1)


def _together(by_classifier: np.ndarray, by_novelty: np.ndarray) -> np.ndarray:
    """Either score past its threshold flags a window, and so do both when each comes close."""
    larger, smaller = np.maximum(by_classifier, by_novelty), np.minimum(by_classifier, by_novelty)
    return np.where(smaller > 0, np.hypot(larger, smaller), larger)
