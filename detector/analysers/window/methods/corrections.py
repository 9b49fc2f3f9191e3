"""What labels change: thresholds that they prove wrong, and flagged windows that they vouch for."""

from dataclasses import replace

import numpy as np

from detector.analysers.window.memory import Memory
from detector.analysers.window.methods.normal import Normal, Observed
from detector.analysers.window.methods.scores import WindowScores
from detector.analysers.window.methods.sensor_model import SensorModel
from detector.analysers.window.methods.thresholds import Scale
from detector.state.sections import Plain
from detector.tuning import TUNING


class Corrections:
    """Laid over one sensor model, which itself never sees a label."""

    def __init__(self, model: SensorModel) -> None:
        self._model = model
        self._classifier_threshold: float | None = None
        self._novelty_threshold: float | None = None
        self.auc: float | None = None
        """The classifier's ranking of the labelled windows."""
        self.accept(Memory.empty())

    @property
    def normal(self) -> Normal:
        """The model's, with the thresholds that labels have set."""
        normal = self._model.normal
        classifier = normal.classifier.at(self._classifier_threshold)
        return replace(normal, classifier=classifier, novelty=normal.novelty.at(self._novelty_threshold))

    def accept(self, windows: Memory) -> None:
        """Windows like these are flagged no more. Call it again when the model has adapted, to read them anew."""
        self.accepted = windows
        self._accepted_observed = self._model.read(windows)

    def withdraw(self, flow_ids: np.ndarray) -> None:
        """These flows are no longer said to be benign, so the windows that are mostly theirs are accepted no more."""
        if len(self.accepted) and len(flow_ids):
            is_withdrawn = np.isin(self.accepted.flow_ids, flow_ids).mean(axis=1) > 0.5
            if is_withdrawn.any():
                self.accept(self.accepted[np.flatnonzero(~is_withdrawn)])

    def tolerate(self, windows: Observed, scores: WindowScores) -> None:
        """Lowers, in place, the scores of flagged windows that resemble an accepted one."""
        if not len(self.accepted):
            return
        flagged = np.flatnonzero(scores.final > 1)
        tolerated = flagged[self.resemble_accepted(windows[flagged])]
        scores.cap_classifier(tolerated, TUNING.tolerated_score)
        scores.by_novelty[tolerated] = scores.by_novelty[tolerated].clip(max=TUNING.tolerated_score)

    def accepted_ports(self) -> np.ndarray:
        """Those of the flagged flows in accepted windows."""
        of_flows = self._model.normal.relative_flows(self._accepted_observed)
        return np.zeros(0) if of_flows is None else np.unique(self.accepted.ports()[of_flows > 1])

    def resemble_accepted(self, windows: Observed) -> np.ndarray:
        return self._resemblance(windows).sum(axis=1) > 0

    def take_labels(self, benign: Memory, attacks: Memory) -> None:
        """Flagged windows labelled benign become normal however odd they look. Those labelled attacks never do."""
        normal = self._model.normal
        benign = benign[~benign.among(self.accepted)]
        observed = self._model.read(benign)
        is_false_alarm = (normal.unusualness(observed) > 1) & ~self.resemble_accepted(observed)
        if (of_flows := normal.relative_flows(observed)) is not None:
            is_new = (of_flows > 1) & ~np.isin(benign.ports(), self.accepted_ports())
            is_false_alarm |= is_new.mean(axis=1) > TUNING.trickle_share
        if is_false_alarm.any():
            self.accept((self.accepted + benign[is_false_alarm])[-TUNING.accepted_windows :])
        if len(self.accepted) and len(attacks):
            observed = self._model.read(attacks)
            hides_an_attack = self._resemblance(observed)[normal.unusualness(observed) > 1].any(axis=0)
            self.accept(self.accepted[np.flatnonzero(~hides_an_attack)])
        self._model.memory.forget(attacks)

    def recalibrate(self, benign_windows: Memory, attack_windows: Memory) -> None:
        """From labelled windows that were sampled evenly."""
        normal = self._model.normal
        budget = self._model.calibration.budget
        benign = self._model.read(benign_windows)
        attacks = self._model.read(attack_windows)
        if min(len(benign_windows), len(attack_windows)) >= TUNING.fewest_labelled:
            self.auc = float((np.sign(attacks.odds[:, None] - benign.odds).mean() + 1) / 2)
        is_tolerated = self.resemble_accepted(benign) & (normal.unusualness(benign) > 1)
        if (~is_tolerated).sum() < TUNING.fewest_labelled:
            return
        benign = benign[~is_tolerated]
        missed = attacks[normal.unusualness(attacks) <= 1]
        novelty = normal.novelty_of(benign)
        self._classifier_threshold = _proven_threshold(
            normal.classifier, self._model.calibration.classifier_scale(benign.odds), benign.odds, missed.odds, budget
        )
        self._novelty_threshold = _proven_threshold(
            normal.novelty, normal.baseline.scale_of(benign.windows), novelty, normal.novelty_of(missed), budget
        )

    def save_fitted(self) -> Plain:
        """What holds for this model alone."""
        return {"classifier": self._classifier_threshold, "novelty": self._novelty_threshold, "auc": self.auc}

    def load_fitted(self, stored: Plain) -> None:
        self._classifier_threshold = stored["classifier"]
        self._novelty_threshold = stored["novelty"]
        self.auc = stored["auc"]

    def _resemblance(self, windows: Observed) -> np.ndarray:
        """(windows, accepted windows): which resembles which."""
        normal = self._model.normal
        accepted = self._accepted_observed
        is_near = normal.baseline.resemblance(windows.windows, accepted.windows, normal.novelty)
        odds, accepted_odds = (normal.odds_of(each).max(axis=1) for each in (windows, accepted))
        highest_odds = np.maximum(accepted_odds + TUNING.accepted_odds_margin, normal.classifier.threshold)
        return is_near & (odds[:, None] <= highest_odds)


def _proven_threshold(
    own: Scale, labelled: Scale, benign: np.ndarray, missed_attacks: np.ndarray, budget: float
) -> float | None:
    """The threshold of `labelled`, the scale of the benign scores, if labels show that it makes fewer mistakes."""
    if labelled.threshold > own.threshold:
        false_alarms = (benign > own.threshold).sum()
        is_proven = false_alarms >= max(TUNING.fewest_mistakes, 2 * budget * len(benign))
        return min(labelled.threshold, float(benign.max())) if is_proven else None
    lowest = max(labelled.threshold, float(benign.max()))
    gained = ((missed_attacks > lowest) & (missed_attacks <= own.threshold)).sum()
    return lowest if gained >= TUNING.fewest_mistakes else None
