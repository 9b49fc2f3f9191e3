"""BRIDGE's leakage checks. They look at a finished fold, and trust nothing about how it was made."""

from itertools import combinations

import numpy as np
from sklearn.tree import DecisionTreeClassifier

from detector.errors import InputError
from detector.flows.labels import BENIGN
from detector.flows.vocabulary import SLOTS
from training.experiments.partitions import Fold, slot_hashes
from training.fitting.scaling import fit_scaler

MASK_MARGIN = 0.05


def check_leakage(fold: Fold) -> dict[str, float]:
    """What each check measured. Raises if any finds a leak."""
    pool, parts = fold.pool, (fold.training, fold.validation, fold.test)
    rows = [part.flow_rows() for part in parts]
    owners = np.full(len(pool.codes), -1)
    for number, own in enumerate(rows):
        owners[own] = number
    spanning = sum(
        int((np.ptp(each[part.windows], axis=1) > 0).sum()) for part in parts for each in (pool.sets, owners)
    )
    shared = sum(
        len(np.intersect1d(*pair)) for pair in combinations([slot_hashes(pool.values[own]) for own in rows], 2)
    )
    refitted = fit_scaler(pool.values, rows[0], fold.scaler.kind, fold.scaler.features)
    scaler_gap = np.abs(np.subtract([refitted.centre, refitted.spread], [fold.scaler.centre, fold.scaler.spread])).max()

    masks, attacks = np.isnan(pool.values[:, : len(SLOTS)]), pool.codes > BENIGN
    tree = DecisionTreeClassifier(max_depth=4, random_state=0).fit(masks[rows[0]], attacks[rows[0]])
    unseen = np.concatenate(rows[1:])
    gain = tree.score(masks[unseen], attacks[unseen]) - max(attacks[unseen].mean(), 1 - attacks[unseen].mean())
    for is_leaky, finding in (
        (scaler_gap, "the scaler was not fitted on the training flows alone"),
        (spanning, f"{spanning} windows span two partitions or data sets"),
        (shared, f"{shared} flows stand in two partitions"),
        (gain >= MASK_MARGIN, f"which slots a flow fills gives its label away, {gain:.0%} above the majority class"),
    ):
        if is_leaky:
            raise InputError(f"the run would leak, so it was stopped: {finding}")
    return {
        "scaler_difference": float(scaler_gap),
        "spanning_windows": spanning,
        "shared_flows": shared,
        "coverage_mask_gain": float(gain),
    }
