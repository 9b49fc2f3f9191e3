"""An incident's record, from the latest alert of each of its runs."""

import math
from collections import Counter, defaultdict

from detector.alerts.reading import FIRST_RELEASE
from detector.analysers.finding import HIGH, LOW, POINTS, Breakdown, Count
from detector.flows.batch import iso_time
from detector.incidents.record import Incident
from detector.incidents.runs import Run

_SHOWN = 5
_MOST_HOSTS = 20
_BREAKDOWNS = ("sources", "destinations", "destination_ports")
_MOST_NAMES = 20
_NAMED_SHARE = 0.1  # of a finding's flows. A host with fewer is a bystander


def summary(incident_id: str, runs: list[Run]) -> Incident:
    runs = leading_first(runs)
    lead = runs[0]
    windows = [run for run in runs if not run.is_named]
    points = sum(map(_share_of, _telling(runs)))
    counted, is_whole = counted_once(runs)
    flows = sum(run.details.flows.count for run in counted)
    parts = {name: [getattr(run.totals, name) for run in counted] for name in _BREAKDOWNS}
    summed = {name: _summed(each) for name, each in parts.items()}
    estimated = [name for name, each in parts.items() if not (is_whole and _is_exact(each))]
    return Incident(
        incident_id=incident_id,
        status="open",
        title=lead.details.title,
        kinds=list(dict.fromkeys(run.details.kind for run in runs)),
        hosts=_hosts([run for run in runs if run.is_named or run.severity < LOW] or windows),
        names=list(dict.fromkeys(name for run in runs for name in run.details.names))[:_MOST_NAMES],
        attacker=summed["sources"].majority_of(flows),
        victim=summed["destinations"].majority_of(flows),
        sensors=sorted({run.details.sensor for run in runs}),
        first_seen=iso_time(min(run.start_us for run in runs)),
        last_seen=iso_time(max(run.end_us for run in runs)),
        alerts=sum(run.details.update + 1 for run in runs),
        runs=len(runs),
        flows=flows,
        peak=max(run.details.peak for run in runs),
        points=round(points, 2) if any(run.details.signals for run in runs) else 0,
        severity=_severity(runs, points),
        reason=lead.details.reason,
        features=max(windows, key=lambda run: run.details.peak).details.features if windows else [],
        sources=summed["sources"].leading,
        destinations=summed["destinations"].leading,
        destination_ports=summed["destination_ports"].leading,
        estimated=estimated if is_whole else ["flows", *estimated],
    )


def counted_once(runs: list[Run]) -> tuple[list[Run], bool]:
    """The largest runs that cannot share a flow, and whether the others hold no flow that those lack."""
    counted: list[Run] = []
    by_key_type: dict[str | None, list[Run]] = defaultdict(list)
    is_whole = len(runs) == 1 or not any(FIRST_RELEASE in run.details.evidence for run in runs)
    for run in sorted(runs, key=lambda run: (-run.details.flows.count, run.id)):
        own = None if run.is_named else run.details.key_type  # window runs of one key type never share a flow
        others = (other for key_type, each in by_key_type.items() if not own or key_type != own for other in each)
        rivals = [other for other in others if _may_overlap(run, other)]
        if rivals:
            is_whole &= any(_holds(other, run) for other in rivals)
            continue
        counted.append(run)
        by_key_type[own].append(run)
    return counted, is_whole


def leading_first(runs: list[Run]) -> list[Run]:
    """A name says more than a score, so named findings lead, and of those the one with the most evidence."""

    def rank(run: Run) -> tuple[bool, int, bool, float, int, str]:
        return not run.is_named, run.severity, run.is_weak, -run.points, -run.details.flows.count, run.id

    return sorted(runs, key=rank)


def _telling(runs: list[Run]) -> list[Run]:
    """Of runs in leading order, the first of each kind. Low ones on one service are one thing seen in several ways."""
    telling: dict[str, Run] = {}
    services = set()
    for run in (each for each in runs if each.is_named and each.details.kind not in telling):
        service = (run.latest.dest_ip, run.latest.dest_port)
        if run.severity < LOW or service not in services:
            telling[run.details.kind] = run
            services.add(service)
    return list(telling.values())


def _severity(runs: list[Run], points: float) -> int:
    """That of its most severe run, or more where named kinds add up. Window runs rest on the same flows as those.

    Three low kinds make a medium incident, as do two strong low ones. Two medium kinds make a high one.
    """
    earned = next((severity for severity, needed in POINTS.items() if points >= needed), LOW)
    return max(min(earned, *(run.severity for run in runs)), HIGH)


def _share_of(run: Run) -> float:
    """The points that its severity takes, and a third of its way to the next."""
    least = POINTS.get(run.severity, 0)
    most = POINTS.get(run.severity - 1, math.inf)
    return least + (min(run.points, most) - least) / 3


def _hosts(runs: list[Run]) -> list[str]:
    """Those of the leading run, and then the busiest, since an implant may go through more servers than fit."""
    hosts: list[str | None] = []
    others = sorted(runs[1:], key=lambda run: (not run.is_named, run.severity, -run.details.flows.count))
    for run in runs[:1] + others:
        details = run.details
        if run.is_named and details.key_type == "sensor":
            hosts += [str(each.value) for each in run.totals.destinations.leading[:1]]
            continue
        role, subject = run.subject
        hosts.append(subject if role in ("source", "destination") else None)
        for breakdown, typical in (
            (run.totals.sources, run.latest.src_ip),
            (run.totals.destinations, run.latest.dest_ip),
        ):
            large = [str(each.value) for each in breakdown.leading if each.flows >= _NAMED_SHARE * details.flows.count]
            hosts += [host for host in large if run.is_named or host == typical]
        if run.is_named and details.key_type == "src" and details.selector and details.selector.dst_ips:
            hosts += [str(each.value) for each in run.totals.destinations.leading]
    return list(dict.fromkeys(filter(None, hosts)))[:_MOST_HOSTS]


def _may_overlap(run: Run, other: Run) -> bool:
    one = run.details
    two = other.details
    if one.sensor != two.sensor or run.start_us > other.end_us or other.start_us > run.end_us:
        return False
    return not (one.selector and two.selector and one.selector.excludes(two.selector))


def _holds(run: Run, other: Run) -> bool:
    one = run.details
    two = other.details
    is_within = run.start_us <= other.start_us and other.end_us <= run.end_us
    return is_within and bool(one.selector and two.selector and one.selector.includes(two.selector))


def _summed(breakdowns: list[Breakdown]) -> Breakdown:
    flows = Counter[str | int]()
    for breakdown in breakdowns:
        flows.update({count.value: count.flows for count in breakdown.leading})
    return Breakdown([Count(*pair) for pair in flows.most_common(_SHOWN)], len(flows))


def _is_exact(breakdowns: list[Breakdown]) -> bool:
    """An alert lists ten hosts or ports. Among several runs, an eleventh of one may be a leader of another."""
    is_listed = len(breakdowns) == 1 or all(each.distinct == len(each.leading) for each in breakdowns)
    return is_listed and all(each.is_complete for each in breakdowns)
