"""Running totals for each conversation: one client, server, port and protocol."""

import numpy as np

from detector.analysers.behaviour.habits import SLOT_US
from detector.analysers.behaviour.sightings import SIGHTING
from detector.analysers.tally import credible_starts_us
from detector.flows.batch import SECOND_US
from detector.flows.digests import digest
from detector.state.tables import Groups, Table, chosen

_IDENTITY = ("src_ip", "dst_ip", "src_port", "dst_port", "protocol", "src", "dst", "direction")
CONVERSATION = np.dtype(
    [
        ("key", "<u8"),
        *((name, SIGHTING[name]) for name in (*_IDENTITY, "hidden")),
        *((f"{end}_{name}", SIGHTING[name]) for end in ("first", "last") for name in ("source", "row")),
        ("first_us", "<i8"),  # the earliest and the latest start
        ("last_us", "<i8"),
        ("opened_us", "<i8"),  # on the event clock, as is the next
        ("clock_us", "<i8"),
        ("flows", "<i8"),
        ("later_pieces", "<i8"),  # flows that continue a connection
        ("failed", "<i8"),
        ("calls", "<i8"),  # flows, less those that continue a connection or come in a burst with another
        ("steady_calls", "<i8"),  # after about the same gap as the call before
        ("steady_s", "<f8"),  # the sum of those gaps
        ("same_size", "<i8"),  # flows that sent about as much as the one before
        ("slots", "<i8"),  # that hold a flow
        ("bytes_out", "<f8"),
        ("bytes_in", "<f8"),
        ("connected_s", "<f8"),
        ("longest_s", "<f8"),
        ("last_call_us", "<i8"),
        ("last_gap_s", "<f8"),
        ("last_bytes_out", "<f4"),
    ],
    align=True,
)
_BURST_S = 1.0  # connections that a program opens together are one call
_STEADY_RATIO = 2.0  # between two gaps. With 50% jitter 7 in 8 are within it, and of random gaps 1 in 3
_SAME_SIZE_RATIO = 1.25


def add_sightings(table: Table, seen: np.ndarray) -> np.ndarray:
    """Those of one slot. Returns the rows of their conversations."""
    groups = Groups.by(digest(seen["src"], seen["dst"], seen["dst_port"], seen["protocol"]))
    seen = chosen(seen, groups.order)
    rows, is_new = table.rows_for(groups.keys)
    totals = chosen(table.records, rows)
    starts_us = credible_starts_us(seen["time_us"], seen["date_us"])
    firsts = chosen(seen, groups.firsts[is_new])
    for name in _IDENTITY:
        totals[name][is_new] = firsts[name]
    totals["first_source"][is_new] = firsts["source"]
    totals["first_row"][is_new] = firsts["row"]
    totals["opened_us"][is_new] = firsts["clock_us"]
    totals["first_us"][is_new] = starts_us[groups.firsts[is_new]]

    is_continued = seen["is_later_piece"]
    _add_calls(totals, np.repeat(np.arange(len(rows)), groups.sizes)[~is_continued], starts_us[~is_continued])

    previous_bytes = groups.previous(seen["bytes_out"], totals["last_bytes_out"])
    totals["same_size"] += groups.sums(_is_near(seen["bytes_out"], previous_bytes, _SAME_SIZE_RATIO))
    totals["slots"] += is_new | (totals["clock_us"] // SLOT_US != seen["clock_us"][0] // SLOT_US)
    totals["flows"] += groups.sizes
    totals["later_pieces"] += groups.sums(is_continued)
    totals["failed"] += groups.sums(seen["is_failed"])
    totals["bytes_out"] += groups.sums(seen["bytes_out"])
    totals["bytes_in"] += groups.sums(seen["bytes_in"])
    connected_s = seen["duration_s"] * ~seen["is_failed"]
    totals["connected_s"] += groups.sums(connected_s)
    lasted_s = (seen["age_s"] + seen["duration_s"]) * ~seen["is_failed"]
    totals["longest_s"] = np.maximum(totals["longest_s"], np.maximum.reduceat(lasted_s, groups.firsts))
    totals["first_us"] = np.minimum(totals["first_us"], np.minimum.reduceat(starts_us, groups.firsts))
    totals["last_us"] = np.maximum(totals["last_us"], np.maximum.reduceat(starts_us, groups.firsts))
    for name in ("clock_us", "src_port", "hidden"):
        totals[name] = seen[name][groups.lasts]
    for name in ("source", "row", "bytes_out"):
        totals[f"last_{name}"] = seen[name][groups.lasts]
    table.put(rows, totals)
    return rows


def connections(totals: np.ndarray) -> np.ndarray:
    """At least one, though a connection's first piece came before its conversation was last forgotten."""
    return np.maximum(totals["flows"] - totals["later_pieces"], 1)


def _add_calls(totals: np.ndarray, owners: np.ndarray, starts_us: np.ndarray) -> None:
    """`owners` are places in `totals`. A sensor logs flows as they end, so they are first put in order of start."""
    if not len(owners):
        return
    starts_us = starts_us[np.lexsort((starts_us, owners))]
    groups = Groups.by(owners)
    is_call = starts_us - groups.previous(starts_us, totals["last_call_us"][groups.keys]) >= _BURST_S * SECOND_US
    if not is_call.any():
        return
    starts_us = starts_us[is_call]
    groups = Groups.by(owners[is_call])
    own = groups.keys
    gaps_s = (starts_us - groups.previous(starts_us, totals["last_call_us"][own])) / SECOND_US
    is_steady = _is_near(gaps_s, groups.previous(gaps_s, totals["last_gap_s"][own]), _STEADY_RATIO)
    totals["calls"][own] += groups.sizes
    totals["steady_calls"][own] += groups.sums(is_steady)
    totals["steady_s"][own] += groups.sums(gaps_s * is_steady)
    totals["last_call_us"][own] = starts_us[groups.lasts]
    totals["last_gap_s"][own] = gaps_s[groups.lasts]


def _is_near(values: np.ndarray, others: np.ndarray, ratio: float) -> np.ndarray:
    return (values <= ratio * others) & (others <= ratio * values)
