"""What `hunt` found, as one HTML file to hand over. It has no script, and asks nothing of any server."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from html import escape
from pathlib import Path
from typing import Any

from detector.analysers.behaviour.wording import counted, service, span
from detector.analysers.finding import LOW
from detector.incidents.record import Incident
from detector.incidents.register import Register
from detector.incidents.runs import Run
from detector.incidents.summary import leading_first
from driftgate.triage.samples import flows_in_brief
from driftgate.triage.sources import Source
from driftgate.views.evidence import explained
from driftgate.views.feature_names import PLAIN_NAMES
from driftgate.views.incidents import LEVELS, moment
from driftgate.views.terminal import printable

_SAMPLE_FLOWS = 20
_SHOWN_PAIRS = 50
_STYLE = Path(__file__).with_name("hunt_report.css")
_POLICY = "default-src 'none'; style-src 'unsafe-inline'"


class _Html(str):
    """Markup that was made here. Any other text is escaped."""


def _tag(name: str, *children: str | Iterable[str], **attributes: str) -> _Html:
    flat = [each for child in children for each in ([child] if isinstance(child, str) else child)]
    inner = "".join(each if isinstance(each, _Html) else escape(printable(each)) for each in flat)
    written = "".join(f' {key.rstrip("_")}="{escape(value)}"' for key, value in attributes.items())
    return _Html(f"<{name}{written}>{inner}</{name}>")


def write_hunt_report(
    path: Path,
    incidents: Sequence[Incident],
    register: Register,
    source: Source,
    flows: int,
    about: str,
    warnings: Iterable[str],
) -> None:
    """`incidents` are in order of seriousness. `about` says what was read, and how."""
    levels = Counter(each.severity for each in incidents)
    total = f"{counted(len(incidents), 'incident')} in {counted(flows, 'flow')}: "
    total += ", ".join(f"{levels[severity]:,} {level}" for severity, level in LEVELS.items())
    if weak := len(register.grouping.weak_runs):
        total += f". {counted(weak, 'weak finding')} opened no incident"
    contents = (_tag("li", _level(each), _tag("a", each.title, href=f"#{each.incident_id}")) for each in incidents)
    body = _tag(
        "body",
        _tag("h1", "driftgate: what was found"),
        _tag("p", f"{total}."),
        _tag("p", f"{about} Times are UTC.", class_="quiet"),
        (_tag("p", f"Warning: {text}", class_="medium") for text in warnings),
        _tag("ol", contents),
        (_incident(each, register, source) for each in incidents),
    )
    head = (
        '<meta charset="utf-8"><meta name="viewport" content="width=device-width, initial-scale=1">'
        f'<meta http-equiv="Content-Security-Policy" content="{_POLICY}">'
        f"<title>driftgate: what was found</title><style>{_STYLE.read_text()}</style>"
    )
    path.write_text(f'<!doctype html>\n<html lang="en"><head>{head}</head>{body}</html>\n', encoding="utf-8")


def _incident(incident: Incident, register: Register, source: Source) -> _Html:
    group = register.grouping.group_of(incident.incident_id)
    assert group
    runs = leading_first(list(group.runs.values()))
    flows = f"{'about ' * ('flows' in incident.estimated)}{counted(incident.flows, 'flow')}"
    facts = [", ".join(incident.kinds), _period(incident.first_seen, incident.last_seen), flows]
    facts += [f"seen by {', '.join(incident.sensors)}", f"id {incident.incident_id}"]
    details = _tag(
        "details",
        _tag("summary", f"{counted(len(runs), 'finding')}, the timeline and sample flows"),
        map(_finding, runs),
        _flows(flows_in_brief(source, runs, incident.hosts, _SAMPLE_FLOWS, _SHOWN_PAIRS)),
        **({"open": ""} if incident.severity < LOW else {}),
    )
    heading = _tag("h2", _level(incident), incident.title)
    return _tag("section", heading, _tag("p", " · ".join(facts), class_="quiet"), details, id=incident.incident_id)


def _finding(run: Run) -> _Html:
    details = run.details
    techniques = run.latest.alert.metadata.get("mitre_technique_id", [])
    facts = [details.kind, LEVELS[run.severity], _period(details.flows.start, details.flows.end)]
    facts += [f"score {details.peak:.1f} against a threshold of 1", *(f"MITRE ATT&CK {each}" for each in techniques)]
    words = explained(details)
    said = {"For": ". ".join(words["for"]), "Against": ". ".join(words["against"]), "To check": words["advice"]}
    reasons = [_tag("p", _tag("span", f"{label}: ", class_="quiet"), text) for label, text in said.items() if text]
    evidence = words["figures"]
    evidence += [("names", ", ".join(details.names))] if details.names else []
    evidence += [
        (PLAIN_NAMES.get(each.name, each.name), f"{each.value:,.6g} {each.unit}, usually {each.baseline:,.6g}")
        for each in details.features
    ]
    listed = (_tag("li", _tag("span", f"{label}: ", class_="quiet"), value) for label, value in evidence)
    parts = _tag("h3", details.title), _tag("p", " · ".join(facts), class_="quiet"), *reasons, _tag("ul", listed)
    return _tag("div", parts, class_="finding")


def _flows(brief: Mapping[str, Any]) -> Iterator[_Html]:
    if brief["caution"]:
        yield _tag("p", brief["caution"], class_="medium")
    if brief["found"]:
        yield from _records(brief, "flows")
    if brief["name_records"]:
        yield from _records(brief["name_records"], "lookups and requests")


def _records(brief: Mapping[str, Any], noun: str) -> Iterator[_Html]:
    yield _tag("h3", f"Timeline of its {noun}")
    yield from _timeline(brief["timeline"])
    yield _tag("h3", f"Who talked to whom: {len(brief['pairs']):,} of {counted(brief['all_pairs'], 'pair')}")
    pairs = ((each["src_ip"], each["dst_ip"], each["name"] or "", f"{each['flows']:,}") for each in brief["pairs"])
    yield _table(("from", "to", "name", noun), pairs)
    yield _tag("h3", f"Sample {noun}: {len(brief['flows'])} of {brief['found']:,}")
    yield _table(("time", "from", "to", "name", "outcome", "bytes out / in", "id"), map(_flow_cells, brief["flows"]))


def _timeline(timeline: Mapping[str, Any]) -> Iterator[_Html]:
    most = max(timeline["flows"])
    heights = (max(100 * count / most, 2) if count else 0 for count in timeline["flows"])
    yield _tag("p", f"Each bar is {span(timeline['step_s'])}, and the tallest counts {most:,}.", class_="quiet")
    yield _tag("div", (_tag("i", style=f"height:{height:.0f}%") for height in heights), class_="bars")
    yield _tag("div", (_tag("span", moment(timeline[end])) for end in ("start", "end")), class_="axis quiet")


def _flow_cells(flow: Mapping[str, Any]) -> tuple[str, ...]:
    ends = (service(flow[f"{side}_ip"] or "-", flow[f"{side}_port"]) for side in ("src", "dst"))
    sizes = " / ".join("-" if flow[name] is None else f"{flow[name]:,}" for name in ("bytes_out", "bytes_in"))
    return moment(flow["time"]), *ends, flow["name"] or "", flow["outcome"], sizes, flow["uid"] or f"row {flow['row']}"


def _table(columns: Sequence[str], rows: Iterable[Sequence[str]]) -> _Html:
    head = _tag("tr", (_tag("th", name) for name in columns))
    body = (_tag("tr", (_tag("td", cell) for cell in row)) for row in rows)
    return _tag("div", _tag("table", head, body), class_="scrolls")


def _level(incident: Incident) -> _Html:
    return _tag("span", LEVELS[incident.severity], class_=f"tag {LEVELS[incident.severity]}")


def _period(first: str, last: str) -> str:
    return f"{moment(first)} to {moment(last)}"
