"""A request to a scorer. It stands apart so that code which only passes jobs on need not import PyTorch."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Job:
    scaled: np.ndarray
    """(flows, features)."""
    members: np.ndarray
    """(windows, WINDOW) rows of `scaled`."""
    statistics: Sequence[np.ndarray]
    """The windows are scored once with each."""
    is_encoded: bool = False
    """`scaled` has been through the backend's `encode` already."""


Odds = list[np.ndarray]
"""A job's answer. For each of its statistics, the log-odds of an attack: (windows, 1), or from a per-flow network
(windows, WINDOW), or from a context network (windows, 2 + WINDOW). `answers.py` reads them.
"""
