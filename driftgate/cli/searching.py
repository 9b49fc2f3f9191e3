"""The commands that show flows, and what a host has done."""

import logging
import re
import sys
from collections.abc import Iterable
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from detector.errors import BrokerError, InputError
from driftgate.cli.options import (
    Connection,
    Device,
    FlowsTopic,
    HistoryFolder,
    Json,
    Since,
    Until,
    WorkerName,
    existing_folder,
)
from driftgate.views.terminal import out, print_json, say

if TYPE_CHECKING:
    from detector.incidents.register import Register
    from detector.settings import Settings
    from driftgate.history.query import Found, Query
    from driftgate.triage.incident_flows import Topics
    from driftgate.triage.searching import Hosts
    from driftgate.triage.sources import Source
    from producers.playlist import Playlist, Selection

log = logging.getLogger(__name__)

_HuntedModels = Annotated[Path | None, Option(metavar="DIR", help="With files, the one that `hunt` was given.")]
_CONFIG = Path("driftgate.toml")
_SHOWN_ROWS = 15


@dataclass(frozen=True)
class _Hunt:
    """Files, and how `hunt` read them."""

    playlist: "Playlist"
    settings: "Settings"
    models: Path | None
    device: str

    def done(self, stack: ExitStack) -> tuple["Register", "Source"]:
        """The files are read once, since they may be a pipe. Their history lasts as long as the `stack`."""
        from driftgate.history.reading import History
        from driftgate.history.spooling import spooled
        from driftgate.offline import alerts_of, for_hunting, load_detector, records_of, register_of
        from driftgate.triage.sources import Recorded

        detector = load_detector(self.models, for_hunting(self.settings), self.device)
        folder = Path(stack.enter_context(TemporaryDirectory(prefix="driftgate-")))
        register = register_of(alerts_of(detector, spooled(records_of(self.playlist, detector), folder)))
        return register, Recorded(History(folder), name="the files")


def flows(
    selection: "Selection",
    settings: "Settings",
    kafka: Connection,
    words: Annotated[
        list[str] | None,
        Argument(metavar="[ID] [PATH]...", help="An incident's or alert's id, unless hosts are given. Then any files."),
    ] = None,
    host: Annotated[
        list[str] | None,
        Option(metavar="HOST", help="The flows of this address, network or domain. Repeat for those of any of them."),
    ] = None,
    since: Since = None,
    until: Until = None,
    json: Json = False,
    csv: Annotated[bool, Option("--csv", help="Print CSV.")] = False,
    name: WorkerName = "",
    flows_topic: FlowsTopic = "",
    history: HistoryFolder = None,
    models: _HuntedModels = None,
    device: Device = "auto",
) -> None:
    """Show the flows behind an incident or alert, or those of some hosts: from files, the history or the flows topic.

    With files, an ID is one that `hunt` gave, so pass the same options; and a span counts back from their last flow.
    """
    from detector.analysers.behaviour.wording import counted
    from detector.indicators.lists import Indicators
    from driftgate.history.query import Query, Wanted
    from driftgate.triage.finding_runs import register_on_topic, runs_named
    from driftgate.triage.samples import why_missing
    from driftgate.triage.searching import Hosts, Listed, period_us
    from driftgate.triage.sources import Scan, caution_on_names, flows_of, source_of
    from producers.playlist import Playlist

    paths = list(words or ())
    is_search = bool(host or settings.indicators)
    if not (is_search or paths):
        raise InputError("give the id of an incident or an alert, or --host, or --indicators")
    typed = None if is_search and (not paths or paths[0] == "-" or Path(paths[0]).exists()) else paths.pop(0)
    if typed and not re.fullmatch(r"\s*[\w-]+\s*", typed):
        raise InputError(f"{typed}: is neither an id nor a file; for a host's flows, use --host")
    wanted: tuple[Wanted, ...] = (Hosts(*host),) if host else ()
    if settings.indicators and not typed:  # with an id, they only say how `hunt` ran
        wanted += (Listed(Indicators.read(settings.indicators)),)
    if selection.part and not paths:
        raise InputError("--part chooses among the flows of files; on the flows topic, use --since and --until")
    playlist = Playlist(paths, selection, names=True) if paths else None
    query = Query(wanted, *period_us(since, until, _last_us(playlist) if playlist and (since or until) else None))
    with ExitStack() as stack:
        source: Source
        if playlist and typed:
            register, source = _Hunt(playlist, settings, models, device).done(stack)
            runs = runs_named(typed, register, "that `hunt` finds with these options")
        elif playlist:
            source = Scan.of_files(playlist)
        else:
            topics = _topics(kafka, name, flows_topic, selection, history)
            source = source_of(topics)
            runs = runs_named(typed, register_on_topic(topics), f"on {topics.names.own('alerts')}") if typed else []
        count = _print(map(query.pick, flows_of(source, runs)) if typed else source.search(query), json, csv)
        hint = "; --since and --until go by the flows' own times" if since or until else ""
        say(counted(count, "flow") if count else f"0 flows{_reach_of(source)}{hint}")
        if typed and not (count or wanted or since or until):
            log.warning("%s", why_missing(source, runs))
        if not typed and (settings.indicators or (host and Hosts(*host).domains)):
            _tell_askers(source, query)
            if (settings.indicators or not count) and (caution := caution_on_names(source)):
                log.warning("%s", caution)
        if not typed and (caution := source.caution()):
            log.warning("%s", caution)


