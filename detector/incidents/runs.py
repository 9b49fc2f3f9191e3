"""What is known of one run of alerts, and whom it is about."""

from dataclasses import dataclass, field
from datetime import datetime

import msgspec

from detector.alerts.reading import decode_alert
from detector.alerts.record import Alert, Details
from detector.analysers.finding import POINTS, Breakdown, Totals
from detector.analysers.window.strength import STRENGTH, Strength
from detector.flows.batch import DAY_US, LATEST_TIME_US, SECOND_US
from detector.kinds import ALSO_BY, UNUSUAL

Subject = tuple[str, str]
"""A role, and the host or sensor that has it."""
_KEPT_UPDATES = 4  # so that a verdict still finds the update that the analyst was looking at
_NEARLY_ALL = 0.9


@dataclass(eq=False)
class Run:
    latest: Alert
    found_us: int
    """The event time of its first alert."""
    written_ms: tuple[int, int]
    """When its first and last alerts reached the broker."""
    earlier: dict[int, bytes] = field(default_factory=dict)
    """Its last few alerts before the latest, as JSON, by update."""

    def __post_init__(self) -> None:
        details = self.details
        self.start_us = microseconds(details.flows.start)
        self.end_us = microseconds(details.flows.end)
        self.raised_us = microseconds(details.raised)
        self.reach_us = min(max(details.reach_s * SECOND_US, 0), DAY_US)
        self.subject = _subject(self.latest)

    @classmethod
    def of(cls, alert: Alert, written_ms: int) -> "Run":
        microseconds(alert.timestamp)  # an impossible one is refused here
        return cls(alert, microseconds(alert.driftgate.raised), (written_ms, written_ms))

    @property
    def id(self) -> str:
        return self.details.run_id

    @property
    def details(self) -> Details:
        return self.latest.driftgate

    @property
    def totals(self) -> Totals:
        return self.details.totals or Totals()

    @property
    def is_named(self) -> bool:
        """It says what happened, where a window alert only says that something did."""
        return self.details.kind != UNUSUAL

    @property
    def is_weak(self) -> bool:
        """It opens no incident. The releases graded no run, so theirs keep their incidents."""
        return not self.is_named and self.details.evidence.get(STRENGTH) == Strength.WEAK

    @property
    def has_scores(self) -> bool:
        """Its windows are on the scores topic, as those of a worker's main key are."""
        return not self.is_named and ALSO_BY not in self.details.evidence

    @property
    def severity(self) -> int:
        return self.latest.alert.severity

    @property
    def points(self) -> float:
        """Of a named run. A release's or a plug-in's score is on a scale of its own, so its severity stands for it."""
        least = POINTS.get(self.severity, 0)
        return max(self.details.peak, least) if self.details.signals else least

    @property
    def active_until_us(self) -> int:
        """A long connection is under way from its start until it is found."""
        return max(self.end_us, self.found_us) if self.is_named else self.end_us

    def joined(self, other: "Run") -> "Run":
        """With more alerts of the same run, in any order and perhaps repeated."""
        older, newer = sorted((self, other), key=lambda run: run.details.update)
        earlier = older.earlier | newer.earlier | {older.details.update: msgspec.json.encode(older.latest)}
        kept = range(newer.details.update - _KEPT_UPDATES, newer.details.update)
        return Run(
            newer.latest,
            min(self.found_us, other.found_us),
            (min(self.written_ms[0], other.written_ms[0]), max(self.written_ms[1], other.written_ms[1])),
            {update: alert for update, alert in earlier.items() if update in kept},
        )

    def as_of(self, update: int) -> "Run | None":
        """None if that alert is no longer kept."""
        alert = next((each for each in self.alerts() if each.driftgate.update == update), None)
        return Run(alert, self.found_us, self.written_ms) if alert else None

    def alerts(self) -> list[Alert]:
        """Those that are kept, oldest first."""
        return [*(decode_alert(alert) for _, alert in sorted(self.earlier.items())), self.latest]


def microseconds(timestamp: str) -> int:
    time_us = round(datetime.fromisoformat(timestamp).timestamp() * SECOND_US)
    if not 0 <= time_us <= LATEST_TIME_US + 366 * DAY_US:  # a sensor's clock runs on a little after its last flow
        raise ValueError(f"{timestamp[:40]} is not between 1970 and 2100")
    return time_us


def _subject(alert: Alert) -> Subject:
    details = alert.driftgate
    totals = details.totals or Totals()
    flows = details.flows.count
    if details.kind != UNUSUAL:
        if details.key_type == "sensor":
            return "run", details.run_id
        if details.key_type == "src":
            return "source", details.key
        source = _nearly_all(totals.sources, flows)
        return ("source", source) if source else ("destination", details.key)
    source = totals.sources.majority_of(flows)
    destination = totals.destinations.majority_of(flows)
    if destination and destination == alert.dest_ip and not source:
        return "destination", destination
    if details.key_type == "src" and source:
        return "source", source
    return ("source", alert.src_ip) if alert.src_ip else ("sensor", details.sensor)


def _nearly_all(hosts: Breakdown, flows: int) -> str | None:
    return str(hosts.leading[0].value) if hosts.leading and hosts.leading[0].flows >= _NEARLY_ALL * flows else None
