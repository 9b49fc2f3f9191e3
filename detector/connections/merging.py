"""The gathered records of a conversation become one flow: both directions, each packet once, and the client first."""

from dataclasses import dataclass, replace

import numpy as np

from detector.connections.account import Account
from detector.connections.direction import COUNTS, began_with_the_reply, turn_round
from detector.flows.batch import TCP, FlowBatch
from detector.flows.outcomes import Outcome, outcomes_by_flags
from detector.flows.vocabulary import FEATURES

_NEVER_US = np.iinfo(np.int64).max


@dataclass(frozen=True)
class Observed:
    """Flows, and who reported them."""

    flows: FlowBatch
    observers: np.ndarray
    """(flows, 2) uint64, forward and backward: a bit for each observer. 0 for a way that nobody is known to report."""

    @classmethod
    def whole(cls, flows: FlowBatch) -> "Observed":
        observers = flows.headers["observer"]
        return cls(flows, np.repeat(_bits(observers) * (observers > 0), 2).reshape(-1, 2))

    def followed_by(self, others: "Observed") -> "Observed":
        return Observed(FlowBatch.join([self.flows, others.flows]), np.concatenate([self.observers, others.observers]))


def merged(records: FlowBatch, conversations: np.ndarray, account: Account) -> Observed:
    """In the order of the numbers in `conversations`.

    Suricata can log a conversation both whole and one way at a time. The whole record then stands alone.
    """
    is_whole = records.headers["is_one_way"] == 0
    is_part = ~np.isin(conversations, conversations[is_whole])
    account.doubles += int((~is_whole & ~is_part).sum())
    present, numbers = np.unique(conversations[is_part], return_inverse=True)
    both = Observed.whole(records[is_whole]).followed_by(_of_parts(records[is_part], numbers, account))
    order = np.argsort(np.append(conversations[is_whole], present), kind="stable")
    return Observed(both.flows[order], both.observers[order])


def _of_parts(records: FlowBatch, numbers: np.ndarray, account: Account) -> Observed:
    """`numbers` gives each record's conversation, from 0 up. A conversation takes the id of its first record."""
    headers = records.headers
    _, firsts = np.unique(numbers, return_index=True)
    flows = replace(FlowBatch.blank(records.sensor, len(firsts), records.own), headers=records.headers_at(firsts))
    if records.own:  # nothing says how they add up, and the largest does not depend on the records' order
        np.fmax.at(flows.values[:, len(FEATURES) :], numbers, records.values[:, len(FEATURES) :])
    opening = flows.headers
    # Way 0 is that of the first record, and way 1 the other.
    ways = (headers["src_ip"] != opening["src_ip"][numbers]) | (headers["src_port"] != opening["src_port"][numbers])
    cells = 2 * numbers + ways

    def by_way(combine: np.ufunc, values: np.ndarray, start: int = 0) -> np.ndarray:
        combined = np.full(2 * len(firsts), start, values.dtype)
        combine.at(combined, cells, values)
        return combined.reshape(-1, 2)

    flags = by_way(np.bitwise_or, headers["tcp_flags"])
    observers = by_way(np.bitwise_or, _bits(headers["observer"]))
    starts_us = by_way(np.minimum, headers["time_us"], _NEVER_US)
    opening["time_us"] = starts_us.min(axis=1)
    flows.column("flow_duration")[:] = by_way(np.maximum, records.ends_us()).max(axis=1) - opening["time_us"]
    _add_up(records, cells, flows, account)
    senders = by_way(np.maximum, headers["src_side"])
    receivers = by_way(np.maximum, headers["dst_side"])
    opening["src_side"], opening["dst_side"] = np.maximum(senders, receivers[:, ::-1]).T
    opening["tcp_flags"] = flags[:, 0] | flags[:, 1]
    opening["is_forwarded"] = 0
    is_refused = by_way(np.maximum, headers["outcome"] == Outcome.REFUSED).any(axis=1)
    opening["outcome"] = Outcome.REFUSED * is_refused

    is_lone = starts_us[:, 1] == _NEVER_US
    is_backwards = began_with_the_reply(flows, flags, starts_us, is_lone)
    turn_round(flows, is_backwards)
    for by_ways in (flags, observers):
        by_ways[is_backwards] = by_ways[is_backwards, ::-1]
    outcomes = outcomes_by_flags(*flags.T) * (opening["protocol"] == TCP)
    outcomes[(outcomes == Outcome.UNANSWERED) & ~is_lone] = Outcome.UNKNOWN
    opening["outcome"][~is_refused] = outcomes[~is_refused]
    return Observed(flows, observers)


def _add_up(records: FlowBatch, cells: np.ndarray, flows: FlowBatch, account: Account) -> None:
    """Observers may each report the same packets, so for each way the one that saw most counts."""
    observers = records.headers["observer"]
    observer_bits = 8 * observers.itemsize
    views, places = np.unique(cells << observer_bits | observers, return_inverse=True)

    def largest(counts: np.ndarray) -> np.ndarray:
        totals = np.zeros(2 * len(flows))
        np.maximum.at(totals, views >> observer_bits, np.bincount(places, counts))
        return totals.reshape(-1, 2)

    for count in COUNTS:
        counts = records.column(f"{count}_fwd")
        is_measured = np.bincount(cells // 2, ~np.isnan(counts)) > 0
        totals = np.where(is_measured[:, None], largest(np.nan_to_num(counts)), np.nan)
        flows.column(f"{count}_fwd")[:] = totals[:, 0]
        flows.column(f"{count}_bwd")[:] = totals[:, 1]
    counted = int(largest(np.ones(len(records))).sum())
    account.merged += counted - len(flows)
    account.doubles += len(records) - counted


def _bits(observers: np.ndarray) -> np.ndarray:
    return np.uint64(1) << (observers % 64).astype(np.uint64)
