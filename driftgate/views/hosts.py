"""A host's view on a terminal."""

from collections.abc import Iterator, Mapping
from typing import Any

from rich.console import Group, RenderableType
from rich.text import Text

from detector.analysers.behaviour.wording import counted, span
from driftgate.views.evidence import size
from driftgate.views.incidents import LEVELS, moment
from driftgate.views.tables import table
from driftgate.views.terminal import printable

_BARS = " ▁▂▃▄▅▆▇█"
_TEXTS = ("address", "name", "names", "service", "services", "as")
_PARTS = {"yes": "", "later": " (it has a part in what came after the last alert)"}
_SEEN = ("first seen (UTC)", "last seen")


def host_lines(view: Mapping[str, Any]) -> Group:
    return Group(*(Text(printable(each)) if isinstance(each, str) else each for each in _parts(view)))


def _parts(view: Mapping[str, Any]) -> Iterator[RenderableType]:
    if not view["first_seen"]:
        yield f"No flow or lookup of {view['host']} is in {view['source']}."
    else:
        yield Text(printable(view["host"]), "bold")
        yield f"Seen from {moment(view['first_seen'])} to {moment(view['last_seen'])} UTC."
        volume = f"sent {size(view['bytes_sent'])} and received {size(view['bytes_received'])}"
        yield f"{counted(view['flows'], 'flow')}, of which it began {view['flows_begun']:,}. It {volume}."
    for label, name in (("Names", "names"), ("Addresses", "addresses")):
        if view[name] and view[name] != [view["host"]]:
            yield f"{label}: {_some(view[name], view['counts'][name])}"
    if timeline := view["timeline"]:
        most = max(timeline["flows"])
        yield f"Flows in each {span(timeline['step_s'])} from {moment(timeline['start'])}, {most:,} at the most:"
        yield "".join(_BARS[-(-count * (len(_BARS) - 1) // most)] for count in timeline["flows"])
    yield ""
    yield from _incidents(view["incidents"])
    yield from _listed(view, "peers", "Peers", ("address", "names", "services", "flows", "sent", "received"))
    yield from _listed(view, "services", "Services", ("service", "as", "flows", "sent", "received"))
    yield from _listed(view, "asked_for", "Names that it asked for", ("name", "records"))
    yield from _listed(view, "asked_by", "Hosts that asked", ("address", "records"))


def _incidents(incidents: list[dict[str, Any]] | None) -> Iterator[RenderableType]:
    if not incidents:
        yield "Its incidents are not known." if incidents is None else "It has a part in no incident."
    for each in incidents or ():
        doubt = _PARTS.get(each["part"], " (it may have a part: not all the flows are left)")
        yield f"{each['incident_id'][:8]}  {LEVELS[each['severity']]:<6}  {each['title']}{doubt}"
    yield ""


def _listed(view: Mapping[str, Any], name: str, title: str, columns: tuple[str, ...]) -> Iterator[RenderableType]:
    rows = view[name]
    if len(rows) < view["counts"][name]:
        title += f": {len(rows):,} of {view['counts'][name]:,}; --all lists the rest"
    if rows:
        cells = [
            [*(_cell(row, column) for column in columns), moment(row["first_seen"]), moment(row["last_seen"])]
            for row in rows
        ]
        yield table(title, (*columns, *_SEEN), cells, sum(column in _TEXTS for column in columns))


def _cell(row: Mapping[str, Any], column: str) -> str:
    if column in ("sent", "received"):
        return size(row[f"bytes_{column}"])
    if column in ("names", "services"):
        return _some(row[column][:2], row["counts"][column])
    value = row["role" if column == "as" else column]
    return f"{value:,}" if isinstance(value, int) else value


def _some(listed: list[str], count: int) -> str:
    return ", ".join(listed) + (f" and {count - len(listed):,} more" if count > len(listed) else "")
