"""Whether a data set is fit to train on, by the acceptance rules of BRIDGE, and what would flatter a model on it."""

import re
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
from sklearn.metrics import balanced_accuracy_score
from sklearn.tree import DecisionTreeClassifier

from detector.errors import UnrelatedFileError
from detector.flows.labels import BENIGN, UNKNOWN, LabelledFlows
from detector.flows.vocabulary import FEATURES, SLOTS
from producers.playlist import Playlist, Selection
from producers.reading.checks import LOOKS_SCALED

TOO_FEW_SLOTS = 7
GIVEAWAY_ACCURACY = 0.98
_MASK_MARGIN = 0.05
_SAMPLE_FLOWS = 100_000
_PAYLOAD = re.compile(
    r"<script|\.\./|%[0-9a-f]{2}|\bunion\b|\bselect\b|\bor \d=\d|/etc/|alert\(|[?&]\w+=", re.IGNORECASE
)


@dataclass
class Audit:
    path: str
    accepted: bool = False
    reasons: list[str] = field(default_factory=list)
    """Why it is rejected."""
    warnings: list[str] = field(default_factory=list)
    flows: int = 0
    coverage: int = 0
    labels: dict[str, int] = field(default_factory=dict)
    duplicates: int = 0
    """Flows whose features repeat those of an earlier one."""
    label_conflicts: int = 0
    """Flows whose features occur both as benign and as an attack."""
    giveaway_columns: list[dict[str, Any]] = field(default_factory=list)


def audit(path: str, selection: Selection) -> Audit:
    try:
        playlist = Playlist([path], selection)
    except UnrelatedFileError as error:
        return Audit(
            path, reasons=[f"covers 0 of the {len(SLOTS)} slots, where more than {TOO_FEW_SLOTS} are needed: {error}"]
        )
    own = tuple(playlist.files[0].dialect.own)
    hashes, kinds, samples, measured = [], [], [], np.zeros(len(FEATURES) + len(own), bool)
    stride = playlist.rows // _SAMPLE_FLOWS + 1
    for batch in playlist:
        if isinstance(batch, LabelledFlows):
            flows = batch.flows.with_own(own)
            hashes.append(pd.util.hash_pandas_object(pd.DataFrame(flows.values), index=False).to_numpy())
            kinds.append(batch.labels.codes.clip(max=1).astype(np.int8))
            samples.append(np.column_stack([kinds[-1][::stride], flows.values[::stride]]))
            measured |= flows.measured()
    kind, sample = np.concatenate(kinds), np.concatenate(samples)
    counts = {
        name: int((kind == code).sum()) for name, code in (("benign", BENIGN), ("attack", 1), ("unknown", UNKNOWN))
    }
    result = Audit(path, flows=len(kind), coverage=int(measured[: len(SLOTS)].sum()), labels=counts)
    if result.coverage <= TOO_FEW_SLOTS:
        result.reasons.append(
            f"covers {result.coverage} of the {len(SLOTS)} slots, where more than {TOO_FEW_SLOTS} are needed"
        )
    if not counts["benign"] + counts["attack"]:
        result.reasons.append("has no labels, or only a placeholder")
    elif not counts["benign"] or not counts["attack"]:
        result.reasons.append(
            f"has one class only: every labelled flow is {'benign' if counts['benign'] else 'an attack'}"
        )
    else:
        _find_giveaways(sample[sample[:, 0] != UNKNOWN], (*FEATURES, *own), result)
    for file in playlist.files:
        if LOOKS_SCALED in file.report.warnings:
            result.reasons.append(f"{file.name}: {LOOKS_SCALED}")
        if payload := next(filter(_PAYLOAD.search, file.report.examples.get("not a number", ())), None):
            result.reasons.append(f"holds attack payload text in a feature column: {file.name} {payload}")
    _count_repeats(np.concatenate(hashes), kind, result)
    result.accepted = not result.reasons
    return result


def _count_repeats(hashes: np.ndarray, kind: np.ndarray, result: Audit) -> None:
    result.duplicates = len(hashes) - len(np.unique(hashes))
    result.label_conflicts = int(np.isin(hashes, np.intersect1d(hashes[kind == BENIGN], hashes[kind == 1])).sum())
    if result.duplicates:
        share = result.duplicates / len(hashes)
        result.warnings.append(f"{result.duplicates:,} flows ({share:.1%}) are duplicates, which a random split leaks")
    if result.label_conflicts:
        result.warnings.append(f"{result.label_conflicts:,} flows have features that occur as both benign and attack")


def _find_giveaways(sample: np.ndarray, names: tuple[str, ...], result: Audit) -> None:
    """A small tree is fitted to every other flow, and judged on the rest."""
    labels, values = sample[:, 0], sample[:, 1:]
    if min(len(np.unique(labels[::2])), len(np.unique(labels[1::2]))) < 2:
        return

    def guesses(columns: np.ndarray, depth: int, weight: str | None) -> np.ndarray:
        tree = DecisionTreeClassifier(max_depth=depth, class_weight=weight, random_state=0)
        return tree.fit(columns[::2], labels[::2]).predict(columns[1::2])

    for at in np.flatnonzero(~np.isnan(values).all(axis=0)):
        accuracy = balanced_accuracy_score(labels[1::2], guesses(np.nan_to_num(values[:, [at]]), 2, "balanced"))
        if accuracy >= GIVEAWAY_ACCURACY:
            result.giveaway_columns.append({"column": names[at], "balanced_accuracy": round(accuracy, 4)})
            result.warnings.append(f"{names[at]} alone gives the label away: balanced accuracy {accuracy:.1%}")
    majority = max(labels.mean(), 1 - labels.mean())
    if (guesses(np.isnan(values), 4, None) == labels[1::2]).mean() >= majority + _MASK_MARGIN:
        result.warnings.append(
            "which slots a flow fills gives its label away: the classes come from different extractors"
        )
