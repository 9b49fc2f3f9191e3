"""Which drift events a sensor publishes: each piece of news, and otherwise one now and then."""

from dataclasses import dataclass

import msgspec
import numpy as np

from detector.analysers.drift_events import DriftEvent
from detector.analysers.window.drift import Moment, changed_features, describe_drift
from detector.analysers.window.memory import Memory
from detector.analysers.window.methods.interface import Change, Method
from detector.state.sections import Plain
from detector.tuning import TUNING


@dataclass
class DriftReports:
    last_event: DriftEvent | None = None
    windows: int = 0
    """In the block under way, as is the next."""
    flagged: int = 0

    @classmethod
    def load(cls, stored: Plain) -> "DriftReports":
        return msgspec.convert(stored, cls)

    def save(self) -> Plain:
        return {"last_event": self.last_event, "windows": self.windows, "flagged": self.flagged}

    def count(self, is_flagged: np.ndarray) -> None:
        self.windows += len(is_flagged)
        self.flagged += int(is_flagged.sum())

    def due(self, method: Method, sample: Memory, moment: Moment, change: Change | None) -> list[DriftEvent]:
        """At the end of a block."""
        flagged_share = self.flagged / max(self.windows, 1)
        self.windows = self.flagged = 0
        is_attack = flagged_share > TUNING.flood_share
        cause = "attack" if is_attack else None
        if change or (method.standing().is_on_probation and not is_attack):
            cause = "change"
        event = msgspec.structs.replace(
            describe_drift(method, change.after if change else sample, moment),
            cause=cause,
            change=change.turn if change else None,
            changed=changed_features(change, method.setup) if change else [],
            flagged_share=round(flagged_share, 3),
        )
        last = self.last_event
        is_news = change or not last or (event.state, event.cause) != (last.state, last.cause)
        if last and not is_news and event.windows < last.windows + TUNING.drift_event_every:
            return []
        self.last_event = event
        return [event]

    def at_end(self) -> list[DriftEvent]:
        last = self.last_event
        return [msgspec.structs.replace(last, ended=True, change=None, changed=[])] if last else []
