"""The incident, as it stands on the incidents topic. The latest record with an id replaces all earlier ones."""

from typing import Literal

import msgspec

from detector.analysers.drift_events import Feature
from detector.analysers.finding import Count


class Incident(msgspec.Struct, frozen=True, kw_only=True):
    """Fields with a default are absent from the first release's incidents."""

    format_version: int = 1
    event_type: str = "incident"
    incident_id: str
    """The id of the run of alerts that was raised first, weak ones apart."""
    status: Literal["open", "closed", "merged"]
    merged_into: str | None = None
    """Set when later alerts show that this was part of another incident, which now holds its counts."""
    title: str = ""
    """That of its most serious finding."""
    kinds: list[str] = []
    """The most serious first."""
    hosts: list[str] = []
    """The addresses that its findings name, the leading ones first."""
    names: list[str] = []
    """The domains that its findings are about, in the same order."""
    attacker: str | None
    """The host that began most of the flows, if one did. That may be an infected host that calls home."""
    victim: str | None
    """The host that most of the flows went to, if one did."""
    sensors: list[str]
    first_seen: str
    """When its earliest flow began, in event time."""
    last_seen: str
    """When its latest flow began."""
    alerts: int
    runs: int
    flows: int
    peak: float
    """On the scale where the threshold is 1."""
    points: float = 0
    """Its findings' evidence together, which ranks it within its severity. 0 if none of them has signals."""
    severity: int
    """1 is high, 2 medium and 3 low. High and medium are the queue."""
    held_back: bool = False
    """It is listed as low because its day's budget went to more serious ones."""
    reason: str
    """That of the most serious finding."""
    features: list[Feature]
    """Those of the window alert with the highest score."""
    sources: list[Count]
    """This and the next two are the leading five, with their flows."""
    destinations: list[Count]
    destination_ports: list[Count]
    estimated: list[str] = []
    """Which of `flows`, `sources`, `destinations` and `destination_ports` are not exact."""
