"""One-way records added up to conversations, with the client told from the server."""

from dataclasses import replace

import numpy as np

from detector.flows.batch import TCP, FlowBatch
from detector.flows.derived import derive
from detector.flows.outcomes import ACK, SYN, Outcome, outcomes_by_flags
from detector.flows.vocabulary import FEATURES

_FIRST_HIGH_PORT = 1024
_FIRST_EPHEMERAL_PORT = 32_768  # Linux picks clients' ports from here up, and other systems from higher still
_COUNTS = ("pkt_count", "byte_count")
_NEVER_US = np.iinfo(np.int64).max


def conversations_of(records: FlowBatch, numbers: np.ndarray) -> FlowBatch:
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
    starts_us = by_way(np.minimum, headers["time_us"], _NEVER_US)
    opening["time_us"] = starts_us.min(axis=1)
    flows.column("flow_duration")[:] = by_way(np.maximum, records.ends_us()).max(axis=1) - opening["time_us"]
    for count in _COUNTS:
        totals = _added_up(records.column(f"{count}_fwd"), cells, headers["observer"], len(firsts))
        flows.column(f"{count}_fwd")[:] = totals[:, 0]
        flows.column(f"{count}_bwd")[:] = totals[:, 1]
    senders = by_way(np.maximum, headers["src_side"])
    receivers = by_way(np.maximum, headers["dst_side"])
    opening["src_side"], opening["dst_side"] = np.maximum(senders, receivers[:, ::-1]).T
    opening["is_one_way"] = opening["tcp_flags"] = 0

    is_backwards = _began_with_the_reply(opening, flags, starts_us)
    turn_round(flows, is_backwards)
    flags[is_backwards] = flags[is_backwards, ::-1]
    outcomes = outcomes_by_flags(*flags.T) * (opening["protocol"] == TCP)
    has_reply = starts_us[:, 1] < _NEVER_US
    outcomes[(outcomes == Outcome.UNANSWERED) & (has_reply | (opening["sampling"] > 1))] = Outcome.UNKNOWN
    is_refused = by_way(np.maximum, headers["outcome"] == Outcome.REFUSED).any(axis=1)
    opening["outcome"] = np.where(is_refused, Outcome.REFUSED, outcomes)
    derive(flows.values)
    return flows


def source_looks_like_server(headers: np.ndarray) -> np.ndarray:
    """By the ports alone."""
    return _rank(headers["src_port"]) < _rank(headers["dst_port"])


def turn_round(flows: FlowBatch, chosen: np.ndarray) -> None:
    """Swaps the two sides of the chosen flows, in place. Nothing must have been derived from their counts yet."""
    pairs = [(flows.headers[f"src_{field}"], flows.headers[f"dst_{field}"]) for field in ("ip", "port", "side")]
    pairs += [(flows.column(f"{count}_fwd"), flows.column(f"{count}_bwd")) for count in _COUNTS]
    for one, other in pairs:
        one[chosen], other[chosen] = other[chosen], one[chosen]


def _rank(ports: np.ndarray) -> np.ndarray:
    return np.digitize(ports, [_FIRST_HIGH_PORT, _FIRST_EPHEMERAL_PORT])


def _began_with_the_reply(opening: np.ndarray, flags: np.ndarray, starts_us: np.ndarray) -> np.ndarray:
    """The first of these signs that tells the two sides apart decides."""
    sent_bare_syn = flags & (SYN | ACK) == SYN
    saw_handshake = (flags & SYN > 0).all(axis=1)
    other_was_first = starts_us[:, 1] < starts_us[:, 0]
    signs = [
        (sent_bare_syn[:, 0] != sent_bare_syn[:, 1], sent_bare_syn[:, 1]),
        (saw_handshake & (starts_us[:, 0] != starts_us[:, 1]), other_was_first),
        (_rank(opening["src_port"]) != _rank(opening["dst_port"]), source_looks_like_server(opening)),
    ]
    return np.select([tells for tells, _ in signs], [verdict for _, verdict in signs], other_was_first)


def _added_up(counts: np.ndarray, cells: np.ndarray, observers: np.ndarray, conversations: int) -> np.ndarray:
    """(conversations, 2). Observers may each report the same packets, so the one that saw most counts."""
    observer_bits = 8 * observers.itemsize
    views, places = np.unique(cells << observer_bits | observers, return_inverse=True)
    totals = np.zeros(2 * conversations)
    np.maximum.at(totals, views >> observer_bits, np.bincount(places, np.nan_to_num(counts)))
    is_measured = np.bincount(cells // 2, ~np.isnan(counts)) > 0
    return np.where(is_measured[:, None], totals.reshape(-1, 2), np.nan)
