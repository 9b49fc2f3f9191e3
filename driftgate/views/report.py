"""The timeline of an evaluation: a self-contained page, with the same figure as PDF and its numbers as CSV."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import matplotlib
import pandas as pd
from matplotlib.figure import Figure

from detector.measurement.scoreboard import SensorScores, results
from driftgate.views.tables import number
from training.evaluation.pages import drawing_style, page

_COLOURS = {"adapted": "#0072b2", "frozen": "#e69f00", "classifier": "#777777"}
_MOST_SENSORS_DRAWN = 8
_TRACKS = (
    "adapted is the pipeline as configured; frozen is the same without BatchNorm adaptation; "
    "classifier is the bare network at its trained threshold."
)


def timeline_frame(workers: Mapping[str, Mapping[str, SensorScores]]) -> pd.DataFrame:
    rows = [
        {"worker": worker, "sensor": sensor, **row}
        for worker, sensors in workers.items()
        for sensor, scores in sensors.items()
        for row in scores.timeline.rows()
    ]
    frame = pd.DataFrame(rows, columns=None if rows else ["worker", "sensor", "track", "time_us"])
    frame.insert(3, "time", pd.to_datetime(frame.pop("time_us"), unit="us", utc=True))
    return frame.astype({name: float for name in frame if name.startswith(("rolling_", "cumulative_"))})


def write_report(path: Path, title: str, workers: Mapping[str, Mapping[str, SensorScores]]) -> list[Path]:
    """The first worker is drawn with its twins, and the others by their adapted track."""
    html, pdf, csv = (path.with_suffix(suffix) for suffix in (".html", ".pdf", ".csv"))
    html.parent.mkdir(parents=True, exist_ok=True)
    frame, first = timeline_frame(workers), next(iter(workers))
    # A spreadsheet would run a name that begins like a formula.
    names = {column: frame[column].str.replace(r"^([=+\-@])", r"'\1", regex=True) for column in ("worker", "sensor")}
    frame.assign(**names).to_csv(csv, index=False)
    frame = frame[(frame["worker"] == first) | (frame["track"] == "adapted")]
    lines = results(workers[first]) | {
        name: results(each)["adapted"] for name, each in workers.items() if name != first
    }
    with drawing_style():
        figure = _figure(frame.assign(line=frame["track"].where(frame["worker"] == first, frame["worker"])))
        figure.savefig(pdf)
        html.write_text(page("Evaluation", [title, _TRACKS], _tables(lines) | {"Along the stream": figure}), "utf-8")
    return [html, pdf, csv]


def _tables(lines: Mapping[str, Any]) -> dict[str, Any]:
    shown = {"f1": "F1", "precision": "precision", "recall": "recall", "false_alarm_rate": "false alarms", "auc": "AUC"}
    windows = [
        {"": name}
        | {
            label: number(result["windows"][key], ".2%" if key == "false_alarm_rate" else ".3f")
            for key, label in shown.items()
        }
        for name, result in lines.items()
    ]
    everything = {
        "": "flag everything",
        "F1": number(lines["adapted"]["windows"]["all_attack_f1"]),
        "false alarms": "100%",
    }
    recalls = [
        {"": family}
        | {name: number(result["families"].get(family, {}).get("recall"), ".2f") for name, result in lines.items()}
        for family in lines["adapted"]["families"]
    ]
    return {"Windows": [*windows, everything]} | ({"Share of each family's flows flagged": recalls} if recalls else {})


def _figure(frame: pd.DataFrame) -> Figure:
    sensors = list(frame.groupby("sensor", sort=False))[:_MOST_SENSORS_DRAWN]
    figure = Figure(figsize=(9, 7 * len(sensors)), layout="constrained")
    for panel, (sensor, rows) in zip(figure.subfigures(len(sensors), squeeze=False).flat, sensors, strict=True):
        scores, f1, alarms = axes = panel.subplots(3, sharex=True)
        spare = iter(matplotlib.colormaps["Dark2"](range(len(rows))))
        for name, line in rows.groupby("line", sort=False):
            look = {
                "color": _COLOURS.get(str(name)) or next(spare),
                "label": name,
                "ls": "--" if name == "frozen" else "-",
                "lw": 1.2,
            }
            scores.plot(line["first_window"], line["peak_score"], **look)
            f1.plot(line["first_window"], line["cumulative_f1"], **look)
            alarms.plot(line["first_window"], 100 * line["rolling_false_alarm_rate"], **look)
        own = rows[rows["line"] == "adapted"]
        attacked = own["attack_windows"] > 0
        for each in axes:
            shade = {
                "color": "#d55e00",
                "alpha": 0.12,
                "lw": 0,
                "transform": each.get_xaxis_transform(),
                "label": "attack",
            }
            each.fill_between(own["first_window"], 0, 1, where=attacked, step="post", **shade)
            each.spines[["top", "right"]].set_visible(False)
        scores.axhline(1, color="black", lw=0.8, label="threshold")
        f1.plot(
            own["first_window"], own["cumulative_all_attack_f1"], color="black", ls=":", lw=1, label="flag everything"
        )
        scores.set(
            ylabel="highest score",
            title=f"{sensor}, {own['time'].min():%Y-%m-%d %H:%M} to {own['time'].max():%Y-%m-%d %H:%M} UTC",
        )
        f1.set(ylabel="F1 so far", ylim=(-0.02, 1.02))
        alarms.set(ylabel="recent false alarms (%)", xlabel="windows since the start")
        handles = {line.get_label(): line for each in (scores, f1) for line in each.get_legend_handles_labels()[0]}
        panel.legend(handles.values(), handles, loc="outside lower center", ncols=6, frameon=False)
    return figure
