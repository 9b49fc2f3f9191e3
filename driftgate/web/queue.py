"""The list of incidents, filtered and in pages."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from detector.analysers.finding import LOW
from detector.incidents.grouping import Group
from detector.incidents.queue import seriousness
from detector.incidents.record import Incident
from driftgate.triage.involvement import Part
from driftgate.triage.searching import Hosts, period_us
from driftgate.web.answers import number_in
from driftgate.web.desk import Desk

PAGE_INCIDENTS = 25
_PATIENCE_S = 0.8  # for flows to be read. The page asks again every second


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
        since_us, until_us = period_us(given.get("since"), given.get("until"), with_last_day=True)
        return cls(
            hosts=Hosts(given["host"]) if "host" in given else None,
            kind=given.get("kind", "").lower(),
            sensor=given.get("sensor", ""),
            severity=number_in(given, "severity", LOW),
            since_us=since_us,
            until_us=until_us,
            is_unmarked="unmarked" in given,
            page=number_in(given, "page", 1),
        )


def parts_of(desk: Desk, hosts: Hosts) -> dict[str, Part]:
    """It may read flows, so the caller must not hold the lock."""
    with desk.lock:
        groups = desk.register.grouping.groups
    return desk.involvement.of(hosts, groups, _PATIENCE_S)


def page_of(
    desk: Desk, search: Search, parts: dict[str, Part] | None = None, size: int = PAGE_INCIDENTS
) -> dict[str, Any]:
    """The most serious first, and among equals the latest. Those that the hosts only may have a part in come last.

    The caller holds the lock.
    """
    incidents = desk.incidents()
    groups = {group.id: group for group in desk.register.grouping.groups}
    found = [each for each in incidents if _is_wanted(each, groups[each.incident_id], search)]
    if parts is not None:
        found = [each for each in found if each.incident_id in parts]
    if search.is_unmarked:
        found = [each for each in found if not desk.marks.standing(groups[each.incident_id]).is_settled]
    doubts = {name: part for name, part in (parts or {}).items() if part != "yes"}
    found.sort(key=lambda each: (*seriousness(each)[:3], -groups[each.incident_id].end_us, each.incident_id))
    found.sort(key=lambda each: each.incident_id in doubts)
    pages = max(math.ceil(len(found) / size), 1)
    page = min(max(search.page, 1), pages)
    shown = found[(page - 1) * size : page * size]
    return {
        "all": len(incidents),
        "found": len(found),
        "in_doubt": sum(each.incident_id in doubts for each in found),
        "page": page,
        "pages": pages,
        "kinds": sorted({kind for each in incidents for kind in each.kinds}),
        "read_as_names": sorted(search.hosts.domains) if search.hosts else [],
        "incidents": [
            with_standing(desk, each, groups[each.incident_id]) | {"doubt": doubts.get(each.incident_id)}
            for each in shown
        ],
    }


def with_standing(desk: Desk, incident: Incident, group: Group) -> dict[str, Any]:
    return {"incident": incident, **vars(desk.marks.standing(group))}


def _is_wanted(incident: Incident, group: Group, search: Search) -> bool:
    return (
        incident.severity <= search.severity
        and search.kind in ("", *incident.kinds)
        and search.sensor in ("", *incident.sensors)
        and search.since_us <= group.end_us
        and group.start_us < search.until_us
    )
