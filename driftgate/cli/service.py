"""The commands that run everything as one service, and check a set-up."""

from pathlib import Path
from typing import Annotated, Literal

from typer import Exit, Option

from detector.errors import DriftgateError, InputError
from driftgate.cli.options import DEFAULT_MODELS, Connection, FlowsTopic, Json, StateFolder, WorkerName, stop_on_signal
from driftgate.views.terminal import out, print_json, printable, say

_CONFIG = Path("driftgate.toml")
_STYLES = {"ok": "green", "note": "yellow", "warning": "bold yellow", "fault": "bold red"}


def up(
    config: Annotated[Path, Option(metavar="FILE", help="What to run.")] = _CONFIG,
    init: Annotated[bool, Option("--init", help="Write a commented file to start from, and exit.")] = False,
) -> None:
    """Run and watch all the parts that the file names: followers, Kafka, the worker, incidents, the page and more."""
    from driftgate.service.config import TEMPLATE
    from driftgate.service.running import run_service

    if not init:
        run_service(config, stop_on_signal())
    elif config.exists():
        raise InputError(f"{config}: exists already; move it away, or give another --config")
    else:
        config.touch(mode=0o600)  # it may come to hold secrets
        config.write_text(TEMPLATE.read_text())
        say(f"wrote {config}. Name a log under `sources` there, and run `driftgate up`.")


def status(
    config: Annotated[Path, Option(metavar="FILE", help="That of `up`.")] = _CONFIG,
    json: Json = False,
) -> None:
    """Say whether the running service can detect anything: each part, sensor and receiver. Exits 1 if it cannot."""
    from driftgate.health.asking import ask
    from driftgate.health.report import RANKS
    from driftgate.service.data_folder import data_folder_of

    report = ask(data_folder_of(config))
    if json:
        print_json(report)
    else:
        width = min(max(len(check.subject) for check in report.checks), 24)
        for check in sorted(report.checks, key=lambda each: RANKS[each.status]):
            out.print(f"{check.status:<8}", style=_STYLES[check.status], end="")
            out.print(printable(f"{check.subject:<{width}}  {check.text}"), soft_wrap=True)
        out.print("Detection is impaired." if report.impaired else "Detection goes on.", style="bold")
    if report.impaired:
        raise Exit(1)


def export(
    kafka: Connection,
    to: Annotated[
        str,
        Option(
            metavar="PATH|URL",
            help="A file, http(s)://, or syslog:// (UDP), syslog+tcp://, syslog+tls://. Keep secrets in DRIFTGATE_TO.",
        ),
    ],
    form: Annotated[Literal["eve", "ocsf"], Option(help="As on the topics, or OCSF Detection Findings.")] = "eve",
    records: Annotated[
        list[str] | None, Option(metavar="KIND", help="Only alerts, or only incidents. Both by default.")
    ] = None,
    severity: Annotated[int, Option(min=1, max=3, help="Only this severe or more: 1 is high, 2 medium, 3 low.")] = 3,
    headers: Annotated[
        str, Option(metavar="LINES", help="For a webhook, lines of Name: value. Keep secrets in DRIFTGATE_HEADERS.")
    ] = "",
    name: WorkerName = "",
    state_dir: StateFolder = None,
) -> None:
    """Send alerts and incidents to a SIEM as JSON, carrying on from where it last stopped."""
    from detector.kafka.saved_state import default_state_folder
    from driftgate.delivery.destinations import destination_of
    from driftgate.delivery.exporting import Exporter

    kinds = ("alerts", "incidents")
    if not set(records or ()) <= set(kinds):
        raise InputError("--records takes alerts or incidents")
    pairs = [line.partition(":") for line in headers.splitlines() if line.strip()]
    if not all(colon for _, colon, _ in pairs):
        raise InputError("--headers takes lines of Name: value")
    destination = destination_of(to, {key.strip(): value.strip() for key, _, value in pairs})
    exporter = Exporter(destination, form, records or kinds, severity)
    exporter.run(kafka.cluster, kafka.names(name), state_dir or default_state_folder(), stop_on_signal())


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
