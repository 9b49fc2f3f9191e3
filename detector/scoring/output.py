"""What the detection core gives back."""

from collections import Counter
from dataclasses import dataclass, field

import numpy as np

from detector.adaptation.events import DriftEvent
from detector.alerts.record import Alert
from detector.flows.batch import SOURCE_BYTES, as_bytes
from detector.scoring.windows import Windows, compact

SCORED_FLOW = np.dtype([("source", f"S{SOURCE_BYTES}"), ("row", "<i8"), ("time_us", "<i8"), ("position", "<i8")])


@dataclass(frozen=True)
class ScoreBatch:
    """Consecutive windows of one sensor, with enough about their flows to join them with labels."""

    sensor: str
    first_window: int
    afresh: bool
    """These are the first windows after a start mark: what came before no longer counts."""
    model_version: int
    flows: np.ndarray
    """Of `SCORED_FLOW`."""
    spans: np.ndarray
    keys: np.ndarray
    """Each window's address, empty when windows are cut by sensor."""
    scores: dict[str, np.ndarray]
    """`adapted`, and with a twin `frozen` and `classifier`. A typical window is near 0, and above 1 is flagged.
    Each is (windows, 1), or from a per-flow network (windows, WINDOW), where the highest in a row is the window's.
    """

    def __len__(self) -> int:
        return len(self.spans)

    def part(self, start: int, stop: int) -> "ScoreBatch":
        rows, spans = compact(self.spans[start:stop], len(self.flows))
        scores = {name: each[start:stop] for name, each in self.scores.items()}
        place = self.sensor, self.first_window + start, self.afresh and start == 0, self.model_version
        return ScoreBatch(*place, as_bytes(self.flows)[rows].view(SCORED_FLOW), spans, self.keys[start:stop], scores)


def scored_flows(windows: Windows) -> np.ndarray:
    flows = np.empty(len(windows.flows), SCORED_FLOW)
    for name in ("source", "row", "time_us"):
        flows[name] = windows.flows.headers[name]
    flows["position"] = windows.positions
    return flows


@dataclass
class Output:
    alerts: list[Alert] = field(default_factory=list)
    scores: list[ScoreBatch] = field(default_factory=list)
    events: list[DriftEvent] = field(default_factory=list)
    suppressed: Counter[str] = field(default_factory=Counter)
    """Flows, by the reason of the rule."""

    def extend(self, later: "Output") -> None:
        self.alerts += later.alerts
        self.scores += later.scores
        self.events += later.events
        self.suppressed += later.suppressed
