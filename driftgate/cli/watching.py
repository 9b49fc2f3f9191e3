"""Commands that watch a running pipeline."""

import logging
import sys
import time
from contextlib import closing
from pathlib import Path
from typing import Annotated, Any

from typer import Option

from detector.errors import InputError
from driftgate.cli.options import (
    Budget,
    ColumnsFile,
    Connection,
    FlowsTopic,
    HistoryFolder,
    HomeNetworks,
    Json,
    Listen,
    PagePort,
    Since,
    StateFolder,
    Token,
    Until,
    WindowScoresFile,
    WorkerName,
    check_folder_of,
    existing_folder,
    read_options,
    stop_on_signal,
)
from driftgate.views.terminal import out, print_json, say

log = logging.getLogger(__name__)

_PRINT_EVERY_S = 5


def alerts(
    kafka: Connection,
    json: Annotated[bool, Option("--json", help="Print JSON lines on a terminal too.")] = False,
    from_start: Annotated[bool, Option("--from-start", help="Begin with the oldest alert kept.")] = False,
    until_idle: Annotated[
        float | None, Option(min=0, metavar="SECONDS", help="Exit after this long without an alert.")
    ] = None,
    name: WorkerName = "",
    sensor: Annotated[str | None, Option(help="Only this sensor.")] = None,
    host: Annotated[
        list[str] | None,
        Option(
            metavar="HOST", help="Only alerts that list this address, network or domain. Repeat for any of several."
        ),
    ] = None,
    severity: Annotated[int, Option(min=1, max=3, help="Only this severe or more: 1 is high, 2 medium, 3 low.")] = 3,
    since: Since = None,
    until: Until = None,
) -> None:
    """Follow the alerts topic: a table on a terminal, JSON lines in a pipe. --since and --until imply --from-start."""
    from detector.kafka.reader import Reader
    from driftgate.triage.searching import Hosts, moment_us, period_us
    from driftgate.triage.subscribing import json_records
    from driftgate.views.incidents import ALERT_HEADER, alert_line

    earliest_us, latest_us = period_us(since, until)
    hosts = Hosts(*host) if host else None

    def is_wanted(alert: dict[str, Any]) -> bool:
        details = alert["driftgate"]
        totals = details.get("totals") or {}
        listed = [
            each
            for side in ("sources", "destinations")
            for each in details[side] + totals.get(side, {}).get("leading", [])
        ]
        named = [alert["src_ip"], alert["dest_ip"], *(each["value"] for each in listed), *details.get("names", [])]
        if sensor not in (None, details["sensor"]) or (hosts and not hosts.among(map(str, filter(None, named)))):
            return False
        return alert["alert"]["severity"] <= severity and earliest_us <= moment_us(alert["timestamp"]) < latest_us

    names, is_table = kafka.names(name), not json and sys.stdout.isatty()
    reader = Reader(kafka.cluster, names, [names.own("alerts")], bool(from_start or since or until))
    say(f"following {names.own('alerts')}")
    if is_table:
        out.print(ALERT_HEADER, no_wrap=True, overflow="crop")
    for alert in json_records(reader, until_idle, stop_on_signal()):
        try:
            if is_wanted(alert):
                out.print(alert_line(alert), no_wrap=True, overflow="ellipsis") if is_table else print_json(alert)
        except (KeyError, TypeError, AttributeError, InputError):
            log.warning("passed over a record that is no driftgate alert")


def monitor(
    kafka: Connection,
    name: Annotated[
        list[str] | None, Option(help="A named worker to measure; repeat to compare. '' is the unnamed one.")
    ] = None,
    json: Json = False,
    until_idle: Annotated[
        float | None, Option(min=0, metavar="SECONDS", help="Exit after this long without a score, once one has come.")
    ] = None,
    save: Annotated[Path | None, Option(metavar="FILE.parquet", help="Keep the timeline of figures here.")] = None,
    scores: WindowScoresFile = None,
    port: PagePort = None,
    host: Listen = "127.0.0.1",
    token: Token = None,
    flows_topic: FlowsTopic = "",
    columns: ColumnsFile = None,
    models: Annotated[
        Path | None, Option(metavar="DIR", help="Show this folder's versions, and why each serves.")
    ] = None,
    budget: Budget = None,
    state_dir: StateFolder = None,
    service_data: Annotated[
        Path | None, Option(metavar="DIR", help="Show the health of the `up` that has this data folder.")
    ] = None,
    history: HistoryFolder = None,
    suppress: Annotated[
        Path | None, Option(metavar="FILE", help="The workers' suppression rules, which the page may then add to.")
    ] = None,
    home: HomeNetworks = None,
) -> None:
    """Serve the live page, and measure workers against the labels topic. Run them with --twin to compare."""
    from detector.kafka.saved_state import default_state_folder
    from detector.measurement.scoreboard import on_same_windows
    from driftgate.triage.incident_flows import Topics
    from driftgate.triage.monitor import Monitor
    from driftgate.views.live import final_view, live_view
    from driftgate.views.tables import recovery_view, same_windows_view
    from driftgate.web.server import Address, serve_page

    address = Address.of(host, port, token)
    check_folder_of(save, scores, suppress)
    existing_folder("--models", models)
    existing_folder("--history", history)
    stopping = stop_on_signal()
    watcher = Monitor(
        kafka.cluster, kafka.prefix, name or [""], bool(scores), budget, state_dir or default_state_folder()
    )
    topics = Topics(kafka.cluster, kafka.names(watcher.workers[0], flows_topic), read_options(columns), history)
    printed_at = heard_at = time.monotonic()
    with closing(watcher), serve_page(watcher, topics, address, models, service_data, suppress, home or ()) as page:
        say(f"The live page is at {page}" + ("?token=TOKEN" if token else ""), "bold")
        while not stopping.is_set():
            if watcher.poll(0.2):
                heard_at = time.monotonic()
            elif until_idle is not None and watcher.last_score_at and time.monotonic() > heard_at + until_idle:
                break
            has_news = heard_at > printed_at and watcher.has_caught_up
            if not json and has_news and time.monotonic() > printed_at + _PRINT_EVERY_S:
                out.print(live_view(watcher))
                printed_at = time.monotonic()
    recovery = watcher.recovery()
    same_windows = on_same_windows(watcher.join.workers[watcher.workers[0]])
    if json:
        others = {worker: watcher.results(worker).get("adapted") for worker in watcher.workers[1:]}
        extras = {"compared": others, "recovery": recovery, "same_windows": same_windows}
        extras |= {"methods": watcher.methods(), "comparisons": watcher.comparisons()} if others else {}
        print_json(watcher.results() | {key: value for key, value in extras.items() if value})
    else:
        out.print(final_view(watcher))
        for track, by_sensor in same_windows.items():
            for sensor, figures in by_sensor.items():
                out.print(same_windows_view(track, sensor, figures))
        for sensor, figures in recovery.items():
            out.print(recovery_view(sensor, figures))
    if scores and watcher.join.log:
        watcher.join.log.write(scores)
    if save:
        from driftgate.views.report import timeline_frame

        timeline_frame(watcher.join.workers).to_parquet(save)
