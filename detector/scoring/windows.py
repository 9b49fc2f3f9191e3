"""Windows as ranges over a table of flows."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from detector.flows.batch import FlowBatch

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


@dataclass(frozen=True)
class Windows:
    """Windows of one sensor, in the order in which they closed."""

    flows: FlowBatch
    positions: np.ndarray
    """Each flow's place in the sensor's stream."""
    spans: np.ndarray

    @classmethod
    def none(cls, sensor: str) -> "Windows":
        return cls(FlowBatch.blank(sensor), np.zeros(0, np.int64), np.zeros(0, SPAN))

    @classmethod
    def join(cls, parts: Sequence["Windows"]) -> "Windows":
        filled = [part for part in parts if len(part)]
        if len(filled) < 2:
            return (filled or parts)[0]
        spans = np.concatenate([part.spans for part in filled])
        bases = np.cumsum([0, *(len(part.flows) for part in filled[:-1])])
        spans["start"] += np.repeat(bases, [len(part) for part in filled])
        return cls(
            FlowBatch.join([part.flows for part in filled]), np.concatenate([part.positions for part in filled]), spans
        )

    def __len__(self) -> int:
        return len(self.spans)

    def __getitem__(self, chosen: slice | np.ndarray) -> "Windows":
        """A copy that holds only the flows of the chosen windows."""
        rows, spans = compact(self.spans[chosen], len(self.flows))
        return Windows(self.flows[rows], self.positions[rows], spans)

    def members(self) -> np.ndarray:
        return members(self.spans)

    def last_rows(self) -> np.ndarray:
        return self.spans["start"] + self.spans["length"] - 1

    def keys(self, key: Key) -> np.ndarray:
        return key_values(self.flows.headers, key)[self.spans["start"]]


def members(spans: np.ndarray) -> np.ndarray:
    """(n, WINDOW) rows of the table. A short window repeats its flows until it is full."""
    return spans["start"][:, None] + np.arange(WINDOW) % spans["length"][:, None]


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
