"""Which drift events a sensor publishes: each change of state, and otherwise one now and then."""

from dataclasses import dataclass

import msgspec

from detector.adaptation.events import DriftEvent
from detector.tuning import TUNING


@dataclass
class DriftReports:
    last_event: DriftEvent | None = None

    def due(self, event: DriftEvent) -> list[DriftEvent]:
        last = self.last_event
        if last and event.state == last.state and event.windows < last.windows + TUNING.drift_event_every:
            return []
        self.last_event = event
        return [event]

    def at_end(self) -> list[DriftEvent]:
        return [msgspec.structs.replace(self.last_event, ended=True)] if self.last_event else []
