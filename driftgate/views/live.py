"""A monitor's figures while the stream runs."""

from rich.console import Group

from driftgate.triage.monitor import Monitor
from driftgate.views.comparisons import comparison_view, described, with_method, worker_name
from driftgate.views.tables import number, results_view, table


def final_view(monitor: Monitor) -> Group:
    """Each worker has tables of its own, since it may have scored other windows."""
    methods = monitor.methods()
    own = [
        results_view(f"Final figures of {with_method(worker_name(worker), methods[worker])}", results)
        for worker in monitor.workers
        if (results := monitor.results(worker))
    ]
    return Group(*own, *_comparisons(monitor))


def live_view(monitor: Monitor) -> Group:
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
                line = with_method(f"{worker} {track}".strip(), scores.method) if track == "adapted" else track
                rows.append((*own, line, f"{scores.flows:,}", *figures, number(spans[0]["all_attack_f1"])))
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
    title = "Each worker on its own windows: so far, and rolling over the latest labelled ones"
    return Group(table(title, columns, rows, texts=3), *_comparisons(monitor))


def _comparisons(monitor: Monitor) -> list[Group]:
    return [
        comparison_view(described(sensor, worker_name(monitor.workers[0]), worker_name(other), comparison))
        for other, by_sensor in monitor.comparisons().items()
        for sensor, comparison in by_sensor.items()
    ]
