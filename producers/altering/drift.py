"""Which change is laid over a stream, from where, and in what shape."""

import logging
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cache
from numbers import Integral
from typing import Literal

import numpy as np

from detector.errors import InputError
from detector.flows.batch import SOURCE_BYTES, FlowBatch, Piece, equal_runs
from detector.flows.labels import BENIGN, UNKNOWN, LabelledFlows, Labels, Onset
from detector.plugins import with_plugin_classes
from producers.altering import measurements
from producers.altering.change import Change, NamedFlows
from producers.altering.new_service import NewService
from producers.parts import Point

log = logging.getLogger(__name__)

Shape = Literal["sudden", "gradual", "recurring"]
_OURS: dict[str, type[Change]] = {
    "one-direction": measurements.OneDirection,
    "header-bytes": measurements.HeaderBytes,
    "sampling": measurements.Sampling,
    "short-timeout": measurements.ShortTimeout,
    "slow-links": measurements.SlowLinks,
    "new-service": NewService,
}
CHANGES = tuple(_OURS)
_BLOCK_FLOWS = 8192  # any other number would give each seed other draws


@cache
def changes() -> dict[str, type[Change]]:
    """Ours, and then those of plug-ins."""
    return with_plugin_classes(_OURS, "driftgate.changes", Change)


def change_named(name: str) -> type[Change]:
    if found := _OURS.get(name) or changes().get(name):  # a plug-in may import PyTorch, which ours do not need
        return found
    raise InputError(f"unknown change {name[:40]!r}; --drift takes {', '.join(changes())}")


@dataclass(frozen=True)
class Drift:
    name: str
    onset: str | int = "50%"
    """A number of flows, a share of the stream, a weekday or an ISO 8601 time. It is kept as text."""
    shape: Shape = "sudden"
    span_flows: int = 4000
    """What a gradual change takes to reach every flow, and how long a recurring one stays on, and then off."""
    seed: int = 0

    def __post_init__(self) -> None:
        object.__setattr__(self, "name", str(self.name).lower())
        object.__setattr__(self, "onset", str(self.onset))
        if not 0 <= change_named(self.name).added_share <= 1:
            raise InputError(f"the change {self.name} must have an added_share from 0 to 1")
        if self.shape not in ("sudden", "gradual", "recurring"):
            raise InputError(f"--drift-shape takes sudden, gradual or recurring, not {self.shape!r}")
        if not isinstance(self.span_flows, Integral) or self.span_flows < 1:
            raise InputError(f"--drift-span takes 1 or more flows, not {self.span_flows!r}")
        if not isinstance(self.seed, Integral) or self.seed < 0:
            raise InputError(f"--drift-seed takes a whole number from 0, not {self.seed!r}")
        self.onset_point()

    def onset_point(self) -> Point:
        if point := Point.parse(str(self.onset)):
            return point
        raise InputError(
            "--drift-at takes a number of flows, a share such as 50%, a weekday or an ISO 8601 time, "
            f"not {self.onset!r}"
        )

    def most_added(self, flows: int) -> int:
        """They are drawn, so this is their expected number with a margin that chance does not reach."""
        share = change_named(self.name).added_share
        return min(int(1.5 * share * flows) + 100, flows) if share else 0


def altered(batches: Iterable[LabelledFlows], drift: Drift, count_flows: Callable[[], int]) -> Iterator[LabelledFlows]:
    """One sensor's stream with the change. Its flows are counted first only if the onset is a share of them."""
    alteration = Alteration(drift, count_flows() if drift.onset_point().unit == "percent" else 0)
    yield from map(alteration.apply, _in_blocks(batches))
    if alteration.onset_position is None:
        raise InputError(f"no flow comes at or after --drift-at {drift.onset}, so nothing was altered")
    if not alteration.has_met_known_features:
        log.warning("these flows have only own features, so --drift %s alters them only if it names them", drift.name)


