"""One incident in full: its findings, its flows, and the rules that would suppress it."""

import time
from typing import Any

import msgspec
import numpy as np

from detector.flows.addresses import addresses_of, is_ip, parse_address
from detector.flows.batch import PROTOCOL_NAMES, iso_time
from detector.incidents.grouping import Group
from detector.incidents.runs import Run
from detector.incidents.summary import leading_first
from detector.kinds import installed_kinds
from driftgate.triage.flow_table import flow_rows
from driftgate.triage.incident_flows import Topics
from driftgate.triage.monitor import Monitor
from driftgate.web.queue import with_standing

FINDING_COLUMNS = (
    *("run_id", "kind", "severity", "title", "start", "end", "flows", "score"),
    *("src_ip", "dst_ip", "dst_port", "protocol", "sensor"),
)
_SHOWN_ALERTS = 100
_SHOWN_FLOWS = 100
_TIMELINE_BINS = 48
_MOST_RULES = 5


def in_full(monitor: Monitor, group: Group) -> dict[str, Any]:
    """The caller holds the monitor's lock."""
    incident = next(each for each in monitor.register.incidents(1000 * time.time()) if each.incident_id == group.id)
    runs = leading_first(list(group.runs.values()))
    alerts = [alert for run in runs[:_SHOWN_ALERTS] for alert in run.alerts()]
    alerts.sort(key=lambda alert: (alert.timestamp, alert.driftgate.update))
    return with_standing(monitor, incident, group) | {
        "findings": [run.latest for run in runs[:_SHOWN_ALERTS]],
        "alerts": alerts[-_SHOWN_ALERTS:],
        "seen": {run.id: run.details.update for run in runs},
        "rules": "\n".join(list(dict.fromkeys(filter(None, (rule_for(run, group.id) for run in runs))))[:_MOST_RULES]),
    }


def finding_row(run: Run) -> dict[str, Any]:
    alert = run.latest
    details = run.details
    cells = (
        *(run.id, details.kind, alert.alert.severity, details.title, details.flows.start, details.flows.end),
        *(details.flows.count, details.peak, alert.src_ip, alert.dest_ip, alert.dest_port, alert.proto, details.sensor),
    )
    return dict(zip(FINDING_COLUMNS, cells, strict=True))


def flows_and_timeline(topics: Topics, runs: list[Run], hosts: list[str]) -> dict[str, Any]:
    """The first flows, and how many began in each stretch of the incident.

    A window also holds bystanders' flows, so those of the incident's leading host come first.
    """
    start_us = min(run.start_us for run in runs)
    span_us = max(run.end_us for run in runs) - start_us + 1
    counts = np.zeros(_TIMELINE_BINS, np.int64)
    leading = addresses_of(hosts[:1])
    shown: list[dict[str, Any]] = []
    others: list[dict[str, Any]] = []
    for _, flows in topics.flows_of(runs):
        is_leading = np.isin(flows.headers["src_ip"], leading) | np.isin(flows.headers["dst_ip"], leading)
        for rows, chosen in ((shown, is_leading), (others, ~is_leading)):
            rows += flow_rows(flows[np.flatnonzero(chosen)[: _SHOWN_FLOWS - len(rows)]])
        bins = ((flows.headers["time_us"] - start_us) / span_us * _TIMELINE_BINS).clip(0, _TIMELINE_BINS - 1)
        counts += np.bincount(bins.astype(int), minlength=_TIMELINE_BINS)
    timeline = {"start": iso_time(start_us), "end": iso_time(start_us + span_us - 1), "flows": counts.tolist()}
    return {"found": int(counts.sum()), "flows": (shown + others)[:_SHOWN_FLOWS], "timeline": timeline}


def rule_for(run: Run, incident_id: str) -> str:
    """As narrow as will cover the run, and for its kind alone. Empty where no host could be named."""
    details = run.details
    selector = details.selector
    if run.is_named and selector:
        conditions = {"src": selector.src_ip, "dst": selector.dst_ip, "port": selector.dst_port}
        conditions["protocol"] = PROTOCOL_NAMES.get(selector.protocol or -1)
    else:
        totals = run.totals
        port = totals.destination_ports.majority_of(details.flows.count)
        conditions = {"src": run.latest.src_ip if run.subject[0] == "source" else None}
        conditions["dst"] = totals.destinations.majority_of(details.flows.count)
        conditions["port"] = int(port) if port and port.isdecimal() else None
    hosts = [str(conditions[side]) for side in ("src", "dst") if conditions[side]]
    if not hosts or not all(is_ip(parse_address(host)) for host in hosts):
        return ""
    written = {"reason": f"marked benign in incident {incident_id[:8]}", **conditions}
    written["kind"] = details.kind if details.kind in installed_kinds() else None
    lines = (
        f"{name} = {msgspec.json.encode(value).decode()}" for name, value in written.items() if value not in (None, -1)
    )
    return "\n".join(["[[rule]]", *lines, ""])
