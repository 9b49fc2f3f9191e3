"""Changes by methods by seeds: who comes through a benign change that begins in mid-stream?"""

import hashlib
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from functools import lru_cache, partial
from typing import Any

import numpy as np
import pandas as pd
from scipy.stats import t as student

from detector.analysers.window.policies.registry import policies
from detector.errors import InputError
from detector.flows.batch import Mark
from detector.inference.scorer import Scorer
from detector.measurement.figures import of_outcomes
from detector.measurement.recovery import flows_to_report, recovery
from detector.measurement.window_rows import LABEL_NAMES
from detector.pipeline.detector import Detector
from detector.settings import DEFAULT_BUDGET, Settings
from producers.altering.drift import Drift
from producers.playlist import Playlist
from training.evaluation.streams import evaluate
from training.experiments import stream_peers
from training.experiments.retraining_loop import run_loop
from training.experiments.statistics import paired_tests
from training.experiments.study import Journal, Run, Study
from training.fitting.loop import Progress
from training.fitting.trainer import TrainingPlan, train

UNALTERED = "unaltered"
DEFAULT = "default"
RETRAINED = "retrained"
LOOP = "retraining-loop"
FIGURES = (
    *("f1", "false_alarm_rate", "recall", "classifier_f1", "classifier_false_alarm_rate"),
    *("flows_to_report", "flows_to_recover", "recall_before", "recall_during", "recall_after"),
)
_CURVE_POINTS = 100
_ROLLING_WINDOWS = 256


@dataclass(frozen=True)
class Streams:
    earlier: Playlist
    later: Playlist
    """Both play as one sensor."""
    changes: Sequence[Drift]


def methods() -> dict[str, Settings]:
    """A policy's own row follows no change, so that it shows what that policy does."""
    return {
        DEFAULT: Settings(),
        "following alone": Settings("off", follow_changes=True),
        "frozen": Settings("off"),
        "static": Settings("off", static=True),
        **{name: Settings(name, follow_changes=False) for name in policies() if name != "off"},
        RETRAINED: Settings(),
    }


def drift_study(streams: Streams, study: Study, progress: Progress) -> dict[str, Any]:
    known = [*methods(), *stream_peers.PEERS, LOOP]
    chosen = list(study.models or known)
    if unknown := [name for name in chosen if name not in known]:
        raise InputError(f"unknown method {unknown[0][:40]!r}; this experiment has {', '.join(known)}")
    if chosen == [LOOP]:
        chosen.append(DEFAULT)
    if set(chosen) & set(stream_peers.PEERS):
        stream_peers.check_installed()
    changes = {UNALTERED: None} | {drift.name: drift for drift in streams.changes}
    data = {"training": _described(streams.earlier), "streamed": _described(streams.later)}
    journal = Journal(study, data, progress)
    cases: list[Run] = [
        {"seed": seed, "change": change, "model": method, "drift": drift and asdict(drift)}
        for seed in study.seeds
        for change, drift in changes.items()
        for method in chosen
        if method != LOOP and (drift or method != RETRAINED)
    ]
    runs = journal.complete("drift", cases, _Runner(streams, study).run)
    seeds: list[Run] = [{"seed": seed} for seed in study.seeds if LOOP in chosen]
    loops = journal.complete("retraining", seeds, partial(run_loop, streams.earlier, streams.later, study))
    return journal.conclude("drift", summary=_summary(runs), runs=runs, with_labels=loops)


