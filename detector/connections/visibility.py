"""How much of each connection the sensor saw. A failure is only claimed where it could have seen an answer."""

import numpy as np

from detector.connections.account import Account
from detector.connections.direction import PAYLOAD_PACKET_BYTES, is_more_than_an_attempt, shows_a_connection
from detector.flows.batch import TCP, FlowBatch, Piece, Seen
from detector.flows.outcomes import ACK, SYN, Outcome, outcomes_of

_VOTES = 128  # few enough that a tap which loses a direction is noticed before any host seems to scan
_PATCHY_VOTES = 16  # an eighth of them. A sensor that sees both ways still misses a few, as it starts or is overrun


class Visibility:
    def __init__(self, account: Account) -> None:
        self._account = account
        self.votes = np.zeros(_VOTES, np.int8)
        """Of the latest connections that tell: 1 where only one side was seen, and -1 where both were."""

    def judge(self, flows: FlowBatch, is_raw: np.ndarray, is_counted_only: np.ndarray) -> None:
        """Sets `seen` and `outcome` of the raw flows, in place.

        `is_counted_only` marks those from a router or a cloud, which may count a reset like any other reply.
        """
        headers = flows.headers
        if (is_unjudged := is_raw & is_counted_only & (headers["outcome"] == Outcome.UNKNOWN)).any():
            headers["outcome"][is_unjudged & _looks_refused(flows)] = Outcome.REFUSED
        flags = headers["tcp_flags"]
        outcomes = outcomes_of(flows)
        sent = flows.column("pkt_count_fwd")
        received = flows.column("pkt_count_bwd")
        packets = sent + received
        sizes = np.fmax(flows.column("byte_count_fwd"), flows.column("byte_count_bwd"))
        is_tcp = headers["protocol"] == TCP
        is_sampled = headers["sampling"] > 1
        is_first = headers["piece"] == Piece.FIRST
        is_lone = ((sent == 0) | (received == 0)) & (outcomes != Outcome.REFUSED)
        is_half_seen = is_raw & is_lone & is_tcp & shows_a_connection(flags, packets, sizes)
        is_whole = (outcomes >= Outcome.ANSWERED) & ~is_lone
        is_blind, is_patchy = self._vote(is_half_seen, (is_half_seen | is_whole) & is_raw & is_first & ~is_sampled)

        # A TCP client that is answered says so itself, so its lone SYN counts unless the sensor is mostly blind.
        is_in_doubt = is_sampled | is_blind | (is_patchy & ~is_tcp)
        is_in_doubt |= is_tcp & is_more_than_an_attempt(flags, packets) & (headers["outcome"] == Outcome.UNKNOWN)
        is_unconfirmed = is_in_doubt & (outcomes == Outcome.UNANSWERED)
        is_unconfirmed |= is_lone & is_first & (flags == SYN | ACK)  # half of a handshake, or a reflected one
        is_unconfirmed &= is_raw & ~is_half_seen

        headers["seen"][is_raw & is_sampled] = Seen.IN_PART
        headers["seen"][is_half_seen & is_first] = Seen.IN_PART
        headers["outcome"][is_half_seen & (outcomes < Outcome.ANSWERED)] = Outcome.ANSWERED
        headers["seen"][is_unconfirmed] = Seen.UNCONFIRMED
        headers["outcome"][is_unconfirmed] = Outcome.UNKNOWN
        self._account.partly_seen += int((is_raw & (headers["seen"] != Seen.WHOLE)).sum())

    def _vote(self, is_half_seen: np.ndarray, tells: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """At each flow, whether the sensor has lately missed a side of most connections, and whether of many."""
        votes = np.append(self.votes, np.where(is_half_seen, 1, -1)[tells])
        self.votes = votes[-_VOTES:].astype(np.int8)
        latest = np.cumsum(tells)

        def recent(values: np.ndarray) -> np.ndarray:
            sums = np.cumsum(np.append(0, values))
            return sums[latest + _VOTES] - sums[latest]

        is_patchy = recent(votes > 0) >= _PATCHY_VOTES
        return is_patchy & (recent(votes) > 0), is_patchy


def _looks_refused(flows: FlowBatch) -> np.ndarray:
    """TCP without flags, and with one empty packet each way: too few for a handshake, so a SYN and its reset.

    A keepalive can look the same, so later pieces do not count.
    """
    headers = flows.headers
    sent = flows.column("byte_count_fwd")
    is_one_each = (flows.column("pkt_count_fwd") == 1) & (flows.column("pkt_count_bwd") == 1)
    is_empty = (sent <= PAYLOAD_PACKET_BYTES) & (flows.column("byte_count_bwd") <= sent)
    is_flagless = (headers["protocol"] == TCP) & (headers["tcp_flags"] == 0)
    return is_flagless & is_one_each & is_empty & (headers["piece"] == Piece.FIRST)
