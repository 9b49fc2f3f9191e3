"""Loops that Numba compiles. Each treats every row alike, so a flow's result cannot depend on its place in a batch."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numba

_ARITHMETIC = {"contract", "reassoc", "nsz"}
"""What lets sums use vector instructions. NaN keeps its meaning, which is that a feature is absent."""

_compile = partial(numba.njit, nogil=True, fastmath=_ARITHMETIC, error_model="numpy")
inlined = numba.njit(inline="always", fastmath=_ARITHMETIC, error_model="numpy")


def compiled(function: Callable[..., Any]) -> Any:
    try:
        return _compile(cache=True)(function)
    except RuntimeError:  # no folder can be written, as in a read-only container. Each start then compiles anew
        return _compile()(function)
