"""Exact counts of the flows behind a finding, in bounded space."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from operator import itemgetter
from typing import Any

import msgspec
import numpy as np

from detector.analysers.finding import Breakdown, Count, Extent, FlowId, Totals
from detector.flows.addresses import distinct, format_address
from detector.state.sections import Plain
from detector.tuning import TUNING

_MOST_FOLLOWED = 4096  # different hosts or ports; a spoofed flood has no end of them
_LEADING = 10
_FEW_VALUES = 400  # up to here, Python counts them in less time than it takes to set Arrow up
_FIELDS = ("src_ip", "dst_ip", "dst_port")
_UNKNOWN = (b"", -1)


@dataclass
class Counts:
    """Follows the first `_MOST_FOLLOWED` values that come, so batching cannot change which those are."""

    flows: dict[Any, int] = field(default_factory=dict)
    is_complete: bool = True

    @classmethod
    def of(cls, values: Sequence) -> "Counts":
        """Of a few values."""
        flows = Counter(values)
        for unknown in _UNKNOWN:
            flows.pop(unknown, None)
        return cls(flows)

    def add(self, values: np.ndarray) -> None:
        counted: Iterable[tuple[Any, int]]
        if 0 < len(values) <= _FEW_VALUES:
            listed = values.tolist()
            is_one_value = listed.count(listed[0]) == len(listed)  # as in most attacks
            counted = [(listed[0], len(listed))] if is_one_value else Counter(listed).items()
        else:
            found, places = distinct(values)
            counted = zip(found.tolist(), np.bincount(places).tolist(), strict=True)
        for value, flows in counted:
            if value in self.flows:
                self.flows[value] += flows
            elif value in _UNKNOWN:
                continue
            elif len(self.flows) < _MOST_FOLLOWED:
                self.flows[value] = flows
            else:
                self.is_complete = False

    def breakdown(self, shown: int = _LEADING) -> Breakdown:
        commonest = sorted(self.flows.items(), key=itemgetter(1), reverse=True)[:shown]
        leading = [
            Count(format_address(value) if isinstance(value, bytes) else value, flows) for value, flows in commonest
        ]
        return Breakdown(leading, len(self.flows), self.is_complete)


@dataclass
class Tally:
    extent: Extent | None = None
    counts: dict[str, Counts] = field(default_factory=lambda: {name: Counts() for name in _FIELDS})

    @classmethod
    def load(cls, stored: Plain) -> "Tally":
        counts = {name: Counts(dict(each["flows"]), each["is_complete"]) for name, each in stored["counts"].items()}
        return cls(msgspec.convert(stored["extent"], Extent | None), counts)

    def save(self) -> Plain:
        counts = {
            name: {"flows": list(each.flows.items()), "is_complete": each.is_complete}
            for name, each in self.counts.items()
        }
        return {"extent": self.extent, "counts": counts}

    def add(self, headers: np.ndarray, dates_us: np.ndarray) -> None:
        """More flows, in stream order, with the event time at which each came."""
        self.add_dated(headers, credible_starts_us(headers["time_us"], dates_us))

    def add_dated(self, headers: np.ndarray, starts_us: np.ndarray) -> None:
        """The same, with their `credible_starts_us`."""
        if not len(headers):
            return
        first_us = int(starts_us.min())
        last_us = int(starts_us.max())
        last = FlowId.of(headers[-1])
        before = self.extent or Extent(FlowId.of(headers[0]), last, 0, first_us, last_us)
        self.extent = Extent(
            first=before.first,
            last=last,
            count=before.count + len(headers),
            first_us=min(before.first_us, first_us),
            last_us=max(before.last_us, last_us),
        )
        for name, counts in self.counts.items():
            counts.add(headers[name])

    def totals(self) -> Totals:
        return Totals(*(self.counts[name].breakdown() for name in _FIELDS))


def credible_starts_us(starts_us: np.ndarray, dates_us: np.ndarray) -> np.ndarray:
    """A flow that claims to begin well after it was reported is taken to have begun then."""
    return np.where(starts_us > dates_us + TUNING.clock_lateness_us, dates_us, starts_us)
