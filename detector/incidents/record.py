"""The incident, as it stands on the incidents topic. The latest record with an id replaces all earlier ones."""

from typing import Literal

import msgspec

from detector.adaptation.events import Feature
from detector.analysers.finding import Count


class Incident(msgspec.Struct, frozen=True, kw_only=True):
    format_version: int = 1
    event_type: str = "incident"
    incident_id: str
    """The id of its earliest run of alerts."""
    status: Literal["open", "closed", "merged"]
    merged_into: str | None = None
    """Set when later alerts show that this was part of another incident, which now holds its counts."""
    attacker: str | None
    """The host that began most of the flagged flows, if one did. An infected host calling home is the attacker."""
    victim: str | None
    sensors: list[str]
    first_seen: str
    """In event time, as is the next."""
    last_seen: str
    alerts: int
    runs: int
    flows: int
    peak: float
    """On the scale where the threshold is 1."""
    severity: int
    reason: str
    """That of the run with the peak, as are the features."""
    features: list[Feature]
    sources: list[Count]
    """This and the next two add up each run's leading ten."""
    destinations: list[Count]
    destination_ports: list[Count]
