"""What the page shows beside the queue, as plain data. The caller holds the monitor's lock."""

import time
from typing import Any

from detector.analysers.drift_events import DriftEvent, cautions_of
from detector.analysers.finding import LOW
from detector.measurement.scoreboard import SensorScores, results
from driftgate.triage.monitor import RECENT_S, Monitor
from driftgate.triage.sources import Recorded
from driftgate.views.comparisons import described, worker_name
from driftgate.web.desk import Desk
from driftgate.web.queue import Search, page_of

_LISTED_INCIDENTS = 200
_DRAWN = (
    *("first_window", "time_us", "peak_score", "attack_windows", "model_version"),
    *("cumulative_f1", "rolling_f1", "rolling_false_alarm_rate"),
)


def overview(monitor: Monitor, desk: Desk, asked: str | None, has_list: bool) -> dict[str, Any]:
    """Counts are those of the `asked` sensor, even if it is unknown, or without one of all. Charts are one sensor's."""
    now = time.time()
    worker = monitor.workers[0]
    scored = monitor.join.workers[worker]
    sensors = sorted({*scored, *sensors_of(desk)})
    counted = [asked] if asked else sensors
    sensor = asked or min(scored or sensors, default=None)
    flows = scored[asked].flows if asked in scored else 0
    events = monitor.drift[worker]
    event = events.get(sensor or "")
    onset = monitor.join.onsets.reached(worker, sensor or "")
    seconds = (monitor.flows_by_second[second] for second in range(int(now) - RECENT_S, int(now)))
    return {
        "catching_up": not monitor.has_caught_up,
        "sensors": sensors,
        "sensor": sensor,
        "flows": flows if asked else monitor.flows_by_version.total(),
        "flows_by_second": [sum(second.get(name, 0) for name in counted) for second in seconds],
        "unfamiliar": sorted(name for name, each in events.items() if each.state == "unfamiliar"),
        **counts_of(desk, asked),
        "incidents": page_of(desk, Search(), size=_LISTED_INCIDENTS)["incidents"] if has_list else [],
        "drift": event,
        "drift_reason": event and reason_for(event),
        "drift_history": monitor.drift_history.get(sensor or "", []),
        "onset": onset and {"change": onset[0].change, "window": onset[1]},
        "cautions": [text for about, text in cautions_of(event).items() if about != "unfamiliar"] if event else [],
        "tracks": _tracks(monitor, sensor) if sensor else [],
        "compared": _compared(scored[sensor]) if sensor in scored else {},
        "comparisons": _comparisons(monitor, sensor) if sensor else [],
    }


def sensors_of(desk: Desk) -> set[str]:
    return {sensor for group in desk.register.grouping.groups for sensor in group.sensors}


def counts_of(desk: Desk, sensor: str | None) -> dict[str, Any]:
    """And what the page can do here."""
    incidents = [each for each in desk.incidents() if sensor in (None, *each.sensors)]
    return {
        "open_incidents": sum(each.status == "open" for each in incidents),
        "queued_incidents": sum(each.severity < LOW for each in incidents),
        "all_incidents": len(incidents),
        "weak_findings": sum(sensor in (None, run.details.sensor) for run in desk.register.grouping.weak_runs),
        "is_live": desk.is_live,
        "has_history": isinstance(desk.source, Recorded),
        "takes_rules": bool(desk.rule_book),
    }


def reason_for(event: DriftEvent) -> str:
    """Why the traffic has its state. The distance is only one of three reasons."""
    if event.state == "learning":
        return "The first windows are still being learned."
    if event.state == "familiar":
        return "It is like the training traffic, since the distance is not above 1."
    if event.distance > 1:
        return "It is unlike the training traffic, since the distance is above 1."
    if event.cause == "change":
        return "It counts as unfamiliar while a change across most services is being learned."
    if event.missing_slots:
        return "It counts as unfamiliar because the sensor has a baseline of its own: it lacks features of the model."
    return "It counts as unfamiliar because the sensor has kept a baseline of its own since it was further off."


def _compared(scores: SensorScores) -> dict[str, Any]:
    """For the twin and the shadow, every track's figures on the very windows that it scored."""
    return {track: figures for track in ("frozen", "shadow") if (figures := scores.on_windows_of(track))}


def _comparisons(monitor: Monitor, sensor: str) -> list[dict[str, Any]]:
    first, *others = monitor.workers
    return [
        described(sensor, worker_name(first), worker_name(other), monitor.comparison(other, sensor)) for other in others
    ]


def _tracks(monitor: Monitor, sensor: str) -> list[dict[str, Any]]:
    """The first worker with its twins, and then the other workers."""
    tracks = []
    for worker in monitor.workers:
        if not (scores := monitor.join.workers[worker].get(sensor)):
            continue
        rows = scores.timeline.rows()
        is_first = worker == monitor.workers[0]
        for track, result in results({sensor: scores}).items():
            if is_first or track == "adapted":
                line = {name: [row[name] for row in rows if row["track"] == track] for name in _DRAWN}
                figures = {name: value for name, value in result["windows"].items() if name != "families"}
                name = track if is_first else f"worker {worker}"
                about = {
                    "name": name,
                    "method": scores.method or None,
                    "on_first_replay": monitor.shared.are_on_one_replay(worker, sensor),
                }
                tracks.append(about | {"figures": figures, "flagged_share": scores.flagged_share(track), **line})
    return tracks
