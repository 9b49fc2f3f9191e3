"""The commands that make checkpoints."""

import contextlib
import signal
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

from typer import Argument, Option

from detector.errors import InputError
from driftgate.cli.options import (
    PATHS_HELP,
    ColumnsFile,
    Connection,
    Device,
    FlowsTopic,
    HistoryFolder,
    HomeNetworks,
    KeyName,
    Last,
    Models,
    Suppress,
    WorkerName,
    existing_folder,
    read_options,
    seconds_of,
)
from driftgate.views.terminal import say

if TYPE_CHECKING:
    from detector.settings import Settings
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
        str | None,
        Option(metavar="NAME", help="set-net by default; `models networks` lists all. A baseline can have none."),
    ] = None,
    key: Annotated[
        KeyName | None, Option(help="What windows are cut by: sensor, or for a baseline src, by default.")
    ] = None,
    seed: Annotated[int, Option(help="On a CPU, the same seed gives the same weights.")] = 42,
    epochs: Annotated[int | None, Option(help="Instead of the recipe's own.")] = None,
    parent: Annotated[
        Path | None, Option("--from", metavar="CHECKPOINT", help="Fine-tune this version, or a folder's serving one.")
    ] = None,
    recipe: Annotated[
        Literal["episodes", "mixed", "published", "tad-ids"] | None, Option(help="Instead of the network's.")
    ] = None,
    features: Annotated[Literal["all", "slots"] | None, Option(help="All that are measured, or the 46 slots.")] = None,
    scaler: Annotated[Literal["log", "robust", "standard"] | None, Option(help="Instead of the network's.")] = None,
    device: Device = "auto",
    suppress: Suppress = None,
    home: HomeNetworks = None,
    flows_topic: FlowsTopic = "",
    last: Last = None,
    history: HistoryFolder = None,
    name: WorkerName = "",
    hold: Annotated[
        bool, Option("--hold", help="Publish it, but let it serve only once `models gate` agrees.")
    ] = False,
    hold_out: Annotated[
        bool, Option("--hold-out", help="Leave a quarter of the flows for the gate. --hold does with --flows-topic.")
    ] = False,
) -> None:
    """Train on labelled flows, or make a baseline from unlabelled ones, and publish the next checkpoint.

    With --flows-topic, labels and verdicts come from the labels topic, and no flow in an incident counts as normal.
    """
    from detector.models.folder import ModelFolder
    from driftgate.retraining import training_run
    from driftgate.retraining.recent_flows import recents_of_files, recents_of_topics
    from driftgate.triage.incident_flows import Topics
    from producers.playlist import Playlist
    from training.fitting.baseline import BaselinePlan
    from training.fitting.trainer import TrainingPlan

    model = model and model.lower()
    if baseline and (model not in (None, "set-net", "none") or any((parent, recipe, features, scaler))):
        raise InputError("--baseline takes --model set-net or none, and no --from, --recipe, --features or --scaler")
    if not (paths or flows_topic) or (last and not flows_topic):
        raise InputError("give PATHs, or --flows-topic and perhaps --last")
    if selection.part and not paths:
        raise InputError("--part chooses among the flows of files; with --flows-topic, use --last")
    is_from_stream = bool(flows_topic or hold_out)
    if (suppress or home) and not (baseline or is_from_stream):
        raise InputError("--suppress and --home need --baseline or --flows-topic")
    folder = ModelFolder(models)
    sieve = training_run.Sieve(suppress, home or ())
    plan = TrainingPlan(None if baseline else model, key, seed, epochs, features, scaler, recipe, device, parent)
    baseline_plan = BaselinePlan(model != "none", seed, epochs, device)
    playlist = Playlist(paths, selection) if paths else None
    if playlist and not is_from_stream:
        if baseline:
            version = training_run.baseline_of_files(playlist, key, sieve, folder, hold, baseline_plan)
        else:
            version = training_run.train_with_progress(playlist, plan, folder, hold)
    else:
        recents = recents_of_files(playlist or ())
        names = [file.name for file in playlist.files] if playlist else []
        if flows_topic:
            topics = Topics(
                kafka.cluster, kafka.names(name, flows_topic), selection.read, existing_folder("--history", history)
            )
            recents += recents_of_topics(topics, seconds_of("--last", last))
            names.append(flows_topic)
        recents = sieve.sifted(recents)
        if baseline:
            version = training_run.baseline_of_recents(
                recents, names, key, folder, hold, hold or hold_out, baseline_plan
            )
        else:
            version = training_run.retrain_with_progress(recents, names, plan, folder, hold, hold or hold_out)
    if hold:
        say(f"It is held: `driftgate models gate {version}` or `driftgate models promote {version}` lets it serve.")
    print(version)


def retrain(
    models: Models,
    kafka: Connection,
    workers: "Settings",
    paths: Annotated[
        list[str] | None,
        Argument(metavar="PATH", help="Earlier labelled days, for a model that kept no sample of them."),
    ] = None,
    every: Annotated[str, Option(metavar="SPAN", help="Train this often, such as 12h or 7d.")] = "7d",
    after_labels: Annotated[int, Option(min=1, metavar="N", help="Also train after this many new labels.")] = 1000,
    last: Annotated[str, Option(metavar="SPAN", help="Train on what was written within this long.")] = "7d",
    once: Annotated[bool, Option("--once", help="Train and gate once, now, and exit.")] = False,
    baseline: Annotated[
        bool, Option("--baseline", help="Make baselines, even where there are labelled attacks.")
    ] = False,
    name: WorkerName = "",
    flows_topic: FlowsTopic = "",
    columns: ColumnsFile = None,
    history: HistoryFolder = None,
    suppress: Suppress = None,
    home: HomeNetworks = None,
    device: Device = "auto",
) -> None:
    """Train on a schedule, after an accepted change or after new labels, and let only a better model serve."""
    from detector.models.folder import ModelFolder
    from driftgate.retraining.retrainer import Retrainer, RetrainingPlan
    from driftgate.retraining.training_run import Sieve
    from driftgate.triage.incident_flows import Topics

    plan = RetrainingPlan(
        every_s=seconds_of("--every", every) or 0,
        after_labels=after_labels,
        last_s=seconds_of("--last", last) or 0,
        baseline=baseline,
        sieve=Sieve(suppress, home or ()),
        earlier_paths=paths or [],
        device=device,
        workers=workers,
    )
    topics = Topics(
        kafka.cluster, kafka.names(name, flows_topic), read_options(columns), existing_folder("--history", history)
    )
    retrainer = Retrainer(ModelFolder(models), topics, plan)
    if once:
        retrainer.train_and_gate("it was asked to")
        return
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # it can stop anywhere, and need not finish a training
    with contextlib.suppress(KeyboardInterrupt):
        retrainer.run()
