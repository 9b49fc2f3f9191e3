"""What the incidents topic must be told, so that it says what the alerts say."""

import logging

import msgspec

from detector.alerts.reading import decode_alert
from detector.analysers.drift_events import DriftEvent
from detector.incidents.record import Incident
from detector.incidents.register import Register
from detector.state.sections import Plain

log = logging.getLogger(__name__)


class Changes:
    def __init__(self, budget: int | None = None) -> None:
        self.register = Register(budget)
        self.grouping = self.register.grouping
        self._published: dict[str, Incident] = {}

    def take(self, kind: str, value: bytes, written_ms: int) -> None:
        """A record of the alerts, drift or incidents topic. One that cannot be read is passed over."""
        try:
            if kind == "alerts":
                self.register.add_alert(decode_alert(value), written_ms)
            elif kind == "drift":
                self.register.add_event(msgspec.json.decode(value, type=DriftEvent))
            else:
                incident = msgspec.json.decode(value, type=Incident)
                self._published[incident.incident_id] = incident
        except (msgspec.DecodeError, ValueError, OverflowError, RecursionError) as error:
            log.warning("passed over a record of the %s topic: %s", kind, error)

    def due(self, now_ms: float) -> list[Incident]:
        """The records to publish. They count as published from here on."""
        current = {incident.incident_id: incident for incident in self.register.incidents(now_ms)}
        for name in self._published.keys() - current.keys():
            if group := self.grouping.group_of(name):
                current[name] = msgspec.structs.replace(self._published[name], status="merged", merged_into=group.id)
        changed = [each for name, each in current.items() if self._published.get(name) != each]
        records = []
        for incident in sorted(changed, key=lambda each: (each.first_seen, each.incident_id)):
            # In a fast replay an incident can be over before it is first published. Subscribers still see it open.
            if incident.status == "closed" and incident.incident_id not in self._published:
                records.append(msgspec.structs.replace(incident, status="open"))
            records.append(incident)
        self._published = current
        self.register.forget_old(now_ms)
        return records

    def save(self) -> Plain:
        return {"register": self.register.save(), "published": msgspec.json.encode(self._published)}

    def load(self, stored: Plain) -> None:
        self.register.load(stored["register"])
        self._published = msgspec.json.decode(stored["published"], type=dict[str, Incident])
