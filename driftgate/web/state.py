"""What the page shows, as plain data. The caller holds the monitor's lock."""

import heapq
import time
from typing import Any

from detector.adaptation.events import cautions_of
from detector.incidents.grouping import Group
from detector.measurement.scoreboard import results
from driftgate.monitor import RECENT_S, Monitor

_SHOWN_INCIDENTS = 200
_SHOWN_ALERTS = 100
_DRAWN = ("time_us", "peak_score", "attack_windows", "model_version", "cumulative_f1", "rolling_false_alarm_rate")


def overview(monitor: Monitor, sensor: str | None) -> dict[str, Any]:
    sensors, now = monitor.join.workers[monitor.workers[0]], time.time()
    sensor = sensor if sensor in sensors else min(sensors, default=None)
    groups = monitor.grouping.groups
    is_open = {group: monitor.grouping.incident(group, 1000 * now).status == "open" for group in groups}
    shown = heapq.nlargest(_SHOWN_INCIDENTS, groups, key=lambda group: (is_open[group], group.last_us, group.id))
    events = monitor.drift[monitor.workers[0]]
    return {
        "sensors": sorted(sensors),
        "sensor": sensor,
        "flows": monitor.flows_by_version.total(),
        "flows_by_second": [monitor.flows_by_second[second] for second in range(int(now) - RECENT_S, int(now))],
        "unfamiliar": sorted(name for name, event in events.items() if event.state == "unfamiliar"),
        "open_incidents": sum(is_open.values()),
        "all_incidents": len(groups),
        "incidents": [_incident(monitor, group) for group in shown],
        "drift": events.get(sensor or ""),
        "cautions": list(cautions_of(events[sensor]).values()) if sensor in events else [],
        "tracks": _tracks(monitor, sensor) if sensor else [],
    }


def incident_with_alerts(monitor: Monitor, group: Group) -> dict[str, Any]:
    alerts = (alert for updates in group.runs.values() for alert in updates.values())
    latest = heapq.nlargest(_SHOWN_ALERTS, alerts, key=lambda alert: (alert.timestamp, alert.driftgate.update))
    return _incident(monitor, group) | {"alerts": latest[::-1]}


def _incident(monitor: Monitor, group: Group) -> dict[str, Any]:
    marks = [verdict for name, verdict in monitor.verdicts.items() if name in group.runs]
    return {"incident": monitor.grouping.incident(group, 1000 * time.time()), "verdict": marks[-1] if marks else None}


def _tracks(monitor: Monitor, sensor: str) -> list[dict[str, Any]]:
    """The first worker with its twins, and then the other workers."""
    tracks = []
    for worker in monitor.workers:
        if not (scores := monitor.join.workers[worker].get(sensor)):
            continue
        rows, is_first = scores.timeline.rows(), worker == monitor.workers[0]
        for track, result in results({sensor: scores}).items():
            if is_first or track == "adapted":
                line = {name: [row[name] for row in rows if row["track"] == track] for name in _DRAWN}
                figures = {name: value for name, value in result["windows"].items() if name != "families"}
                tracks.append({"name": track if is_first else f"worker {worker}", "figures": figures, **line})
    return tracks
