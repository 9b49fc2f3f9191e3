"""Loops that Numba compiles. Each treats every row alike, so a flow's result cannot depend on its place in a batch."""

import numba

_ARITHMETIC = {"contract", "reassoc", "nsz"}
"""What lets sums use vector instructions. NaN keeps its meaning, which is that a feature is absent."""

compiled = numba.njit(cache=True, nogil=True, fastmath=_ARITHMETIC, error_model="numpy")
inlined = numba.njit(inline="always", fastmath=_ARITHMETIC, error_model="numpy")
