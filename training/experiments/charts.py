"""An experiment's record as figures, by caption."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from training.experiments.lodo import STAGES
from training.experiments.temporal import THRESHOLDS

Record = Mapping[str, Any]
_COLOURS = ("#0072b2", "#e69f00", "#009e73")
_LADDER = ("flat-mlp", "grouped", "tad-ids")


def charts_of(record: Record) -> dict[str, Figure]:
    summary, theirs = record["summary"], record["published"]
    if record["experiment"] == "temporal":
        return _temporal(record)
    if record["experiment"] == "lodo":
        series = {stage.replace("_", "-"): (summary, f"{stage}_f1", f"{stage}_f1") for stage in STAGES}
        return {"F1 at each stage": _bars(series, theirs), "Each run: ranking against gain": _repair(record["runs"])}
    return {"F1 by model": _bars({"measured": (sorted(summary, key=lambda row: -row["f1"]), "f1", "f1")}, theirs)}


def _temporal(record: Record) -> dict[str, Figure]:
    random, by_day = ([row for row in record["summary"] if row["split"] == split] for split in ("random", "by_day"))
    theirs, ladder = record["published"], [row for row in by_day if row["model"] in _LADDER]

    def thresholds(rows: Sequence[Record]) -> Figure:
        series = {"at 0.5": (rows, "f1", "by_day_f1"), "validation's threshold": (rows, "validated_f1", "")}
        return _bars(series | {"oracle threshold": (rows, "oracle_f1", "oracle_f1")}, theirs)

    splits = {"random split": (random, "f1", "random_f1"), "by day": (by_day, "f1", "by_day_f1")}
    return {
        "What a random split hides: F1 at 0.5": _bars(splits, theirs),
        "F1 against the threshold": _curves(record["runs"]),
        **({"From a flat network to groups to attention, by day": thresholds(ladder)} if ladder else {}),
        "What a threshold gives back, by day": thresholds(by_day),
    }


def _axes(height: float) -> Axes:
    axes = Figure(figsize=(8, height), layout="constrained").subplots()
    axes.spines[["top", "right"]].set_visible(False)
    return axes


def _finished(axes: Axes) -> Figure:
    figure = axes.get_figure(root=True)
    assert figure
    figure.legend(loc="outside lower center", ncols=min(len(axes.get_legend_handles_labels()[0]), 5), frameon=False)
    return figure


def _bars(series: Mapping[str, tuple[Sequence[Record], str, str]], theirs: Record) -> Figure:
    """Each series is its rows, the name of our figure and the name of the published one."""
    rows, thickness = next(iter(series.values()))[0], 0.8 / len(series)
    axes = _axes(1.3 + 0.12 * len(rows) * (len(series) + 1.2))
    for number, (label, (own, name, published)) in enumerate(series.items()):
        places = np.arange(len(own)) - 0.4 + (number + 0.5) * thickness
        spread: dict[str, Any] = {
            "xerr": [row[f"{name}_sd"] or 0 for row in own],
            "error_kw": {"lw": 0.8, "ecolor": "#555"},
        }
        axes.barh(places, [row[name] for row in own], thickness, color=_COLOURS[number], label=label, **spread)
        marks = [theirs.get(row["model"], {}).get(published, np.nan) for row in own]
        axes.plot(marks, places, "D", ms=5, mfc="white", mec="black", label=None if number else "published")
    axes.axvline(np.mean([row["all_attack_f1"] for row in own]), color="black", ls=":", label="flag everything")
    axes.set(xlim=(0, 1.02), xlabel="F1: mean and standard deviation", ylim=(len(rows) - 0.5, -0.5))
    axes.set_yticks(range(len(rows)), [row["model"] for row in rows])
    return _finished(axes)


def _curves(runs: Sequence[Record]) -> Figure:
    axes, models = _axes(3.6), list(dict.fromkeys(run["model"] for run in runs))
    shown = [name for name in ("random-forest", "tad-ids") if name in models] or models[:2]
    for model, colour in zip(shown, _COLOURS, strict=False):
        for split, line in (("random", "--"), ("by_day", "-")):
            curves = [run["f1_by_threshold"] for run in runs if (run["model"], run["split"]) == (model, split)]
            axes.plot(
                THRESHOLDS, np.mean(curves, axis=0), line, color=colour, label=f"{model}, {split.replace('_', ' ')}"
            )
    axes.set(xlabel="threshold", ylabel="F1, mean over seeds", xlim=(0, 1), ylim=(0, 1.02))
    return _finished(axes)


def _repair(runs: Sequence[Record]) -> Figure:
    axes = _axes(4)
    for name in dict.fromkeys(run["held_out"] for run in runs):
        own = [run for run in runs if run["held_out"] == name and run["ranking"]]
        gains = [run["calibrated_f1"] - run["all_attack_f1"] for run in own]
        axes.scatter([run["adapted_auc"] for run in own], gains, s=18, alpha=0.8, label=f"{name} left out")
    axes.axvline(0.5, color="black", lw=0.8)
    axes.axhline(0, color="black", ls=":")
    axes.set(xlabel="AUC after adaptation; under 0.5 is inverted", ylabel="calibrated F1 less flagging everything")
    return _finished(axes)
