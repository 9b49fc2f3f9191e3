"""BRIDGE's data: without duplicates, balanced, shuffled, and split before any window is cut."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd

from detector.errors import InputError
from detector.flows.scaler import Scaler
from detector.flows.vocabulary import SLOTS
from detector.windows.table import STRIDE, WINDOW
from training.experiments.flow_sets import FlowSet
from training.fitting.corpus import Corpus
from training.fitting.scaling import fit_scaler

TRAINING, VALIDATION, TEST = range(3)
_SHARES = (0.7, 0.8)
_FEWEST_OF_A_CLASS = 5 * WINDOW


@dataclass(frozen=True)
class Pool:
    """The flows of all data sets, set after set."""

    names: list[str]
    values: np.ndarray
    codes: np.ndarray
    sets: np.ndarray
    parts: np.ndarray

    def windows(self, part: int | None, names: Collection[str]) -> Corpus:
        """Of one partition, or with None of whole data sets. Only training windows overlap."""
        starts = []
        for name in names:
            own = np.flatnonzero((self.sets == self.names.index(name)) & ((self.parts == part) | (part is None)))
            starts.append(own[: len(own) - WINDOW + 1 : STRIDE if part == TRAINING else WINDOW])
        firsts = np.concatenate(starts)
        windows, ranks = firsts[:, None] + np.arange(WINDOW), np.arange(len(self.codes))
        return Corpus(self.values, self.codes, ranks, windows, np.full(len(firsts), WINDOW), self.sets[firsts], {})


@dataclass(frozen=True)
class Fold:
    pool: Pool
    training: Corpus
    validation: Corpus
    test: Corpus
    scaler: Scaler


def slot_hashes(values: np.ndarray) -> np.ndarray:
    """Of flows as the networks see them: an absent slot is 0."""
    return pd.util.hash_pandas_object(
        pd.DataFrame(np.nan_to_num(values[:, : len(SLOTS)]) + 0.0), index=False
    ).to_numpy()


def make_pool(sets: Mapping[str, FlowSet], seed: int, training_flows: int | None) -> Pool:
    draw, seen = np.random.default_rng(seed), np.zeros(0, np.uint64)
    pieces = []
    for number, (name, flows) in enumerate(sets.items()):
        hashes, distinct = np.unique(slot_hashes(flows.values), return_index=True)
        distinct, seen = distinct[~np.isin(hashes, seen)], np.concatenate([seen, hashes])
        classes = [draw.permutation(distinct[flows.attacks[distinct] == kind]) for kind in (False, True)]
        if (each := min(map(len, classes))) < _FEWEST_OF_A_CLASS:
            raise InputError(
                f"too few flows in {name}: one class has {each} different ones, of {_FEWEST_OF_A_CLASS} needed"
            )
        shuffled = draw.permutation(np.concatenate([rows[:each] for rows in classes]))
        for part, rows in enumerate(np.split(shuffled, [int(share * len(shuffled)) for share in _SHARES])):
            rows = rows[:training_flows] if part == TRAINING else rows
            pieces.append((flows.values[rows], flows.codes[rows], np.full(len(rows), number), np.full(len(rows), part)))
    return Pool(list(sets), *(np.concatenate(column) for column in zip(*pieces, strict=True)))


def make_fold(pool: Pool, held_out: str | None = None) -> Fold:
    """Tested on all data sets' test partitions, or else on the whole of the one held out."""
    sources = [name for name in pool.names if name != held_out]
    training, validation = pool.windows(TRAINING, sources), pool.windows(VALIDATION, sources)
    test = pool.windows(TEST, sources) if held_out is None else pool.windows(None, [held_out])
    for name, part in (("training", training), ("validation", validation), ("test", test)):
        if len(np.unique(part.targets())) < 2:
            raise InputError(f"too few flows: the {len(part.windows)} {name} windows hold one class only")
    return Fold(pool, training, validation, test, fit_scaler(pool.values, training.flow_rows(), "robust", SLOTS))
