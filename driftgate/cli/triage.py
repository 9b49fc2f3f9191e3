"""Commands about incidents."""

import sys
from typing import Annotated, Any, Literal

from typer import Argument, Option

from detector.errors import InputError
from driftgate.cli.options import Connection, WorkerName, stop_on_signal
from driftgate.views.terminal import out, print_json, say


def incidents(
    kafka: Connection,
    name: WorkerName = "",
    json: Annotated[bool, Option("--json", help="Print JSON lines on a terminal too.")] = False,
    until_idle: Annotated[
        float | None, Option(min=0, metavar="SECONDS", help="Exit after this long without news, once some has come.")
    ] = None,
) -> None:
    """Group alerts into incidents on the incidents topic, and print each change. It is a Faust app."""
    import msgspec

    from detector.incidents.app import run_incidents
    from driftgate.views.tables import INCIDENT_HEADER, incident_line

    def show_line(incident: Any) -> None:
        out.print(incident_line(msgspec.to_builtins(incident)), no_wrap=True, overflow="ellipsis")

    if is_table := not json and sys.stdout.isatty():
        out.print(INCIDENT_HEADER, no_wrap=True, overflow="crop")
    run_incidents(kafka.cluster, kafka.names(name), stop_on_signal(), until_idle, show_line if is_table else print_json)


def feedback(
    incident: Annotated[str, Argument(help="Its id, or the start of it.")],
    verdict: Annotated[Literal["benign", "attack"], Argument(case_sensitive=False, help="What it was.")],
    kafka: Connection,
    name: WorkerName = "",
) -> None:
    """Mark an incident. Its flows are labelled, and workers that run with --feedback learn from that."""
    from detector.incidents.changes import Changes
    from detector.kafka.reader import Reader
    from driftgate.verdicts import RunFinder, publish_verdict

    names, changes, start = kafka.names(name), Changes(), incident.strip().lower()
    with Reader(kafka.cluster, names, [names.own("alerts")], from_start=True) as reader:
        for message in (each for messages in reader.backlog() for each in messages):
            changes.take("alerts", message.value() or b"", message.timestamp()[1])
    found = [group for group in changes.grouping.groups if any(run.startswith(start) for run in group.runs)]
    if len(found) != 1:
        raise InputError(f"{len(found) or 'no'} incidents on {names.own('alerts')} have an id that begins {start!r}")
    [group] = found
    flows = publish_verdict(kafka.cluster, names, RunFinder(group), verdict)
    say(f"labelled {flows:,} flows of incident {group.id} {verdict}")