def _in_blocks(batches: Iterable[LabelledFlows]) -> Iterator[LabelledFlows]:
    """Each file's flows in blocks of one size, so that a seed draws the same for CSV, Parquet and a DataFrame."""
    held: list[LabelledFlows] = []
    room = 0
    source = None
    for batch in batches:
        for run in equal_runs(batch.flows.headers["source"]):
            rest = batch[run]
            while len(rest):
                if not room or rest.flows.headers["source"][0] != source:
                    if held:
                        yield LabelledFlows.join(held)
                    held = []
                    room = _BLOCK_FLOWS
                    source = rest.flows.headers["source"][0]
                held.append(rest[:room])
                rest = rest[room:]
                room -= len(held[-1])
    if held:
        yield LabelledFlows.join(held)


class Alteration:
    """Lays a change over one sensor's stream, batch by batch."""

    def __init__(self, drift: Drift, stream_flows: int) -> None:
        self._drift = drift
        self._change = change_named(drift.name)()
        self._stream_flows = stream_flows
        self._draw = np.random.default_rng(drift.seed)
        self._flows_seen = 0
        self.onset_position: int | None = None
        self.has_met_known_features = False

    def apply(self, batch: LabelledFlows) -> LabelledFlows:
        """The first flow that the change may touch is marked among the labels, which no scorer reads."""
        positions = self._flows_seen + np.arange(len(batch))
        self._flows_seen += len(batch)
        self.has_met_known_features = self.has_met_known_features or batch.flows.has_known_features()
        if self.onset_position is None:
            times_us = batch.flows.headers["time_us"]
            has_begun = self._drift.onset_point().is_reached(positions, times_us, self._stream_flows)
            if not has_begun.any():
                return batch
            self.onset_position = int(positions[has_begun.argmax()])
            first = batch.flows.headers[has_begun.argmax()]
            batch = replace(batch, onset=Onset(self._drift.name, bytes(first["source"]), int(first["row"])))
        is_altered = self._draw.random(len(batch)) < self._strength(positions - self.onset_position)
        chosen = self._changed(self._change.alter, batch.flows[is_altered])
        pieces = chosen.headers["piece"]
        pieces[pieces == Piece.FIRST] = Piece.UNSAID  # so that the detector judges anew how much of them was seen
        flows = batch.flows[np.arange(len(batch))]  # a copy, since the batch may be another stream's too
        flows.headers[is_altered] = chosen.headers
        flows.values[is_altered] = chosen.values
        batch = replace(batch, flows=flows)
        return self._with_added(batch, positions, is_altered) if self._change.added_share else batch

    def _strength(self, since_onset: np.ndarray) -> np.ndarray:
        """The chance that a flow is altered."""
        spans = since_onset / self._drift.span_flows
        by_shape = {"sudden": 1, "gradual": spans, "recurring": spans % 2 < 1}
        return np.where(since_onset < 0, 0, by_shape[self._drift.shape])

    def _with_added(self, batch: LabelledFlows, positions: np.ndarray, is_altered: np.ndarray) -> LabelledFlows:
        followed = np.flatnonzero(is_altered & (self._draw.random(len(batch)) < self._change.added_share))
        added = self._changed(self._change.add, batch.flows[followed])
        added.headers["source"] = self._drift.name.encode("ascii", "replace")[:SOURCE_BYTES]
        added.headers["row"] = positions[followed]
        codes = np.where(batch.labels.codes[followed] == UNKNOWN, UNKNOWN, BENIGN).astype(np.int32)
        joined = LabelledFlows.join([batch, LabelledFlows(added, Labels(codes))])
        return joined[np.argsort(np.append(np.arange(len(batch)), followed), kind="stable")]

    def _changed(self, step: Callable[[NamedFlows, np.random.Generator], None], copied: FlowBatch) -> FlowBatch:
        try:
            if len(copied):
                step(NamedFlows(copied), self._draw)
        except Exception as error:  # it may be someone else's code
            cause = error if isinstance(error, InputError) else repr(error)
            raise InputError(f"the change {self._drift.name} failed: {cause}") from error
        return copied
