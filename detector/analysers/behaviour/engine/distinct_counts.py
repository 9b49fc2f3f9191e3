"""Counts of different values in fixed room, for a field of a table: HyperLogLog."""

import numpy as np

REGISTERS = 128  # bytes. The error is about 9%
_BIAS = 0.7213 / (1 + 1.079 / REGISTERS)
_RANK_BITS = 32


def add_distinct(registers: np.ndarray, rows: np.ndarray, digests: np.ndarray) -> None:
    """Each of the well-mixed 64-bit `digests` to its row of `registers`, in place."""
    ranks = _RANK_BITS + 1 - np.frexp((digests >> np.uint64(64 - _RANK_BITS)).astype(np.float64))[1]
    np.maximum.at(registers, (rows, (digests % np.uint64(REGISTERS)).astype(np.intp)), ranks.astype(np.uint8))


def distinct_counts(registers: np.ndarray) -> np.ndarray:
    """While many registers are empty, their share tells the count better."""
    estimates = _BIAS * REGISTERS**2 / np.exp2(-registers.astype(np.float64)).sum(axis=1)
    empty = (registers == 0).sum(axis=1)
    by_empty = REGISTERS * np.log(REGISTERS / np.maximum(empty, 1))
    return np.where((estimates <= 2.5 * REGISTERS) & (empty > 0), by_empty, estimates)
