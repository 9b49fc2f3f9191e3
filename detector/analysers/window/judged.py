"""Scored windows, with what their runs read from them worked out once for all."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from detector.analysers.tally import credible_starts_us
from detector.analysers.window.evidence import Explanation
from detector.analysers.window.strength import confidence_of
from detector.windows.table import Windows


@dataclass(frozen=True)
class Judged:
    """Consecutive windows of one sensor."""

    windows: Windows
    scores: np.ndarray
    explain: Callable[[np.ndarray], list[Explanation]]

    @cached_property
    def confidences(self) -> np.ndarray:
        return confidence_of(self.scores)

    @cached_property
    def starts_us(self) -> np.ndarray:
        """Of the flows."""
        return credible_starts_us(self.windows.flows.headers["time_us"], self.windows.arrivals["date_us"])

    @cached_property
    def positions(self) -> np.ndarray:
        """Of the flows. They are a copy, since NumPy would otherwise make one for every search."""
        return np.ascontiguousarray(self.windows.arrivals["position"])
