"""How a connection ended, and which side of it is local."""

from enum import IntEnum

import numpy as np

from detector.flows.batch import TCP, FlowBatch, Seen

FIN, SYN, RST, PSH, ACK, URG = (1 << bit for bit in range(6))


class Outcome(IntEnum):
    """The numbers are stored, and travel in messages."""

    UNKNOWN = 0
    UNANSWERED = 1
    REFUSED = 2
    """By the server, or by a firewall before it."""
    ANSWERED = 3
    RESET = 4
    """After it was answered."""
    COMPLETED = 5


class Side(IntEnum):
    UNKNOWN = 0
    LOCAL = 1
    REMOTE = 2


def outcomes_by_flags(client: np.ndarray, server: np.ndarray) -> np.ndarray:
    """From all the TCP flags that each side sent."""
    client_heard_back = client & ACK > 0
    cases = {
        Outcome.UNKNOWN: (client | server) == 0,
        Outcome.UNANSWERED: (server == 0) & ~client_heard_back,
        Outcome.REFUSED: (server & (RST | SYN) == RST) & ~client_heard_back,
        Outcome.COMPLETED: client & server & FIN > 0,
        Outcome.RESET: (client | server) & RST > 0,
    }
    return np.select(list(cases.values()), list(cases), Outcome.ANSWERED).astype(np.uint8)


def outcomes_of(flows: FlowBatch) -> np.ndarray:
    """The sensor's word where it gave one, and otherwise what the counts show."""
    said = flows.headers["outcome"]
    if said.all():
        return said
    replies = np.fmax(flows.column("pkt_count_bwd"), flows.column("byte_count_bwd"))
    is_bare_reset = (flows.column("flag_rst") > 0) & (flows.column("byte_count_total") == 0)
    cases = {
        Outcome.UNANSWERED: (replies == 0) & (flows.headers["seen"] != Seen.UNCONFIRMED),
        Outcome.REFUSED: (flows.headers["protocol"] == TCP) & is_bare_reset & (replies == 1),
        Outcome.ANSWERED: replies > 0,
    }
    return np.where(said, said, np.select(list(cases.values()), list(cases), Outcome.UNKNOWN)).astype(np.uint8)
