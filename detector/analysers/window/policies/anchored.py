"""Our policy. It compares benign with benign, and moves each layer only a bounded way from an anchor."""

import numpy as np

from detector.analysers.window.policies.interface import Evidence, Policy
from detector.inference.scorer import Scorer
from detector.networks.network import ContextNetwork
from detector.tuning import TUNING


class Anchored(Policy):
    needs_clean_memory = True

    def anchor(self, scorer: Scorer, warm_up: np.ndarray) -> np.ndarray:
        """A context network was trained on the statistics of each sensor's own benign flows, so it gets those."""
        trained = scorer.trained_statistics
        if len(warm_up) < TUNING.anchored_fewest_windows or not _is_trained_to_adapt(scorer):
            return trained

        def rule(channels: slice, seen: np.ndarray) -> np.ndarray:
            is_of_features = channels.start == 0
            share = 0 if is_of_features else TUNING.trained_kinds_share
            return share * trained[:, channels] + (1 - share) * seen

        return scorer.observe(warm_up, rule)[0]

    def update(self, scorer: Scorer, evidence: Evidence) -> np.ndarray:
        anchor = scorer.trained_statistics if evidence.anchor is None else evidence.anchor
        if len(evidence.presumed_benign) < TUNING.anchored_fewest_windows:
            return anchor
        if _is_trained_to_adapt(scorer):
            return _towards_own(scorer, anchor, evidence.presumed_benign)
        return _by_shift_since_training(scorer, evidence.presumed_benign)


def _is_trained_to_adapt(scorer: Scorer) -> bool:
    return isinstance(scorer.checkpoint.network, ContextNetwork)


def _towards_own(scorer: Scorer, anchor: np.ndarray, benign: np.ndarray) -> np.ndarray:
    """The bounds keep a rare kind of flow rare, however much of an attack passes for benign."""
    trust = len(benign) / (len(benign) + TUNING.own_statistics_windows)

    def rule(channels: slice, seen: np.ndarray) -> np.ndarray:
        mean, variance = anchor[:, channels]
        epsilon = scorer.epsilons[channels]
        deviation = np.sqrt(variance + epsilon)
        shift = (seen[0] - mean) / deviation
        distance = np.clip(np.abs(shift) - TUNING.anchored_ignored_shift, 0, TUNING.own_furthest_shift)
        widest = TUNING.anchored_widest_ratio**2 * (variance + epsilon) - epsilon
        bounded = np.stack([mean + np.sign(shift) * distance * deviation, seen[1].clip(variance, widest)])
        return anchor[:, channels] + trust * (bounded - anchor[:, channels])

    return scorer.observe(benign, rule)[0]


def _by_shift_since_training(scorer: Scorer, benign: np.ndarray) -> np.ndarray:
    """The trained statistics are of benign windows and attacks together, so they move as the benign ones have."""
    trained = scorer.trained_statistics
    trust = len(benign) / (len(benign) + TUNING.anchored_fewest_windows)

    def rule(channels: slice, seen: np.ndarray) -> np.ndarray:
        anchor_mean, anchor_variance = scorer.checkpoint.reference.norm_inputs[:, channels]
        deviation = np.sqrt(anchor_variance + 1e-8)
        shift = (seen[0] - anchor_mean) / deviation
        distance = np.clip(np.abs(shift) - TUNING.anchored_ignored_shift, 0, TUNING.anchored_furthest_shift)
        shift = np.sign(shift) * distance
        # A narrow sample is more often a quiet hour than a narrower network, and would magnify all that follows.
        ratio = np.sqrt(seen[1]) / deviation / TUNING.anchored_ignored_ratio
        ratio = np.clip(ratio, 1, TUNING.anchored_widest_ratio) ** trust
        mean = anchor_mean + trust * shift * deviation + ratio * (trained[0, channels] - anchor_mean)
        return np.stack([mean, ratio**2 * trained[1, channels]])

    statistics, odds = scorer.observe(benign, rule)
    collapsed = not np.isfinite(odds).all() or np.median(odds) > scorer.checkpoint.manifest.thresholds.classifier
    return trained if collapsed else statistics
