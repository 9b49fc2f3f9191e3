"""Figures of one run, and their summary over seeds."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from scipy.stats import ttest_rel
from sklearn.metrics import matthews_corrcoef, precision_recall_curve, roc_auc_score

from training.experiments.study import Run

_RESAMPLES = 1000


def f1(targets: np.ndarray, flagged: np.ndarray) -> float:
    return float(2 * (targets & flagged).sum() / max(targets.sum() + flagged.sum(), 1))


def figures(targets: np.ndarray, probabilities: np.ndarray) -> dict[str, float | None]:
    """At a threshold of 0.5."""
    flagged, has_both = probabilities >= 0.5, 0 < targets.sum() < len(targets)
    return {
        "f1": f1(targets, flagged),
        "auc": float(roc_auc_score(targets, probabilities)) if has_both else None,
        "mcc": float(matthews_corrcoef(targets, flagged)) if has_both else None,
        "all_attack_f1": f1(targets, np.ones_like(targets)),
    }


def best_threshold(targets: np.ndarray, scores: np.ndarray) -> float:
    """The score from which flagging gives the best F1."""
    if not targets.any():
        return 0.5
    precision, recall, thresholds = precision_recall_curve(targets, scores)
    return float(thresholds[np.argmax((precision * recall / (precision + recall + 1e-12))[:-1])])


def f1_interval(targets: np.ndarray, flagged: np.ndarray, seed: int) -> list[float]:
    """95%, by resampling the windows."""
    shares = np.bincount(2 * targets + flagged, minlength=4) / len(targets)
    _, false_alarms, misses, hits = np.random.default_rng(seed).multinomial(len(targets), shares, _RESAMPLES).T
    return np.quantile(2 * hits / np.maximum(2 * hits + false_alarms + misses, 1), [0.025, 0.975]).tolist()


def over_seeds(runs: Sequence[Run], by: Sequence[str], names: Sequence[str]) -> list[dict[str, Any]]:
    """The mean of each named figure, and as `NAME_sd` its standard deviation."""
    groups = (
        pd.DataFrame(runs)
        .reindex(columns=[*by, *names])
        .astype(dict.fromkeys(names, float))
        .groupby(list(by), sort=False)
    )
    table = groups.mean().join(groups.std().add_suffix("_sd")).reset_index()
    return table.astype(object).where(table.notna(), None).to_dict("records")


def paired_tests(runs: Sequence[Run], reference: str) -> Mapping[str, float | None]:
    """Each model's F1 against the reference's, paired by seed: two-sided p, times the number of tests (Bonferroni)."""
    table = pd.DataFrame(runs).pivot(index="seed", columns="model", values="f1")
    if reference not in table or len(table) < 2:
        return {}
    others = [name for name in table if name != reference]
    return {
        name: min(float(ttest_rel(table[name], table[reference]).pvalue) * len(others), 1.0)
        for name in others
        if (table[name] - table[reference]).std() > 1e-9
    }
