"""Which change is laid over a stream, from where, and in what shape."""

import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from typing import Literal

import numpy as np

from detector.errors import InputError
from detector.flows.batch import SECOND_US, weekdays_of
from detector.flows.labels import BENIGN, UNKNOWN, LabelledFlows, Labels, Onset
from producers.altering import measurements, new_service
from producers.altering.measurements import Features
from producers.reading.synthetic_clock import parse_days

Shape = Literal["sudden", "gradual", "recurring"]
NEW_SERVICE = "new-service"
_MEASUREMENT_CHANGES: dict[str, Callable[[Features, np.random.Generator], None]] = {
    "one-direction": measurements.lose_one_direction,
    "header-bytes": measurements.count_header_bytes,
    "sampling": measurements.sample_packets,
    "short-timeout": measurements.shorten_timeout,
    "slow-links": measurements.slow_links,
}
CHANGES = (*_MEASUREMENT_CHANGES, NEW_SERVICE)
_CALLS_SOURCE = b"new-service"


@dataclass(frozen=True)
class Drift:
    name: str
    onset: str = "50%"
    """A number of flows, a share of the stream, a weekday or an ISO 8601 time."""
    shape: Shape = "sudden"
    span_flows: int = 4000
    """What a gradual change takes to reach every flow, and how long a recurring one stays on, and then off."""
    seed: int = 0

    def __post_init__(self) -> None:
        if self.name not in CHANGES:
            raise InputError(f"unknown change {self.name[:40]!r}; --drift takes {', '.join(CHANGES)}")
        if self.shape not in ("sudden", "gradual", "recurring"):
            raise InputError(f"--drift-shape takes sudden, gradual or recurring, not {self.shape!r}")
        if self.span_flows < 1 or self.seed < 0:
            raise InputError("--drift-span takes 1 or more flows, and --drift-seed a whole number from 0")
        self.has_begun(np.zeros(0, np.int64), np.zeros(0, np.int64), 0)

    def has_begun(self, positions: np.ndarray, times_us: np.ndarray, stream_flows: int) -> np.ndarray:
        onset = self.onset.strip()
        if re.fullmatch(r"\d{1,15}", onset):
            return positions >= int(onset)
        if re.fullmatch(r"\d\d?(\.\d+)? ?%", onset):
            return positions >= stream_flows * float(onset[:-1]) / 100
        try:
            if onset.isalpha():
                return np.isin(weekdays_of(times_us), list(parse_days(onset)))
            moment = datetime.fromisoformat(onset)
        except (InputError, ValueError):
            raise InputError(
                f"--drift-at takes a number of flows, a share such as 50%, a weekday or an ISO 8601 time, not {onset!r}"
            ) from None
        return times_us >= moment.replace(tzinfo=moment.tzinfo or UTC).timestamp() * SECOND_US


def altered(batches: Iterable[LabelledFlows], drift: Drift, count_flows: Callable[[], int]) -> Iterator[LabelledFlows]:
    """One sensor's stream with the change. Its flows are counted first only if the onset is a share of them."""
    alteration = Alteration(drift, count_flows() if drift.onset.strip().endswith("%") else 0)
    yield from map(alteration.apply, batches)
    if alteration.onset_position is None:
        raise InputError(f"no flow comes at or after --drift-at {drift.onset}, so nothing was altered")


class Alteration:
    """Lays a change over one sensor's stream, batch by batch."""

    def __init__(self, drift: Drift, stream_flows: int) -> None:
        self._drift = drift
        self._stream_flows = stream_flows
        self._draw = np.random.default_rng(drift.seed)
        self._flows_seen = 0
        self.onset_position: int | None = None

    def apply(self, batch: LabelledFlows) -> LabelledFlows:
        """The first flow that the change may touch is marked among the labels, which no scorer reads."""
        positions = self._flows_seen + np.arange(len(batch))
        self._flows_seen += len(batch)
        if self.onset_position is None:
            has_begun = self._drift.has_begun(positions, batch.flows.headers["time_us"], self._stream_flows)
            if not has_begun.any():
                return batch
            self.onset_position = int(positions[has_begun.argmax()])
            first = batch.flows.headers[has_begun.argmax()]
            batch = replace(batch, onset=Onset(self._drift.name, bytes(first["source"]), int(first["row"])))
        is_altered = self._draw.random(len(batch)) < self._strength(positions - self.onset_position)
        if self._drift.name == NEW_SERVICE:
            return self._with_calls(batch, positions, is_altered)
        chosen = batch.flows.values[is_altered]
        _MEASUREMENT_CHANGES[self._drift.name](Features(chosen), self._draw)
        values = batch.flows.values.copy()
        values[is_altered] = chosen
        return replace(batch, flows=replace(batch.flows, values=values))

    def _strength(self, since_onset: np.ndarray) -> np.ndarray:
        """The chance that a flow is altered."""
        spans = since_onset / self._drift.span_flows
        by_shape = {"sudden": 1, "gradual": spans, "recurring": spans % 2 < 1}
        return np.where(since_onset < 0, 0, by_shape[self._drift.shape])

    def _with_calls(self, batch: LabelledFlows, positions: np.ndarray, is_altered: np.ndarray) -> LabelledFlows:
        followed = np.flatnonzero(is_altered & (self._draw.random(len(batch)) < new_service.SHARE))
        calls = new_service.calls_beside(batch.flows[followed], self._draw)
        calls.headers["source"] = _CALLS_SOURCE
        calls.headers["row"] = positions[followed]
        codes = np.where(batch.labels.codes[followed] == UNKNOWN, UNKNOWN, BENIGN).astype(np.int32)
        joined = LabelledFlows.join([batch, LabelledFlows(calls, Labels(codes))])
        return joined[np.argsort(np.append(np.arange(len(batch)), followed), kind="stable")]
