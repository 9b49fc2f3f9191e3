"""The model folder's commands."""

from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Typer

from detector.errors import CheckpointError, InputError
from driftgate.cli.options import Json, Models
from driftgate.views.terminal import out, print_json, say

if TYPE_CHECKING:
    pass

models = Typer(name="models", no_args_is_help=True, help="List the model folder, or choose the version that serves.")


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
    from detector.windows.table import WINDOW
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