class _Runner:
    def __init__(self, streams: Streams, study: Study) -> None:
        self._streams = streams
        self._study = study
        self._scorer = lru_cache(2)(self._trained)

    def run(self, seed: int, change: str, model: str, drift: dict[str, Any] | None, progress: Progress) -> Run:
        """The seed draws the weights and the change's own randomness."""
        altering = replace(Drift(**drift), seed=seed) if drift else None
        later = self._streams.later.altered(altering)
        from_start = replace(altering, onset="0", shape="sudden") if altering and model == RETRAINED else None
        scorer = self._scorer(seed, from_start)
        settings = methods().get(model, Settings("off"))
        done = evaluate(later, {"": Detector(scorer, settings)}, keep_windows=True)[""]
        rows = done.window_rows().to_pandas()
        track = "static" if settings.static else "adapted"
        if model in stream_peers.PEERS:
            return _figures(rows, self._peer_scores(model, later, scorer, seed))
        classifier = _outcomes(rows, rows[f"{track}_classifier"].to_numpy())
        return _figures(rows, rows[f"{track}_score"].to_numpy()) | {
            "classifier_f1": classifier["f1"],
            "classifier_false_alarm_rate": classifier["false_alarm_rate"],
            "flows_to_report": flows_to_report(rows, done.events) if altering else None,
        }

    def _trained(self, seed: int, drift: Drift | None) -> Scorer:
        plan = TrainingPlan(seed=seed, epochs=self._study.epochs, device=self._study.device)
        return Scorer(train(self._streams.earlier.altered(drift), plan), self._study.device)

    def _peer_scores(self, peer: str, later: Playlist, scorer: Scorer, seed: int) -> np.ndarray:
        scaler = scorer.checkpoint.manifest.baseline_scaler
        earlier = self._streams.earlier
        means, is_benign = stream_peers.means_in(earlier, earlier.rows, scaler)
        stream, _ = stream_peers.means_in(later, later.rows, scaler)
        return stream_peers.peer_scores(peer, means[is_benign], stream, seed)


def _figures(rows: pd.DataFrame, scores: np.ndarray) -> Run:
    figures = _outcomes(rows, scores) | {"curve": _curve(rows, scores)}
    if rows["flows_since_onset"].isna().all():
        return figures
    onset = int(rows["position"].iloc[0] - rows["flows_since_onset"].iloc[0])
    return figures | recovery(rows, scores, DEFAULT_BUDGET) | {"onset_flow": onset}


def _outcomes(rows: pd.DataFrame, scores: np.ndarray) -> Run:
    counts = [np.bincount(scores[rows["label"] == name] > 1, minlength=2) for name in LABEL_NAMES.values()]
    return of_outcomes(np.array(counts))


def _curve(rows: pd.DataFrame, scores: np.ndarray) -> dict[str, list]:
    """The share flagged among the latest benign windows and among the latest attack windows, along the stream."""
    points = np.linspace(0, len(rows) - 1, _CURVE_POINTS).astype(int)
    curve: dict[str, list] = {"flow": rows["position"].iloc[points].tolist()}
    for figure, label in (("false_alarm_rate", "benign"), ("recall", "attack")):
        flagged = pd.Series(scores > 1, dtype=float).where(rows["label"] == label)
        rolling = flagged.rolling(_ROLLING_WINDOWS, min_periods=_ROLLING_WINDOWS // 8).mean()
        curve[figure] = rolling.iloc[points].round(4).tolist()
    return curve


def _summary(runs: Sequence[Run]) -> list[dict[str, Any]]:
    """Means over seeds, with half-widths of 95% intervals. A delay that any seed never reached is None."""
    table = pd.DataFrame(runs).reindex(columns=["change", "model", *FIGURES]).astype(dict.fromkeys(FIGURES, float))
    rows = []
    for change, of_change in table.groupby("change", sort=False):
        p_values = paired_tests([run for run in runs if run["change"] == change], DEFAULT)
        for method, own in of_change.groupby("model", sort=False):
            row = {"change": change, "model": method, "p": p_values.get(str(method))}
            for name in FIGURES:
                values = own[name].to_numpy()
                is_known = not np.isnan(values).any()
                row[name] = float(values.mean()) if is_known else None
                row[f"{name}_interval"] = _half_width(values) if is_known and len(values) > 1 else None
            rows.append(row)
    return rows


def _half_width(values: np.ndarray) -> float:
    return float(student.ppf(0.975, len(values) - 1) * values.std(ddof=1) / np.sqrt(len(values)))


def _described(playlist: Playlist) -> dict[str, Any]:
    digest = hashlib.sha256()
    flows = attacks = 0
    for batch in playlist:
        if not isinstance(batch, Mark):
            digest.update(batch.flows.values.tobytes() + batch.labels.codes.tobytes())
            flows += len(batch)
            attacks += sum(batch.labels.family_counts().values())
    if not attacks:
        raise InputError(f"{playlist.files[0].path}: the experiment needs days with labelled attacks")
    return {
        "files": [file.name for file in playlist.files],
        "flows": flows,
        "attacks": attacks,
        "sha256": digest.hexdigest(),
    }
