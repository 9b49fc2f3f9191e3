"""A monitor's figures while the stream runs."""

from typing import Any

from rich.table import Table

from driftgate.monitor import Monitor
from driftgate.views.tables import number, table


def side_by_side(monitor: Monitor) -> dict[str, Any]:
    """Every worker's tracks, each under one name."""
    return {
        _line(worker, track): result for worker in monitor.workers for track, result in monitor.results(worker).items()
    }


def live_view(monitor: Monitor) -> Table:
    rows = []
    for worker in monitor.workers:
        results = monitor.results(worker)
        for sensor, scores in monitor.join.workers[worker].items():
            event = monitor.drift[worker].get(sensor)
            for track, recent in scores.timeline.rolling().items():
                spans = (results[track]["sensors"][sensor]["windows"], recent)
                figures = [
                    number(span[name], form)
                    for span in spans
                    for name, form in (("f1", ".3f"), ("recall", ".3f"), ("false_alarm_rate", ".2%"))
                ]
                own = (sensor, event.state if event else "learning") if track == "adapted" else ("", "")
                rows.append(
                    (*own, _line(worker, track), f"{scores.flows:,}", *figures, number(spans[0]["all_attack_f1"]))
                )
    columns = (
        "sensor",
        "traffic",
        "",
        "flows",
        "F1",
        "recall",
        "false alarms",
        "rolling F1",
        "rolling recall",
        "rolling false alarms",
        "all-attack F1",
    )
    return table("So far, and rolling over the latest labelled windows", columns, rows, texts=3)


def _line(worker: str, track: str) -> str:
    return f"{worker} {track}".strip()
