"""The alert, in the shape of a Suricata EVE `alert` event. Scripts rely on every field name here."""

from typing import Literal

import msgspec

from detector.adaptation.events import Feature
from detector.scoring.windows import Key

Reason = Literal["classifier", "novelty", "classifier+novelty"]


class Signature(msgspec.Struct, frozen=True, kw_only=True):
    action: str = "allowed"
    gid: int = 1
    signature_id: int
    rev: int = 1
    signature: str
    category: str
    severity: int
    """1 is the most severe and 3 the least, as in Suricata."""


class FlowId(msgspec.Struct, frozen=True):
    source: str
    row: int


class FlowRange(msgspec.Struct, frozen=True):
    first: FlowId
    last: FlowId
    count: int
    """The key's flows in flagged windows."""
    start: str
    end: str


class Reading(msgspec.Struct, frozen=True):
    score: float
    threshold: float


class Count(msgspec.Struct, frozen=True):
    value: str | int
    flows: int


class Details(msgspec.Struct, frozen=True, kw_only=True):
    format_version: int = 1
    sensor: str
    key_type: Key
    key: str
    """The address whose flows were windowed, or else the sensor."""
    run_id: str
    """Shared by the alerts of one run of flagged windows."""
    update: int
    """0 opens a run."""
    final: bool
    """Sent when a run ends with windows that no alert has counted yet."""
    windows: int
    flows: FlowRange
    reason: Reason
    score: float
    """That of the reason, as is the threshold: the classifier's when both fired."""
    threshold: float
    peak: float
    """The run's highest score so far, on a scale where a typical window is 0 and the threshold is 1."""
    classifier: Reading | None
    """A probability of attack. A baseline has none."""
    novelty: Reading | None
    """A distance from the baseline; a typical window is near 1."""
    model_version: int
    adaptation: str
    features: list[Feature]
    """Those furthest from the baseline."""
    sources: list[Count]
    destinations: list[Count]
    destination_ports: list[Count]


class Alert(msgspec.Struct, frozen=True, kw_only=True):
    timestamp: str
    """When the last flagged flow began."""
    event_type: str = "alert"
    src_ip: str | None
    """This and the next four are those of the window's commonest conversation; null when the sensor gives none."""
    src_port: int | None
    dest_ip: str | None
    dest_port: int | None
    proto: str | None
    alert: Signature
    alert_id: str
    """From the sensor, the key, the run's first flow and the update number."""
    driftgate: Details
