"""How far a sensor's traffic is from the training traffic."""

import numpy as np

from detector.analysers.window.batch import WindowBatch
from detector.analysers.window.methods.interface import Setup
from detector.analysers.window.methods.thresholds import novelty_scale
from detector.networks import NO_CLASSIFIER
from detector.tuning import TUNING


def distance_from_training(setup: Setup, windows: WindowBatch) -> float:
    """Of the typical one of these windows. Above 1, no bounded move of the trained baseline can reach it."""
    manifest = setup.scorer.checkpoint.manifest
    settings = setup.settings
    budget = settings.false_alarm_budget if manifest.network == NO_CLASSIFIER else settings.budget_per_score
    threshold = novelty_scale(manifest.thresholds.novelty_tail, budget).threshold
    novelty = np.median(setup.trained_profile.novelty(windows.means, windows.lengths))
    return float(np.exp(novelty - threshold - TUNING.furthest_novelty_rise))
