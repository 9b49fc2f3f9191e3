"""BRIDGE's in-distribution table, and TCH-Net's ablations, which are the same runs on other networks."""

from collections.abc import Callable, Iterable, Mapping
from functools import lru_cache, partial
from typing import Any

from detector.inference.scorer import choose_device
from detector.networks import blueprint_named
from producers.playlist import Playlist
from training.experiments import published
from training.experiments.flow_sets import FlowSet, load_flow_sets
from training.experiments.leakage import check_leakage
from training.experiments.learners import CLASSICAL, Learned, check_models, learn
from training.experiments.partitions import Fold, make_fold, make_pool
from training.experiments.statistics import figures, over_seeds, paired_tests
from training.experiments.study import Journal, Run, Study
from training.fitting.batches import WindowSet
from training.fitting.loop import Progress
from training.fitting.scaling import scale_all

REFERENCE = "tch-net"
Folds = Callable[[int, str | None], Fold]
"""From a seed and the data set that is held out."""
_TABLES = {"bridge": published.IN_DISTRIBUTION, "ablation": published.ABLATION}


def in_distribution(experiment: str, playlist: Playlist, study: Study, progress: Progress) -> dict[str, Any]:
    models = check_models(study.models or list(_TABLES[experiment]), reads_windows, "models that read windows")
    sets = load_flow_sets(playlist)
    folds, leakage = checked_folds(sets, study, [None])
    journal = Journal(study, {name: each.describe() for name, each in sets.items()}, progress)
    cases: list[Run] = [{"seed": seed, "model": model} for seed in study.seeds for model in models]
    runs = journal.complete("bridge", cases, partial(_run, folds, study))
    summary = over_seeds(runs, ["model"], ("f1", "auc", "mcc", "all_attack_f1", "parameters", "latency_ms"))
    corrected = paired_tests(runs, REFERENCE)
    summary = [row | {"corrected_p": corrected.get(row["model"])} for row in summary]
    return journal.conclude(experiment, leakage=leakage, summary=summary, published=_TABLES[experiment], runs=runs)


def reads_windows(name: str) -> bool:
    return name in CLASSICAL or isinstance(blueprint_named(name).features, str)


def checked_folds(
    sets: Mapping[str, FlowSet], study: Study, held_out: Iterable[str | None]
) -> tuple[Folds, list[dict[str, Any]]]:
    """Every fold passes the leakage checks before anything is trained."""
    pools = lru_cache(1)(lambda seed: make_pool(sets, seed, study.training_flows))
    folds = lru_cache(1)(lambda seed, name: make_fold(pools(seed), name))
    found = [
        {"seed": seed, "held_out": name} | check_leakage(folds(seed, name)) for seed in study.seeds for name in held_out
    ]
    return folds, found


def learn_fold(fold: Fold, model: str, study: Study, seed: int, progress: Progress) -> tuple[Learned, WindowSet]:
    """The model by the published recipe, and the fold's test windows."""
    scaled = scale_all(fold.pool.values, fold.scaler).to(choose_device(study.device))
    sets = WindowSet(scaled, fold.training), WindowSet(scaled, fold.validation)
    return learn(model, "published", sets, study, seed, progress), WindowSet(scaled, fold.test)


def _run(folds: Folds, study: Study, seed: int, model: str, progress: Progress) -> Run:
    fold = folds(seed, None)
    learned, test = learn_fold(fold, model, study, seed, progress)
    sizes = {"training_windows": len(fold.training.windows), "test_windows": len(test)}
    return figures(fold.test.targets(), learned.predict(test)) | learned.cost(test[:1]) | sizes
