"""The drift experiment's record as tables, by title."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from training.experiments.drift import UNALTERED
from training.experiments.stream_figures import FEWEST_FAMILY_FLOWS

Record = Mapping[str, Any]
Table = list[dict[str, str]]

_LOOP_TITLE = (
    "With labels: the retraining loop on the unaltered days, given a tenth of the labels 2,000 flows late. "
    "Figures are the bare classifier's"
)


def main_tables(record: Record) -> dict[str, Table]:
    """Flow figures come first, since majority windows hide every sparse attack."""
    rate = f"{100 * record['settings']['false_alarm_rate']:g}%"
    unaltered = [row for row in record["summary"] + record["sparse_summary"] if row["change"] == UNALTERED]
    tables = {}
    for traffic in dict.fromkeys(row["traffic"] for row in unaltered):
        title = f"{traffic.capitalize()}: flow recall with {rate} of benign flows flagged{_worst_note(record)}"
        tables[title] = [_by_family(row) for row in unaltered if row["traffic"] == traffic]
    tables[f"Altered traffic: window F1 / false alarms{_worst_note(record)}"] = headline(record)
    if record["with_labels"]:
        tables[_LOOP_TITLE] = _loop_rows(record)
    return tables


def further_tables(record: Record) -> dict[str, Table]:
    summary = record["summary"]
    return {
        f"Altered traffic: flow recall as a mean over families{_worst_note(record)}": _by_change(
            summary, lambda row: _with_worst(row, "flow_recall", ".2f")
        ),
        "Window F1 / false alarms by the classifier's score alone, which is all that a BatchNorm policy can change": (
            _by_change(summary, lambda row: _pair(row, "classifier_f1", "classifier_false_alarm_rate"))
        ),
        "Recovery, intervals and tests": [_details(row) for row in summary],
    }


def headline(record: Record) -> Table:
    return _by_change(record["summary"], lambda row: _pair(row, "f1", "false_alarm_rate"))


def _worst_note(record: Record) -> str:
    return " (worst run)" if len(record["seeds"]) * record["settings"]["streams"] > 1 else ""


def _by_family(row: Record) -> dict[str, str]:
    families = {name: each for name, each in row["families"].items() if each["flows"] >= FEWEST_FAMILY_FLOWS}
    own = f"{_number(row['own_flow_recall'], '.2f')} at {row['own_flow_false_alarm_rate']:.1%}"
    return {
        "method": row["model"],
        **{name: _with_worst(each, "recall", ".2f") for name, each in families.items()},
        "mean": _with_worst(row, "flow_recall", ".2f"),
        "at its own threshold": own,
    }


def _by_change(summary: Sequence[Record], cell: Callable[[Record], str]) -> Table:
    changes = dict.fromkeys((row["change"] for row in summary), "-")
    rows: dict[str, dict[str, str]] = {}
    for row in summary:
        rows.setdefault(row["model"], {"method": row["model"], **changes})[row["change"]] = cell(row)
    return list(rows.values())


def _pair(row: Record, f1: str, false_alarms: str) -> str:
    if row[false_alarms] is None:
        return "-"
    return f"{_with_worst(row, f1, '.3f')} / {row[false_alarms]:.1%}"


def _with_worst(row: Record, name: str, form: str) -> str:
    """The worst is left out where it reads the same as the mean."""
    mean = _number(row[name], form)
    worst = _number(row[f"{name}_worst"], form)
    return mean if worst == mean else f"{mean} ({worst})"


def _number(value: float | None, form: str, absent: str = "-") -> str:
    return absent if value is None else format(value, form)


def _with_interval(row: Record, name: str, form: str) -> str:
    return f"{_number(row[name], form)} ± {_number(row[f'{name}_interval'], form)}"


def _details(row: Record) -> dict[str, str]:
    never = "-" if row["change"] == UNALTERED else "never"
    return {
        "change": row["change"],
        "method": row["model"],
        "F1": _with_interval(row, "f1", ".3f"),
        "p": _number(row["p"], ".2g"),
        "false alarms": _with_interval(row, "false_alarm_rate", ".1%"),
        "flows to report": _number(row["flows_to_report"], ",.0f", never),
        "flows to recover": _number(row["flows_to_recover"], ",.0f", never),
        **{f"recall {period}": _number(row[f"recall_{period}"], ".2f") for period in ("before", "during", "after")},
    }


def _loop_rows(record: Record) -> Table:
    rows = []
    for run in record["with_labels"]:
        cells: dict[str, tuple[str, ...]] = {"promoted": ("", "", f"{len(run['promoted_at'])} of {run['attempts']}")}
        if run["promoted_at"]:
            cells["false alarms after the first promotion"] = (
                "",
                *(f"{each:.1%}" for each in run["later_false_alarms"]),
            )
        for when, name in (("after the first promotion", "later_recall"), ("on the training days", "earlier_recall")):
            for family, (flows, first, loop) in run[name].items():
                cells[f"recall of {family} {when}"] = (f"{flows:,}", f"{first:.2f}", f"{loop:.2f}")
        columns = ("flows", "version 1", "the loop")
        rows += [
            {"seed": str(run["seed"]), "figure": name, **dict(zip(columns, own, strict=True))}
            for name, own in cells.items()
        ]
    return rows
