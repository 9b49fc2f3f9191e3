"""Sets of networks, to test whole columns of addresses against."""

import ipaddress
from collections.abc import Iterable

import numpy as np

from detector.flows.addresses import ADDRESS, IP_BYTES, IP_MARK, parse_address


class Networks:
    def __init__(self, written: Iterable[str] = ()) -> None:
        """From addresses or CIDR blocks. Raises `ValueError` for anything else."""
        self._each = [ipaddress.ip_network(text.strip(), strict=False) for text in written]
        self._masks = [(_words(each.network_address), _words(each.hostmask, is_mask=True)) for each in self._each]

    def __bool__(self) -> bool:
        return bool(self._each)

    def hold(self, addresses: np.ndarray) -> np.ndarray:
        """For each address, whether one of the networks holds it."""
        words = np.ascontiguousarray(addresses).view("<u8").reshape(len(addresses), ADDRESS.itemsize // 8)
        high, low, mark = np.ascontiguousarray(words[:, :3].T)
        found = np.zeros(len(addresses), bool)
        for first, free in self._masks:
            found |= (high & ~free[0] == first[0]) & (low & ~free[1] == first[1])
        return found & (mark == IP_MARK[0])


def _words(address: ipaddress.IPv4Address | ipaddress.IPv6Address, is_mask: bool = False) -> np.ndarray:
    packed = address.packed.rjust(IP_BYTES, b"\0") if is_mask else parse_address(str(address).partition("%")[0])
    return np.frombuffer(packed, "<u8", count=2)
