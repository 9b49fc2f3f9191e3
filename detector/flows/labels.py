"""Ground truth, kept apart from the flows so that it cannot reach the scorer by accident."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from detector.flows.batch import FlowBatch

UNKNOWN = -1
BENIGN = 0


@dataclass(frozen=True)
class Labels:
    """One verdict for each of some flows."""

    codes: np.ndarray
    """int32: `UNKNOWN`, `BENIGN`, or k > 0 for an attack of `families[k - 1]`."""
    families: tuple[str, ...] = ()

    @classmethod
    def unknown(cls, count: int) -> "Labels":
        return cls(np.full(count, UNKNOWN, np.int32))

    @classmethod
    def join(cls, parts: Sequence["Labels"]) -> "Labels":
        families: dict[str, int] = {}
        return cls(np.concatenate([part.recoded(families) for part in parts]), tuple(families))

    def __getitem__(self, rows: slice | np.ndarray) -> "Labels":
        return Labels(self.codes[rows], self.families)

    def recoded(self, families: dict[str, int]) -> np.ndarray:
        """The codes in the numbering of `families`, which gains the names that it lacks."""
        attacks = [families.setdefault(name, len(families) + 1) for name in self.families]
        return np.array([UNKNOWN, BENIGN, *attacks], np.int32)[self.codes + 1]

    def family_counts(self) -> dict[str, int]:
        counts = np.bincount(self.codes + 1, minlength=len(self.families) + 2)[2:]
        return {name: int(count) for name, count in zip(self.families, counts, strict=True) if count}


@dataclass(frozen=True)
class Onset:
    """Where a change that was laid over a replay truly begins: at the flow with this id."""

    change: str
    source: bytes
    row: int
    replay: int = 0
    """The time on that replay's start mark. The releases sent none."""


@dataclass(frozen=True)
class LabelBatch:
    """Labels addressed by flow id, as they travel on the labels topic."""

    sensor: str
    sources: np.ndarray
    rows: np.ndarray
    labels: Labels
    onset: Onset | None = None


@dataclass(frozen=True)
class LabelledFlows:
    """Flows beside their labels, as a file holds them."""

    flows: FlowBatch
    labels: Labels
    onset: Onset | None = None
    """Set where these flows hold it."""

    @classmethod
    def join(cls, parts: Sequence["LabelledFlows"]) -> "LabelledFlows":
        flows = FlowBatch.join([part.flows for part in parts])
        onset = next((part.onset for part in parts if part.onset), None)
        return cls(flows, Labels.join([part.labels for part in parts]), onset)

    def __len__(self) -> int:
        return len(self.flows)

    def __getitem__(self, rows: slice | np.ndarray) -> "LabelledFlows":
        flows = self.flows[rows]
        onset = self.onset
        if onset and not ((flows.headers["row"] == onset.row) & (flows.headers["source"] == onset.source)).any():
            onset = None
        return LabelledFlows(flows, self.labels[rows], onset)

    def of_sensor(self, sensor: str) -> "LabelledFlows":
        return replace(self, flows=replace(self.flows, sensor=sensor))

    def label_batch(self) -> LabelBatch:
        headers = self.flows.headers
        return LabelBatch(self.flows.sensor, headers["source"], headers["row"], self.labels, self.onset)
