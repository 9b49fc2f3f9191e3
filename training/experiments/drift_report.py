"""The drift experiment's record as a page, PDF figures, a CSV file and a LaTeX table."""

import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter, StrMethodFormatter

from training.evaluation.pages import drawing_style, page
from training.experiments.drift import DEFAULT, NO_NETWORK, RETRAINED, UNALTERED
from training.experiments.drift_tables import further_tables, headline, main_tables
from training.experiments.report import data_table, provenance

Record = Mapping[str, Any]
_MAIN_METHODS = (DEFAULT, "frozen", "static", NO_NETWORK, RETRAINED)
_COLOURS = ("#0072b2", "#d55e00", "#777777", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000")
_METHOD = (
    "A model is trained on three quarters of the earlier days. The later days are then streamed, altered by each "
    "change from its onset on. Known families are the attacks of the other quarter, strewn among benign flows that "
    "were not trained on either. No method sees a label, except that retrained is the default with a model trained on "
    "altered earlier days. Frozen has no BatchNorm policy and follows no change; static adapts nothing at all. A "
    "policy's own row follows no change.",
    "A flow is judged in the first window that holds it. Recall at a stated share of benign flows uses a threshold "
    "that is set with the stream's labels; the detector's own threshold uses none. Figures are means over streams and "
    "seeds. Intervals are 95%, over seeds, and p is from a t-test of window F1 against the default's, paired by seed, "
    "with Bonferroni's correction.",
)


def write_drift_report(record: Record, folder: Path) -> Path:
    with drawing_style():
        figures = {change: _curves(record, change) for change in dict.fromkeys(run["change"] for run in record["runs"])}
        for change, figure in figures.items():
            figure.savefig(folder / f"drift-{change}.pdf")
        sections: dict[str, Any] = {
            **main_tables(record),
            **{f"Along the recorded stream: {change}": figure for change, figure in figures.items()},
            **further_tables(record),
            "Data": data_table(record),
        }
        settings = record["settings"]
        about = f"Network {settings['network']}; streams for each seed: {settings['streams']}. {provenance(record)}"
        path = folder / "drift.html"
        path.write_text(page("Sparse attacks and benign changes", [*_METHOD, about], sections), "utf-8")
    for name, summary in (("drift.csv", "summary"), ("drift-sparse.csv", "sparse_summary")):
        pd.DataFrame(map(_flat, record[summary])).to_csv(folder / name, index=False)
    (folder / "drift.tex").write_text(_latex(headline(record)), "utf-8")
    return path


def _flat(row: Record) -> dict[str, Any]:
    """A family's name never begins a cell, so a spreadsheet cannot take it for a formula."""
    by_family = {
        f"{figure} of {family}": value for family, own in row["families"].items() for figure, value in own.items()
    }
    return {name: value for name, value in row.items() if name != "families"} | by_family


def _curves(record: Record, change: str) -> Figure:
    """Lines are means over seeds, and bands reach from the lowest seed to the highest."""
    runs = [run for run in record["runs"] if run["change"] == change and run["stream"] == 0]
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
