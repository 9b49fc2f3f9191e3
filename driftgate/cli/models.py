"""The model folder's commands."""

from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from detector.errors import InputError
from driftgate.cli.options import (
    PATHS_HELP,
    Connection,
    Device,
    FlowsTopic,
    HistoryFolder,
    HomeNetworks,
    Json,
    Last,
    Models,
    Suppress,
    WorkerName,
    existing_folder,
    seconds_of,
)
from driftgate.views.terminal import out, print_json, printable, say

if TYPE_CHECKING:
    from detector.settings import Settings
    from producers.playlist import Selection

ABOUT = "List the model folder, choose the version that serves, or clear out old ones."
Version = Annotated[str, Argument(help="As `models list` shows it.")]
_SHOWN_FILES = 2


def list_models(models: Models, json: Json = False) -> None:
    """Show every version with its parent, its data and its fate, and which one serves."""
    from detector.models.folder import ModelFolder
    from detector.models.history import history_of
    from driftgate.views.tables import number, table

    if not (rows := history_of(ModelFolder(models), is_thorough=True)):
        raise InputError(f"{models}: holds no model; make one with `driftgate train PATH --models {models}`")
    if json:
        for row in rows:
            print_json(row)
        return
    columns = ("version", "status", "fate", "network", "key", "parent", "created")
    cells = [
        (*(str(row.get(name) or "")[:19] for name in columns), number(row.get("validation", {}).get("f1")))
        for row in rows
    ]
    out.print(table(str(models), (*columns, "validation F1"), cells, texts=len(columns)))
    for row in rows:
        if "fault" in row:
            say(row["fault"])
            continue
        more = len(row["data"]) - _SHOWN_FILES
        data = ", ".join(row["data"][:_SHOWN_FILES]) + (f" and {more} more" if more > 0 else "")
        for line in (
            f"version {row['version']}: {row['flows']:,} flows of {data}",
            *(f"  {each}" for each in row["reasons"]),
        ):
            out.print(printable(line), soft_wrap=True)


def gate(
    version: Version,
    models: Models,
    selection: "Selection",
    kafka: Connection,
    workers: "Settings",
    paths: Annotated[list[str] | None, Argument(metavar="PATH", help=PATHS_HELP)] = None,
    flows_topic: FlowsTopic = "",
    last: Last = None,
    history: HistoryFolder = None,
    name: WorkerName = "",
    suppress: Suppress = None,
    home: HomeNetworks = None,
    json: Json = False,
    device: Device = "auto",
) -> None:
    """Compare a version with the serving one, on flows that neither trained on, and promote it only if it is better."""
    import msgspec

    from detector.models.folder import ModelFolder
    from driftgate.retraining import training_run
    from driftgate.retraining.recent_flows import recents_of_files, recents_of_topics
    from driftgate.triage.incident_flows import Topics
    from producers.playlist import Playlist

    if bool(paths) == bool(flows_topic):
        raise InputError("give the flows to judge on: either PATHs, or --flows-topic and perhaps --last")
    if selection.part and flows_topic:
        raise InputError("--part chooses among the flows of files; with --flows-topic, use --last")
    number = _number(version)
    if paths:
        recents = recents_of_files(Playlist(paths, selection))
    else:
        topics = Topics(
            kafka.cluster, kafka.names(name, flows_topic), selection.read, existing_folder("--history", history)
        )
        recents = recents_of_topics(topics, seconds_of("--last", last))
    recents = training_run.Sieve(suppress, home or ()).sifted(recents)
    fate = training_run.gate(ModelFolder(models), number, recents, device, workers)
    if json:
        print_json({"version": number, "promoted": fate.outcome == "promoted", **msgspec.structs.asdict(fate)})
        return
    for line in (f"version {number} is {fate.outcome}", *(f"  {reason}" for reason in fate.reasons)):
        out.print(printable(line), soft_wrap=True)


def promote(version: Version, models: Models) -> None:
    """Serve this version until a newer one is published without --hold. Running workers follow."""
    from detector.models.folder import ModelFolder

    ModelFolder(models).promote(_number(version))
    say(f"version {_number(version)} serves")


def prune(
    models: Models,
    kafka: Connection,
    keep: Annotated[int, Option(min=1, help="The newest versions that stay in any case.")] = 5,
    offline: Annotated[bool, Option("--offline", help="No worker uses this folder, so do not ask Kafka.")] = False,
    dry_run: Annotated[bool, Option("--dry-run", help="Only say what would go.")] = False,
) -> None:
    """Delete old versions, but not the serving one, the one before it, or any that a worker's snapshot needs."""
    from detector.models.folder import ModelFolder
    from detector.worker.bookmark import versions_in_use

    folder = ModelFolder(models)
    needed = {*folder.versions()[-keep:], *folder.candidates()[:2]}
    needed |= set() if offline else versions_in_use(kafka.cluster, kafka.names())
    old = [version for version in folder.versions() if version not in needed]
    for version in [] if dry_run else old:
        folder.remove(version)
    say(f"{'would delete' if dry_run else 'deleted'} {', '.join(f'version {each}' for each in old) or 'nothing'}")


def rollback(models: Models) -> None:
    """Serve the sound version before the one that serves now. Running workers follow."""
    from detector.models.folder import ModelFolder

    say(f"version {ModelFolder(models).rollback()} serves")


def networks() -> None:
    """Show the networks that `train --model` takes, plug-ins included."""
    from detector.flows.vocabulary import SLOTS
    from detector.networks import FlowNetwork, blueprints
    from detector.networks.network import ContextNetwork
    from detector.windows.table import WINDOW
    from driftgate.views.tables import table

    rows = []
    for name, blueprint in blueprints().items():
        wanted = blueprint.features
        network = blueprint.build(len(SLOTS if isinstance(wanted, str) else wanted), WINDOW)
        reads = (wanted if isinstance(wanted, str) else f"{len(wanted)} columns", blueprint.scaler, blueprint.recipe)
        size = f"{sum(each.numel() for each in network.parameters()):,}", len(network.norm_layers())
        judges = "flows" if isinstance(network, FlowNetwork) else "windows"
        rows.append((name, "both" if isinstance(network, ContextNetwork) else judges, *reads, *size))
    columns = ("network", "judges", "features", "scaler", "recipe", "parameters", "BatchNorm layers")
    out.print(table("Networks; parameters are counted on the 46 slots or the columns", columns, rows, texts=5))


def _number(version: str) -> int:
    if not (digits := version.lower().removeprefix("v")).isdecimal():
        raise InputError(f"a version is a number, not {version!r}")
    return int(digits)
