"""The command that shows flows."""

import sys
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from detector.errors import InputError
from driftgate.cli.options import Connection, Device, FlowsTopic, Json, Since, Until, WorkerName
from driftgate.views.terminal import print_json, say

if TYPE_CHECKING:
    from detector.flows.batch import FlowBatch
    from detector.settings import Settings
    from driftgate.triage.incident_flows import Topics
    from producers.playlist import Playlist, Selection

_CLOCK_SLACK_MS = 86_400_000  # a sensor's clock may be set to another zone


def flows(
    selection: "Selection",
    settings: "Settings",
    kafka: Connection,
    words: Annotated[
        list[str] | None,
        Argument(metavar="[ID] [PATH]...", help="An incident's or alert's id, unless --host is given. Then any files."),
    ] = None,
    host: Annotated[str | None, Option(metavar="CIDR", help="The flows from or to this address or network.")] = None,
    since: Since = None,
    until: Until = None,
    json: Json = False,
    csv: Annotated[bool, Option("--csv", help="Print CSV.")] = False,
    name: WorkerName = "",
    flows_topic: FlowsTopic = "",
    models: Annotated[Path | None, Option(metavar="DIR", help="With files, the one that `hunt` was given.")] = None,
    device: Device = "auto",
) -> None:
    """Show the flows behind an incident or alert, or a host's, from the flows topic or from files.

    With files, an ID is one that `hunt` gave, so pass the same options; and a span counts back from their last flow.
    """
    import numpy as np

    from detector.flows.batch import FlowBatch
    from driftgate.triage.incident_flows import Topics
    from driftgate.triage.searching import Hosts, moment_us
    from producers.playlist import Playlist
    from producers.topic_flows import conversations_since

    paths = list(words or ())
    if not (host or paths):
        raise InputError("give the id of an incident or an alert, or --host")
    typed = None if host and (not paths or paths[0] == "-" or Path(paths[0]).exists()) else paths.pop(0)
    if selection.part and not paths:
        raise InputError("--part chooses among the flows of files; on the flows topic, use --since and --until")
    hosts = Hosts(host) if host else None
    playlist = Playlist(paths, selection) if paths else None
    now_us = (
        max(int(each.headers["time_us"].max()) for each in _batches(playlist))
        if playlist and (since or until)
        else None
    )
    earliest_us = moment_us(since, now_us) if since else 0
    latest_us = moment_us(until, now_us) if until else np.inf

    def is_wanted(batch: FlowBatch) -> np.ndarray:
        headers = batch.headers
        is_in_time = (headers["time_us"] >= earliest_us) & (headers["time_us"] < latest_us)
        return is_in_time & (hosts.hold(headers["src_ip"]) | hosts.hold(headers["dst_ip"])) if hosts else is_in_time

    topics = Topics(kafka.cluster, kafka.names(name, flows_topic), selection.read)
    if playlist:
        batches = _behind_hunted(typed, playlist, settings, models, device) if typed else _batches(playlist)
    elif typed:
        batches = _behind_alerts(typed, topics)
    else:
        written_ms = max(earliest_us // 1000 - _CLOCK_SLACK_MS, 0)
        batches = (each for _, each in conversations_since(topics.cluster, topics.names, written_ms, topics.options))
    count = _print((batch[is_wanted(batch)] for batch in batches), json, csv)
    say(
        f"{count:,} flows"
        + ("; --since and --until go by the flows' own times" if not count and (since or until) else "")
    )


def _batches(playlist: "Playlist") -> Iterator["FlowBatch"]:
    from detector.flows.labels import LabelledFlows

    return (item.flows for item in playlist if isinstance(item, LabelledFlows) and len(item))


def _behind_hunted(
    typed: str, playlist: "Playlist", settings: "Settings", models: Path | None, device: str
) -> Iterator["FlowBatch"]:
    from detector.incidents.finder import FlowFinder
    from driftgate.offline import alerts_of, for_hunting, load_detector, records_of, register_of
    from driftgate.triage.finding_runs import runs_named

    detector = load_detector(models, for_hunting(settings), device)
    register = register_of(alerts_of(detector, records_of(playlist, detector)))
    finder = FlowFinder(run.details for run in runs_named(typed, register, "that `hunt` finds with these options"))
    return map(finder.pick, _batches(playlist))


def _behind_alerts(typed: str, topics: "Topics") -> Iterator["FlowBatch"]:
    from driftgate.triage.finding_runs import register_on_topic, runs_named

    runs = runs_named(typed, register_on_topic(topics), f"on {topics.names.own('alerts')}")
    return (batch for _, batch in topics.flows_of(runs))


def _print(batches: Iterable["FlowBatch"], as_json: bool, as_csv: bool) -> int:
    from driftgate.triage.flow_table import FLOW_COLUMNS, csv_lines, flow_rows
    from driftgate.views.incidents import FLOW_HEADER, flow_line

    rows = (row for batch in batches for row in flow_rows(batch))
    count = 0
    if as_csv:
        for count, line in enumerate(csv_lines(FLOW_COLUMNS, rows)):  # noqa: B007
            sys.stdout.write(line)
        return count
    for count, row in enumerate(rows, 1):
        if as_json:
            print_json(row)
        else:
            print(*([FLOW_HEADER] if count == 1 else []), flow_line(row), sep="\n")
    return count
