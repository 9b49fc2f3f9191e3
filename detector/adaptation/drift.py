"""What a sensor's traffic looks like beside the training traffic, told without labels."""

import logging
from collections.abc import Iterable
from typing import Literal

import msgspec
import numpy as np

from detector.adaptation.judge import MEMORY_WINDOWS, Judge
from detector.adaptation.memory import Memory
from detector.adaptation.novelty import Baseline, means_of
from detector.flows.batch import iso_time
from detector.models.scaler import Scaler

log = logging.getLogger(__name__)

State = Literal["learning", "familiar", "unfamiliar"]
_SHOWN_FEATURES = 5
_MOVED_DEVIATIONS = 1.0
_INVERTED_AUC = 0.4
_MOST_TOLD = 10_000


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
    """The features in which raw `windows` (n, WINDOW, len(FEATURES)) lie furthest from `baseline`."""
    deviations = baseline.deviations(np.median(means_of(scaler.scale(windows)), axis=0))
    values, usual = np.median(scaler.typical(windows), axis=0), scaler.unscale(baseline.mean)
    return [
        Feature(scaler.features[at], _short(values[at]), _short(usual[at]), round(float(deviations[at]), 1))
        for at in np.argsort(-np.abs(deviations), kind="stable")[:_SHOWN_FEATURES]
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


def _short(value: float) -> float:
    return round(float(f"{value:.4g}"), 3) + 0.0


class DriftLog:
    """Says in the log when a sensor's standing changes in a way that bears on trusting its alerts."""

    def __init__(self) -> None:
        self._told: dict[str, set[str]] = {}

    def tell(self, events: Iterable[DriftEvent]) -> None:
        for event in events:
            if len(self._told) > _MOST_TOLD:
                self._told.clear()
            told, cautions = self._told.setdefault(event.sensor, set()), cautions_of(event)
            for subject in cautions.keys() - told:
                log.warning("sensor %s: %s", event.sensor, cautions[subject])
            told.update(cautions)


def cautions_of(event: DriftEvent) -> dict[str, str]:
    cautions = {}
    if missing := event.missing_slots:
        cautions[f"missing {len(missing)}"] = (
            f"lacks {len(missing)} features that the model was trained on: {', '.join(missing)}"
        )
    if event.state == "unfamiliar":
        moved = (
            ", ".join(f"{each.name} {each.deviations:+.1f} sd" for each in event.moved[:3]) or "no single feature leads"
        )
        cautions["unfamiliar"] = (
            f"from {event.timestamp[:19]}, traffic is unlike anything the model was trained on ({moved})"
        )
    if event.ranking_inverted:
        cautions["inverted"] = (
            f"the classifier ranks labelled attacks below benign traffic (AUC {event.labelled_auc:.2f}); retrain"
        )
    return cautions
