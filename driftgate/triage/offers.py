"""The suppression rules that a benign verdict offers: one for each finding that was judged, as it was then."""

from dataclasses import dataclass, field
from typing import Any

from detector.flows.batch import PROTOCOL_NAMES
from detector.incidents.grouping import Group
from detector.incidents.marks import Marks
from detector.incidents.runs import Run
from detector.incidents.summary import leading_first
from detector.suppression.rules import Rules
from driftgate.triage.rule_book import as_toml

Conditions = dict[str, Any]


@dataclass
class Offer:
    rules: list[Conditions] = field(default_factory=list)
    uncovered: list[str] = field(default_factory=list)
    """The titles of findings that were marked benign, and that no rule is offered for."""


def offer_for(group: Group, marks: Marks) -> Offer:
    offer = Offer()
    for run in leading_first(list(group.runs.values())):
        mark = marks.of(group, run.id)
        if not mark or mark.verdict != "benign":
            continue
        judged = _as_judged(run, mark.flows)
        conditions = _conditions(judged) if judged else None
        if not conditions:
            offer.uncovered.append(run.details.title)
        elif conditions not in offer.rules:
            offer.rules.append(conditions)
    return offer


def _as_judged(run: Run, flows: int) -> Run | None:
    """None if it has grown so often since that the alert is no longer kept."""
    if run.details.flows.count <= flows:
        return run
    alerts = [alert for alert in run.alerts() if alert.driftgate.flows.count <= flows]
    return run.as_of(alerts[-1].driftgate.update) if alerts else None


def _conditions(run: Run) -> Conditions | None:
    """As narrow as will cover the run, and for its kind alone."""
    details = run.details
    selector = details.selector
    conditions: Conditions
    if run.is_named and selector:
        servers = selector.dst_ip or selector.dst_ips or selector.dst_network
        conditions = {"src": selector.src_ip, "dst": servers, "name": selector.name, "port": selector.dst_port}
        conditions["protocol"] = PROTOCOL_NAMES.get(selector.protocol or -1)
        conditions["direction"] = selector.direction
    else:
        port = run.totals.destination_ports.majority_of(details.flows.count)
        conditions = {"src": run.latest.src_ip if run.subject[0] == "source" else None}
        conditions["dst"] = run.totals.destinations.majority_of(details.flows.count)
        conditions["name"] = details.names[0] if len(details.names) == 1 else None
        conditions["port"] = int(port) if port and port.isdecimal() else None
    conditions = {name: value for name, value in conditions.items() if value not in (None, -1)}
    if not conditions.keys() & {"src", "dst", "name", "direction"}:
        return None
    if "*" in conditions.get("name", ""):  # a rule would read it as the whole domain
        return None
    conditions["kind"] = details.kind
    return conditions if _is_accepted(conditions) else None


def _is_accepted(conditions: Conditions) -> bool:
    """A rule takes addresses, so none can name the hosts of a sensor that hides them."""
    try:
        return bool(Rules(as_toml([{"reason": "offered", **conditions}])).each)
    except ValueError:
        return False
