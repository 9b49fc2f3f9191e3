"""The timeline of an evaluation: a self-contained page, with the same figure as PDF and its numbers as CSV."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import matplotlib
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from detector.measurement.comparison import with_first
from detector.measurement.recovery import CALM_WINDOWS
from detector.measurement.scoreboard import SensorScores, results
from driftgate.views.comparisons import described
from driftgate.views.tables import RANKING_TITLE, RECOVERY_COLUMNS, number, recovery_cells, recovery_title
from training.evaluation.pages import drawing_style, page

_COLOURS = {"adapted": "#0072b2", "frozen": "#e69f00", "classifier": "#777777"}
_MOST_SENSORS_DRAWN = 8
_TRACKS = (
    "adapted is the pipeline as configured. frozen keeps its BatchNorm statistics and also follows no change, so its "
    "gap to adapted comes from both; to see what following gives alone, compare with --adapt off --follow-changes. "
    "classifier is the bare network at its trained threshold."
)
_RECOVERY = (
    f"A track has recovered from where {CALM_WINDOWS} benign windows in a row stay within the false-alarm budget. "
    "Recent false alarms are a trailing average, so their curve falls later."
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


def write_report(
    path: Path,
    title: str,
    workers: Mapping[str, Mapping[str, SensorScores]],
    recoveries: Mapping[str, Mapping[str, Any]],
) -> list[Path]:
    """The first worker is drawn with its twins, and the others by their adapted track.

    Both mappings are by worker and then sensor. `recoveries` has only sensors whose traffic was altered.
    """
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
    changes = _changes(recoveries, first)
    comparisons = {
        f"{name} against adapted, in {sensor}": described(sensor, "adapted", name, comparison)
        for name, by_sensor in with_first(workers).items()
        for sensor, comparison in by_sensor.items()
    }
    paragraphs = [title, _TRACKS, *([_RECOVERY] if changes else [])]
    paragraphs += [f"{heading}: {shown['verdict']}" for heading, shown in comparisons.items()]
    recovery_tables = {recovery_title(sensor, change): _recovery_rows(change) for sensor, change in changes.items()}
    with drawing_style():
        figure = _figure(frame.assign(line=frame["track"].where(frame["worker"] == first, frame["worker"])), changes)
        figure.savefig(pdf)
        sections = recovery_tables | {"Along the stream": figure} | _tables(lines)
        html.write_text(page("Evaluation", paragraphs, sections), "utf-8")
    return [html, pdf, csv]


def _changes(recoveries: Mapping[str, Mapping[str, Any]], first: str) -> dict[str, Any]:
    """By sensor: the first worker's recovery, with the other workers among its tracks."""
    changes = {}
    for sensor, change in recoveries[first].items():
        others = {
            name: own[sensor]["tracks"]["adapted"]
            for name, own in recoveries.items()
            if name != first and sensor in own
        }
        changes[sensor] = change | {"tracks": change["tracks"] | others}
    return changes


def _recovery_rows(change: Mapping[str, Any]) -> list[dict[str, str]]:
    return [dict(zip(RECOVERY_COLUMNS, cells, strict=True)) for cells in recovery_cells(change)]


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
    tables = {"Windows": [*windows, everything]}
    for heading, key in (("Share of each family's flows flagged", "recall"), (RANKING_TITLE, "recall_at_1pct_fpr")):
        tables[heading] = [
            {"": family}
            | {name: number(result["families"].get(family, {}).get(key), ".2f") for name, result in lines.items()}
            for family in lines["adapted"]["families"]
        ]
    return {heading: rows for heading, rows in tables.items() if rows}


def _mark_change(axes: Sequence[Axes], change: Mapping[str, Any], colours: Mapping[str, Any]) -> None:
    """Recoveries go below the last chart's top edge, a row for each track, since several can fall on one window."""
    for each in axes:
        each.axvline(change["onset_window"], color="black", lw=1, ls="-.", label="true onset")
        if change["notice_window"] is not None:
            each.axvline(change["notice_window"], color="#cc79a7", lw=1.4, ls=":", label="notice")
    alarms = axes[-1]
    recovered = {
        name: track["recovery_window"] for name, track in change["tracks"].items() if track["flows_to_recover"]
    }
    for row, (name, window) in enumerate(recovered.items()):
        place = (window, 0.94 - 0.09 * row)
        alarms.axvline(window, color=colours[name], lw=0.8, ls=(0, (1, 3)))
        alarms.annotate(
            f"\N{BLACK LEFT-POINTING TRIANGLE} {name} recovered",
            place,
            xycoords=alarms.get_xaxis_transform(),
            color=colours[name],
        )


def _figure(frame: pd.DataFrame, changes: Mapping[str, Any]) -> Figure:
    sensors = list(frame.groupby("sensor", sort=False))[:_MOST_SENSORS_DRAWN]
    figure = Figure(figsize=(9, 7 * len(sensors)), layout="constrained")
    for panel, (sensor, rows) in zip(figure.subfigures(len(sensors), squeeze=False).flat, sensors, strict=True):
        scores, f1, alarms = axes = panel.subplots(3, sharex=True)
        spare = iter(matplotlib.colormaps["Dark2"](range(len(rows))))
        colours = {name: _COLOURS.get(name) or next(spare) for name in rows["line"].unique()}
        for name, line in rows.groupby("line", sort=False):
            look = {
                "color": colours[name],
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
        if sensor in changes:
            _mark_change(axes, changes[str(sensor)], colours)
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
