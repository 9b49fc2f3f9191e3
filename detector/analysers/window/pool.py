"""The flows that open windows still need, in one table that is appended to."""

import numpy as np

from detector.flows.batch import HEADER, FlowBatch, as_bytes
from detector.flows.event_time import TimedFlows
from detector.flows.own_features import all_own
from detector.windows.table import ARRIVAL, Windows


class FlowPool:
    def __init__(self, flows: FlowBatch, arrivals: np.ndarray, room: int = 0) -> None:
        """A copy of these flows, with room for more."""
        self.filled = len(flows)
        size = self.filled + room
        values = np.empty((size, flows.values.shape[1]), np.float32)
        self.flows = FlowBatch(flows.sensor, np.empty(size, HEADER), values, flows.own)
        self.arrivals = np.empty(size, ARRIVAL)
        as_bytes(self.flows.headers)[: self.filled] = as_bytes(flows.headers)
        self.flows.values[: self.filled] = flows.values
        self.arrivals[: self.filled] = arrivals

    @property
    def room(self) -> int:
        return len(self.flows) - self.filled

    def add(self, timed: TimedFlows, first_position: int) -> np.ndarray:
        """Returns the rows that the flows were put in."""
        rows = slice(self.filled, self.filled + len(timed))
        as_bytes(self.flows.headers)[rows] = as_bytes(timed.flows.headers)
        if timed.flows.own != self.flows.own:
            self.flows = self.flows.with_own(all_own([self.flows.own, timed.flows.own]))
        timed.flows.with_own(self.flows.own).copy_values(self.flows.values[rows])
        self.arrivals["position"][rows] = np.arange(first_position, first_position + len(timed))
        self.arrivals["clock_us"][rows] = timed.clocks_us
        self.arrivals["date_us"][rows] = timed.dates_us
        self.filled = rows.stop
        return np.arange(rows.start, rows.stop)

    def windows(self, rows: np.ndarray, spans: np.ndarray) -> Windows:
        """Flows that lie in a row, as those of a whole sensor do, are not copied. The pool never overwrites any."""
        is_in_a_row = len(rows) > 0 and bool((np.diff(rows) == 1).all())
        chosen = slice(rows[0], rows[-1] + 1) if is_in_a_row else rows
        return Windows(self.flows[chosen], as_bytes(self.arrivals)[chosen].view(ARRIVAL), spans)
