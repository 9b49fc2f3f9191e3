"""A sensor's event time, made to run forwards."""

from dataclasses import dataclass

import numpy as np

from detector.flows.batch import DAY_US

_BREAK_US = DAY_US
_ACROSS_BREAK_US = 3 * DAY_US


@dataclass
class EventClock:
    """The latest flow time seen. A jump of over a day either way, such as a stray date or the next data set, counts as
    a long pause, so it cannot stall the clock. Only differences between readings have a meaning.
    """

    now_us: int = 0
    last_flow_us: int = 0
    offset_us: int = 0

    def advance(self, times_us: np.ndarray) -> np.ndarray:
        """The clock's reading at each of these flows."""
        steps = np.diff(times_us, prepend=self.last_flow_us)
        offsets = self.offset_us + np.cumsum(np.where(np.abs(steps) > _BREAK_US, _ACROSS_BREAK_US - steps, 0))
        readings = np.maximum(np.maximum.accumulate(times_us + offsets), self.now_us)
        self.now_us, self.last_flow_us, self.offset_us = int(readings[-1]), int(times_us[-1]), int(offsets[-1])
        return readings

    def tick(self, time_us: int) -> None:
        """Time has passed without a flow. A tick no later than the next flow never changes that flow's reading."""
        if time_us > self.last_flow_us:
            self.now_us = max(self.now_us, min(time_us, self.last_flow_us + _BREAK_US) + self.offset_us)
