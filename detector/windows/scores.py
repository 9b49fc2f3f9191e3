"""Windows' scores, as they travel to whatever measures them."""

from dataclasses import dataclass, field, replace

import numpy as np

from detector.flows.batch import SOURCE_BYTES, as_bytes
from detector.windows.table import Windows, compact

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
    """Each window's address as text, empty when windows are cut by sensor."""
    scores: dict[str, np.ndarray]
    """`adapted`, and with a twin `frozen` and `classifier`. A typical window is near 0, and above 1 is flagged.
    Each is (windows, 1), or from a network that judges flows (windows, WINDOW).
    """
    parts: dict[str, np.ndarray] = field(default_factory=dict)
    """For each track, (windows, 2): the classifier's and the novelty score that its own is made of."""
    method: str = ""
    """The name of the policy or method behind `adapted`. The releases sent none, as with the next."""
    replay: int = 0
    """The time on the stream's start mark, which tells two replays of the same flows apart."""
    window_scores: dict[str, np.ndarray] = field(default_factory=dict)
    """(windows,) for each track that judges a window apart from its flows, as `set-net` does."""

    def __len__(self) -> int:
        return len(self.spans)

    def of_windows(self, track: str) -> np.ndarray:
        """Above 1, a window raises an alert."""
        return self.window_scores[track] if track in self.window_scores else self.scores[track].max(axis=1)

    def part(self, start: int, stop: int) -> "ScoreBatch":
        rows, spans = compact(self.spans[start:stop], len(self.flows))
        return replace(
            self,
            first_window=self.first_window + start,
            afresh=self.afresh and start == 0,
            flows=as_bytes(self.flows)[rows].view(SCORED_FLOW),
            spans=spans,
            keys=self.keys[start:stop],
            scores={name: each[start:stop] for name, each in self.scores.items()},
            parts={name: each[start:stop] for name, each in self.parts.items()},
            window_scores={name: each[start:stop] for name, each in self.window_scores.items()},
        )


def scored_flows(windows: Windows) -> np.ndarray:
    flows = np.empty(len(windows.flows), SCORED_FLOW)
    for name in ("source", "row", "time_us"):
        flows[name] = windows.flows.headers[name]
    flows["position"] = windows.arrivals["position"]
    return flows
