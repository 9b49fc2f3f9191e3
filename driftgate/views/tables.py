"""Figures and files as terminal tables."""

from collections.abc import Iterable, Mapping
from typing import Any

from rich import box
from rich.console import Group, RenderableType
from rich.table import Table
from rich.text import Text

from detector.analysers.behaviour.wording import counted
from driftgate.views.terminal import printable

RANKING_TITLE = "Flow recall with 1% of benign flows flagged; labels set that cut"
RECOVERY_COLUMNS = ("", "flows until back in budget", "false alarms until then", "recall before", "during", "after")
_LEVELS = ("high", "medium", "low")


def number(value: float | None, form: str = ".3f") -> str:
    return "-" if value is None else format(value, form)


def table(title: str, columns: Iterable[str], rows: Iterable[Iterable[object]], texts: int = 1) -> Table:
    """The first `texts` columns are aligned left."""
    built = Table(title=Text(printable(title), "bold"), title_justify="left", box=box.SIMPLE_HEAD, pad_edge=False)
    for place, name in enumerate(columns):
        built.add_column(Text(printable(name)), justify="left" if place < texts else "right", overflow="fold")
    for row in rows:
        built.add_row(*(Text(printable(cell)) for cell in row))
    return built


def figures_table(title: str, results: Mapping[str, Any]) -> Table:
    columns = ("", "F1", "unmixed F1", "precision", "recall", "false alarms", "AUC", "flow F1")
    rows = [
        (
            name,
            *(number(result["windows"][figure]) for figure in ("f1", "f1_unmixed", "precision", "recall")),
            number(result["windows"]["false_alarm_rate"], ".2%"),
            number(result["windows"]["auc"]),
            number(result["flows"]["f1"]),
        )
        for name, result in results.items()
    ]
    windows, flows = (next(iter(results.values()))[unit] for unit in ("windows", "flows"))
    rows.append(
        ("flag everything", number(windows["all_attack_f1"]), "", "", "", "100%", "", number(flows["all_attack_f1"]))
    )
    return table(f"{title}: {windows['count']:,} labelled windows, {flows['count']:,} flows", columns, rows)


def families_table(results: Mapping[str, Any]) -> Table:
    families = next(iter(results.values()))["families"]
    rows = [
        (
            name,
            f"{family['flows']:,}",
            *(number(result["families"].get(name, {}).get("recall"), ".2f") for result in results.values()),
            "never"
            if family["flows_to_first_alert"] is None
            else f"{counted(family['flows_to_first_alert'], 'flow')}, {family['seconds_to_first_alert']:,.0f} s",
        )
        for name, family in families.items()
    ]
    return table("Share of each attack family's flows flagged", ("", "flows", *results, "first alert after"), rows)


def ranking_table(results: Mapping[str, Any]) -> Table:
    def cells(figures: Iterable[Mapping[str, Any]]) -> list[str]:
        return [number(each.get("recall_at_1pct_fpr"), ".2f") for each in figures]

    rows = [
        (name, *cells(result["families"].get(name, {}) for result in results.values()))
        for name in next(iter(results.values()))["families"]
    ]
    rows.append(("all attack flows", *cells(result["flows"] for result in results.values())))
    built = table(RANKING_TITLE, ("", *results), rows)
    built.min_width = len(RANKING_TITLE)
    return built


def results_view(title: str, results: Mapping[str, Any]) -> Group:
    first = next(iter(results.values()))
    parts = [figures_table(title, results)]
    for sensor in first["sensors"] if len(first["sensors"]) > 1 else ():
        own = {name: result["sensors"][sensor] for name, result in results.items() if sensor in result["sensors"]}
        parts.append(figures_table(f"Sensor {sensor}", own))
    return Group(*parts, *([families_table(results), ranking_table(results)] if first["families"] else []))


def same_windows_view(track: str, sensor: str, figures: Mapping[str, Any]) -> Table:
    rows = [
        (name, number(each["f1"]), number(each["recall"]), number(each["false_alarm_rate"], ".2%"))
        for name, each in figures.items()
    ]
    title = f"{sensor}, on just the {figures[track]['count']:,} windows that {track} scored"
    return table(title, ("", "F1", "recall", "false alarms"), rows)


def recovery_title(sensor: str, figures: Mapping[str, Any]) -> str:
    reported = figures["flows_to_report"]
    return f"{sensor}, altered by {figures['change']} from flow {figures['onset_flow']:,}: " + (
        "no change was reported" if reported is None else f"a change was reported after {reported:,} flows"
    )


