"""Windows as ranges over a table of flows."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np

from detector.flows.batch import FlowBatch, as_bytes, flow_ids
from detector.state.columns import load_flows, load_records, save_flows
from detector.state.sections import Plain

Key = Literal["sensor", "src", "dst"]
WINDOW = 32
STRIDE = 4

SPAN = np.dtype(
    [
        ("start", "<i8"),  # in the table
        ("length", "<i4"),  # under WINDOW when its key went quiet before it filled
        ("fresh", "<i4"),  # how many of its last flows no earlier window held
        ("clock_us", "<i8"),  # the event clock when it closed
        ("waited_us", "<i8"),  # between its last flow and its closing
    ]
)
ARRIVAL = np.dtype(
    [
        ("position", "<i8"),  # the flow's place in its sensor's stream
        ("clock_us", "<i8"),  # the event clock when it came
        ("date_us", "<i8"),  # the same moment, as the sensor dates it
    ]
)
_PLACES = np.arange(WINDOW) % np.arange(WINDOW + 1).clip(min=1)[:, None]
"""For each length of window, the places of its flows."""


@dataclass(frozen=True)
class Windows:
    """Windows of one sensor, in the order in which they closed."""

    flows: FlowBatch
    arrivals: np.ndarray
    """One `ARRIVAL` for each flow."""
    spans: np.ndarray
    """One `SPAN` for each window."""

    @classmethod
    def none(cls, sensor: str) -> "Windows":
        return cls(FlowBatch.blank(sensor), np.zeros(0, ARRIVAL), np.zeros(0, SPAN))

    @classmethod
    def join(cls, parts: Sequence["Windows"]) -> "Windows":
        filled = [part for part in parts if len(part)]
        if len(filled) < 2:
            return (filled or parts)[0]
        spans = np.concatenate([part.spans for part in filled])
        first_rows = np.cumsum([0, *(len(part.flows) for part in filled[:-1])])
        spans["start"] += np.repeat(first_rows, [len(part) for part in filled])
        flows = FlowBatch.join([part.flows for part in filled])
        return cls(flows, np.concatenate([part.arrivals for part in filled]), spans)

    @classmethod
    def load(cls, stored: Plain) -> "Windows":
        arrivals = load_records(stored["arrivals"], ARRIVAL)
        return cls(load_flows(stored["flows"]), arrivals, load_records(stored["spans"], SPAN))

    def save(self) -> Plain:
        return {"flows": save_flows(self.flows), "arrivals": self.arrivals, "spans": self.spans}

    def __len__(self) -> int:
        return len(self.spans)

    def __getitem__(self, chosen: slice | np.ndarray) -> "Windows":
        """A copy that holds only the flows of the chosen windows."""
        rows, spans = compact(self.spans[chosen], len(self.flows))
        return Windows(self.flows[rows], as_bytes(self.arrivals)[rows].view(ARRIVAL), spans)

    def members(self) -> np.ndarray:
        return self._members

    @cached_property
    def _members(self) -> np.ndarray:
        return members(self.spans)

    @cached_property
    def flow_ids(self) -> np.ndarray:
        return flow_ids(self.flows.headers["source"], self.flows.headers["row"])

    def rows_of(self, window: int) -> slice:
        start, length, *_ = self.spans.item(window)
        return slice(start, start + length)

    def overlap_in_a_row(self, chosen: np.ndarray) -> bool:
        """Whether each of these begins within the one before it, so that their flows are one stretch of the table."""
        if len(chosen) == 1:
            return True
        starts = self.spans["start"][chosen].tolist()
        lengths = self.spans["length"][chosen].tolist()
        return all(
            start <= later < start + length for start, length, later in zip(starts, lengths, starts[1:], strict=False)
        )

    def last_rows(self) -> np.ndarray:
        return last_rows(self.spans)

    def closing_date_us(self, window: int) -> int:
        """The event time at which it closed, as the sensor dates it."""
        return int(self.arrivals["date_us"][self.rows_of(window).stop - 1] + self.spans["waited_us"][window])

    def keys(self, key: Key) -> np.ndarray:
        return key_values(self.flows.headers, key)[self.spans["start"]]


def members(spans: np.ndarray) -> np.ndarray:
    """(n, WINDOW) rows of the table. A short window repeats its flows until it is full."""
    return spans["start"][:, None] + _PLACES[spans["length"]]


def last_rows(spans: np.ndarray) -> np.ndarray:
    return spans["start"] + spans["length"] - 1


def key_values(headers: np.ndarray, key: Key) -> np.ndarray:
    """Flows without an address share the empty key, as all flows do when the key is the sensor."""
    return np.zeros(len(headers), "S1") if key == "sensor" else headers[f"{key}_ip"]


def compact(spans: np.ndarray, table_rows: int) -> tuple[np.ndarray, np.ndarray]:
    """The rows that `spans` cover, and the spans over those rows alone."""
    opened = np.bincount(spans["start"], minlength=table_rows + 1)
    closed = np.bincount(spans["start"] + spans["length"], minlength=table_rows + 1)
    rows = np.flatnonzero(np.cumsum(opened - closed))
    spans = spans.copy()
    spans["start"] = np.searchsorted(rows, spans["start"])
    return rows, spans
