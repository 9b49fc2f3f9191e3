"""The alert, in the shape of a Suricata EVE `alert` event. Scripts rely on every field name here."""

import msgspec

from detector.analysers.drift_events import Feature
from detector.analysers.finding import Count, Figures, FlowId, Reading, Signal, Totals
from detector.flows.selector import Selector
from detector.kinds import UNUSUAL
from detector.windows.table import Key


class Signature(msgspec.Struct, frozen=True, kw_only=True):
    action: str = "allowed"
    gid: int = 1
    signature_id: int
    rev: int = 1
    signature: str
    category: str
    severity: int
    """1 is the most severe and 3 the least, as in Suricata."""
    metadata: dict[str, list[str]] = {}
    """The MITRE ATT&CK technique, under the keys that Suricata's rules use."""


class FlowRange(msgspec.Struct, frozen=True):
    first: FlowId
    last: FlowId
    count: int
    start: str
    """When the earliest flow began."""
    end: str
    """When the latest flow began."""


class Details(msgspec.Struct, frozen=True, kw_only=True):
    """Fields with a default are absent from the first release's alerts."""

    format_version: int = 1
    kind: str = UNUSUAL
    title: str = ""
    sensor: str
    key_type: Key
    key: str
    """The address whose flows were watched, or else the sensor."""
    run_id: str
    """Shared by the alerts on one matter, such as one run of flagged windows."""
    update: int
    """0 opens a run."""
    final: bool
    """Sent when a run ends with flows that no alert has counted yet."""
    raised: str = ""
    """The sensor's event time when this was found."""
    windows: int
    flows: FlowRange
    reason: str
    """Which of the window detector's scores fired. For another analyser, the kind."""
    score: float
    """That of the reason, as is the threshold. Against a threshold of 1, it is a combination or a crowd's."""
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
    """This and the next two are the leading three in the latest window, or without windows in all the flows."""
    destinations: list[Count]
    destination_ports: list[Count]
    suspects: list[FlowId] | None = None
    """The flows of the latest window that the network flags, if it judges each. Those three lists are then theirs."""
    family: str | None = None
    """The trained attack that the network is sure one of them is."""
    totals: Totals | None = None
    """Exact counts over all the flows."""
    evidence: Figures = {}
    signals: list[Signal] = []
    """What spoke for and against a behaviour rule's finding, in plain words."""
    names: list[str] = []
    """The domains that it is about, the chief one first."""
    selector: Selector | None = None
    """Picks its flows out of the input, from the first to the last."""
    reach_s: int = 1800
    """How far apart it and another alert on the same host may lie, and still be one incident."""


class Alert(msgspec.Struct, frozen=True, kw_only=True):
    timestamp: str
    """When the latest of its flows began."""
    event_type: str = "alert"
    host: str = ""
    """The sensor, under the key that EveBox filters by."""
    src_ip: str | None
    """This and the next four are those of a typical flow; null when the sensor gives none."""
    src_port: int | None
    dest_ip: str | None
    dest_port: int | None
    proto: str | None
    uid: str | None = None
    """The sensor's own id for that flow, such as Zeek's uid or Suricata's flow_id."""
    community_id: str | None = None
    """That flow's Community ID, with the seed 0."""
    alert: Signature
    alert_id: str
    """From the run's id and the update number."""
    driftgate: Details
