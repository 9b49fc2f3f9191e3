"""What a sensor's traffic looks like beside the training traffic, told without labels."""

from typing import Literal

import msgspec
import numpy as np

from detector.adaptation.judge import MEMORY_WINDOWS, Judge
from detector.adaptation.memory import Memory
from detector.adaptation.novelty import CLIP, Baseline
from detector.flows.batch import iso_time
from detector.models.scaler import Scaler

State = Literal["learning", "familiar", "unfamiliar"]
_SHOWN_FEATURES = 5
_MOVED_DEVIATIONS = 1.0
_INVERTED_AUC = 0.4


class Feature(msgspec.Struct, frozen=True):
    name: str
    value: float
    """In real units, as is the baseline."""
    baseline: float
    deviations: float
    """The distance between them, in standard deviations of a benign window."""


class DriftEvent(msgspec.Struct, frozen=True, kw_only=True):
    format_version: int = 1
    event_type: str = "drift"
    timestamp: str
    sensor: str
    windows: int
    """Judged so far."""
    model_version: int
    state: State
    """`unfamiliar`: unlike anything the model was trained on, so few alerts are no proof of few attacks."""
    distance: float
    """Of the typical recent window from the training traffic; above 1 is unfamiliar."""
    moved: list[Feature]
    missing_slots: list[str]
    """Features that the model was trained on and this sensor does not measure."""
    labelled_auc: float | None
    """The classifier's ranking of the windows labelled by feedback."""
    ranking_inverted: bool


def leading_features(scaler: Scaler, baseline: Baseline, windows: np.ndarray) -> list[Feature]:
    """The features in which scaled `windows` (n, WINDOW, features) lie furthest from `baseline`."""
    deviations = baseline.deviations(np.median(windows.clip(-CLIP, CLIP).mean(axis=1), axis=0))
    values, usual = scaler.unscale(np.median(windows.mean(axis=1), axis=0)), scaler.unscale(baseline.mean)
    return [
        Feature(scaler.features[at], _short(values[at]), _short(usual[at]), round(float(deviations[at]), 1))
        for at in np.argsort(-np.abs(deviations), kind="stable")[:_SHOWN_FEATURES]
        if baseline.used[at]
    ]


def describe_drift(judge: Judge, sample: Memory, sensor: str, time_us: int, windows: int) -> DriftEvent:
    checkpoint, belief, trained = judge.scorer.checkpoint, judge.belief, judge.trained
    scaler, scaled = checkpoint.manifest.scaler, checkpoint.manifest.scaler.scale(sample.values)
    distance = judge.distance(scaled.clip(-CLIP, CLIP).mean(axis=1), sample.lengths)
    state: State = "unfamiliar" if belief.anchor.is_local or distance > 1 else "familiar"
    used = {name for name, is_used in zip(scaler.features, belief.used, strict=True) if is_used}
    moved = leading_features(scaler, trained.baseline, scaled)
    return DriftEvent(
        timestamp=iso_time(time_us),
        sensor=sensor,
        windows=windows,
        model_version=checkpoint.version,
        state="learning" if judge.is_learning and windows < MEMORY_WINDOWS else state,
        distance=round(distance, 3),
        moved=[feature for feature in moved if abs(feature.deviations) >= _MOVED_DEVIATIONS],
        missing_slots=[name for name in checkpoint.manifest.measured if name not in used],
        labelled_auc=belief.labelled_auc,
        ranking_inverted=belief.labelled_auc is not None and belief.labelled_auc < _INVERTED_AUC,
    )


def _short(value: float) -> float:
    return float(f"{value:.4g}")
