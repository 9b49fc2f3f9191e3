"""What an analyser found. A finding is immutable and complete: alerts and incidents are made from it alone."""

import hashlib
from typing import Literal

import msgspec
import numpy as np

from detector.analysers.drift_events import Feature
from detector.flows.addresses import format_address
from detector.flows.batch import text_of
from detector.flows.selector import Selector
from detector.windows.table import Key

HIGH, MEDIUM, LOW = 1, 2, 3
POINTS = {HIGH: 6, MEDIUM: 3, LOW: 1}
"""Of evidence, that each severity takes."""
Reason = Literal["classifier", "novelty", "classifier+novelty"]
Figures = dict[str, int | float | str]
"""By name. With `int` among the types, a count that is read from a snapshot stays a whole number."""


class FlowId(msgspec.Struct, frozen=True):
    source: str
    row: int

    @classmethod
    def of(cls, header: np.void) -> "FlowId":
        return cls(text_of(header["source"]), int(header["row"]))


class Count(msgspec.Struct, frozen=True):
    value: str | int
    flows: int


class Breakdown(msgspec.Struct, frozen=True):
    """How a finding's flows divide among hosts or ports."""

    leading: list[Count] = []
    """The commonest first. Each count is exact."""
    distinct: int = 0
    is_complete: bool = True
    """False when there were too many to follow: `distinct` is then a lower bound, and a late leader may be missing."""

    def majority_of(self, flows: int) -> str | None:
        """The one that has at least half of all `flows`."""
        return str(self.leading[0].value) if self.leading and 2 * self.leading[0].flows >= flows else None


class Totals(msgspec.Struct, frozen=True):
    sources: Breakdown = Breakdown()
    destinations: Breakdown = Breakdown()
    destination_ports: Breakdown = Breakdown()


class Conversation(msgspec.Struct, frozen=True):
    """None where the sensor does not say."""

    src_ip: str | None = None
    src_port: int | None = None
    dst_ip: str | None = None
    dst_port: int | None = None
    protocol: int | None = None
    icmp_type: int | None = None
    icmp_code: int | None = None
    uid: str | None = None
    """The sensor's own id for it."""

    @classmethod
    def of(cls, header: np.void) -> "Conversation":
        fields = header.dtype.names or ()

        def number(name: str) -> int | None:
            return int(header[name]) if name in fields and header[name] >= 0 else None

        source = format_address(bytes(header["src_ip"])) or None
        destination = format_address(bytes(header["dst_ip"])) or None
        uid = text_of(header["uid"]) if "uid" in fields else ""
        icmp = number("icmp_type"), number("icmp_code")
        return cls(source, number("src_port"), destination, number("dst_port"), number("protocol"), *icmp, uid or None)


class Extent(msgspec.Struct, frozen=True):
    """The flows that a finding rests on, from `first` to `last` in stream order."""

    first: FlowId
    last: FlowId
    count: int
    first_us: int
    """When the earliest began."""
    last_us: int
    """When the latest began."""


class Signal(msgspec.Struct, frozen=True):
    """One thing that spoke for a finding, or with negative points against it."""

    text: str
    points: float


class Reading(msgspec.Struct, frozen=True):
    score: float
    threshold: float


class WindowEvidence(msgspec.Struct, frozen=True, kw_only=True):
    """Of a run of flagged windows. All but the first field describe its latest reported window."""

    windows: int
    reason: Reason
    fired: Reading
    classifier: Reading | None
    novelty: Reading | None
    model_version: int
    adaptation: str
    features: list[Feature]
    sources: list[Count]
    destinations: list[Count]
    destination_ports: list[Count]
    suspects: list[FlowId] | None = None
    """The flows that the network flags, if it judges each. The three lists above are then of those alone."""
    family: str | None = None
    """The attack that it was trained on, and that it is sure one of them is."""

    @property
    def matter(self) -> str:
        """The reason, unless a network that can name its attacks has flagged the window and names none."""
        is_nameless = self.suspects is not None and not self.family
        return "intruders" if is_nameless and self.reason != "novelty" else self.reason


class Finding(msgspec.Struct, frozen=True, kw_only=True):
    kind: str
    sensor: str
    run_id: str
    """Shared by all updates on one matter. Make it with `derived_id`, so that a replay gives the same."""
    update: int = 0
    """A later update replaces all earlier ones."""
    final: bool = False
    title: str
    """One plain sentence."""
    key_type: Key = "src"
    key: str
    """The address whose flows were watched, or else the sensor."""
    conversation: Conversation
    """A typical one of its flows."""
    extent: Extent
    totals: Totals
    selector: Selector | None = None
    """Picks its flows out of the input, from `extent.first` to `extent.last`. None if no rule can."""
    raised_us: int
    """The sensor's event time when this was found, which may be hours after a long flow began."""
    score: float
    """On a scale where 1 is the threshold."""
    severity: int = LOW
    evidence: Figures = {}
    """The numbers that show it, by name."""
    signals: list[Signal] = []
    """Of a behaviour rule, as they were when the evidence was strongest. Their points add up to `score`."""
    names: list[str] = []
    """The domains that it is about, the chief one first."""
    window: WindowEvidence | None = None
    reach_s: int = 1800
    """How far apart in time it and another finding on the same host may lie, and still be one incident."""


def derived_id(*parts: str | int) -> str:
    return hashlib.sha256(msgspec.json.encode(parts)).hexdigest()[:24]
