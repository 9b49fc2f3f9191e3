"""What a sensor's traffic looks like beside the training traffic, described without labels."""

import numpy as np

from detector.adaptation.events import DriftEvent, Feature, State
from detector.adaptation.memory import Memory
from detector.adaptation.novelty import Baseline, means_of
from detector.adaptation.track import Track
from detector.flows.batch import iso_time
from detector.flows.scaler import Scaler
from detector.flows.vocabulary import unit_of
from detector.tuning import TUNING

_SHOWN_FEATURES = 5
_MOVED_DEVIATIONS = 1.0  # any one benign window is off by about this much


def leading_features(scaler: Scaler, baseline: Baseline, windows: np.ndarray) -> list[Feature]:
    """The features in which raw `windows` (n, WINDOW, len(FEATURES)) lie furthest from `baseline`."""
    deviations = baseline.deviations(_median(means_of(scaler.scale(windows))))
    values = _median(scaler.typical(windows))
    usual = scaler.unscale(baseline.mean)
    features = []
    for column in np.argsort(-np.abs(deviations), kind="stable")[:_SHOWN_FEATURES].tolist():
        if baseline.used[column]:
            name = scaler.features[column]
            distance = round(float(deviations[column]), 1)
            features.append(Feature(name, _rounded(values[column]), _rounded(usual[column]), unit_of(name), distance))
    return features


def describe_drift(track: Track, sample: Memory, sensor: str, date_us: int, windows: int) -> DriftEvent:
    judge = track.judge
    checkpoint = judge.scorer.checkpoint
    scaler = checkpoint.manifest.baseline_scaler
    distance = judge.distance(sample)
    state: State = "unfamiliar" if judge.anchor.is_local or distance > 1 else "familiar"
    if judge.is_learning and windows < TUNING.memory_windows:
        state = "learning"
    moved = leading_features(scaler, judge.trained.baseline, sample.values)
    auc = track.corrections.auc
    return DriftEvent(
        timestamp=iso_time(date_us),
        sensor=sensor,
        windows=windows,
        model_version=checkpoint.version,
        state=state,
        distance=round(distance, 3),
        moved=[feature for feature in moved if abs(feature.deviations) >= _MOVED_DEVIATIONS],
        missing_slots=[name for name, is_used in zip(scaler.features, judge.used, strict=True) if not is_used],
        labelled_auc=auc,
        ranking_inverted=auc is not None and auc < TUNING.inverted_auc,
    )


def _median(rows: np.ndarray) -> np.ndarray:
    return rows[0] if len(rows) == 1 else np.median(rows, axis=0)  # every alert has one row, and np.median is slow


def _rounded(value: float) -> float:
    return round(float(f"{value:.4g}"), 3) + 0.0  # adding zero turns -0.0 into 0.0
