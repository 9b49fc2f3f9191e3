"""Commands that watch a running pipeline."""

import logging
import sys
import time
from contextlib import closing
from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated, Any

from typer import Option

from detector.errors import InputError
from driftgate.cli.options import (
    Connection,
    FlowsTopic,
    Json,
    WindowScoresFile,
    WorkerName,
    check_folder_of,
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
    host: Annotated[str | None, Option(help="Only alerts that name this address.")] = None,
    severity: Annotated[int, Option(min=1, max=3, help="Only this severe or more: 1 is high, 2 medium, 3 low.")] = 3,
    since: Annotated[
        str | None, Option(metavar="TIME", help="Only from this event time, in ISO 8601. Implies --from-start.")
    ] = None,
    until: Annotated[
        str | None, Option(metavar="TIME", help="Only before this event time. Implies --from-start.")
    ] = None,
) -> None:
    """Follow the alerts topic: a table on a terminal, JSON lines in a pipe."""
    from detector.flows.addresses import canonical
    from detector.kafka.reader import Reader
    from driftgate.subscribing import json_records
    from driftgate.views.tables import ALERT_HEADER, alert_line

    earliest, latest = _moment(since or "0001-01-02"), _moment(until or "9999-01-01")

    def is_wanted(alert: dict[str, Any]) -> bool:
        details = alert["driftgate"]
        hosts = {
            alert["src_ip"],
            alert["dest_ip"],
            *(each["value"] for each in details["sources"] + details["destinations"]),
        }
        is_chosen = sensor in (None, details["sensor"]) and (
            host is None or canonical(host.lower()) in map(canonical, filter(None, hosts))
        )
        return is_chosen and alert["alert"]["severity"] <= severity and earliest <= _moment(alert["timestamp"]) < latest

    names, is_table = kafka.names(name), not json and sys.stdout.isatty()
    reader = Reader(kafka.cluster, names, [names.own("alerts")], bool(from_start or since or until))
    say(f"following {names.own('alerts')}")
    if is_table:
        out.print(ALERT_HEADER, no_wrap=True, overflow="crop")
    for alert in json_records(reader, until_idle, stop_on_signal()):
        try:
            if is_wanted(alert):
                out.print(alert_line(alert), no_wrap=True, overflow="ellipsis") if is_table else print_json(alert)
        except (KeyError, TypeError, InputError):
            log.warning("passed over a record that is no driftgate alert")


def _moment(text: str) -> datetime:
    try:
        moment = datetime.fromisoformat(text)
    except ValueError:
        raise InputError(f"{text!r} is no ISO 8601 time, such as 2017-07-07T18:56") from None
    return moment.replace(tzinfo=moment.tzinfo or UTC)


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
    port: Annotated[
        int | None, Option(min=0, max=65535, help="The page's port. By default 8470, or any if that is taken.")
    ] = None,
    host: Annotated[str, Option("--listen", metavar="ADDRESS", help="Any but loopback needs --token.")] = "127.0.0.1",
    token: Annotated[str | None, Option(help="A secret that visitors of the page must show.")] = None,
    flows_topic: FlowsTopic = "",
) -> None:
    """Serve the live page, and measure workers against the labels topic. Run them with --twin to compare."""
    from driftgate.monitor import Monitor
    from driftgate.views.live import live_view, side_by_side
    from driftgate.views.tables import recovery_view, results_view
    from driftgate.web.server import check_address, serve_page

    check_address(host, token)
    check_folder_of(save, scores)
    stopping = stop_on_signal()
    watcher = Monitor(kafka.cluster, kafka.prefix, name or [""], keep_windows=bool(scores))
    printed_at = heard_at = time.monotonic()
    with closing(watcher), serve_page(watcher, kafka.names(watcher.workers[0], flows_topic), host, port, token) as page:
        say(f"The live page is at {page}" + ("?token=TOKEN" if token else ""), "bold")
        while not stopping.is_set():
            if watcher.poll(0.2):
                heard_at = time.monotonic()
            elif until_idle is not None and watcher.last_score_at and time.monotonic() > heard_at + until_idle:
                break
            if not json and heard_at > printed_at and time.monotonic() > printed_at + _PRINT_EVERY_S:
                out.print(live_view(watcher))
                printed_at = time.monotonic()
    recovery = watcher.recovery()
    if json:
        others = {worker: watcher.results(worker).get("adapted") for worker in watcher.workers[1:]}
        extras = {"compared": others, "recovery": recovery}
        print_json(watcher.results() | {key: value for key, value in extras.items() if value})
    elif lines := side_by_side(watcher):
        out.print(results_view("Final figures", lines))
        for sensor, figures in recovery.items():
            out.print(recovery_view(sensor, figures))
    if scores and watcher.join.log:
        watcher.join.log.write(scores)
    if save:
        from driftgate.views.report import timeline_frame

        timeline_frame(watcher.join.workers).to_parquet(save)
