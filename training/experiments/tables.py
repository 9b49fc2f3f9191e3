"""An experiment's record as tables of text, the main one first. Published figures are always named so."""

from collections.abc import Mapping
from typing import Any

from training.experiments.bridge import REFERENCE
from training.experiments.lodo import STAGES

Record = Mapping[str, Any]
Tables = dict[str, list[dict[str, str]]]


def tables_of(record: Record) -> Tables:
    tables = {"temporal": _temporal, "lodo": _lodo}.get(record["experiment"], _in_distribution)(record)
    return {title: rows for title, rows in tables.items() if rows}


def _cell(row: Record, name: str, form: str = ".3f") -> str:
    return "-" if row.get(name) is None else format(row[name], form)


def _spread(row: Record, name: str) -> str:
    return _cell(row, name) + ("" if row.get(f"{name}_sd") is None else f" ± {_cell(row, f'{name}_sd')}")


def _temporal(record: Record) -> Tables:
    random, by_day = ([row for row in record["summary"] if row["split"] == split] for split in ("random", "by_day"))
    splits, thresholds = [], []
    for shuffled, later in zip(random, by_day, strict=True):
        model, theirs = {"model": later["model"]}, record["published"].get(later["model"], {})
        ours = {"random split": _spread(shuffled, "f1"), "by day": _spread(later, "f1")}
        splits.append(
            model
            | ours
            | {
                "by day, validation's threshold": _cell(later, "validated_f1"),
                "by day, oracle": _cell(later, "oracle_f1"),
            }
            | {"flag everything": _cell(later, "all_attack_f1")}
            | {f"published {name}": _cell(theirs, f"{key}_f1") for name, key in _PUBLISHED_SPLITS.items()}
        )
        thresholds.append(
            model
            | {
                "chosen on validation": _spread(later, "validated_threshold"),
                "oracle": _spread(later, "oracle_threshold"),
            }
            | {"published oracle": _cell(theirs, "oracle_threshold", ".2f"), "AUC": _spread(later, "auc")}
        )
    return {"F1 of single flows": splits, "Thresholds and ranking, by day": thresholds}


_PUBLISHED_SPLITS = {"random": "random", "by day": "by_day", "oracle": "oracle"}


def _in_distribution(record: Record) -> Tables:
    rows = [
        {
            "model": row["model"],
            "F1": _spread(row, "f1"),
            "AUC": _cell(row, "auc"),
            "MCC": _cell(row, "mcc"),
            "flag everything": _cell(row, "all_attack_f1"),
            "parameters": _cell(row, "parameters", ",.0f"),
            "ms a window": _cell(row, "latency_ms", ".2f"),
            f"corrected p against {REFERENCE}": _cell(row, "corrected_p"),
            **{f"published {name}": _cell(record["published"].get(row["model"], {}), name.lower()) for name in shown},
        }
        for shown in [("F1", "AUC", "MCC") if record["experiment"] == "bridge" else ("F1",)]
        for row in sorted(record["summary"], key=lambda row: -row["f1"])
    ]
    return {"Windows of the same data sets": rows, "Leakage checks, all passed": _leakage(record)}


def _lodo(record: Record) -> Tables:
    def stages(row: Record) -> dict[str, str]:
        ours = {stage.replace("_", "-"): _cell(row, f"{stage}_f1") for stage in STAGES}
        return ours | {"flag everything": _cell(row, "all_attack_f1"), "adapted AUC": _cell(row, "adapted_auc")}

    def verdicts(model: str) -> dict[str, str]:
        runs, theirs = [run for run in record["runs"] if run["model"] == model], record["published"].get(model, {})
        inverted = sum(run["ranking"] == "inverted" for run in runs)
        better = sum(run["calibrated_interval"][0] > run["all_attack_f1"] for run in runs)
        return {
            "inverted": f"{inverted} of {len(runs)}",
            "clearly beats flagging everything": f"{better} of {len(runs)}",
            "published": " / ".join(_cell(theirs, f"{stage}_f1") for stage in STAGES),
        }

    def interval(run: Record, stage: str) -> str:
        return "{} ({:.2f} to {:.2f})".format(_cell(run, f"{stage}_f1"), *run[f"{stage}_interval"])

    names = {"F1": "f1", "recall": "recall", "false alarms": "false_alarm_rate", "flag everything": "all_attack_f1"}
    return {
        "F1 on the data set left out": [
            {"model": row["model"]} | stages(row) | verdicts(row["model"]) for row in record["summary"]
        ],
        "driftgate on the data set left out, in its own order and without labels": [
            {"left out": row["held_out"]} | {label: _spread(row, name) for label, name in names.items()}
            for row in record["in_order"]
        ],
        "By fold": [{"model": row["model"], "left out": row["held_out"]} | stages(row) for row in record["folds"]],
        "Every run, with 95% bootstrap intervals": [
            {"model": run["model"], "left out": run["held_out"], "seed": str(run["seed"])}
            | stages(run)
            | {stage.replace("_", "-"): interval(run, stage) for stage in STAGES}
            | {"ranking": run["ranking"] or "-", "BatchNorm": "yes" if run["has_batch_norm"] else "none to adapt"}
            for run in sorted(record["runs"], key=lambda run: (run["model"], run["held_out"]))
        ],
        "Leakage checks, all passed": _leakage(record),
    }


def _leakage(record: Record) -> list[dict[str, str]]:
    return [
        {"seed": str(row["seed"]), "left out": row["held_out"] or "-"}
        | {name.replace("_", " "): _cell(row, name, ".3g") for name in row if name not in ("seed", "held_out")}
        for row in record["leakage"]
    ]
