"""Commands that run the pipeline on Kafka."""

import logging
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

from typer import Option

from detector.errors import BrokerError, InputError
from driftgate.cli.options import (
    CHANGES,
    DEFAULT_MODELS,
    Altering,
    ColumnsFile,
    Connection,
    Device,
    FlowsTopic,
    KeepAttacks,
    KeyName,
    OptionalModels,
    Partitions,
    Paths,
    WorkerName,
    models_or_default,
    read_options,
    stop_on_signal,
)
from driftgate.cli.stop_deadline import stop_deadline
from driftgate.views.terminal import progress_bar, say, start_log

if TYPE_CHECKING:
    from detector.settings import Settings
    from producers.playlist import Selection

log = logging.getLogger(__name__)


def demo(
    data: Annotated[
        str | None, Option(metavar="PATH", help="A week of labelled flows. Without it, one is generated.")
    ] = None,
    exit: Annotated[bool, Option("--exit", help="End when the replay does.")] = False,
    train_days: Annotated[str, Option(help="The days to train on.")] = "mon,tue,wed",
    replay_days: Annotated[str, Option(help="The later days to replay.")] = "thu,fri",
    key: Annotated[KeyName, Option(help="Cut windows by the whole sensor, by source or by destination.")] = "sensor",
    browser: Annotated[bool, Option(help="Open the live page in a browser.")] = True,
    drift: Annotated[
        str | None,
        Option(metavar="NAME", help=f"Alter the replay's second half: {CHANGES}; or none. Generated traffic gets one."),
    ] = None,
    keep_attacks: KeepAttacks = None,
) -> None:
    """Everything at once on a local broker: train, replay later days, detect, hot-load, and show it on a page."""
    from driftgate.cli.demo import DemoPlan, run_demo
    from producers.altering.thinning import parse_share

    change = (drift or ("none" if data else "one-direction")).lower()
    share = None if keep_attacks is None else parse_share(keep_attacks)
    run_demo(DemoPlan(data, train_days, replay_days, key, exit, browser, None if change == "none" else change, share))


def broker(
    apache: Annotated[
        bool, Option("--apache", help="Apache Kafka, which needs Java 17 and Maven, not the embedded one.")
    ] = False,
    port: Annotated[int, Option(min=0, max=65535, help="Apache Kafka's port; 0 takes a free one.")] = 0,
    data_dir: Annotated[Path | None, Option(help="Keep Apache Kafka's topics here, for its next start.")] = None,
) -> None:
    """Run a local broker until stopped. The first line printed is its address."""
    from contextlib import ExitStack

    from driftgate.brokers.apache import apache_broker
    from driftgate.brokers.embedded import embedded_broker

    if not apache and (port or data_dir):
        raise InputError("--port and --data-dir need --apache: the embedded broker picks its port and stores nothing")
    stopping = stop_on_signal()
    with ExitStack() as stack:
        kafka = stack.enter_context(apache_broker(data_dir, port)) if apache else None
        address = kafka.address if kafka else stack.enter_context(embedded_broker())
        print(address, flush=True)
        say(f"In other terminals, pass -b {address}, or: export DRIFTGATE_BOOTSTRAP_SERVERS={address}")
        while not stopping.wait(0.5):
            if kafka and not kafka.is_running and not stopping.wait(1):
                raise BrokerError("Apache Kafka has stopped")


def replay(
    paths: Paths,
    selection: "Selection",
    change: Altering,
    kafka: Connection,
    speed: Annotated[
        str | None, Option(metavar="N|max", help="N times real time. By default it takes about a minute.")
    ] = None,
    format: Annotated[
        Literal["arrow", "json"], Option(help="Arrow batches, or a JSON message for each flow.")
    ] = "arrow",
    follow: Annotated[
        bool, Option("--follow", help="Follow a growing log, a sensor's folder or a glob, from where it last stopped.")
    ] = False,
    end: Annotated[
        bool, Option(help="When --follow stops, have the workers judge what is still open. Without it, they wait.")
    ] = True,
    place_key: Annotated[
        str | None,
        Option(metavar="KEY", help="With --follow, keep the log's place under this, not the sensor's or host's name."),
    ] = None,
    wait_for: Annotated[
        list[str] | None, Option(metavar="NAME", help="On the embedded broker, hold back to these named workers.")
    ] = None,
    partitions: Partitions = 8,
) -> None:
    """Publish flows, paced by their event time, and their labels on a topic of their own."""
    from producers.following.delivery import publish_followed
    from producers.pacing import Pace, paced
    from producers.playlist import Playlist
    from producers.publishing import Publisher

    if follow and (len(paths) > 1 or speed or selection.days or selection.part or change):
        raise InputError("--follow takes one PATH, and no --speed, --days, --part, --drift or --keep-attacks")
    playlist = None if follow else Playlist(paths, change.over(selection), names=True)
    total = playlist.rows if playlist else None
    pace = Pace.parse(speed, total or (playlist.name_records if playlist else 0))
    stopping = stop_on_signal()
    names = kafka.names()
    publisher = Publisher(kafka.cluster, names, stopping, format, wait_for or [""], partitions)
    try:
        with progress_bar() as bar:
            task = bar.add_task("replaying", total=total)
            if playlist:
                for item in paced(playlist, pace, stopping):
                    publisher.publish(item)
                    bar.update(task, completed=publisher.flows, description=f"{publisher.flows:,} flows")
            else:
                key = place_key or selection.sensor
                for _ in publish_followed(paths[0], selection, kafka.cluster, publisher, stopping, key, end):
                    bar.update(task, completed=publisher.flows, description=f"{publisher.flows:,} flows")
            if not stopping.is_set():
                bar.update(task, total=publisher.flows)
    finally:
        publisher.close(waits=not follow)
    outcome = "stopped after" if stopping.is_set() else "published"
    beside = f", and {publisher.name_records:,} name records" if publisher.name_records else ""
    say(f"{outcome} {publisher.flows:,} {'altered ' if change else ''}flows to {names.shared('flows')}{beside}")


