"""How steadily a conversation comes back, and how alike its calls are, as running totals."""

import numpy as np

from detector.analysers.behaviour.engine.habits import SLOT_US
from detector.analysers.behaviour.engine.table_rule import Lined
from detector.flows.batch import SECOND_US
from detector.state.tables import Groups

RHYTHM = [
    ("calls", "<i8"),  # flows, less those that continue a connection or come in a burst with another
    ("steady_calls", "<i8"),  # after about the same gap as the call before
    ("steady_s", "<f8"),  # the sum of those gaps
    ("in_bursts", "<i8"),  # further connections of a call. A sensor's second report of one is none
    ("slots", "<i8"),  # of ten minutes, that hold a call
    ("answered", "<i8"),  # connections
    ("same_size", "<i8"),  # those that sent about as much as the one before
    ("same_reply", "<i8"),
    ("last_call_us", "<i8"),
    ("last_gap_s", "<f8"),
    ("last_bytes_out", "<f4"),
    ("last_bytes_in", "<f4"),
]
_BURST_S = 0.5  # connections that a program opens together are one call
_STEADY_RATIO = 1.9  # between two gaps. With 50% jitter 6 in 7 are within it, and of random gaps 3 in 10
_SAME_SIZE_RATIO = 1.6  # padding and short answers vary by a third or so, and real content by far more


def count_rhythm(totals: np.ndarray, lined: Lined) -> None:
    owners = np.repeat(np.arange(len(totals)), lined.groups.sizes)
    is_first = ~lined["is_later_piece"]
    if is_first.any():
        _count_calls(totals, owners[is_first], lined.starts_us[is_first], lined["src_port"][is_first])
    if (is_answered := is_first & ~lined["is_failed"]).any():
        groups = Groups.by(owners[is_answered])
        totals["answered"][groups.keys] += groups.sizes
        for name, alike in (("bytes_out", "same_size"), ("bytes_in", "same_reply")):
            sizes = lined[name][is_answered]
            previous = groups.previous(sizes, totals[f"last_{name}"][groups.keys])
            totals[alike][groups.keys] += groups.sums(_is_near(sizes, previous, _SAME_SIZE_RATIO))
            totals[f"last_{name}"][groups.keys] = sizes[groups.lasts]


def steady_share(totals: np.ndarray | np.void) -> np.ndarray:
    """The first two calls have no two gaps to compare."""
    return np.minimum(totals["steady_calls"] / np.maximum(totals["calls"] - 2, 1), 1)


def same_share(totals: np.ndarray, field: str) -> np.ndarray:
    """1 where nothing was answered."""
    return np.minimum((totals[field] + 1) / np.maximum(totals["answered"], 1), 1)


def steady_gap_s(totals: np.ndarray | np.void) -> np.ndarray:
    return totals["steady_s"] / np.maximum(totals["steady_calls"], 1)


def _count_calls(totals: np.ndarray, owners: np.ndarray, starts_us: np.ndarray, ports: np.ndarray) -> None:
    """`owners` are places in `totals`. A sensor logs flows as they end, so they are first put in order of start."""
    order = np.lexsort((ports, starts_us, owners))
    starts_us = starts_us[order]
    ports = ports[order]
    groups = Groups.by(owners)
    last_us = totals["last_call_us"]
    previous_us = np.maximum(groups.previous(starts_us, last_us[groups.keys]), last_us[owners])
    is_call = starts_us - previous_us >= _BURST_S * SECOND_US
    is_double = (starts_us == previous_us) & (ports == np.roll(ports, 1))
    totals["in_bursts"][groups.keys] += groups.sums(~(is_call | is_double) & (starts_us >= previous_us))
    if not is_call.any():
        return
    starts_us = starts_us[is_call]
    groups = Groups.by(owners[is_call])
    own = groups.keys
    previous_us = groups.previous(starts_us, last_us[own])
    gaps_s = (starts_us - previous_us) / SECOND_US
    is_steady = _is_near(gaps_s, groups.previous(gaps_s, totals["last_gap_s"][own]), _STEADY_RATIO)
    totals["calls"][own] += groups.sizes
    totals["slots"][own] += groups.sums(starts_us // SLOT_US != previous_us // SLOT_US)
    totals["steady_calls"][own] += groups.sums(is_steady)
    totals["steady_s"][own] += groups.sums(gaps_s * is_steady)
    totals["last_call_us"][own] = starts_us[groups.lasts]
    totals["last_gap_s"][own] = gaps_s[groups.lasts]


def _is_near(values: np.ndarray, others: np.ndarray, ratio: float) -> np.ndarray:
    return (values <= ratio * others) & (others <= ratio * values)
