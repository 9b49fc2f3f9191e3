"""From an id that a user typed to the runs of alerts that it names."""

from detector.analysers.finding import derived_id
from detector.errors import InputError
from detector.incidents.changes import Changes
from detector.incidents.grouping import Group
from detector.incidents.register import Register
from detector.incidents.runs import Run
from detector.kafka.reader import Reader
from driftgate.triage.incident_flows import Topics

_LATEST_ALERTS = 4096  # of one run, among which an alert's id is looked for


def register_on_topic(topics: Topics) -> Register:
    changes = Changes()
    with Reader(topics.cluster, topics.names, [topics.names.own("alerts")], from_start=True) as reader:
        for message in reader.backlog_messages():
            changes.take("alerts", message.value() or b"", message.timestamp()[1])
    return changes.register


def group_named(typed: str, register: Register, where: str) -> Group:
    """By the start of its id, or of the id of an incident that merged into it."""
    found = _groups_beginning(typed, register)
    if len(found) != 1:
        raise InputError(f"{len(found) or 'no'} incidents {where} have an id that begins {typed.strip().lower()!r}")
    return found[0]


def runs_named(typed: str, register: Register, where: str) -> list[Run]:
    """All of an incident's, or the one that an alert belongs to."""
    if not _groups_beginning(typed, register):
        start = typed.strip().lower()
        runs = [
            run for run in register.grouping.runs.values() if any(each.startswith(start) for each in _alert_ids(run))
        ]
        if len(runs) == 1:
            return runs
    return list(group_named(typed, register, where).runs.values())


def runs_beginning(typed: str, register: Register) -> dict[str, Group]:
    """The ids that begin so, each with its incident. An incident's own id comes before those of its other runs."""
    start = typed.strip().lower()
    if group := register.grouping.group_of(start):
        return {start: group}
    groups = _groups_beginning(typed, register)
    return {run: group for group in groups for run in (group.id, *group.runs) if run.startswith(start)}


def _groups_beginning(typed: str, register: Register) -> list[Group]:
    start = typed.strip().lower()
    return [group for group in register.grouping.groups if any(run.startswith(start) for run in group.runs)]


def _alert_ids(run: Run) -> list[str]:
    latest = run.details.update
    return [derived_id(run.id, update) for update in range(max(latest - _LATEST_ALERTS, 0), latest + 1)]