def detect(
    settings: "Settings",
    kafka: Connection,
    models: OptionalModels = None,
    device: Device = "auto",
    until_idle: Annotated[
        float | None, Option(min=0, metavar="SECONDS", help="Exit after this long without a flow, once one has come.")
    ] = None,
    name: WorkerName = "",
    flows_topic: FlowsTopic = "",
    columns: ColumnsFile = None,
    twin: Annotated[bool, Option("--twin", help="Also score the frozen twin, for `monitor` to compare.")] = False,
    feedback: Annotated[bool, Option("--feedback", help="Let the labels topic recalibrate the detector.")] = False,
    shadow: Annotated[
        int | None, Option(metavar="VERSION", help="Also score with this version, for `monitor`. It raises no alert.")
    ] = None,
    accept_loss: Annotated[
        bool, Option("--accept-loss", help="Carry on where unread flows, a snapshot or the rules are lost.")
    ] = False,
    batch_flows: Annotated[int, Option(help="Close a micro-batch at about this many flows.")] = 32_768,
    batch_ms: Annotated[float, Option(help="Close a micro-batch this long after its first message.")] = 20,
    partitions: Partitions = 8,
    metrics_port: Annotated[
        int | None, Option(min=0, max=65535, help="Serve /metrics, /healthz and /readyz here.")
    ] = None,
    metrics_host: Annotated[str, Option(help="The address to serve them on.")] = "127.0.0.1",
    log_format: Annotated[Literal["text", "json"], Option(help="The form of log lines.")] = "text",
) -> None:
    """Run a stream worker. Start more to scale out. It hot-loads new versions from the model folder."""
    from detector import health
    from detector.models.folder import ModelFolder
    from detector.worker.intake import Batching
    from detector.worker.metrics import Metrics
    from detector.worker.model_watcher import ModelWatcher
    from detector.worker.worker import Worker
    from driftgate.offline import tell_suppressed
    from producers.topic_flows import decoder_for

    start_log(log_format == "json")
    stopping = stop_on_signal()
    metrics = Metrics()
    health.listeners.append(metrics.hear)
    batching = Batching(batch_flows, batch_ms)
    names = kafka.names(name, flows_topic)
    behaviour = settings.behaviour or not models_or_default(models)
    settings = replace(settings, twin=twin, feedback=feedback, behaviour=behaviour)
    watcher = ModelWatcher(ModelFolder(models or DEFAULT_MODELS), device, settings, shadow)
    if metrics_port is not None:
        log.info("metrics at http://%s:%d/metrics", metrics_host, metrics.serve(metrics_host, metrics_port))
    worker = Worker(
        kafka.cluster,
        names,
        watcher,
        settings,
        batching,
        metrics,
        partitions,
        decoder_for(names, read_options(columns)),
        accept_loss,
    )
    if watcher.scorer:
        log.info("%s, --adapt %s", watcher.scorer.describe(), settings.adapt)
    else:
        log.info("the behaviour analysers run alone, until a model appears in %s", models or DEFAULT_MODELS)
    with stop_deadline(stopping):
        worker.run(stopping, until_idle)
        tell_suppressed(metrics.suppressed_by_rule())
        counts = (
            metrics.value(f"{each}_total")
            for each in ("flows_consumed", "flows_scored", "windows", "alerts", "rejected_messages")
        )
        log.info("stopped: %d flows consumed, %d scored, %d windows, %d alerts, %d messages rejected", *counts)


def reset(
    kafka: Connection,
    name: Annotated[list[str] | None, Option(help="Also clear this named worker.")] = None,
    yes: Annotated[bool, Option("--yes", "-y", help="Do not ask.")] = False,
) -> None:
    """Delete the prefix's topics and groups, for a fresh run. Stop its workers first."""
    import sys

    from typer import confirm

    from detector.kafka import topics

    if not yes:
        if not sys.stdin.isatty():
            raise InputError(
                f"reset deletes every flow and alert under the prefix {kafka.prefix}; add --yes to go ahead"
            )
        confirm(f"Delete every flow and alert under the prefix {kafka.prefix}?", abort=True, err=True)
    say(f"deleted {', '.join(topics.reset(kafka.cluster, kafka.prefix, name or [])) or 'nothing'}")
