"""Which addresses are ours, and so which way a flow goes and whether it is mere noise."""

from collections.abc import Iterable
from enum import IntEnum

import numpy as np

from detector.errors import InputError
from detector.flows.batch import UDP, FlowBatch
from detector.flows.networks import Networks
from detector.flows.outcomes import Outcome, Side, outcomes_of

PRIVATE = "private"
"""As a home network: the private ranges, and whatever the sensor itself calls local."""
PRIVATE_RANGES = Networks(["10.0.0.0/8", "172.16.0.0/12", "192.168.0.0/16", "100.64.0.0/10", "fc00::/7"])
_LINK_LOCAL = ["169.254.0.0/16", "fe80::/10"]
_CHATTER_SOURCES = Networks([*_LINK_LOCAL, "0.0.0.0", "::"])
_CHATTER_DESTINATIONS = Networks([*_LINK_LOCAL, "224.0.0.0/4", "255.255.255.255", "ff00::/8"])
_LAST_IPV4_BYTE = 15


class Direction(IntEnum):
    """The numbers are stored."""

    EXTERNAL = 0
    """Neither host is ours."""
    INBOUND = 1
    OUTBOUND = 2
    INTERNAL = 3


class Home:
    def __init__(self, written: Iterable[str] = ()) -> None:
        """From addresses, CIDR blocks or the word `private`, which is the default."""
        self.written = [word.strip().lower() for each in written for word in each.split(",")] or [PRIVATE]
        try:
            self._networks = Networks(each for each in self.written if each != PRIVATE)
        except ValueError as error:
            raise InputError(f"--home takes networks such as 10.0.0.0/8, or the word private: {error}") from error

    def directions(self, headers: np.ndarray) -> np.ndarray:
        is_from_home = self._holds(headers["src_ip"], headers["src_side"], headers["dst_side"])
        is_to_home = self._holds(headers["dst_ip"], headers["dst_side"], headers["src_side"])
        return (is_from_home * Direction.OUTBOUND + is_to_home * Direction.INBOUND).astype(np.uint8)

    def is_background(self, flows: FlowBatch) -> np.ndarray:
        """The internet's knocking at closed doors."""
        return (self.directions(flows.headers) == Direction.INBOUND) & is_failed(outcomes_of(flows))

    def is_noise(self, flows: FlowBatch) -> np.ndarray:
        return self.is_background(flows) | is_chatter(flows.headers)

    def _holds(self, addresses: np.ndarray, sides: np.ndarray, other_sides: np.ndarray) -> np.ndarray:
        found = self._networks.hold(addresses) if self._networks else np.zeros(len(addresses), bool)
        if PRIVATE in self.written:
            # A sensor that calls both sides remote has not been told its networks.
            is_called_remote = (sides == Side.REMOTE) & (other_sides == Side.LOCAL)
            found |= (sides == Side.LOCAL) | (PRIVATE_RANGES.hold(addresses) & ~is_called_remote)
        return found


def is_failed(outcomes: np.ndarray) -> np.ndarray:
    return (outcomes == Outcome.UNANSWERED) | (outcomes == Outcome.REFUSED)


def is_chatter(headers: np.ndarray) -> np.ndarray:
    """Multicast, broadcast and link-local traffic. It is neither a host's habit nor an attack."""
    destinations = np.ascontiguousarray(headers["dst_ip"])
    last_bytes = destinations.view(np.uint8)[_LAST_IPV4_BYTE :: destinations.itemsize]
    is_subnet_broadcast = (last_bytes == 0xFF) & (headers["protocol"] == UDP)
    return is_subnet_broadcast | _CHATTER_DESTINATIONS.hold(destinations) | _CHATTER_SOURCES.hold(headers["src_ip"])
