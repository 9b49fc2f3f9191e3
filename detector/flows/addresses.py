"""Hosts' addresses, held in binary so that every spelling of one address is one host.

An address is 16 bytes of IPv6, with IPv4 mapped into it, and then the byte 0xFF. A sensor that hides its hosts gives
names or digests instead. Those stay UTF-8 text, in which 0xFF never occurs. An unknown address is empty.
"""

import ipaddress
import socket
from collections.abc import Iterable
from functools import lru_cache

import numpy as np
import pyarrow as pa

ADDRESS = np.dtype("S48")  # whole 64-bit words
LONGEST_SPELLING = 46  # bytes, as in INET6_ADDRSTRLEN
IP_BYTES = 16
IP_MARK = b"\xff"
_IPV4_PREFIX = bytes(10) + b"\xff\xff"
_CACHED = 65_536


@lru_cache(_CACHED)
def parse_address(text: str) -> bytes:
    try:
        if ":" in text:
            return socket.inet_pton(socket.AF_INET6, text) + IP_MARK
        return _IPV4_PREFIX + socket.inet_pton(socket.AF_INET, text) + IP_MARK
    except (OSError, ValueError):
        return text.encode(errors="replace")[:LONGEST_SPELLING]


@lru_cache(_CACHED)
def format_address(address: bytes) -> str:
    """The one form that driftgate prints: dotted IPv4, or IPv6 as RFC 5952 shortens it."""
    if not is_ip(address):
        return address.decode(errors="replace")
    if address.startswith(_IPV4_PREFIX):
        return socket.inet_ntop(socket.AF_INET, address[len(_IPV4_PREFIX) : IP_BYTES])
    text = socket.inet_ntop(socket.AF_INET6, address[:IP_BYTES])
    # C libraries end some addresses in dotted form, and do not agree on which.
    return str(ipaddress.IPv6Address(text)) if "." in text else text


def canonical(text: str) -> str:
    return format_address(parse_address(text))


def is_ip(address: bytes) -> bool:
    return address[IP_BYTES:] == IP_MARK


def addresses_of(texts: Iterable[str]) -> np.ndarray:
    return np.array([parse_address(text) for text in texts], ADDRESS)


def parse_addresses(texts: np.ndarray) -> np.ndarray:
    """From an array of encoded text, at the cost of one call for each different value."""
    values, places = distinct(texts)
    return addresses_of(text.decode(errors="replace") for text in values.tolist())[places]


def format_addresses(addresses: np.ndarray) -> np.ndarray:
    """As an array of encoded text."""
    values, places = distinct(addresses)
    return np.array([format_address(each).encode() for each in values.tolist()], f"S{LONGEST_SPELLING}")[places]


def distinct(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The different values in the order of their first appearance, and each value's place among them.

    It hashes, where `np.unique` sorts, and is several times as fast on wide values.
    """
    buffer = pa.py_buffer(np.ascontiguousarray(values).view(np.uint8))
    encoded = pa.Array.from_buffers(pa.binary(values.itemsize), len(values), [None, buffer]).dictionary_encode()
    found = np.frombuffer(encoded.dictionary.buffers()[1] or b"", values.dtype, len(encoded.dictionary))
    return found, encoded.indices.to_numpy()
