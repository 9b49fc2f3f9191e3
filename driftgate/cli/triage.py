"""Commands about incidents."""

import sys
from typing import TYPE_CHECKING, Annotated, Literal

from typer import Argument, Option

from driftgate.cli.options import (
    Budget,
    ColumnsFile,
    Connection,
    FlowsTopic,
    HistoryFolder,
    StateFolder,
    WorkerName,
    existing_folder,
    read_options,
    stop_on_signal,
)
from driftgate.views.terminal import out, print_json, say

if TYPE_CHECKING:
    from detector.incidents.record import Incident


def incidents(
    kafka: Connection,
    name: WorkerName = "",
    json: Annotated[bool, Option("--json", help="Print JSON lines on a terminal too.")] = False,
    until_idle: Annotated[
        float | None, Option(min=0, metavar="SECONDS", help="Exit after this long without news, once some has come.")
    ] = None,
    budget: Budget = None,
    state_dir: StateFolder = None,
) -> None:
    """Group alerts into incidents on the incidents topic, and print each change. It is a Faust app."""
    from detector.incidents.app import run_incidents
    from detector.kafka.saved_state import default_state_folder
    from driftgate.views.incidents import INCIDENT_HEADER, incident_line

    def show_line(incident: "Incident") -> None:
        out.print(incident_line(incident), no_wrap=True, overflow="ellipsis")

    if is_table := not json and sys.stdout.isatty():
        out.print(INCIDENT_HEADER, no_wrap=True, overflow="crop")
    show = show_line if is_table else print_json
    folder = state_dir or default_state_folder()
    run_incidents(kafka.cluster, kafka.names(name), stop_on_signal(), until_idle, show, budget, folder)


def feedback(
    incident: Annotated[str, Argument(help="Its id, or the start of it.")],
    verdict: Annotated[
        Literal["benign", "attack", "clear"],
        Argument(case_sensitive=False, help="What it was. clear takes an earlier mark back."),
    ],
    kafka: Connection,
    name: WorkerName = "",
    flows_topic: FlowsTopic = "",
    columns: ColumnsFile = None,
    history: HistoryFolder = None,
    note: Annotated[str, Option(help="Why. The page shows it beside the mark.")] = "",
) -> None:
    """Mark an incident. Its flows are labelled, and workers that run with --feedback learn from that."""
    from driftgate.triage.finding_runs import group_named, register_on_topic
    from driftgate.triage.incident_flows import Topics
    from driftgate.triage.verdicts import Verdicts

    topics = Topics(
        kafka.cluster, kafka.names(name, flows_topic), read_options(columns), existing_folder("--history", history)
    )
    group = group_named(incident, register_on_topic(topics), f"on {topics.names.own('alerts')}")
    flows = Verdicts(topics).publish(group.id, list(group.runs.values()), verdict, note)
    if not flows:
        say(f"the verdict on incident {group.id} is kept, but none of its flows is left to label")
    elif verdict == "clear":
        say(f"cleared the mark on {flows:,} flows of incident {group.id}")
    else:
        say(f"labelled {flows:,} flows of incident {group.id} {verdict}")


def notify(
    kafka: Connection,
    receiver: Annotated[
        list[str], Option(metavar="URL", help="An Apprise URL; repeat for more. Keep secrets in DRIFTGATE_RECEIVER.")
    ],
    severity: Annotated[int, Option(min=1, max=3, help="Only this severe or more: 1 is high, 2 medium, 3 low.")] = 2,
    page_url: Annotated[str, Option(metavar="URL", help="Where the page is, for links.")] = "http://127.0.0.1:8470/",
    name: WorkerName = "",
    state_dir: StateFolder = None,
) -> None:
    """Send each incident in the queue to chat, mail, syslog or a webhook: when it opens, and when it escalates."""
    from detector.kafka.saved_state import default_state_folder
    from driftgate.delivery.notifications import Notifier
    from driftgate.delivery.receivers import receivers_of

    receivers = receivers_of(receiver)
    notifier = Notifier(kafka.cluster, kafka.names(name), severity, page_url, state_dir or default_state_folder())
    notifier.run(receivers, stop_on_signal())
