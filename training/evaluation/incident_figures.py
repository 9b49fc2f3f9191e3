"""How long a detector's queue is, and with labels, how true it is and which attacks it names."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from detector.analysers.finding import HIGH, LOW, MEDIUM
from detector.flows.batch import SECOND_US, Mark
from detector.flows.labels import BENIGN, LabelledFlows
from detector.incidents.finder import FlowFinder
from detector.incidents.record import Incident
from detector.incidents.register import Register
from detector.incidents.runs import Run
from detector.measurement.figures import ratio

_NAMED_SHARE = 0.1  # of a finding's flows. A family with fewer was only passing by


@dataclass
class _Labelled:
    benign: int = 0
    families: Counter[str] = field(default_factory=Counter)

    @property
    def is_attack(self) -> bool:
        return self.families.total() > self.benign


def by_day(incidents: Iterable[Incident]) -> list[dict[str, Any]]:
    """An incident counts on the UTC day on which it began."""
    days = defaultdict(list)
    for incident in incidents:
        days[incident.first_seen.partition("T")[0]].append(incident)
    levels = {"high": HIGH, "medium": MEDIUM, "low": LOW}
    return [
        {
            "day": day,
            **{level: sum(each.severity == severity for each in own) for level, severity in levels.items()},
            "kinds": dict(Counter(kind for each in own for kind in each.kinds).most_common()),
        }
        for day, own in sorted(days.items())
    ]


def against_labels(
    incidents: list[Incident], register: Register, played: Iterable[LabelledFlows | Mark]
) -> dict[str, Any]:
    """`played` is the input once more. A finding is true when most of its labelled flows are attacks."""
    runs = register.grouping.runs
    labelled, began_us = _labels_of(runs.values(), played)
    queue = [each.incident_id for each in incidents if each.severity < LOW]
    true = {group.id for group in register.grouping.groups if any(labelled[run].is_attack for run in group.runs)}
    attacks = {}
    for family, first_us in sorted(began_us.items()):
        holding = [
            run
            for run in runs.values()
            if labelled[run.id].is_attack
            and labelled[run.id].families[family] >= _NAMED_SHARE * run.details.flows.count
        ]
        named = [run for run in holding if run.is_named]
        groups = (register.grouping.group_of(run.id) for run in holding)
        attacks[family] = {
            "kinds": sorted({run.details.kind for run in holding}),
            "in_queue": any(group.id in queue for group in groups if group),
            "seconds_to_name": max(min(run.found_us for run in named) - first_us, 0) / SECOND_US if named else None,
        }
    hits = len(true.intersection(queue))
    return {"queue": {"incidents": len(queue), "true": hits, "precision": ratio(hits, len(queue))}, "attacks": attacks}


def _labels_of(
    runs: Iterable[Run], played: Iterable[LabelledFlows | Mark]
) -> tuple[dict[str, _Labelled], dict[str, int]]:
    """Of each run, and when each family began."""
    finder = FlowFinder(run.details for run in runs)
    labelled: dict[str, _Labelled] = defaultdict(_Labelled)
    began_us: dict[str, int] = {}
    for batch in (each for each in played if isinstance(each, LabelledFlows)):
        codes = batch.labels.codes
        for code in np.unique(codes[codes > BENIGN]).tolist():
            first_us = int(batch.flows.headers["time_us"][codes == code].min())
            began_us.setdefault(batch.labels.families[code - 1], first_us)
        for run_id, rows in finder.rows_by_run(batch.flows).items():
            labelled[run_id].benign += int((codes[rows] == BENIGN).sum())
            labelled[run_id].families.update(batch.labels[rows].family_counts())
    return labelled, began_us
