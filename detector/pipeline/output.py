"""What the detection core gives back."""

from collections import Counter
from dataclasses import dataclass, field

from detector.alerts.record import Alert
from detector.analysers.drift_events import DriftEvent
from detector.windows.scores import ScoreBatch


@dataclass
class Output:
    alerts: list[Alert] = field(default_factory=list)
    scores: list[ScoreBatch] = field(default_factory=list)
    events: list[DriftEvent] = field(default_factory=list)
    suppressed: Counter[str] = field(default_factory=Counter)
    """Flows, by the reason of the rule."""

    def extend(self, later: "Output") -> None:
        self.alerts += later.alerts
        self.scores += later.scores
        self.events += later.events
        self.suppressed += later.suppressed
