"""64-bit digests, to group flows by. Snapshots hold them, so the way that they are made must not change."""

import numpy as np

from detector.flows.addresses import ADDRESS

_ODD = np.uint64(0x9E3779B97F4A7C15)
_WORD_FACTORS = np.cumprod(np.full(ADDRESS.itemsize // 8, _ODD))
_HALF = np.uint64(32)


def digest(*columns: np.ndarray) -> np.ndarray:
    """One uint64 for each row of these integer columns."""
    mixed = np.zeros(len(columns[0]), np.uint64)
    for column in columns:
        mixed ^= column.astype(np.uint64, copy=False)
        mixed *= _ODD
        mixed ^= mixed >> _HALF
    return mixed


def address_digests(addresses: np.ndarray) -> np.ndarray:
    words = np.ascontiguousarray(addresses).view("<u8").reshape(len(addresses), len(_WORD_FACTORS))
    return digest((words ^ (words >> _HALF)) @ _WORD_FACTORS)


def socket_digests(headers: np.ndarray, side: str) -> np.ndarray:
    """Of the address and the port of `src` or `dst`."""
    return digest(address_digests(headers[f"{side}_ip"]), headers[f"{side}_port"])


def unordered_digest(one: np.ndarray, other: np.ndarray, protocols: np.ndarray) -> np.ndarray:
    """Of two ends, and the same for both directions."""
    return digest(np.minimum(one, other), np.maximum(one, other), protocols)


def connection_digests(headers: np.ndarray) -> np.ndarray:
    return unordered_digest(socket_digests(headers, "src"), socket_digests(headers, "dst"), headers["protocol"])
