"""The command line. Commands import what they need when they run, so that `--help` answers at once."""

import logging
import os
import sys
from collections.abc import Iterator
from typing import Annotated, Any

import typer

from detector.errors import DriftgateError
from driftgate import __version__
from driftgate.cli import (
    experiments,
    files,
    history,
    hunting,
    learning,
    models,
    scoring,
    searching,
    service,
    streaming,
    triage,
    watching,
)
from driftgate.cli.options import with_option_groups
from driftgate.cli.placeholders import name_values
from driftgate.health.pipe import report_to_service
from driftgate.views.terminal import start_log

log = logging.getLogger(__name__)

_PANELS: dict[str, list[Any]] = {
    "Start here": [streaming.demo, hunting.hunt, service.up, service.status, service.doctor],
    "Files and models": [files.inspect, files.audit, files.generate, learning.train, scoring.score, scoring.evaluate],
    "On Kafka": [
        streaming.broker,
        streaming.replay,
        streaming.detect,
        watching.alerts,
        triage.incidents,
        triage.notify,
        service.export,
        triage.feedback,
        history.history,
        searching.flows,
        searching.host,
        watching.monitor,
        learning.retrain,
        streaming.reset,
    ],
}
_MODEL_COMMANDS: list[Any] = [models.gate, models.promote, models.rollback, models.prune, models.networks]


def _show_version(asked: bool) -> None:
    if asked:
        print(__version__)
        raise typer.Exit


def _about(
    _: Annotated[
        bool, typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    """A network-flow intrusion detector on Kafka that adapts to the network it watches.

    Any option can also be set in the environment: --bootstrap-servers is DRIFTGATE_BOOTSTRAP_SERVERS.
    """


def build_command() -> Any:
    app = typer.Typer(
        callback=_about,
        no_args_is_help=True,
        add_completion=False,
        context_settings={"help_option_names": ["-h", "--help"]},
    )
    for panel, commands in _PANELS.items():
        for command in commands:
            app.command(rich_help_panel=panel)(with_option_groups(command))
    folder = typer.Typer(name="models", no_args_is_help=True, help=models.ABOUT)
    folder.command("list")(models.list_models)
    for action in _MODEL_COMMANDS:
        folder.command()(with_option_groups(action))
    app.add_typer(folder, rich_help_panel="Files and models")
    studies = typer.Typer(name="experiment", no_args_is_help=True, help=experiments.ABOUT)
    for protocol in (
        experiments.drift,
        experiments.temporal,
        experiments.bridge,
        experiments.lodo,
        experiments.ablation,
    ):
        studies.command()(with_option_groups(protocol, study=experiments.study_options))
    app.add_typer(studies, rich_help_panel="Files and models")
    root = typer.main.get_command(app)
    for option in _options_under(root):
        long = next(each for each in option.opts if each.startswith("--"))
        option.envvar, option.show_envvar = "DRIFTGATE_" + long[2:].replace("-", "_").upper(), False
    name_values(root)
    return root


def _options_under(group: Any) -> Iterator[Any]:
    for command in getattr(group, "commands", {}).values():
        yield from (each for each in command.params if each.param_type_name == "option")
        yield from _options_under(command)


def main() -> None:
    start_log()
    report_to_service()
    try:
        status = build_command()(prog_name="driftgate", standalone_mode=False)
    except DriftgateError as error:
        log.error("%s", error)
        status = 1
    except (KeyboardInterrupt, typer.Abort):
        status = 130
    except BrokenPipeError:  # as after `| head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        status = 141
    except OSError as error:
        log.error("%s", f"{error.filename}: {error.strerror}" if error.filename else error)
        status = 1
    except typer.TyperException as error:
        if message := error.format_message():
            log.error("%s See --help.", message)
        status = 2
    sys.exit(status)
