"""Flows and bytes over time, in steps that a person would choose."""

from typing import Any

import numpy as np

from detector.flows.batch import DAY_US, HOUR_US, MINUTE_US, SECOND_US, FlowBatch, iso_time

_MOST_STEPS = 96
_STEPS_US = [
    *(count * unit for unit in (SECOND_US, MINUTE_US) for count in (1, 2, 5, 10, 15, 30)),
    *(count * HOUR_US for count in (1, 2, 3, 6, 12)),
    *(count * DAY_US for count in (1, 7, 30, 365, 1000)),
]


class Timeline:
    def __init__(self, first_us: int, last_us: int, finest_us: int = 0) -> None:
        fitting = (step for step in _STEPS_US if step >= finest_us and last_us // step - first_us // step < _MOST_STEPS)
        self._step_us = next(fitting)
        self._first_step = first_us // self._step_us
        self._flows = np.zeros(last_us // self._step_us - self._first_step + 1, np.int64)
        self._bytes = np.zeros(len(self._flows))

    def add(self, times_us: np.ndarray, flows: np.ndarray | int, sizes: np.ndarray) -> None:
        steps = (times_us // self._step_us - self._first_step).clip(0, len(self._flows) - 1)
        np.add.at(self._flows, steps, flows)
        np.add.at(self._bytes, steps, sizes)

    def add_flows(self, flows: FlowBatch) -> None:
        sizes = np.nansum([flows.column("byte_count_fwd"), flows.column("byte_count_bwd")], axis=0, dtype=float)
        self.add(flows.headers["time_us"], 1, sizes.clip(0))

    def record(self) -> dict[str, Any]:
        start_us = self._first_step * self._step_us
        return {
            "start": iso_time(start_us),
            "end": iso_time(start_us + len(self._flows) * self._step_us),
            "step_s": self._step_us // SECOND_US,
            "flows": self._flows.tolist(),
            "bytes": self._bytes.round().tolist(),
        }
