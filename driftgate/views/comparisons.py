"""A comparison of two workers, in the words and cells that the terminal, the page and the report all show."""

from collections.abc import Mapping
from typing import Any

from rich.console import Group
from rich.text import Text

from detector.analysers.behaviour.wording import counted
from detector.measurement.comparison import FEWEST_STRETCHES
from driftgate.views.tables import number, table
from driftgate.views.terminal import printable

_COLUMNS = ("F1", "recall", "false alarms", "AUC", "flow recall at 1% of benign flows")


def with_method(name: str, method: str | None) -> str:
    return name if name == method else f"{name} ({method or 'policy not stated'})"


def worker_name(worker: str) -> str:
    return f"worker {worker}" if worker else "the unnamed worker"


def described(sensor: str, first: str, other: str, comparison: Mapping[str, Any]) -> dict[str, Any]:
    """A `title`, a table's `columns` and `rows`, and the `verdict`."""
    names = {side: with_method(name, comparison[side]["method"]) for side, name in (("first", first), ("other", other))}
    rows = [(name, *_cells(comparison[side])) for side, name in names.items()] if comparison["windows"] else []
    verdict = _verdict(comparison, names)
    if comparison.get("on_one_replay") is False:
        verdict += " They are now on different replays, so one of them is behind or has stopped."
    return {
        "title": f"{sensor}: the {counted(comparison['windows'], 'labelled window')} that both have scored",
        "columns": ("", *_COLUMNS),
        "rows": rows,
        "verdict": verdict[0].upper() + verdict[1:] if verdict.startswith(("the ", "worker ")) else verdict,
    }


def comparison_view(shown: Mapping[str, Any]) -> Group:
    verdict = Text(printable(shown["verdict"]) + "\n")
    return Group(table(shown["title"], shown["columns"], shown["rows"]), verdict) if shown["rows"] else Group(verdict)


def _cells(figures: Mapping[str, Any]) -> list[str]:
    windows = figures["windows"]
    return [
        number(None if windows["recall"] is None else windows["f1"]),
        number(windows["recall"]),
        number(windows["false_alarm_rate"], ".2%"),
        number(windows["auc"]),
        number(figures["flows"]["recall_at_1pct_fpr"]),
    ]


def _verdict(comparison: Mapping[str, Any], names: Mapping[str, str]) -> str:
    if not comparison["windows"]:
        return (
            f"{names['first']} and {names['other']} share no labelled window. "
            "That takes the same replay, cut by the same key from the same first flow."
        )
    evidence = f"Windows overlap and err in runs, so they count as only {_stretches(comparison)}"
    if not (differences := comparison["differences"]):
        return f"It is too early to say which is better. {evidence}; a verdict takes {FEWEST_STRETCHES}."
    better = comparison["better"]
    finding = f"{names[better]} is better on this stream." if better else "Neither is clearly better on this stream."
    changes = [
        _change(label, differences[key], scale, form, unit)
        for key, label, scale, form, unit in (
            ("f1", "F1", 1, "+.3f", ""),
            ("false_alarm_rate", "false alarms", 100, "+.2f", " points"),
        )
        if key in differences
    ]
    return f"{finding} With {names['other']}: {', '.join(changes)}. {evidence}."


def _stretches(comparison: Mapping[str, Any]) -> str:
    noun = "stretch" if comparison["stretches"] == 1 else "stretches"
    return f"{comparison['stretches']} {noun}, {comparison['attack_stretches']} with an attack"


def _change(label: str, difference: Mapping[str, Any], scale: int, form: str, unit: str) -> str:
    low, high = (format(scale * end, form) for end in difference["interval"])
    return f"{label} {scale * difference['value']:{form}}{unit} (95% interval {low} to {high})"
