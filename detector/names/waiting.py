"""Name records that wait for the flows' clock, and the clock that they keep themselves when no flows come."""

import heapq
from dataclasses import dataclass, field

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from detector.flows.batch import DAY_US, LATEST_TIME_US, MINUTE_US, SECOND_US
from detector.names.batch import NameBatch

LAG_US = 10 * MINUTE_US
"""How far one log may run behind another. It is twice as long as Zeek waits before it logs a silent connection."""
NEVER_US = -LATEST_TIME_US
_SORTING_US = 15 * SECOND_US  # Zeek logs a lookup when it is answered, or after 10 s
_VOTERS = 4  # records in a row must agree before their time counts, so that one wrong date moves nothing


class WaitingNames:
    def __init__(self, sensor: str) -> None:
        self._sensor = sensor
        self._heap: list[tuple[int, int, NameBatch]] = []
        """Sorted batches, by their first time and their turn. Taking some costs nothing for those that stay."""
        self._turns = 0
        self._count = 0

    def __len__(self) -> int:
        return self._count

    def add(self, records: NameBatch) -> None:
        self._turns += 1
        self._count += len(records)
        self._push(self._turns, records.by_time())

    def take_until(self, time_us: int) -> NameBatch:
        """By time, and those of one time in the order in which they came."""
        taken = {}
        while self._heap and self._heap[0][0] <= time_us:
            _, turn, records = heapq.heappop(self._heap)
            count = int(np.searchsorted(records.times_us, time_us, "right"))
            taken[turn] = records[:count]
            self._count -= count
            self._push(turn, records[count:])
        return self._merged(taken)

    def all(self) -> NameBatch:
        return self._merged({turn: records for _, turn, records in self._heap})

    def _push(self, turn: int, records: NameBatch) -> None:
        if len(records):
            heapq.heappush(self._heap, (int(records.times_us[0]), turn, records))

    def _merged(self, by_turn: dict[int, NameBatch]) -> NameBatch:
        batches = [by_turn[turn] for turn in sorted(by_turn)] or [NameBatch.blank(self._sensor)]
        return NameBatch.join(batches).by_time() if len(batches) > 1 else batches[0]


@dataclass
class Horizon:
    """The time up to which name records stop waiting. While flows come, it is their clock that decides instead."""

    time_us: int = NEVER_US
    recent_us: list[int] = field(default_factory=list)
    """The times of the last few records."""
    at_last_flow_us: int | None = None
    """How far the records had come by then. None on a sensor that has given no flow."""

    def note_flows(self, date_us: int) -> None:
        self.time_us = NEVER_US
        self.at_last_flow_us = max(date_us, min(self.recent_us, default=date_us))

    def before_setback(self, records: NameBatch) -> int:
        """How many records come before a few in a row are over a day behind, as when another data set begins."""
        windows = self._windows(records)
        is_behind = windows.max(axis=1) < np.append(self.time_us, self._times(records, windows)[:-1]) - DAY_US
        return int(is_behind.argmax()) if is_behind.any() else len(records)

    def advance(self, records: NameBatch) -> np.ndarray:
        """Where it stands after each record."""
        windows = self._windows(records)
        times_us = self._times(records, windows)
        self.recent_us = windows[-1, 1:].tolist()
        self.time_us = int(times_us[-1])
        return times_us

    def _windows(self, records: NameBatch) -> np.ndarray:
        earlier_us = self.recent_us or [NEVER_US] * (_VOTERS - 1)
        return sliding_window_view(np.append(earlier_us, records.times_us), _VOTERS)

    def _times(self, records: NameBatch, windows: np.ndarray) -> np.ndarray:
        agreed_us = windows.min(axis=1)
        counts = records.details["is_early"] == 0
        if self.at_last_flow_us is not None:
            counts &= agreed_us > self.at_last_flow_us + LAG_US
        behind_us = _SORTING_US if self.at_last_flow_us is None else LAG_US
        return np.maximum.accumulate(np.where(counts, agreed_us - behind_us, NEVER_US)).clip(min=self.time_us)
