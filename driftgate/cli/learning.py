"""The command that makes checkpoints."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

from typer import Argument, Option

from detector.errors import InputError
from driftgate.cli.options import PATHS_HELP, Connection, Device, FlowsTopic, HomeNetworks, KeyName, Models, Suppress

if TYPE_CHECKING:
    from producers.playlist import Selection


def train(
    models: Models,
    selection: "Selection",
    kafka: Connection,
    paths: Annotated[list[str] | None, Argument(metavar="PATH", help=PATHS_HELP)] = None,
    baseline: Annotated[
        bool, Option("--baseline", help="Learn what is normal from unlabelled traffic that is mostly benign.")
    ] = False,
    model: Annotated[
        str | None, Option(metavar="NAME", help="The network: h-net by default. `models networks` lists all.")
    ] = None,
    key: Annotated[
        KeyName | None, Option(help="What windows are cut by: sensor, or for a baseline src, by default.")
    ] = None,
    seed: Annotated[int, Option(help="On a CPU, the same seed gives the same weights.")] = 42,
    epochs: Annotated[int | None, Option(help="Instead of the recipe's own.")] = None,
    parent: Annotated[
        Path | None, Option("--from", metavar="CHECKPOINT", help="Fine-tune this version, or a folder's serving one.")
    ] = None,
    recipe: Annotated[Literal["mixed", "published", "tad-ids"] | None, Option(help="Instead of the network's.")] = None,
    features: Annotated[Literal["all", "slots"] | None, Option(help="All that are measured, or the 46 slots.")] = None,
    scaler: Annotated[Literal["log", "robust", "standard"] | None, Option(help="Instead of the network's.")] = None,
    device: Device = "auto",
    suppress: Suppress = None,
    home: HomeNetworks = None,
    flows_topic: FlowsTopic = "",
    last: Annotated[
        str | None, Option(metavar="24h", help="With --flows-topic, only what was written in the last 90m, 24h or 7d.")
    ] = None,
) -> None:
    """Train on labelled flows, or make a baseline from unlabelled ones, and publish the next checkpoint."""
    from detector.models.folder import ModelFolder
    from driftgate import training_run
    from producers.playlist import Playlist
    from training.trainer import TrainingPlan

    if baseline and any((model, epochs, parent, recipe, features, scaler)):
        raise InputError("--baseline trains no network: leave out --model, --epochs, --from and the like")
    if (suppress or flows_topic) and not baseline:
        raise InputError("--suppress and --flows-topic need --baseline")
    if bool(paths) == bool(flows_topic) or (last and not flows_topic):
        raise InputError("give either PATHs, or --baseline with --flows-topic and perhaps --last")
    folder = ModelFolder(models)
    sieve = training_run.Sieve(suppress, home or ())
    if not baseline:
        plan = TrainingPlan(model and model.lower(), key, seed, epochs, features, scaler, recipe, device, parent)
        print(training_run.train_with_progress(Playlist(paths or (), selection), plan, folder))
    elif paths:
        print(training_run.baseline_of_files(Playlist(paths, selection), key, sieve, folder))
    else:
        names = kafka.names(flows_topic=flows_topic)
        print(training_run.baseline_of_topic(kafka.cluster, names, _seconds(last), selection.read, key, sieve, folder))


def _seconds(span: str | None) -> float | None:
    if span is None:
        return None
    from driftgate.searching import seconds_in

    if (seconds := seconds_in(span)) is None:
        raise InputError(f"--last takes a span such as 90m, 24h or 7d, not {span!r}")
    return seconds
