"""What a sensor's traffic looks like beside the training traffic, described without labels."""

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from detector.analysers.drift_events import DriftEvent, Feature, State
from detector.analysers.window.memory import Memory
from detector.analysers.window.methods.gaussian import Gaussian, means_of
from detector.analysers.window.methods.interface import Change, Method, Setup
from detector.analysers.window.methods.unfamiliarity import distance_from_training
from detector.flows.batch import iso_time
from detector.flows.scaler import Scaler
from detector.flows.vocabulary import MEASUREMENTS, unit_of
from detector.tuning import TUNING

_SHOWN_FEATURES = 5
_SHOWN_CHANGED = 10
_MOVED_DEVIATIONS = 1.0  # any one benign window is off by about this much


class Moment(NamedTuple):
    sensor: str
    date_us: int
    windows: int
    """Judged so far."""


def leading_features(scaler: Scaler, baseline: Gaussian, windows: Memory) -> list[Feature]:
    """The features in which `windows` lie furthest from `baseline`."""
    mean = np.median(means_of(scaler.scale(windows.values, windows.own)), axis=0)
    typical = np.median(scaler.typical(scaler.select(windows.values, windows.own)), axis=0)
    return furthest_features(scaler, baseline, mean[None], typical[None, None])[0]


def furthest_features(scaler: Scaler, baseline: Gaussian, means: np.ndarray, values: np.ndarray) -> list[list[Feature]]:
    """The same for each of some windows, from their scaled `means` and their raw `values` (n, flows, features)."""
    deviations = baseline.deviations(means)
    leading = np.argsort(-np.abs(deviations), axis=1, kind="stable")[:, :_SHOWN_FEATURES]
    usual = scaler.unscale(baseline.mean).tolist()
    typical = scaler.typical(np.take_along_axis(values, leading[:, None], 2))
    columns = leading, typical, np.take_along_axis(deviations, leading, 1)
    is_used = baseline.used.tolist()
    return [
        [
            _feature(scaler.features[at], value, usual[at], deviation)
            for at, value, deviation in zip(*window, strict=True)
            if is_used[at]
        ]
        for window in zip(*(each.tolist() for each in columns), strict=True)
    ]


def describe_drift(method: Method, sample: Memory, moment: Moment) -> DriftEvent:
    setup = method.setup
    standing = method.standing()
    checkpoint = setup.scorer.checkpoint
    scaler = checkpoint.manifest.baseline_scaler
    distance = distance_from_training(setup, setup.batch_of(sample))
    state: State = "unfamiliar" if standing.is_local or distance > 1 else "familiar"
    if standing.is_on_probation:
        state = "unfamiliar"
    elif standing.is_learning and moment.windows < TUNING.memory_windows:
        state = "learning"
    moved = leading_features(scaler, setup.trained_profile, sample)
    auc = standing.labelled_auc
    return DriftEvent(
        timestamp=iso_time(moment.date_us),
        sensor=moment.sensor,
        windows=moment.windows,
        model_version=checkpoint.version,
        state=state,
        distance=round(distance, 3),
        moved=[feature for feature in moved if abs(feature.deviations) >= _MOVED_DEVIATIONS],
        missing_slots=[name for name, is_used in zip(scaler.features, setup.used, strict=True) if not is_used],
        labelled_auc=auc,
        ranking_inverted=auc is not None and auc < TUNING.inverted_auc,
    )


def changed_features(change: Change, setup: Setup) -> list[Feature]:
    """Those that moved in the most services first, and of those the ones that moved furthest."""
    scaler = setup.scorer.checkpoint.manifest.baseline_scaler
    if not change.breadth.any():
        return []
    # A change is noticed while half of the evidence is still from before it.
    sides = change.before, change.after[len(change.after) * 3 // 4 :]
    before, after = (np.median(means_of(scaler.scale(each.values, each.own)), axis=0) for each in sides)
    usual, values = (np.median(scaler.typical(scaler.select(each.values, each.own)), axis=0) for each in sides)
    deviations = setup.trained_profile.deviations(after) - setup.trained_profile.deviations(before)
    services = dict(zip(MEASUREMENTS, change.breadth, strict=True))
    breadth = np.array([services.get(name, 0) for name in scaler.features])
    leading = np.lexsort((-np.abs(deviations), -breadth))[:_SHOWN_CHANGED]
    return [_feature(scaler.features[at], values[at], usual[at], deviations[at]) for at in leading if breadth[at]]


def _feature(name: str, value: float, usual: float, deviations: float) -> Feature:
    return Feature(name, _rounded(value), _rounded(usual), unit_of(name), round(float(deviations), 1))


@lru_cache(1024)  # every alert repeats the usual values
def _rounded(value: float) -> float:
    return round(float(f"{value:.4g}"), 3) + 0.0  # adding zero turns -0.0 into 0.0
