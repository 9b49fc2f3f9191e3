"""From logs to a ranked list of incidents."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from driftgate.cli.options import Budget, Device, Json, Paths
from driftgate.views.terminal import out, print_json, progress_bar, say

if TYPE_CHECKING:
    from detector.settings import Settings
    from producers.playlist import Selection


def hunt(
    paths: Paths,
    selection: "Selection",
    settings: "Settings",
    models: Annotated[
        Path | None, Option("--models", metavar="DIR", help="Also run the window detector, with this model folder.")
    ] = None,
    budget: Budget = None,
    json: Json = False,
    show_all: Annotated[
        bool, Option("--all", help="List every low incident, as --json does, and weak findings.")
    ] = False,
    device: Device = "auto",
) -> None:
    """Name the attacks in your logs, the most serious first. It needs no model, no labels and no Kafka."""
    from detector.flows.batch import FlowBatch
    from detector.names.batch import SensorRecord
    from driftgate.offline import alerts_of, for_hunting, load_detector, ranked, records_of, register_of
    from driftgate.views.incidents import queue_view
    from producers.playlist import Playlist

    playlist = Playlist(paths, selection, names=True)
    detector = load_detector(models, for_hunting(settings), device)
    flows = 0

    def counted(record: SensorRecord) -> SensorRecord:
        nonlocal flows
        flows += len(record) if isinstance(record, FlowBatch) else 0
        bar.update(task, completed=flows)
        return record

    with progress_bar(transient=True) as bar:
        task = bar.add_task("hunting", total=playlist.rows)
        register = register_of(alerts_of(detector, map(counted, records_of(playlist, detector))), budget)
    if json:
        for incident in ranked(register):
            print_json(incident)
        if weak := register.grouping.weak_runs:
            say(f"Weak findings that opened no incident: {len(weak):,}. Without --json, --all lists them.")
    else:
        out.print(queue_view(ranked(register), register, flows, show_all))
