"""The list of incidents, filtered and in pages. The caller holds the monitor's lock."""

import math
import time
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from detector.analysers.finding import LOW
from detector.errors import InputError
from detector.incidents.grouping import Group
from detector.incidents.queue import seriousness
from detector.incidents.record import Incident
from driftgate.triage.monitor import Monitor
from driftgate.triage.searching import Hosts, moment_us

PAGE_INCIDENTS = 25


@dataclass(frozen=True)
class Search:
    hosts: Hosts | None = None
    kind: str = ""
    sensor: str = ""
    severity: int = LOW
    """This severe, or more."""
    since_us: float = -math.inf
    until_us: float = math.inf
    is_unmarked: bool = False
    page: int = 1

    @classmethod
    def of(cls, query: Mapping[str, str]) -> "Search":
        given = {name: value.strip() for name, value in query.items() if value.strip()}
        return cls(
            hosts=Hosts(given["host"]) if "host" in given else None,
            kind=given.get("kind", "").lower(),
            sensor=given.get("sensor", ""),
            severity=_number(given, "severity", LOW),
            since_us=moment_us(given["since"]) if "since" in given else -math.inf,
            until_us=moment_us(given["until"]) if "until" in given else math.inf,
            is_unmarked="unmarked" in given,
            page=_number(given, "page", 1),
        )


def page_of(monitor: Monitor, search: Search, size: int = PAGE_INCIDENTS) -> dict[str, Any]:
    """The most serious first, and among equals the latest."""
    incidents = monitor.register.incidents(1000 * time.time())
    groups = {group.id: group for group in monitor.register.grouping.groups}
    found = [each for each in incidents if _is_wanted(each, groups[each.incident_id], search)]
    if search.hosts:
        wanted = search.hosts.among({host for each in found for host in groups[each.incident_id].hosts})
        found = [each for each in found if not wanted.isdisjoint(groups[each.incident_id].hosts)]
    if search.is_unmarked:
        found = [each for each in found if not monitor.marks.standing(groups[each.incident_id]).is_settled]
    found.sort(key=lambda each: (*seriousness(each)[:3], -groups[each.incident_id].end_us, each.incident_id))
    pages = max(math.ceil(len(found) / size), 1)
    page = min(max(search.page, 1), pages)
    shown = found[(page - 1) * size : page * size]
    return {
        "all": len(incidents),
        "found": len(found),
        "page": page,
        "pages": pages,
        "kinds": sorted({kind for each in incidents for kind in each.kinds}),
        "incidents": [with_standing(monitor, each, groups[each.incident_id]) for each in shown],
    }


def with_standing(monitor: Monitor, incident: Incident, group: Group) -> dict[str, Any]:
    return {"incident": incident, **vars(monitor.marks.standing(group))}


def _is_wanted(incident: Incident, group: Group, search: Search) -> bool:
    return (
        incident.severity <= search.severity
        and search.kind in ("", *incident.kinds)
        and search.sensor in ("", *incident.sensors)
        and search.since_us <= group.end_us
        and group.start_us < search.until_us
    )


def _number(given: Mapping[str, str], name: str, default: int) -> int:
    text = given.get(name, str(default))
    if not (text.isdecimal() and len(text) < 10):
        raise InputError(f"{name} is a whole number, not {text[:20]!r}")
    return int(text)
