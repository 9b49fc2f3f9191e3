"""The order in which a person should read incidents, and how many a day they are asked to."""

from collections import Counter
from collections.abc import Iterable

import msgspec

from detector.analysers.finding import LOW
from detector.incidents.record import Incident


def seriousness(incident: Incident) -> tuple[int, bool, float, int, str]:
    """A sort key that puts the most serious first."""
    return incident.severity, not incident.held_back, -incident.points, -incident.flows, incident.incident_id


def within_budget(incidents: Iterable[Incident], budget: int | None) -> list[Incident]:
    """Of those that began on one UTC day, the `budget` most serious stay in the queue. The others become low."""
    if budget is None:
        return list(incidents)
    queued = Counter[str]()
    listed = []
    for incident in sorted(incidents, key=seriousness):
        day = incident.first_seen[: len("2027-01-31")]
        queued[day] += incident.severity < LOW
        is_held_back = incident.severity < LOW and queued[day] > budget
        listed.append(msgspec.structs.replace(incident, severity=LOW, held_back=True) if is_held_back else incident)
    return listed
