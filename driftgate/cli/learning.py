"""Commands that train, keep and try models, without Kafka."""

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

from typer import Argument, Option, Typer

from detector.errors import CheckpointError, InputError
from driftgate.cli.options import Device, Json, KeyName, Models, Paths, Version
from driftgate.views.terminal import out, print_json, progress_bar, say

if TYPE_CHECKING:
    from detector.scoring.settings import Settings
    from producers.playlist import Selection
    from training.evaluation import Evaluation

models = Typer(name="models", no_args_is_help=True, help="List the model folder, or choose the version that serves.")


def train(
    paths: Paths,
    models: Models,
    selection: "Selection",
    model: Annotated[
        str | None, Option(metavar="NAME", help="The network: h-net by default. `models networks` lists all.")
    ] = None,
    key: Annotated[
        KeyName | None, Option(help="Cut windows by the whole sensor (the default), by source or by destination.")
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
) -> None:
    """Train on labelled flows, and publish the next checkpoint."""
    from detector.models.folder import ModelFolder
    from driftgate.training_run import train_with_progress
    from producers.playlist import Playlist
    from training.trainer import TrainingPlan

    plan = TrainingPlan(model and model.lower(), key, seed, epochs, features, scaler, recipe, device, parent)
    print(train_with_progress(Playlist(paths, selection), plan, ModelFolder(models)))


def score(
    paths: Paths,
    models: Models,
    selection: "Selection",
    settings: "Settings",
    model_version: Version = None,
    device: Device = "auto",
) -> None:
    """Print the alerts that a replay through Kafka would give, as JSON lines."""
    from driftgate.offline import alerts_of, load_detector, records_of
    from producers.playlist import Playlist

    detector = load_detector(models, settings, device, model_version)
    for alert in alerts_of(detector, records_of(Playlist(paths, selection), detector)):
        print_json(alert)


def evaluate(
    paths: Paths,
    models: Models,
    selection: "Selection",
    settings: "Settings",
    json: Json = False,
    report: Annotated[
        Path | None, Option(metavar="FILE.html", help="Draw the timeline, with a PDF and a CSV beside it.")
    ] = None,
    compare: Annotated[
        list[str] | None, Option(metavar="POLICY|DIR", help="Also run this policy or model folder.")
    ] = None,
    label_delay: Annotated[int | None, Option(metavar="FLOWS", help="Also run with labels fed back this late.")] = None,
    label_fraction: Annotated[float | None, Option(help="Also run with this share of the labels fed back.")] = None,
    model_version: Version = None,
    device: Device = "auto",
) -> None:
    """Measure the pipeline against its frozen twin and the bare classifier, in stream order."""
    from detector.adaptation.drift import DriftLog
    from detector.scoring.detector import Detector
    from driftgate.offline import load_detector
    from driftgate.views.tables import results_view
    from producers.playlist import Playlist
    from training import evaluation

    main = load_detector(models, replace(settings, twin=True), device, model_version)
    detectors, feed = {"": main}, None
    for other in compare or ():
        is_folder = Path(other).is_dir()
        detectors[other] = (
            load_detector(Path(other), settings, device)
            if is_folder
            else Detector(main.scorer, replace(settings, adapt=other))
        )
    if label_delay is not None or label_fraction is not None:
        feed = evaluation.LabelFeed(label_delay or 0, 1.0 if label_fraction is None else label_fraction)
        detectors["with labels"] = Detector(main.scorer, replace(settings, twin=True, feedback=True))
    playlist = Playlist(paths, selection)
    playlist.require(settings.key, f"--key {main.key}")
    with progress_bar() as bar:
        task = bar.add_task("evaluating", total=playlist.rows)
        done = evaluation.evaluate(playlist, detectors, feed, lambda count: bar.advance(task, count))
        bar.update(task, completed=playlist.rows)
    DriftLog().tell(event for name in ("", "with labels") if name in done for event in done[name].events)
    results, compared = done[""].results(), {name: done[name].results()["adapted"] for name in compare or ()}
    extras: dict[str, Any] = {"compared": compared} if compared else {}
    if feed:
        extras["with_labels"] = done["with labels"].results()
    if json:
        print_json(results | extras)
    else:
        if results["adapted"]["windows"]["count"]:
            out.print(results_view("No labels used", results | compared))
        else:
            out.print("These flows have no labels, so there is no F1 to give.")
        if feed:
            out.print(results_view("With labels fed back", extras["with_labels"]))
        out.print(_alert_rate(done[""]))
    if report:
        from driftgate.views.report import write_report

        files = ", ".join(file.name for file in playlist.files)
        title = f"{files}; model version {main.scorer.checkpoint.version}, --adapt {settings.adapt}"
        written = write_report(report, title, {name: each.sensors for name, each in done.items()})
        say(f"wrote {', '.join(map(str, written))}")


def _alert_rate(evaluation: "Evaluation") -> str:
    return f"{evaluation.alerts:,} alerts on {sum(each.flows for each in evaluation.sensors.values()):,} flows."


@models.command("list")
def list_models(models: Models, json: Json = False) -> None:
    """Show every version, and which one serves."""
    from detector.models.folder import ModelFolder
    from driftgate.views.tables import number, table

    folder, rows = ModelFolder(models), list[dict[str, Any]]()
    if not folder.versions():
        raise InputError(f"{models}: holds no model; make one with `driftgate train PATH --models {models}`")
    for version in folder.versions():
        try:
            manifest = folder.load(version).manifest
            shown = {name: getattr(manifest, name) for name in ("network", "key", "created", "validation")}
            rows.append({"version": version, "status": "ready", **shown})
        except CheckpointError as error:
            rows.append({"version": version, "status": "refused", "fault": str(error)})
    ready = {row["version"]: row for row in rows if row["status"] == "ready"}
    next((ready[version] for version in folder.candidates() if version in ready), {})["status"] = "serving"
    if json:
        for row in rows:
            print_json(row)
        return
    columns = ("version", "status", "network", "key", "created")
    cells = [
        (*(str(row.get(name, ""))[:19] for name in columns), number(row.get("validation", {}).get("f1")))
        for row in rows
    ]
    out.print(table(str(models), (*columns, "validation F1"), cells, texts=5))
    for row in rows:
        if "fault" in row:
            say(row["fault"])


@models.command()
def promote(version: Annotated[str, Argument(help="As `models list` shows it.")], models: Models) -> None:
    """Serve this version until a newer one is published. Running workers follow."""
    from detector.models.folder import ModelFolder

    if not (digits := version.lower().removeprefix("v")).isdecimal():
        raise InputError(f"a version is a number, not {version!r}")
    ModelFolder(models).promote(int(digits))
    say(f"version {int(digits)} serves")


@models.command()
def rollback(models: Models) -> None:
    """Serve the sound version before the one that serves now. Running workers follow."""
    from detector.models.folder import ModelFolder

    say(f"version {ModelFolder(models).rollback()} serves")


@models.command()
def networks() -> None:
    """Show the networks that `train --model` takes, plug-ins included."""
    from detector.flows.vocabulary import SLOTS
    from detector.networks import FlowNetwork, blueprints
    from detector.scoring.windows import WINDOW
    from driftgate.views.tables import table

    rows = []
    for name, blueprint in blueprints().items():
        wanted = blueprint.features
        network = blueprint.build(len(SLOTS if isinstance(wanted, str) else wanted), WINDOW)
        reads = (wanted if isinstance(wanted, str) else f"{len(wanted)} columns", blueprint.scaler, blueprint.recipe)
        size = f"{sum(each.numel() for each in network.parameters()):,}", len(network.norm_layers())
        rows.append((name, "flows" if isinstance(network, FlowNetwork) else "windows", *reads, *size))
    columns = ("network", "judges", "features", "scaler", "recipe", "parameters", "BatchNorm layers")
    out.print(table("Networks; parameters are counted on the 46 slots or the columns", columns, rows, texts=5))
