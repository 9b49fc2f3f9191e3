"""The commands that run everything as one service, and check a set-up."""

from pathlib import Path
from typing import Annotated

from typer import Exit, Option

from detector.errors import DriftgateError, InputError
from driftgate.cli.options import DEFAULT_MODELS, Connection, FlowsTopic, Json, WorkerName, stop_on_signal
from driftgate.views.terminal import out, print_json, printable, say

_CONFIG = Path("driftgate.toml")
_STYLES = {"ok": "green", "note": "yellow", "fault": "bold red"}


def up(
    config: Annotated[Path, Option(metavar="FILE", help="What to run.")] = _CONFIG,
    init: Annotated[bool, Option("--init", help="Write a commented file to start from, and exit.")] = False,
) -> None:
    """Run and watch all the parts that the file names: followers, Kafka, the worker, incidents, the page and more."""
    from driftgate.service.config import TEMPLATE, read_config
    from driftgate.service.running import run_service

    if not init:
        run_service(read_config(config), stop_on_signal())
    elif config.exists():
        raise InputError(f"{config}: exists already; move it away, or give another --config")
    else:
        config.touch(mode=0o600)  # it may come to hold secrets
        config.write_text(TEMPLATE.read_text())
        say(f"wrote {config}. Name a log under `sources` there, and run `driftgate up`.")


def doctor(
    kafka: Connection,
    config: Annotated[Path | None, Option(metavar="FILE", help="That of `up`; driftgate.toml if there is one.")] = None,
    models: Annotated[Path | None, Option(metavar="DIR", help="The model folder.")] = None,
    device: Annotated[str | None, Option(help="auto, cpu, cuda or cuda:N. Given alone, only it is checked.")] = None,
    name: WorkerName = "",
    flows_topic: FlowsTopic = "",
    json: Json = False,
) -> None:
    """Check the configuration, the broker, the topics, the model and the device, and say what to mend."""
    from itertools import chain

    from driftgate.service import checks
    from driftgate.service.config import read_config

    if device and not (config or models or kafka.is_given):
        chosen = chain(each for each in checks.of_model(DEFAULT_MODELS, device, False) if each.subject == "device")
    elif config or (_CONFIG.exists() and not kafka.is_given):
        read = read_config(config or _CONFIG)
        local = f"127.0.0.1:{read.kafka.port}" if read.kafka.is_local else None
        kafka = kafka if kafka.is_given else checks.connection_of(read, local or read.kafka.bootstrap_servers)
        chosen = chain(
            checks.of_files(read),
            checks.of_broker(kafka, kafka.names(name, read.kafka.flows_topic or ""), read.kafka.is_local),
            checks.of_model(models or read.models, device or read.model.device, bool(models)),
        )
    else:
        chosen = chain(
            checks.of_broker(kafka, kafka.names(name, flows_topic), is_started_by_up=False),
            checks.of_model(models or DEFAULT_MODELS, device or "auto", bool(models)),
        )
    has_fault = False
    for check in chosen:
        try:
            is_sound, found = check.run()
            status = "ok" if is_sound else "note"
        except DriftgateError as error:
            status = "fault"
            found = str(error)
            has_fault = True
        if json:
            print_json({"subject": check.subject, "status": status, "found": found})
            continue
        for line in found.splitlines():
            out.print(f"{status:<6}", style=_STYLES[status], end="")
            out.print(printable(f"{check.subject}: {line}"), soft_wrap=True)
    if has_fault:
        raise Exit(1)
