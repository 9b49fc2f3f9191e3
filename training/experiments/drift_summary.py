"""The drift experiment's runs as one row for each traffic, change and method."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from scipy.stats import t as student

from training.experiments.statistics import paired_tests
from training.experiments.study import Run

_HIGHER_IS_BETTER = (
    *("flow_recall", "own_flow_recall", "f1", "recall", "classifier_f1"),
    *("recall_before", "recall_during", "recall_after"),
)
_LOWER_IS_BETTER = (
    *("own_flow_false_alarm_rate", "false_alarm_rate", "classifier_false_alarm_rate"),
    *("flows_to_report", "flows_to_recover"),
)
_DELAYS = ("flows_to_report", "flows_to_recover")


def summarise(runs: Sequence[Run], reference: str) -> list[dict[str, Any]]:
    """Each figure's mean and worst over all streams and seeds, and the half-width of a 95% interval over seeds."""
    groups: dict[tuple[str, str], dict[str, list[Run]]] = defaultdict(lambda: defaultdict(list))
    for run in runs:
        groups[run["traffic"], run["change"]][run["model"]].append(run)
    rows = []
    for (traffic, change), by_method in groups.items():
        p_values = _p_values([run for own in by_method.values() for run in own], reference)
        for method, own in by_method.items():
            row = {"traffic": traffic, "change": change, "model": method, "p": p_values.get(method)}
            for name in _HIGHER_IS_BETTER + _LOWER_IS_BETTER:
                row |= _spread(own, name)
            rows.append(row | {"families": _families(own)})
    return rows


def _spread(runs: Sequence[Run], name: str) -> dict[str, float | None]:
    """A delay that any run never reached is None. Other figures are over the runs that have them."""
    values = pd.Series([run.get(name) for run in runs], [run["seed"] for run in runs], float)
    if values.isna().all() or (name in _DELAYS and values.isna().any()):
        return dict.fromkeys((name, f"{name}_interval", f"{name}_worst"))
    by_seed = values.dropna().groupby(level=0).mean().to_numpy()
    return {
        name: float(values.mean()),
        f"{name}_interval": _half_width(by_seed) if len(by_seed) > 1 else None,
        f"{name}_worst": float(values.min() if name in _HIGHER_IS_BETTER else values.max()),
    }


def _families(runs: Sequence[Run]) -> dict[str, dict[str, float]]:
    """Over the runs that hold the family."""
    found: dict[str, list[dict[str, float]]] = defaultdict(list)
    for run in runs:
        for name, figures in run["families"].items():
            found[name].append(figures)
    return {
        name: {figure: float(np.mean([each[figure] for each in own])) for figure in own[0]}
        | {"recall_worst": min(each["recall"] for each in own)}
        for name, own in sorted(found.items())
    }


def _p_values(runs: Sequence[Run], reference: str) -> dict[str, float | None]:
    """Streams of one seed share their weights, so a seed counts once."""
    table = pd.DataFrame(runs, columns=["seed", "model", "f1"]).astype({"f1": float})
    means = table.groupby(["seed", "model"], as_index=False).mean()
    return {} if means["f1"].isna().any() else dict(paired_tests(means.to_dict("records"), reference))


def _half_width(values: np.ndarray) -> float:
    return float(student.ppf(0.975, len(values) - 1) * values.std(ddof=1) / np.sqrt(len(values)))
