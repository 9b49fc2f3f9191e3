"""An experiment's page."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from training.evaluation.pages import drawing_style, page
from training.experiments import published
from training.experiments.charts import charts_of
from training.experiments.tables import tables_of

_WINDOWS = (
    "Each data set loses its duplicates, is balanced and shuffled, and is split before windows of 32 flows are cut. "
    "A window is an attack when most of its flows are. Validation and test windows do not overlap."
)
_ABOUT = {
    "temporal": (
        "A random split against a split by day",
        "Each model is trained twice: on a stratified 70% of all flows, and on the earlier days. An oracle threshold "
        "is chosen on the test flows, so no deployment could have it. The published random-split figures of the three "
        "networks are of models that were trained by day.",
    ),
    "bridge": (
        "BRIDGE, in distribution",
        _WINDOWS + " p is from a t-test paired by seed, with Bonferroni's correction.",
    ),
    "ablation": ("TCH-Net's branches and components", _WINDOWS + " p is from a t-test paired by seed, corrected."),
    "lodo": (
        "Leave one data set out",
        f"{_WINDOWS} Adapted: BatchNorm statistics come from the unlabelled windows of the set left out. Calibrated: "
        "the threshold comes from the labels of a fifth of them, which are then not judged. A run clearly beats "
        "flagging everything when its whole interval does. For driftgate, zero-shot is the bare classifier and "
        "adapted is the default pipeline, which expects mostly benign traffic and here gets half attacks. "
        "It is trained as `train` does, on the other data sets' whole files: outside the leakage checks, and outside "
        "any change to the batch or the training flows.",
    ),
}


def write_report(record: Mapping[str, Any], folder: Path) -> Path:
    experiment, (main, *others) = record["experiment"], tables_of(record).items()
    title, method = _ABOUT[experiment]
    changes = ", ".join(f"{name.replace('_', ' ')} {value:,}" for name, value in record["departures"].items() if value)
    paragraphs = [
        method,
        f"Published figures are from {published.TAD_IDS if experiment == 'temporal' else published.BRIDGE}, on the "
        "complete data sets. All others were measured on the flows listed at the end, with "
        + (f"these changes to the published recipe: {changes}." if changes else "the published recipe."),
        provenance(record),
    ]
    path = folder / f"{experiment}.html"
    with drawing_style():
        path.write_text(
            page(title, paragraphs, dict([main, *charts_of(record).items(), *others, ("Data", data_table(record))])),
            "utf-8",
        )
    return path


def provenance(record: Mapping[str, Any]) -> str:
    seeds = ", ".join(map(str, record["seeds"]))
    versions = ", ".join(f"{name} {number}" for name, number in record["versions"].items())
    return f"Seeds {seeds}; on {record['device']}; finished {record['finished'][:19]} UTC; {versions}"


def data_table(record: Mapping[str, Any]) -> list[dict[str, str]]:
    return [
        {"data set": name, "files": str(len(each["files"]))}
        | {"flows": f"{each['flows']:,}", "attacks": f"{each['attacks']:,}", "SHA-256": each["sha256"][:16]}
        for name, each in record["data"].items()
    ]
