"""TAD-IDS's study: what a random split hides, and how much a threshold gives back."""

from collections.abc import Collection
from functools import partial
from typing import Any

import numpy as np
from sklearn.model_selection import train_test_split

from detector.errors import InputError
from detector.inference.scorer import choose_device
from detector.networks import blueprint_named
from detector.networks.tad_ids import COLUMNS
from producers.playlist import Playlist
from producers.reading.synthetic_clock import WEEKDAYS
from training.experiments import published
from training.experiments.flow_sets import FlowSet, load_flow_sets
from training.experiments.learners import CLASSICAL, check_models, learn
from training.experiments.statistics import best_threshold, f1, figures, over_seeds
from training.experiments.study import Journal, Run, Study
from training.fitting.batches import WindowSet
from training.fitting.corpus import Corpus
from training.fitting.loop import Progress
from training.fitting.scaling import fit_scaler, scale_all

THRESHOLDS = np.arange(1, 100) / 100
_TEST_SHARE, _VALIDATION_SHARE = 0.3, 0.15
_FEWEST_OF_A_CLASS = 20
_SUMMED = ("f1", "auc", "all_attack_f1", "validated_f1", "validated_threshold", "oracle_f1", "oracle_threshold")


def temporal(
    playlist: Playlist, study: Study, training_days: Collection[int], test_days: Collection[int], progress: Progress
) -> dict[str, Any]:
    if set(training_days) & set(test_days):
        raise InputError("--train-days and --test-days overlap")
    if len(playlist.sensors) > 1:
        raise InputError(f"this experiment takes one data set, not {', '.join(playlist.sensors)}")
    if not (file := playlist.files[0]).has_day:
        raise InputError(f"{file.path}: has no clock and no day in its name, so it cannot be split by day")
    models = check_models(study.models or list(published.TEMPORAL), _reads_flows, "per-flow models")
    [(name, flows)] = load_flow_sets(playlist).items()
    days = {"training": sorted(training_days), "test": sorted(test_days)}
    by_day = [np.flatnonzero(np.isin(flows.weekdays, chosen)) for chosen in days.values()]
    for rows, chosen in zip(by_day, days.values(), strict=True):
        if (fewest := np.bincount(flows.attacks[rows], minlength=2).min()) < _FEWEST_OF_A_CLASS:
            named = ",".join(WEEKDAYS[day][:3] for day in chosen)
            raise InputError(f"too few flows on {named}: {len(rows)}, and {fewest} of the rarer class")
    journal = Journal(study, {name: flows.describe() | {"days": days}}, progress)
    cases: list[Run] = [
        {"model": model, "split": split, "seed": seed}
        for model in models
        for split in ("random", "by_day")
        for seed in study.seeds
    ]
    runs = journal.complete("temporal", cases, partial(_run, flows, by_day, study))
    summary = over_seeds(runs, ("model", "split"), _SUMMED)
    return journal.conclude("temporal", summary=summary, published=published.TEMPORAL, runs=runs)


def _reads_flows(name: str) -> bool:
    return name in CLASSICAL or blueprint_named(name).recipe == "tad-ids"


def _run(
    flows: FlowSet, by_day: list[np.ndarray], study: Study, model: str, split: str, seed: int, progress: Progress
) -> Run:
    def divided(rows: np.ndarray, share: float) -> list[np.ndarray]:
        return train_test_split(rows, test_size=share, stratify=flows.attacks[rows], random_state=seed)

    seen, test = by_day if split == "by_day" else divided(np.concatenate(by_day), _TEST_SHARE)
    training, validation = divided(seen, _VALIDATION_SHARE)
    training = training[: study.training_flows]
    wanted = COLUMNS if model in CLASSICAL else blueprint_named(model).features
    scaler = fit_scaler(flows.values, training, "standard", COLUMNS if isinstance(wanted, str) else wanted)
    scaled = scale_all(flows.values, scaler).to(choose_device(study.device))
    sets = [
        WindowSet(scaled, Corpus(flows.values, flows.codes, rows, rows[:, None], np.ones_like(rows), 0 * rows, {}))
        for rows in (training, validation, test)
    ]
    learned = learn(model, "tad-ids", (sets[0], sets[1]), study, seed, progress)
    targets, probabilities = flows.attacks[test], learned.predict(sets[2])
    validated = best_threshold(flows.attacks[validation], learned.predict(sets[1]))
    curve = [f1(targets, probabilities >= threshold) for threshold in THRESHOLDS]
    return figures(targets, probabilities) | {
        "validated_threshold": validated,
        "validated_f1": f1(targets, probabilities >= validated),
        "oracle_threshold": THRESHOLDS[np.argmax(curve)],  # chosen on the test flows: no deployment could know it
        "oracle_f1": max(curve),
        "f1_by_threshold": curve,
    }
