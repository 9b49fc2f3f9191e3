"""Tells the client from the server."""

import numpy as np

from detector.flows.batch import TCP, FlowBatch
from detector.flows.home import PRIVATE_RANGES
from detector.flows.outcomes import ACK, FIN, PSH, SYN, Outcome

COUNTS = ("pkt_count", "byte_count")
_FIRST_HIGH_PORT = 1024
_FIRST_EPHEMERAL_PORT = 32_768  # Linux picks clients' ports from here up, and other systems from higher still
PAYLOAD_PACKET_BYTES = 100  # more than the headers of a bare SYN
_HANDSHAKE_AND_DATA_PACKETS = 3
_MOST_RETRIES = 10  # Linux sends a SYN seven times before it gives up


def source_looks_like_server(headers: np.ndarray) -> np.ndarray:
    """By the ports alone."""
    return _rank(headers["src_port"]) < _rank(headers["dst_port"])


def turn_round(flows: FlowBatch, chosen: np.ndarray) -> None:
    """Swaps the two sides of the chosen flows, in place. What was derived from their counts is then out of date."""
    pairs = [(flows.headers[f"src_{field}"], flows.headers[f"dst_{field}"]) for field in ("ip", "port", "side")]
    pairs += [(flows.column(f"{count}_fwd"), flows.column(f"{count}_bwd")) for count in COUNTS]
    for one, other in pairs:
        one[chosen], other[chosen] = other[chosen], one[chosen]


def shows_a_connection(flags: np.ndarray, packets: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """Whether one side of a TCP flow must have heard the other: it sent data, or closed in good order."""
    is_bare_syn = (flags & (SYN | ACK) == SYN) & (packets < _HANDSHAKE_AND_DATA_PACKETS)
    has_data = (packets > 0) & (sizes > PAYLOAD_PACKET_BYTES * packets) & ~is_bare_syn
    return has_data | ((flags & ACK > 0) & (flags & (PSH | FIN) > 0))


def is_more_than_an_attempt(flags: np.ndarray, packets: np.ndarray) -> np.ndarray:
    """Of one side of a TCP flow whose flags are not known."""
    return (flags == 0) & (packets > _MOST_RETRIES)


def began_with_the_reply(flows: FlowBatch, flags: np.ndarray, starts_us: np.ndarray, is_lone: np.ndarray) -> np.ndarray:
    """`flags` and `starts_us` are (flows, 2), by way. The first of these signs that tells the sides apart decides."""
    headers = flows.headers
    sent_bare_syn = flags & (SYN | ACK) == SYN
    saw_handshake = (flags & SYN > 0).all(axis=1)
    other_was_first = starts_us[:, 1] < starts_us[:, 0]
    is_to_private = PRIVATE_RANGES.hold(headers["dst_ip"])
    signs = [
        (sent_bare_syn[:, 0] != sent_bare_syn[:, 1], sent_bare_syn[:, 1]),
        (is_lone & ~_may_answer_an_unseen_request(flows, flags[:, 0]), False),
        (saw_handshake & (starts_us[:, 0] != starts_us[:, 1]), other_was_first),
        (_rank(headers["src_port"]) != _rank(headers["dst_port"]), source_looks_like_server(headers)),
        (starts_us[:, 0] != starts_us[:, 1], other_was_first),
        (PRIVATE_RANGES.hold(headers["src_ip"]) != is_to_private, is_to_private),  # on a coarse clock, they tie
    ]
    return np.select([tells for tells, _ in signs], [verdict for _, verdict in signs], False)


def _may_answer_an_unseen_request(flows: FlowBatch, flags: np.ndarray) -> np.ndarray:
    """A low source port is no proof: reflected floods come from one, and probes use one to get through firewalls."""
    headers = flows.headers
    packets = flows.column("pkt_count_fwd")
    is_connected = shows_a_connection(flags, packets, flows.column("byte_count_fwd"))
    is_connected |= (flags == ACK) & (headers["sampling"] > 1)
    return is_connected & (headers["protocol"] == TCP) & (headers["outcome"] != Outcome.REFUSED)


def _rank(ports: np.ndarray) -> np.ndarray:
    return np.digitize(ports, [_FIRST_HIGH_PORT, _FIRST_EPHEMERAL_PORT])