def recovery_cells(figures: Mapping[str, Any]) -> list[tuple[str, ...]]:
    return [
        (
            name,
            "never" if track["flows_to_recover"] is None else f"{track['flows_to_recover']:,}",
            f"{track['false_alarms_until_recovered']:,}",
            *(number(track[f"recall_{period}"], ".2f") for period in ("before", "during", "after")),
        )
        for name, track in figures["tracks"].items()
    ]


def recovery_view(sensor: str, figures: Mapping[str, Any]) -> Table:
    return table(recovery_title(sensor, figures), RECOVERY_COLUMNS, recovery_cells(figures))


_CONNECTION_WORDS = {
    "merged": "records joined to another",
    "later_pieces": "later pieces",
    "running_totals": "running totals",
    "translated": "traced through NAT",
    "doubles": "dropped as doubles",
    "partly_seen": "only partly seen",
    "forgotten": "forgotten for lack of room",
}


def _connections_line(account: Mapping[str, int]) -> str:
    """Empty where each record was a whole connection."""
    done = ", ".join(f"{account[name]:,} {words}" for name, words in _CONNECTION_WORDS.items() if account[name])
    return f"{account['count']:,} ({done})" if done else ""


def file_view(found: Mapping[str, Any]) -> Group:
    def listed(counts: Mapping[str, int]) -> str:
        return ", ".join(f"{count:,} {name}" for name, count in counts.items() if count)

    missing = found["missing_slots"]
    late = found["reordered"]
    reordered = f"{counted(late['flows'], 'flow')} stood behind a later one, by up to {late['most_seconds']:,.1f} s"
    lines = [
        ("dialect", found["dialect"]),
        ("flows", f"{found['flows']:,} ({listed(found['labels'])})"),
        ("double", f"it repeats {found['repeats']}, so other commands pass it over" if found["repeats"] else ""),
        ("reordered", reordered if late["flows"] else ""),
        ("paired", f"one-way records, in {found['conversations']:,} conversations" if found["conversations"] else ""),
        ("connections", _connections_line(found["connections"])),
        ("families", listed(found["families"])),
        ("time", f"{found['start']} to {found['end']}" if found["start"] else "no clock"),
        ("coverage", f"{found['coverage']} of 46 slots" + (f"; lacks {', '.join(missing)}" if missing else "")),
        ("own", ", ".join(found["own_features"])),
        ("repairs", listed(found["repairs_by_fault"]) or "none"),
        ("not used", ", ".join(found["unused_columns"])),
        *(("rows", text) for text in found["skipped"]),
        *(("note", text) for text in found["notes"]),
    ]
    return _described(found["path"], lines)


def names_view(found: Mapping[str, Any]) -> Group:
    lines = [
        ("names", ", ".join(f"{count:,} {event}" for event, count in found["name_records"].items()) or "none"),
        ("time", f"{found['start']} to {found['end']}" if found["start"] else ""),
        *(("rows", text) for text in found["skipped"]),
    ]
    return _described(found["path"], lines)


def _described(path: str, lines: list[tuple[str, str]]) -> Group:
    grid = Table.grid(padding=(0, 2))
    for name, text in lines:
        if text:
            grid.add_row(Text(f"  {name}", "dim"), Text(printable(text)))
    return Group(Text(printable(path), "bold"), grid)


def incident_figures_view(figures: Mapping[str, Any]) -> Group:
    days = [
        (
            day["day"],
            ", ".join(f"{count} {kind}" for kind, count in day["kinds"].items()),
            *(day[each] for each in _LEVELS),
        )
        for day in figures["days"]
    ]
    parts: list[RenderableType] = [
        table("Incidents, by the day on which they began", ("", "kinds", *_LEVELS), days, texts=2)
    ]
    if weak := figures["weak_findings"]:
        parts.append(Text(f"Weak findings that opened no incident: {weak:,}."))
    if queue := figures.get("queue"):
        rows = [
            (
                family,
                ", ".join(attack["kinds"]) or "not found",
                "yes" if attack["in_queue"] else "no",
                "never" if attack["seconds_to_name"] is None else f"{attack['seconds_to_name']:,.0f} s",
            )
            for family, attack in figures["attacks"].items()
        ]
        title = f"{queue['true']} of the {queue['incidents']} incidents in the queue hold a labelled attack"
        parts.append(table(title, ("attack", "found as", "in the queue", "named after"), rows, texts=2))
    return Group(*parts)
