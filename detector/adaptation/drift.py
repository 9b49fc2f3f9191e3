"""What a sensor's traffic looks like beside the training traffic, told without labels."""

import numpy as np

from detector.adaptation.events import DriftEvent, Feature, State
from detector.adaptation.judge import MEMORY_WINDOWS, Judge
from detector.adaptation.memory import Memory
from detector.adaptation.novelty import Baseline, means_of
from detector.flows.batch import iso_time
from detector.flows.vocabulary import unit_of
from detector.models.scaler import Scaler

_SHOWN_FEATURES = 5
_MOVED_DEVIATIONS = 1.0
_INVERTED_AUC = 0.4


def leading_features(scaler: Scaler, baseline: Baseline, windows: np.ndarray) -> list[Feature]:
    """The features in which raw `windows` (n, WINDOW, len(FEATURES)) lie furthest from `baseline`."""
    deviations = baseline.deviations(_middle(means_of(scaler.scale(windows))))
    values, usual = _middle(scaler.typical(windows)), scaler.unscale(baseline.mean)
    return [
        Feature(
            name := scaler.features[at], _short(values[at]), _short(usual[at]), unit_of(name), _tenths(deviations[at])
        )
        for at in np.argsort(-np.abs(deviations), kind="stable")[:_SHOWN_FEATURES].tolist()
        if baseline.used[at]
    ]


def describe_drift(judge: Judge, sample: Memory, sensor: str, time_us: int, windows: int) -> DriftEvent:
    checkpoint, belief, trained = judge.scorer.checkpoint, judge.belief, judge.trained
    scaler = checkpoint.manifest.baseline_scaler
    distance = judge.distance(means_of(scaler.scale(sample.values)), sample.lengths)
    state: State = "unfamiliar" if belief.anchor.is_local or distance > 1 else "familiar"
    moved = leading_features(scaler, trained.baseline, sample.values)
    return DriftEvent(
        timestamp=iso_time(time_us),
        sensor=sensor,
        windows=windows,
        model_version=checkpoint.version,
        state="learning" if judge.is_learning and windows < MEMORY_WINDOWS else state,
        distance=round(distance, 3),
        moved=[feature for feature in moved if abs(feature.deviations) >= _MOVED_DEVIATIONS],
        missing_slots=[name for name, is_used in zip(scaler.features, belief.used, strict=True) if not is_used],
        labelled_auc=belief.corrections.auc,
        ranking_inverted=belief.corrections.auc is not None and belief.corrections.auc < _INVERTED_AUC,
    )


def _middle(rows: np.ndarray) -> np.ndarray:
    return rows[0] if len(rows) == 1 else np.median(rows, axis=0)


def _short(value: float) -> float:
    return round(float(f"{value:.4g}"), 3) + 0.0


def _tenths(value: float) -> float:
    return round(float(value), 1)