def host(
    address: Annotated[str, Argument(help="An address, a network or a domain.")],
    selection: "Selection",
    settings: "Settings",
    kafka: Connection,
    paths: Annotated[list[str] | None, Argument(metavar="[PATH]...", help="Files, in place of the history.")] = None,
    json: Json = False,
    show_all: Annotated[bool, Option("--all", help="List every peer, service and name, as --json does.")] = False,
    name: WorkerName = "",
    flows_topic: FlowsTopic = "",
    history: HistoryFolder = None,
    models: _HuntedModels = None,
    device: Device = "auto",
) -> None:
    """Show what a host did and who talks to it: its names, peers, services, volume over time and incidents."""
    from driftgate.triage.host_view import Shown, host_view
    from driftgate.triage.involvement import peers_in_findings
    from driftgate.triage.searching import Hosts
    from driftgate.triage.sources import source_of
    from driftgate.views.hosts import host_lines
    from producers.playlist import Playlist

    hosts = Hosts(address)
    with ExitStack() as stack:
        register: Register | None
        if paths:
            register, source = _Hunt(Playlist(paths, selection, names=True), settings, models, device).done(stack)
        else:
            topics = _topics(kafka, name, flows_topic, selection, history)
            source = source_of(topics)
            register = _register_if_reachable(topics)
        suspects = peers_in_findings(hosts, register.grouping.groups if register else ())
        view = host_view(source, hosts, Shown("flows", None if json or show_all else _SHOWN_ROWS, suspects))
        view["incidents"] = _incidents_of(hosts, register, source) if register else None
    if json:
        print_json(view)
    else:
        out.print(host_lines(view))
    if view["caution"]:
        log.warning("%s", view["caution"])


def _topics(kafka: Connection, name: str, flows_topic: str, selection: "Selection", history: Path | None) -> "Topics":
    """Beside the file of `up`, and with no broker named, they are that service's."""
    from driftgate.service.checks import connection_of
    from driftgate.service.config import read_config
    from driftgate.triage.incident_flows import Topics

    if _CONFIG.exists() and not (kafka.is_given or history):
        config = read_config(_CONFIG)
        if config.history_folder.is_dir():
            history = config.history_folder
            local = f"127.0.0.1:{config.kafka.port}" if config.kafka.is_local else None
            kafka = connection_of(config, local or config.kafka.bootstrap_servers)
            flows_topic = flows_topic or config.kafka.flows_topic or ""
    return Topics(kafka.cluster, kafka.names(name, flows_topic), selection.read, existing_folder("--history", history))


def _register_if_reachable(topics: "Topics") -> "Register | None":
    """The history can be read with Kafka down."""
    from driftgate.triage.finding_runs import register_on_topic

    try:
        return register_on_topic(topics)
    except BrokerError as error:
        if not topics.history:
            raise
        log.warning("the incidents are not known: %s", error)
        return None


def _incidents_of(hosts: "Hosts", register: "Register", source: "Source") -> list[dict[str, Any]]:
    import time

    import msgspec

    from detector.incidents.queue import seriousness
    from driftgate.triage.involvement import Involvement

    parts = Involvement(source).of(hosts, register.grouping.groups)
    incidents = sorted(register.incidents(1000 * time.time()), key=seriousness)
    own = [each for each in incidents if each.incident_id in parts]
    return [msgspec.structs.asdict(each) | {"part": parts[each.incident_id]} for each in own]


def _reach_of(source: "Source") -> str:
    """A history that began yesterday says nothing of last month."""
    from detector.flows.batch import iso_time
    from driftgate.triage.sources import Recorded
    from driftgate.views.incidents import moment

    first_us = source.first_us() if isinstance(source, Recorded) else None
    return "" if first_us is None else f" in {source.name}, whose first is of {moment(iso_time(first_us))} UTC"


def _tell_askers(source: "Source", query: "Query") -> None:
    """A name may have been looked up and never connected to, and "0 flows" would then pass for an all-clear."""
    askers = query.askers(source.lookups(query.hosts[0])).most_common()
    for (address, name), count in askers[:_SHOWN_ROWS]:
        say(f"{address} asked for {name} {count:,} times" if count > 1 else f"{address} asked for {name} once")
    if len(askers) > _SHOWN_ROWS:
        say(f"and {len(askers) - _SHOWN_ROWS:,} more such pairs; `driftgate host NAME` lists those of a name")


def _last_us(playlist: "Playlist") -> int:
    from detector.flows.labels import LabelledFlows

    batches = (each.flows for each in playlist if isinstance(each, LabelledFlows))
    return max((int(each.headers["time_us"].max(initial=0)) for each in batches), default=0)


def _print(batches: Iterable["Found"], as_json: bool, as_csv: bool) -> int:
    from driftgate.triage.flow_table import FLOW_COLUMNS, csv_lines, flow_rows
    from driftgate.views.incidents import FLOW_HEADER, flow_line

    rows = (row for found in batches for row in flow_rows(found.flows, found.names))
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
