"""Whether a flow continues the one before it between the same two sockets."""

import numpy as np

from detector.connections.merging import Observed
from detector.flows.batch import HOUR_US, MINUTE_US, SECOND_US, TCP, Reporting
from detector.flows.home import is_failed
from detector.flows.outcomes import FIN, RST, SYN, Outcome

LONGEST_PAUSE_US = HOUR_US
"""In a connection that is known to be open. Programs keep theirs alive more often, or NAT would forget them."""
DOUBLES_US = 6 * MINUTE_US
"""How far apart two observers may report the same packets. Azure's machines each report every five minutes."""
_ADJOINING_US = 30 * SECOND_US  # over WireGuard's keepalive of 25 s, and under the gaps of most timers
_IDLE_US = 5 * MINUTE_US  # where nothing tells whether a connection is open. Zeek gives up on one after as long
_OWN_CONNECTION_PACKETS = 3  # the fewest with which a client opens, uses and closes one
ROUNDING_US = 2 * SECOND_US  # of a start and a duration in whole seconds

PIECE = np.dtype(
    [
        ("key", "<u8"),
        ("start_us", "<i8"),
        ("end_us", "<i8"),
        ("counts", "<f4", 4),  # as reported, in the order of `COUNTED`
        ("observers", "<u8", 2),  # the way from the lower socket comes first
        ("is_from_lower", "?"),
        ("is_failed", "?"),
        ("is_closed", "?"),
        ("reporting", "u1"),
        # The others are of the connection so far.
        ("is_client_lower", "?"),
        ("is_answered", "?"),
        ("has_increments", "?"),  # some later piece was no running total
        ("began_us", "<i8"),
        ("reporters", "<u8", 2),  # the observers of its first piece
        ("reported_until_us", "<i8"),  # by those
    ],
    align=True,
)
COUNTED = ("pkt_count_fwd", "pkt_count_bwd", "byte_count_fwd", "byte_count_bwd")


def pieces_of(observed: Observed, rows: np.ndarray, outcomes: np.ndarray, is_from_lower: np.ndarray) -> np.ndarray:
    """These flows, each as if it were a whole connection. The last two arguments are of these rows only."""
    flows = observed.flows
    headers = flows.headers
    pieces = np.zeros(len(rows), PIECE)
    pieces["start_us"] = pieces["began_us"] = headers["time_us"][rows]
    pieces["end_us"] = pieces["reported_until_us"] = flows.ends_us()[rows]
    pieces["counts"] = np.stack([flows.column(name)[rows] for name in COUNTED], axis=1)
    observers = observed.observers[rows]
    pieces["observers"] = pieces["reporters"] = np.where(is_from_lower[:, None], observers, observers[:, ::-1])
    pieces["is_from_lower"] = pieces["is_client_lower"] = is_from_lower
    pieces["is_failed"] = is_failed(outcomes)
    pieces["is_answered"] = outcomes >= Outcome.ANSWERED
    pieces["is_closed"] = is_closed(headers, rows, outcomes)
    pieces["reporting"] = headers["reporting"][rows]
    return pieces


def is_closed(headers: np.ndarray, rows: np.ndarray, outcomes: np.ndarray) -> np.ndarray:
    """A sensor that tracks connections itself has also finished with one that it calls failed."""
    is_given_up = (outcomes == Outcome.UNANSWERED) & (headers["is_one_way"][rows] == 0)
    is_over = (outcomes == Outcome.REFUSED) | (outcomes >= Outcome.RESET) | is_given_up
    is_over |= headers["tcp_flags"][rows] & (FIN | RST) > 0
    reporting = headers["reporting"][rows]
    return (is_over | (reporting == Reporting.FINAL)) & (reporting != Reporting.INTERIM)


def continues(headers: np.ndarray, pieces: np.ndarray, before: np.ndarray) -> np.ndarray:
    flags = headers["tcp_flags"]
    is_tcp = headers["protocol"] == TCP
    is_gathered = headers["is_one_way"] > 0
    is_midstream = (flags > 0) & (flags & SYN == 0)
    is_small = ~(pieces["counts"][:, 0] >= _OWN_CONNECTION_PACKETS)
    cases = [
        (before["reporting"] == Reporting.INTERIM, LONGEST_PAUSE_US),
        (~is_tcp & (headers["sampling"] > 1), _IDLE_US),
        (~is_tcp | (flags & SYN > 0), _ADJOINING_US),  # some routers repeat the first packet's flags in every piece
        (is_midstream | is_small | ~is_gathered, LONGEST_PAUSE_US),
    ]
    longest_pause_us = np.select([holds for holds, _ in cases], [pause_us for _, pause_us in cases], _IDLE_US)
    pause_us = np.maximum(pieces["start_us"] - before["end_us"], before["start_us"] - pieces["end_us"])

    is_same_way = pieces["is_from_lower"] == before["is_from_lower"]
    is_retry = is_tcp & pieces["is_failed"] & before["is_failed"] & is_same_way
    is_retry &= before["reporting"] != Reporting.INTERIM
    is_failed_attempt = pieces["is_failed"] & pieces["is_closed"] & (before["reporting"] != Reporting.INTERIM)
    goes_on = ~before["is_closed"] & ~is_retry & ~is_failed_attempt & (pause_us <= longest_pause_us)
    # A side's last packets, or the whole of a reply, may be exported after the other side has closed.
    is_straggler = is_gathered & is_midstream & (pause_us <= _ADJOINING_US) & ~is_retry
    is_other_view = are_others(pieces["observers"], before["observers"]) & (pause_us <= DOUBLES_US)
    return goes_on | is_straggler | is_other_view


def are_others(observers: np.ndarray, known: np.ndarray) -> np.ndarray:
    """Whether both have observers, and none in common for the same way."""
    return observers.any(axis=1) & known.any(axis=1) & ~(observers & known).any(axis=1)


def repeats_totals(headers: np.ndarray, pieces: np.ndarray, before: np.ndarray) -> np.ndarray:
    """A running total covers the report before it. It keeps the start, or is dated as much later as it is longer."""
    lasted_us = before["end_us"] - before["start_us"]
    longer_us = (pieces["end_us"] - pieces["start_us"]) - lasted_us
    later_us = pieces["start_us"] - before["start_us"]
    is_covering = (np.abs(later_us) <= ROUNDING_US) | (np.abs(later_us - longer_us) <= ROUNDING_US)
    # A closing report may be hardly longer, and some firewalls give no durations. Two sockets have one connection at a
    # time, so it is enough that both reports tell of the same time. Without ports, they may be two connections.
    has_more_packets = pieces["counts"][:, 0] > before["counts"][:, 0]
    is_same_time = (longer_us >= 0) & ((lasted_us > ROUNDING_US) | ((later_us == 0) & has_more_packets))
    is_covering &= (longer_us > ROUNDING_US) | (is_same_time & (headers["src_port"] > 0))
    has_grown = ~(pieces["counts"] < before["counts"]).any(axis=1)
    return (pieces["reporting"] == Reporting.MAY_BE_TOTALS) & is_covering & has_grown
