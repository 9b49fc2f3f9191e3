"""A user's own features. They are the last columns of any array of raw values, and their names travel beside it.

Whatever holds such an array calls those names `own`, and keeps them in alphabetical order.
"""

import logging
import re
from collections.abc import Collection, Sequence
from functools import cache
from typing import Protocol

import numpy as np

from detector.errors import InputError
from detector.flows.vocabulary import FEATURES

log = logging.getLogger(__name__)

MOST_OWN = 128  # a sensor's held flows and snapshots then stay under three times their usual size
NAME_CHARACTERS = 64
_NAME = re.compile(rf"[a-z0-9][a-z0-9_]{{0,{NAME_CHARACTERS - 1}}}")
_TAKEN = frozenset([*FEATURES, "src_ip", "dst_ip", "src_port", "protocol", "time", "end_time", "label", "family"])

Own = tuple[str, ...]


class RawValues(Protocol):
    """Flows, or windows of them."""

    @property
    def values(self) -> np.ndarray: ...

    @property
    def own(self) -> Own: ...


def check_own(names: Collection[str]) -> Own:
    if len(names) > MOST_OWN:
        raise InputError(f"{len(names):,} own features are more than the limit of {MOST_OWN}")
    for name in names:
        if not _NAME.fullmatch(name):
            raise InputError(
                f"an own feature's name is 1 to {NAME_CHARACTERS} of a-z, 0-9 and _, "
                f"and does not begin with _; {name[:80]!r} is not"
            )
        if name in _TAKEN:
            raise InputError(f"{name!r} is one of driftgate's names; give the own feature another")
    return tuple(sorted(names))


def all_own(owns: Sequence[Collection[str]]) -> Own:
    """The names in any of these. Past the limit, those that were met last stay."""
    newest_first = list(dict.fromkeys(name for own in reversed(owns) for name in own))
    if len(newest_first) > MOST_OWN:
        _warn_of_too_many()
    return tuple(sorted(newest_first[:MOST_OWN]))


def with_own(values: np.ndarray, own: Own, wanted: Own) -> np.ndarray:
    """`values`, whose last columns are `own`, with `wanted` there instead. Those that it lacks are absent."""
    if values.shape[-1] != len(FEATURES) + len(own):
        raise ValueError(f"{values.shape[-1]} columns are not the features and the own features {own}")
    if own == wanted:
        return values
    arranged = np.full((*values.shape[:-1], len(FEATURES) + len(wanted)), np.nan, values.dtype)
    arranged[..., : len(FEATURES)] = values[..., : len(FEATURES)]
    for column, name in enumerate(wanted, len(FEATURES)):
        if name in own:
            arranged[..., column] = values[..., len(FEATURES) + own.index(name)]
    return arranged


def join_values(parts: Sequence[RawValues]) -> tuple[np.ndarray, Own]:
    """One after the other, with the own features of all."""
    own = all_own([part.own for part in parts])
    return np.concatenate([with_own(part.values, part.own, own) for part in parts]), own


def measured_names(values: np.ndarray, own: Own) -> list[str]:
    """The features that any of these flows has."""
    largest = np.fmax.reduce(values.reshape(-1, values.shape[-1]), initial=np.nan)
    return [name for name, is_absent in zip((*FEATURES, *own), np.isnan(largest), strict=True) if not is_absent]


@cache
def _warn_of_too_many() -> None:
    log.warning("a sensor's flows name more than %d own features between them; the older ones are dropped", MOST_OWN)
