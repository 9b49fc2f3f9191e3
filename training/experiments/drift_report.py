"""The drift experiment's record as a page, PDF figures, a CSV file and a LaTeX table."""

import warnings
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter, StrMethodFormatter

from training.evaluation.pages import drawing_style, page
from training.experiments.drift import DEFAULT, RETRAINED, UNALTERED
from training.experiments.report import data_table, provenance

Record = Mapping[str, Any]
_MAIN_METHODS = (DEFAULT, "frozen", "static", RETRAINED)
_COLOURS = ("#0072b2", "#d55e00", "#777777", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000")
_METHOD = (
    "A model is trained on the earlier days. The later days are then streamed, altered by each change from its onset "
    "on. No method sees a label, except that retrained is the default with a model trained on altered earlier days. "
    "Frozen has no BatchNorm policy and follows no change; static adapts nothing at all. A policy's own row follows "
    "no change. Figures are means over seeds, of windows. Intervals are 95%, and p is from a t-test of F1 against the "
    "default's, paired by seed, with Bonferroni's correction."
)


LOOP_TITLE = (
    "With labels: the retraining loop on the unaltered days, given a tenth of the labels 2,000 flows late. "
    "Figures are the bare classifier's"
)


def loop_rows(record: Record) -> list[dict[str, str]]:
    rows = []
    for run in record["with_labels"]:
        cells: dict[str, tuple[str, ...]] = {"promoted": ("", "", f"{len(run['promoted_at'])} of {run['attempts']}")}
        if run["promoted_at"]:
            cells["false alarms after the first promotion"] = (
                "",
                *(f"{each:.1%}" for each in run["later_false_alarms"]),
            )
        for when, name in (("after the first promotion", "later_recall"), ("on the training days", "earlier_recall")):
            for family, (flows, first, loop) in run[name].items():
                cells[f"recall of {family} {when}"] = (f"{flows:,}", f"{first:.2f}", f"{loop:.2f}")
        columns = ("flows", "version 1", "the loop")
        rows += [
            {"seed": str(run["seed"]), "figure": name, **dict(zip(columns, own, strict=True))}
            for name, own in cells.items()
        ]
    return rows


def headline(record: Record) -> list[dict[str, str]]:
    return _by_change(record, lambda row: _pair(row, "f1", "false_alarm_rate"))


def write_drift_report(record: Record, folder: Path) -> Path:
    with drawing_style():
        figures = {change: _curves(record, change) for change in dict.fromkeys(run["change"] for run in record["runs"])}
        for change, figure in figures.items():
            figure.savefig(folder / f"drift-{change}.pdf")
        sections: dict[str, Any] = {
            "F1 / false alarms": headline(record),
            "The same by the classifier's score alone, which is all that a BatchNorm policy can change": _by_change(
                record, lambda row: _pair(row, "classifier_f1", "classifier_false_alarm_rate")
            ),
            **{f"Along the stream: {change}": figure for change, figure in figures.items()},
            "Recovery, intervals and tests": [_details(row) for row in record["summary"]],
            **({LOOP_TITLE: loop_rows(record)} if record["with_labels"] else {}),
            "Data": data_table(record),
        }
        path = folder / "drift.html"
        path.write_text(page("Benign changes in mid-stream", [_METHOD, provenance(record)], sections), "utf-8")
    pd.DataFrame(record["summary"]).to_csv(folder / "drift.csv", index=False)
    (folder / "drift.tex").write_text(_latex(headline(record)), "utf-8")
    return path


def _by_change(record: Record, cell: Callable[[Record], str]) -> list[dict[str, str]]:
    changes = dict.fromkeys((row["change"] for row in record["summary"]), "-")
    rows: dict[str, dict[str, str]] = {}
    for row in record["summary"]:
        rows.setdefault(row["model"], {"method": row["model"], **changes})[row["change"]] = cell(row)
    return list(rows.values())


def _pair(row: Record, f1: str, false_alarms: str) -> str:
    return f"{_number(row[f1], '.3f')} / {_number(row[false_alarms], '.1%')}" if row[f1] is not None else "-"


def _number(value: float | None, form: str, absent: str = "-") -> str:
    return absent if value is None else format(value, form)


def _with_interval(row: Record, name: str, form: str) -> str:
    return f"{_number(row[name], form)} ± {_number(row[f'{name}_interval'], form)}"


def _details(row: Record) -> dict[str, str]:
    never = "-" if row["change"] == UNALTERED else "never"
    return {
        "change": row["change"],
        "method": row["model"],
        "F1": _with_interval(row, "f1", ".3f"),
        "p": _number(row["p"], ".2g"),
        "false alarms": _with_interval(row, "false_alarm_rate", ".1%"),
        "flows to report": _number(row["flows_to_report"], ",.0f", never),
        "flows to recover": _number(row["flows_to_recover"], ",.0f", never),
        **{f"recall {period}": _number(row[f"recall_{period}"], ".2f") for period in ("before", "during", "after")},
    }


def _curves(record: Record, change: str) -> Figure:
    """Lines are means over seeds, and bands reach from the lowest seed to the highest."""
    runs = [run for run in record["runs"] if run["change"] == change]
    names = list(dict.fromkeys(run["model"] for run in runs))
    groups = [[name for name in names if (name in _MAIN_METHODS) == is_main] for is_main in (True, False)]
    groups = [group for group in groups if group]
    figure = Figure((11, 4.8), layout="constrained")
    grid = figure.subplots(2, len(groups), sharex=True, sharey=True, squeeze=False)
    for column, group in zip(grid.T, groups, strict=True):
        for axes, name in zip(column, ("false_alarm_rate", "recall"), strict=True):
            for number, method in enumerate(group):
                _draw(axes, [run["curve"] for run in runs if run["model"] == method], name, method, number)
            if (onset := runs[0].get("onset_flow")) is not None:
                axes.axvline(onset, color="black", linestyle=":", label="onset")
            axes.set(
                ylabel="rolling false alarms" if name == "false_alarm_rate" else "rolling recall", ylim=(-0.03, 1.03)
            )
            axes.yaxis.set_major_formatter(PercentFormatter(1))
            axes.xaxis.set_major_formatter(StrMethodFormatter("{x:,.0f}"))
        column[0].legend(loc="lower left", bbox_to_anchor=(0, 1), ncols=4, frameon=False)
        column[1].set_xlabel("flows" if change == UNALTERED else f"flows, altered by {change} from the onset")
    return figure


def _draw(axes: Axes, curves: Sequence[Record], name: str, method: str, number: int) -> None:
    values = np.array([curve[name] for curve in curves], float)
    colour = _COLOURS[number % len(_COLOURS)]
    with warnings.catch_warnings(action="ignore"):  # a stretch with no window of a class is NaN for every seed
        lowest, mean, highest = np.nanmin(values, axis=0), np.nanmean(values, axis=0), np.nanmax(values, axis=0)
    style = "-" if number < len(_COLOURS) else "--"
    axes.plot(curves[0]["flow"], mean, style, color=colour, linewidth=1.3, label=method, zorder=10 - number / 10)
    axes.fill_between(curves[0]["flow"], lowest, highest, color=colour, alpha=0.15, linewidth=0)


def _latex(rows: Sequence[Mapping[str, str]]) -> str:
    def line(cells: Sequence[str]) -> str:
        return " & ".join("".join(_LATEX.get(letter, letter) for letter in cell) for cell in cells) + r" \\"

    header = list(rows[0])
    body = [line(header), r"\hline", *(line(list(row.values())) for row in rows)]
    return "\n".join([rf"\begin{{tabular}}{{l{'r' * (len(header) - 1)}}}", *body, r"\end{tabular}", ""])


_LATEX = {letter: f"\\{letter}" for letter in "&%$#_{}"} | {"\\": r"\textbackslash{}", "~": r"\~{}", "^": r"\^{}"}
