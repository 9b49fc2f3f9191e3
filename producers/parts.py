"""Points in a sensor's stream, as a user writes them, and the part of it that lies between two."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Literal

import numpy as np

from detector.errors import InputError
from detector.flows.batch import SECOND_US, weekdays_of
from detector.flows.labels import LabelledFlows
from detector.names.batch import NameBatch
from producers.reading.synthetic_clock import parse_days


@dataclass(frozen=True)
class Point:
    unit: Literal["flows", "percent", "weekday", "time_us"]
    value: float

    @classmethod
    def parse(cls, text: str) -> "Point | None":
        """4000, 50%, fri, or an ISO 8601 time, which is UTC unless it says otherwise. None for anything else."""
        text = text.strip()
        if re.fullmatch(r"\d{1,15}", text):
            return cls("flows", int(text))
        if re.fullmatch(r"(\d\d?(\.\d+)?|100) ?%", text):
            return cls("percent", float(text[:-1]))
        try:
            if text.isalpha():
                [day] = parse_days(text)
                return cls("weekday", day)
            moment = datetime.fromisoformat(text)
            return cls("time_us", round(moment.replace(tzinfo=moment.tzinfo or UTC).timestamp() * SECOND_US))
        except (InputError, ValueError, OverflowError):
            return None

    def is_reached(self, positions: np.ndarray, times_us: np.ndarray, stream_flows: int) -> np.ndarray:
        """By each of some flows, which stand at `positions` in a stream of `stream_flows`."""
        if self.unit == "flows":
            return positions >= self.value
        if self.unit == "percent":
            return positions >= stream_flows * self.value / 100
        if self.unit == "weekday":
            return weekdays_of(times_us) == self.value
        return times_us >= self.value


@dataclass(frozen=True)
class Part:
    """From one point up to, but without, another. So 0-60% and 60-100% share no flow, and miss none."""

    text: str
    """START..END, each a share, a number of flows or a time; either may be left out. Or two shares, as 0-60%."""

    def __post_init__(self) -> None:
        start, end = self.bounds()
        if start and end and start.unit == end.unit and start.value >= end.value:
            raise InputError(f"--part {self.text} does not end after it starts")

    def bounds(self) -> tuple[Point | None, Point | None]:
        if shares := re.fullmatch(r" *([\d.]*\d) ?%? *(?:[-\u2013]|\.\.) *([\d.]+) ?% *", str(self.text)):
            return self._bound(f"{shares[1]}%"), self._bound(f"{shares[2]}%")
        start, dots, end = str(self.text).partition("..")
        if not dots:
            raise self._unreadable()
        return self._bound(start), self._bound(end)

    def goes_by(self, unit: str) -> bool:
        return any(bound and bound.unit == unit for bound in self.bounds())

    def of(self, batches: Iterable[LabelledFlows], count_flows: Callable[[], int]) -> Iterator[LabelledFlows]:
        """One sensor's flows within it. They are counted first only if a bound is a share of them."""
        stream_flows = count_flows() if self.goes_by("percent") else 0
        passed = 0
        for batch in batches:
            is_within = self._holds(passed, batch.flows.headers["time_us"], stream_flows)
            passed += len(batch)
            if is_within.any():
                yield batch[is_within]

    def of_names(
        self, batches: Iterable[NameBatch], count: int, flow_spans_us: Sequence[tuple[int, int]]
    ) -> Iterator[NameBatch]:
        """Those of the time that its flows span. Without such flows, it cuts the `count` name records themselves."""
        passed = 0
        for batch in batches:
            is_within = self._holds(passed, batch.times_us, count)
            if flow_spans_us:
                is_within = (np.min(flow_spans_us) <= batch.times_us) & (batch.times_us <= np.max(flow_spans_us))
            passed += len(batch)
            yield batch[is_within]

    def _holds(self, first: int, times_us: np.ndarray, stream_length: int) -> np.ndarray:
        start, end = self.bounds()
        positions = first + np.arange(len(times_us))
        is_within = np.ones(len(times_us), bool)
        if start:
            is_within &= start.is_reached(positions, times_us, stream_length)
        if end:
            is_within &= ~end.is_reached(positions, times_us, stream_length)
        return is_within

    def _bound(self, text: str) -> Point | None:
        if not text.strip():
            return None
        point = Point.parse(text)
        if point is None or point.unit == "weekday":
            raise self._unreadable()
        return point

    def _unreadable(self) -> InputError:
        return InputError(
            "--part takes shares such as 0-60%, or START..END, each a share, a number of flows or an ISO 8601 time, "
            f"such as ..2017-07-06T12:00; not {str(self.text)[:60]!r}"
        )
