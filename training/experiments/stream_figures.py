"""One detector on one stream: each flow's score, and the figures that follow from them."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from detector.analysers.drift_events import DriftEvent
from detector.flows.batch import Mark, Record
from detector.flows.labels import BENIGN, LabelledFlows, Labels
from detector.inference.scorer import Scorer
from detector.measurement.figures import of_outcomes, ratio
from detector.measurement.recovery import flows_to_report, recovery
from detector.measurement.window_rows import LABEL_NAMES, window_rows
from detector.pipeline.detector import Detector
from detector.settings import DEFAULT_BUDGET, Settings
from detector.windows.scores import ScoreBatch
from detector.windows.table import WINDOW, members
from training.experiments.traffic import onset_position

DEFAULT_FALSE_ALARM_RATE = 0.01
FEWEST_FAMILY_FLOWS = 10
"""A family with fewer is listed, but one lucky flow of it must not move the mean over families."""
_BATCH_FLOWS = 8192
_CURVE_POINTS = 100
_ROLLING_WINDOWS = 256


@dataclass(frozen=True)
class Scored:
    labels: Labels
    flow_scores: np.ndarray
    """From the first window that holds each flow; minus infinity if none does."""
    windows: pd.DataFrame
    """The rows of `evaluate --windows`, with the measured track's columns as `score` and `classifier`."""
    events: list[DriftEvent]
    onset: int | None


def measure(
    scorer: Scorer, settings: Settings, stream: LabelledFlows, false_alarm_rate: float = DEFAULT_FALSE_ALARM_RATE
) -> dict[str, Any]:
    scored = score_stream(scorer, settings, stream)
    return flow_figures(scored.flow_scores, scored.labels, false_alarm_rate) | window_figures(scored)


def score_stream(scorer: Scorer, settings: Settings, stream: LabelledFlows) -> Scored:
    """The detector is given the flows alone. With `settings.static`, that track is the one measured."""
    flows = stream.flows
    records: list[Record] = [flows[start : start + _BATCH_FLOWS] for start in range(0, len(flows), _BATCH_FLOWS)]
    detector = Detector(scorer, settings)
    outputs = [detector.process([each]) for each in (Mark(flows.sensor, "start"), *records, Mark(flows.sensor, "end"))]
    track = "static" if settings.static else "adapted"
    onset = onset_position(stream)
    flow_scores = np.full(len(stream), -np.inf)
    tables = []
    for batch in (batch for output in outputs for batch in output.scores):
        positions, scores = _first_judged(batch, track)
        flow_scores[positions] = scores
        tables.append(window_rows("", batch, stream.labels[batch.flows["position"]], onset))
    rows = pa.concat_tables(tables).to_pandas()
    rows = rows.assign(score=rows[f"{track}_score"], classifier=rows[f"{track}_classifier"])
    return Scored(stream.labels, flow_scores, rows, [event for output in outputs for event in output.events], onset)


def flow_figures(scores: np.ndarray, labels: Labels, false_alarm_rate: float) -> dict[str, Any]:
    """Recall by family where at most that share of benign flows is flagged, and at the detector's own threshold.

    The first threshold is set with the stream's labels, to compare rankings. Only the `own_` figures are label-free.
    """
    benign = scores[labels.codes == BENIGN]
    threshold = np.quantile(benign, 1 - false_alarm_rate, method="higher")
    found = labels[scores > threshold].family_counts()
    flagged = labels[scores > 1].family_counts()
    families = {
        name: {"flows": flows, "recall": found.get(name, 0) / flows, "own_recall": flagged.get(name, 0) / flows}
        for name, flows in labels.family_counts().items()
    }
    counted = [family for family in families.values() if family["flows"] >= FEWEST_FAMILY_FLOWS]
    return {
        "flow_recall": ratio(sum(family["recall"] for family in counted), len(counted)),
        "own_flow_recall": ratio(sum(family["own_recall"] for family in counted), len(counted)),
        "own_flow_false_alarm_rate": float(np.mean(benign > 1)),
        "attack_share": float(np.mean(labels.codes > BENIGN)),
        "families": families,
    }


def window_figures(scored: Scored) -> dict[str, Any]:
    rows = scored.windows
    scores = rows["score"].to_numpy()
    figures = _outcomes(rows, scores) | {"curve": _curve(rows, scores), "flows_to_report": None}
    if rows["classifier"].notna().any():
        classifier = _outcomes(rows, rows["classifier"].to_numpy())
        figures |= {"classifier_f1": classifier["f1"], "classifier_false_alarm_rate": classifier["false_alarm_rate"]}
    if scored.onset is None:
        return figures
    delays = {"onset_flow": scored.onset, "flows_to_report": flows_to_report(rows, scored.events)}
    return figures | recovery(rows, scores, DEFAULT_BUDGET) | delays


def _first_judged(batch: ScoreBatch, track: str) -> tuple[np.ndarray, np.ndarray]:
    """The positions of the flows that no earlier window held, and their scores."""
    lengths = batch.spans["length"][:, None]
    places = np.arange(WINDOW)
    is_fresh = (places < lengths) & (places >= lengths - batch.spans["fresh"][:, None])
    scores = np.broadcast_to(batch.scores[track], is_fresh.shape)
    return batch.flows["position"][members(batch.spans)[is_fresh]], scores[is_fresh]


def _outcomes(rows: pd.DataFrame, scores: np.ndarray) -> dict[str, Any]:
    counts = [np.bincount(scores[rows["label"] == name] > 1, minlength=2) for name in LABEL_NAMES.values()]
    figures = of_outcomes(np.array(counts))
    if figures["recall"] is None:  # sparse attacks fill no window, and an F1 of 0 would read as a failure
        figures["f1"] = None
    return figures


def _curve(rows: pd.DataFrame, scores: np.ndarray) -> dict[str, list]:
    """The share flagged among the latest benign windows and among the latest attack windows, along the stream."""
    points = np.linspace(0, len(rows) - 1, _CURVE_POINTS).astype(int)
    curve: dict[str, list] = {"flow": rows["position"].iloc[points].tolist()}
    for figure, label in (("false_alarm_rate", "benign"), ("recall", "attack")):
        flagged = pd.Series(scores > 1, dtype=float).where(rows["label"] == label)
        rolling = flagged.rolling(_ROLLING_WINDOWS, min_periods=_ROLLING_WINDOWS // 8).mean()
        curve[figure] = rolling.iloc[points].round(4).tolist()
    return curve
