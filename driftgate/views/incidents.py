"""Incidents, alerts and flows on a terminal."""

from collections import Counter
from collections.abc import Mapping
from typing import Any

from rich.console import Group, RenderableType
from rich.table import Table
from rich.text import Text

from detector.analysers.behaviour.wording import counted, service
from detector.analysers.finding import HIGH, LOW, MEDIUM
from detector.incidents.record import Incident
from detector.incidents.register import Register
from detector.incidents.runs import Run
from detector.incidents.summary import leading_first
from driftgate.views.evidence import explained
from driftgate.views.feature_names import PLAIN_NAMES
from driftgate.views.terminal import printable

LEVELS = {HIGH: "high", MEDIUM: "medium", LOW: "low"}
_STYLES = {HIGH: "bold red", MEDIUM: "yellow", LOW: "cyan"}
_SHOWN_LOW = 10
_SHOWN_FINDINGS = 3
_ALERT_COLUMNS = "{:<19}  {:<6}  {:<15}  {}"
_INCIDENT_COLUMNS = "{:<8}  {:<6}  {:<6}  {:<19}  {}"
ALERT_HEADER = Text(_ALERT_COLUMNS.format("time (UTC)", "level", "kind", "what happened"), "bold")
INCIDENT_HEADER = Text(_INCIDENT_COLUMNS.format("id", "level", "status", "from (UTC)", "what happened"), "bold")
_FLOW_COLUMNS = "{:<19}  {:<21}  {:<21}  {:<5}  {:<10}  {:>9}  {:>11}  {:>11}  {}"
FLOW_HEADER = _FLOW_COLUMNS.format(
    "time (UTC)", "from", "to", "proto", "outcome", "seconds", "bytes out", "bytes in", "id, and name"
)


def flow_line(row: Mapping[str, Any]) -> str:
    ends = (service(row[f"{side}_ip"] or "-", row[f"{side}_port"]) for side in ("src", "dst"))
    numbers = ("-" if row[name] is None else f"{row[name]:,}" for name in ("duration_s", "bytes_out", "bytes_in"))
    flow_id = row["uid"] or f"{row['source']}:{row['row']}"
    line = _FLOW_COLUMNS.format(moment(row["time"]), *ends, row["protocol"] or "-", row["outcome"], *numbers, flow_id)
    return printable(f"{line}  {row['name']}" if row["name"] else line)


def alert_line(alert: Mapping[str, Any]) -> Text:
    details = alert["driftgate"]
    severity = alert["alert"]["severity"]
    what = details.get("title") or f"{alert['src_ip']} > {alert['dest_ip']}: {alert['alert']['signature']}"
    if details["features"]:
        what += f" (model v{details['model_version']}: {_feature(details['features'][0])})"
    cells = moment(alert["timestamp"]), LEVELS[severity], details.get("kind", "unusual"), what
    line = Text(printable(_ALERT_COLUMNS.format(*cells)))
    line.highlight_regex(rf"(?<=^.{{21}}){LEVELS[severity]}", _STYLES[severity])
    return line


def incident_line(incident: Incident) -> Text:
    level = LEVELS[incident.severity]
    cells = incident.incident_id[:8], level, incident.status, moment(incident.first_seen), incident.title
    line = Text(printable(_INCIDENT_COLUMNS.format(*cells)))
    line.highlight_regex(rf"(?<=^.{{10}}){level}", _STYLES[incident.severity])
    return line


def queue_view(
    incidents: list[Incident], register: Register, flows: int, show_all: bool, name_records: int = 0
) -> RenderableType:
    """`incidents` are in order of seriousness."""
    levels = Counter(incident.severity for incident in incidents)
    shown = incidents if show_all else incidents[: levels[HIGH] + levels[MEDIUM] + _SHOWN_LOW]
    grid = Table.grid(padding=(0, 2))
    grid.add_column(no_wrap=True)
    grid.add_column(overflow="fold")
    for incident in shown:
        about = f"{', '.join(incident.kinds)}; {moment(incident.first_seen)} UTC; id {incident.incident_id[:8]}"
        about += "; over the day's budget" if incident.held_back else ""
        lines = [Text(printable(each)) for each in _titles(incident, register, show_all)]
        lines.append(Text(printable(about), "dim"))
        grid.add_row(Text(LEVELS[incident.severity], _STYLES[incident.severity]), Group(*lines))
    total = f"{counted(len(incidents), 'incident')} in {counted(flows, 'flow')}"
    total += f" and {counted(name_records, 'name record')}" if name_records else ""
    if incidents:
        total += ": " + ", ".join(f"{levels[severity]:,} {level}" for severity, level in LEVELS.items())
    if len(shown) < len(incidents):
        total += f". --all lists the other {len(incidents) - len(shown):,}"
    weak = sorted(register.grouping.weak_runs, key=lambda run: (run.start_us, run.id))
    if weak:
        total += f". {counted(len(weak), 'weak finding')} opened no incident"
    for run in weak if show_all else ():
        about = f"{run.details.kind}; {moment(run.details.flows.start)} UTC"
        grid.add_row(Text("weak", "dim"), Group(Text(printable(run.details.title)), Text(printable(about), "dim")))
    return Group(grid, Text(), Text(f"{total}.")) if grid.row_count else Text(f"{total}.")


def moment(timestamp: str) -> str:
    return timestamp[:19].replace("T", " ")


def _titles(incident: Incident, register: Register, with_signals: bool) -> list[str]:
    group = register.grouping.group_of(incident.incident_id)
    runs = leading_first(list(group.runs.values())) if group else []
    if with_signals and runs:
        return [line for run in runs for line in _with_signals(run, "" if run is runs[0] else "also: ")]
    others = runs[1:]
    notable = sorted((run for run in others if run.is_named or run.severity < LOW), key=lambda run: run.severity)
    titles = [incident.title, *(f"also: {run.details.title}" for run in notable[: _SHOWN_FINDINGS - 1])]
    more = incident.runs - len(titles)
    return [*titles, f"and {counted(more, 'more finding')}"] if more else titles


def _with_signals(run: Run, prefix: str) -> list[str]:
    words = explained(run.details)
    sides = [f"  {side}: {'. '.join(words[side])}" for side in ("for", "against") if words[side]]
    return [prefix + run.details.title, *sides]


def _feature(feature: Mapping[str, Any]) -> str:
    value = f"{feature['value']:,.6g} {feature['unit']}".strip()
    return f"{PLAIN_NAMES.get(feature['name'], feature['name'])} {value}, usually {feature['baseline']:,.6g}"
