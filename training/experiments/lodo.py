"""Leave one data set out: zero-shot, after BatchNorm adaptation, after calibration; and driftgate's own pipeline."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch

from detector.errors import InputError
from detector.flows.batch import FlowBatch, Mark
from detector.inference.scorer import Scorer
from detector.networks.network import Network
from detector.pipeline.detector import Detector
from detector.settings import Settings
from detector.windows.table import STRIDE, WINDOW
from producers.playlist import Playlist
from training.evaluation.streams import evaluate
from training.experiments import published
from training.experiments.bridge import Folds, checked_folds, learn_fold, reads_windows
from training.experiments.flow_sets import load_flow_sets
from training.experiments.learners import check_models
from training.experiments.partitions import Fold
from training.experiments.statistics import best_threshold, f1, f1_interval, figures, over_seeds
from training.experiments.study import Journal, Run, Study
from training.fitting.batches import WindowSet
from training.fitting.loop import Progress
from training.fitting.trainer import TrainingPlan, train

PIPELINE = "driftgate"
"""The name of the row for the default pipeline."""
STAGES = ("zero_shot", "adapted", "calibrated")
_CALIBRATION_SHARE = 0.2
_SUMMED = (*(f"{stage}_f1" for stage in STAGES), "zero_shot_auc", "adapted_auc", "all_attack_f1")
_IN_ORDER = ("f1", "recall", "false_alarm_rate", "auc", "all_attack_f1")


def lodo(playlist: Playlist, study: Study, progress: Progress) -> dict[str, Any]:
    if len(playlist.sensors) < 2:
        raise InputError("leaving one data set out takes at least two; give a PATH for each")
    asked = study.models or [*published.LEAVE_ONE_OUT, PIPELINE]
    models = check_models([name for name in asked if name != PIPELINE], reads_windows, "models that read windows")
    sets = load_flow_sets(playlist)
    folds, leakage = checked_folds(sets, study, list(sets))
    journal = Journal(study, {name: each.describe() for name, each in sets.items()}, progress)
    cases: list[Run] = [
        {"seed": seed, "held_out": name, "model": model}
        for seed in study.seeds
        for name in sets
        for model in models + [PIPELINE] * (PIPELINE in asked)
    ]
    runs = journal.complete("lodo", cases, partial(_run, playlist, folds, study))
    own = [run | run["in_order"] for run in runs if "in_order" in run]
    return journal.conclude(
        "lodo",
        leakage=leakage,
        summary=over_seeds(runs, ["model"], _SUMMED),
        folds=over_seeds(runs, ["model", "held_out"], _SUMMED),
        in_order=over_seeds(own, ["held_out"], _IN_ORDER) if own else [],
        published=published.LEAVE_ONE_OUT,
        runs=runs,
    )


def _run(
    playlist: Playlist, folds: Folds, study: Study, seed: int, held_out: str, model: str, progress: Progress
) -> Run:
    fold = folds(seed, held_out)
    if model == PIPELINE:
        return _run_pipeline(playlist, fold, study, seed, held_out, progress)
    learned, test = learn_fold(fold, model, study, seed, progress)
    zero_shot, has_norms = learned.predict(test), bool(learned.network and learned.network.norm_layers())
    if learned.network:
        _reestimate(learned.network, test)
    return _stages(fold, zero_shot, learned.predict(test), seed) | {"has_batch_norm": has_norms}


@torch.no_grad()
def _reestimate(network: Network, windows: WindowSet) -> None:
    """Every BatchNorm layer takes the statistics of these unlabelled windows. Dropout stays off."""
    for layer in network.norm_layers().values():
        layer.reset_running_stats()
        layer.momentum = None  # a cumulative average
        layer.train()
    for chosen in torch.arange(len(windows)).tensor_split(len(windows) // 512 + 1):
        network(windows[chosen])
    network.eval()


def _stages(fold: Fold, zero_shot: np.ndarray, adapted: np.ndarray, seed: int) -> Run:
    """All three are judged on the windows that calibration did not see. 0.5 flags in both scores."""
    cut = max(int(_CALIBRATION_SHARE * len(adapted)), 1)
    known, targets = np.split(fold.test.targets(), [cut])
    before, after = (figures(targets, scores[cut:]) for scores in (zero_shot, adapted))
    flags = zero_shot >= 0.5, adapted >= 0.5, adapted >= best_threshold(known, adapted[:cut])
    run: Run = {"test_windows": len(targets), "all_attack_f1": after["all_attack_f1"]}
    for stage, flagged in zip(STAGES, flags, strict=True):
        run |= {
            f"{stage}_f1": f1(targets, flagged[cut:]),
            f"{stage}_interval": f1_interval(targets, flagged[cut:], seed),
        }
    ranking = None if after["auc"] is None else "restored" if after["auc"] > 0.5 else "inverted"
    return run | {"zero_shot_auc": before["auc"], "adapted_auc": after["auc"], "ranking": ranking}


def _run_pipeline(playlist: Playlist, fold: Fold, study: Study, seed: int, held_out: str, progress: Progress) -> Run:
    """Trained as `train` does. It meets the protocol's shuffled windows, and then the data set in its own order."""
    sources = playlist.only([name for name in playlist.sensors if name != held_out])
    plan = TrainingPlan(seed=seed, epochs=study.epochs, device=study.device)
    scorer, settings = Scorer(train(sources, plan, progress), study.device), Settings(twin=True)
    rows = fold.test.windows.ravel()
    shuffled = replace(FlowBatch.blank(held_out, len(rows)), values=fold.pool.values[rows])
    shuffled.headers["row"] = np.arange(len(rows))
    batches = Detector(scorer, settings).process([shuffled, Mark(held_out, "end")]).scores
    scores: Mapping[str, np.ndarray] = {
        track: np.concatenate([batch.of_windows(track) for batch in batches])[:: WINDOW // STRIDE] / 2
        for track in ("classifier", "adapted")
    }
    in_order = evaluate(playlist.only([held_out]), {"": Detector(scorer, settings)})[""].results()["adapted"]["windows"]
    stages = _stages(fold, scores["classifier"], scores["adapted"], seed)
    return stages | {"has_batch_norm": True, "in_order": {name: in_order[name] for name in _IN_ORDER}}
