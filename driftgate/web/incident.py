"""One incident in full: its findings, and the rules that would suppress it."""

from typing import Any

from detector.incidents.grouping import Group
from detector.incidents.runs import Run
from detector.incidents.summary import leading_first
from driftgate.triage.involvement import listed_in
from driftgate.triage.offers import offer_for
from driftgate.triage.rule_book import as_toml
from driftgate.views.evidence import explained
from driftgate.web.desk import Desk
from driftgate.web.queue import with_standing

FINDING_COLUMNS = (
    *("run_id", "kind", "severity", "title", "start", "end", "flows", "score"),
    *("src_ip", "dst_ip", "dst_port", "protocol", "sensor"),
)
_SHOWN_ALERTS = 100


def in_full(desk: Desk, group: Group) -> dict[str, Any]:
    """The caller holds the lock."""
    incident = next(each for each in desk.incidents() if each.incident_id == group.id)
    runs = leading_first(list(group.runs.values()))
    shown = runs[:_SHOWN_ALERTS]
    alerts = [alert for run in shown for alert in run.alerts()]
    alerts.sort(key=lambda alert: (alert.timestamp, alert.driftgate.update))
    offer = offer_for(group, desk.marks)
    return with_standing(desk, incident, group) | {
        "findings": [run.latest for run in shown],
        "evidence": {run.id: explained(run.details) for run in shown},
        "listed": sorted(listed_in(group)),
        "alerts": alerts[-_SHOWN_ALERTS:],
        "seen": {run.id: run.details.update for run in runs},
        "rules": as_toml([{"reason": default_reason(group), **conditions} for conditions in offer.rules]),
        "offered": offer.rules,
        "uncovered": offer.uncovered,
    }


def default_reason(group: Group) -> str:
    return f"marked benign in incident {group.id[:8]}"


def finding_row(run: Run) -> dict[str, Any]:
    alert = run.latest
    details = run.details
    cells = (
        *(run.id, details.kind, alert.alert.severity, details.title, details.flows.start, details.flows.end),
        *(details.flows.count, details.peak, alert.src_ip, alert.dest_ip, alert.dest_port, alert.proto, details.sensor),
    )
    return dict(zip(FINDING_COLUMNS, cells, strict=True))
