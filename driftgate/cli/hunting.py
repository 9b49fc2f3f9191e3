"""From logs to a ranked list of incidents."""

from collections import Counter
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Annotated

from typer import Option

from driftgate.cli.options import (
    Budget,
    Device,
    Json,
    Listen,
    PagePort,
    Paths,
    Token,
    check_folder_of,
    stop_on_signal,
)
from driftgate.views.kept_warnings import Warnings
from driftgate.views.terminal import out, print_json, progress_bar, say

if TYPE_CHECKING:
    from detector.incidents.register import Register
    from detector.pipeline.detector import Detector
    from detector.settings import Settings
    from producers.playlist import Playlist, Selection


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
        bool, Option("--all", help="List every incident and finding, with what spoke for and against it.")
    ] = False,
    device: Device = "auto",
    report: Annotated[
        Path | None, Option(metavar="FILE.html", help="Also write it all to one file that you can hand over.")
    ] = None,
    serve: Annotated[bool, Option("--serve", help="Then show it on the page, until Ctrl-C.")] = False,
    port: PagePort = None,
    listen: Listen = "127.0.0.1",
    token: Token = None,
) -> None:
    """Name the attacks in your logs, the most serious first. It needs no model, no labels and no Kafka."""
    from driftgate.offline import for_hunting, load_detector, ranked
    from producers.playlist import Playlist

    check_folder_of(report)
    if serve:
        from driftgate.web.server import Address

        address = Address.of(listen, port, token)
    with ExitStack() as stack:
        warnings = stack.enter_context(Warnings())
        playlist = Playlist(paths, selection, names=True)
        detector = load_detector(models, for_hunting(settings), device)
        spool = Path(stack.enter_context(TemporaryDirectory(prefix="driftgate-"))) if report or serve else None
        register, flows = _hunted(playlist, detector, budget, spool)
        _print(register, flows.total(), playlist.name_records, json, show_all)
        if not spool:
            return
        from driftgate.history.reading import History
        from driftgate.triage.sources import Recorded

        source = Recorded(History(spool), name="the files")
        if report:
            from driftgate.views.hunt_report import write_hunt_report

            about = _about(playlist, detector)
            write_hunt_report(report, ranked(register), register, source, flows.total(), about, warnings)
            say(f"wrote {report}")
        if serve:
            from detector.flows.home import Home
            from driftgate.web.hunted import serve_hunted

            stopping = stop_on_signal()
            rules = Path(settings.suppress) if settings.suppress else None
            with serve_hunted(register, source, flows, address, rules, Home(settings.home)) as page:
                say(f"The page is at {page}" + ("?token=TOKEN" if token else ""), "bold")
                stopping.wait()


def _hunted(
    playlist: "Playlist", detector: "Detector", budget: int | None, spool: Path | None
) -> tuple["Register", Counter[str]]:
    """With the flows of each sensor. They are also written to a history in `spool`."""
    from detector.flows.batch import FlowBatch
    from detector.names.batch import SensorRecord
    from driftgate.offline import alerts_of, records_of, register_of

    flows = Counter[str]()

    def counted(record: SensorRecord) -> SensorRecord:
        flows[record.sensor] += len(record) if isinstance(record, FlowBatch) else 0
        bar.update(task, completed=flows.total())
        return record

    records = records_of(playlist, detector)
    if spool:
        from driftgate.history.spooling import spooled

        records = spooled(records, spool)
    with progress_bar(transient=True) as bar:
        task = bar.add_task("hunting", total=playlist.rows)
        return register_of(alerts_of(detector, map(counted, records)), budget), flows


def _print(register: "Register", flows: int, name_records: int, json: bool, show_all: bool) -> None:
    from driftgate.offline import ranked, with_findings
    from driftgate.views.incidents import queue_view

    if not json:
        out.print(queue_view(ranked(register), register, flows, show_all, name_records))
        return
    for incident in with_findings(register):
        print_json(incident)
    if weak := register.grouping.weak_runs:
        say(f"Weak findings that opened no incident: {len(weak):,}. Without --json, --all lists them.")


def _about(playlist: "Playlist", detector: "Detector") -> str:
    from driftgate import __version__

    names = [Path(file.name).name for file in playlist.files]
    read = ", ".join(names[:5]) + (f" and {len(names) - 5:,} more files" if len(names) > 5 else "")
    if playlist.name_records:
        read += f"{' and ' if read else ''}{playlist.name_records:,} name records"
    model = f"model version {detector.model_version}" if detector.scorer else "no model"
    rules = f", and the suppression rules in {Path(path).name}" if (path := detector.settings.suppress) else ""
    home = ", ".join(detector.settings.home)
    return f"driftgate {__version__} read {read}, with {model}{rules}. Home networks: {home}."
