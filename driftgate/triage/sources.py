"""Where flows are looked up: in the history, or for want of one by reading a topic or files from end to end."""

import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Protocol

import pyarrow as pa

from detector.errors import InputError
from detector.flows.batch import FlowBatch
from detector.flows.labels import LabelledFlows
from detector.flows.selector import Selector
from detector.incidents.finder import FlowFinder
from detector.incidents.runs import Run
from detector.names.batch import NameBatch, SensorRecord
from driftgate.history.catalog import Kind
from driftgate.history.contacts import contacts_in, joined
from driftgate.history.intake import Intake
from driftgate.history.query import Found, Query, Wanted, involves
from driftgate.history.reading import History
from driftgate.history.run_rows import Picked
from driftgate.history.tables import flow_table, name_table
from driftgate.triage.incident_flows import CLOCK_SLACK_MS, Topics
from producers.playlist import Playlist
from producers.topic_flows import records_since

_ZONE_SLACK_MS = 86_400_000  # a sensor's clock may be set to another zone
_CATCHING_UP_S = 3.0  # a recorder that runs commits every second
_BEHIND_AFTER_S = 60


class Source(Protocol):
    @property
    def name(self) -> str:
        """As in "they are no longer in ..."."""

    def search(self, query: Query) -> Iterator[Found]: ...

    def contacts(self, wanted: Wanted) -> pa.Table:
        """Those of flows."""

    def lookups(self, wanted: Wanted) -> pa.Table:
        """The contacts of name records: lookups, handshakes and requests."""

    def of_runs(self, runs: Sequence[Run], kind: Kind = "flows") -> Iterator[Picked]:
        """Some findings rest on name records. Those are given as flows of which nothing was measured."""

    def caution(self) -> str | None:
        """Why an answer may lack the latest flows."""

    def has_names(self) -> bool:
        """Whether it holds any name record at all."""


def caution_on_names(source: Source) -> str | None:
    """For a search that has names in it. Most flow logs have none, and finding nothing there clears nobody."""
    if source.has_names():
        return None
    return f"No domain can be found in {source.name}: that takes the sensor's DNS, TLS or HTTP logs, and none was read."


def flows_of(source: Source, runs: Sequence[Run], kind: Kind = "flows") -> Iterator[Found]:
    return (found for picked in picked_by(source, runs, kind) if len(found := picked.each_once()))


def picked_by(source: Source, runs: Sequence[Run], kind: Kind) -> Iterator[Picked]:
    return source.of_runs([run for run in runs if kind == "names" or not _is_about_lookups_alone(run)], kind)


def _is_about_lookups_alone(run: Run) -> bool:
    """It is about names, and points to no peer. Its selector would take in all else that the host did meanwhile."""
    details = run.details
    return run.is_named and bool(details.names) and details.selector == Selector(src_ip=details.key)


class Scan:
    """Reads everything for each question."""

    def __init__(self, name: str, read: Callable[[int], Iterable[tuple[int, Iterable[SensorRecord]]]]) -> None:
        """`read` gives the records that were written since a time, in stretches of one partition."""
        self.name = name
        self._read = read

    @classmethod
    def of_files(cls, playlist: Playlist) -> "Scan":
        def read(_: int) -> Iterator[tuple[int, list[SensorRecord]]]:
            return ((0, [each.flows if isinstance(each, LabelledFlows) else each]) for each in playlist.stream())

        return cls("the files", read)

    @classmethod
    def of_topic(cls, topics: Topics) -> "Scan":
        return cls("the flows topic", lambda ms: records_since(topics.cluster, topics.names, ms, topics.options))

    def search(self, query: Query) -> Iterator[Found]:
        written_ms = max(query.since_us // 1000 - _ZONE_SLACK_MS, query.written_since_ms, 0)
        return (found for each in self._flows(written_ms) if len(found := query.pick(each)))

    def contacts(self, wanted: Wanted) -> pa.Table:
        return joined(contacts_in(flow_table(found)) for found in self.search(Query((wanted,))))

    def lookups(self, wanted: Wanted) -> pa.Table:
        batches = (each for _, records in self._read(0) for each in records if isinstance(each, NameBatch))
        chosen = (each[involves(wanted, each.headers, each.names)] for each in batches)
        return joined(contacts_in(name_table(each)) for each in chosen if len(each))

    def of_runs(self, runs: Sequence[Run], kind: Kind = "flows") -> Iterator[Picked]:
        """A flow that several runs hold may come more than once."""
        wanted = [run.details for run in runs]
        # A live flow is written about when it ends. Only where that guess fails is everything read.
        guess_ms = min((run.written_ms[0] - (run.found_us - run.start_us) // 1000 for run in runs), default=0)
        for since_ms, by_time in ((max(guess_ms - CLOCK_SLACK_MS, 1), False), (0, False), (0, True)):
            finder = FlowFinder(wanted, by_time)
            if finder.is_done:
                return
            for found in self._flows(since_ms) if kind == "flows" else self._name_records(since_ms):
                yield Picked(found, finder.rows_by_run(found.flows, found.names))
                if finder.is_done:
                    break
            wanted = finder.unseen

    def caution(self) -> str | None:
        return None

    def has_names(self) -> bool:
        return any(isinstance(each, NameBatch) and len(each) for _, records in self._read(0) for each in records)

    def _flows(self, since_ms: int) -> Iterator[Found]:
        return (each for each in self._records(since_ms) if isinstance(each, Found))

    def _name_records(self, since_ms: int) -> Iterator[Found]:
        for records in (each for each in self._records(since_ms) if isinstance(each, NameBatch)):
            unmeasured = FlowBatch.blank(records.sensor, len(records))
            yield Found(replace(unmeasured, headers=records.headers), records.names)

    def _records(self, since_ms: int) -> Iterator[Found | NameBatch]:
        intake = Intake()
        for partition, records in self._read(since_ms):
            yield from intake.take(records, partition)
        yield from intake.finish()


class Recorded:
    """The history. Only for an incident that it has not reached, as when its writer is down, is the `topic` read."""

    def __init__(self, history: History, topic: Scan | None = None, name: str = "the history") -> None:
        self.name = name
        self._history = history
        self._topic = topic

    def search(self, query: Query) -> Iterator[Found]:
        return self._history.search(query)

    def contacts(self, wanted: Wanted) -> pa.Table:
        return self._history.contacts(wanted, "flows")

    def lookups(self, wanted: Wanted) -> pa.Table:
        return self._history.contacts(wanted, "names")

    def of_runs(self, runs: Sequence[Run], kind: Kind = "flows") -> Iterator[Picked]:
        if self._topic:
            reached_ms = self._wait_for(max((run.written_ms[1] for run in runs), default=0))
            yield from self._topic.of_runs([run for run in runs if run.written_ms[1] > reached_ms], kind)
            runs = [run for run in runs if run.written_ms[1] <= reached_ms]
        yield from self._history.of_runs([run.details for run in runs], kind)

    def caution(self) -> str | None:
        reached_ms = self._history.complete_until_ms
        if not self._topic or reached_ms > 1000 * (time.time() - _BEHIND_AFTER_S):
            return None
        reached = time.strftime("%Y-%m-%d %H:%M:%S", time.gmtime(reached_ms / 1000))
        state = f"lacks what came after {reached} UTC" if reached_ms else "has not caught up with the flows topic yet"
        return f"The history {state}. Is `driftgate history` running?"

    def has_names(self) -> bool:
        return any(segment.kind == "names" for segment in self._history.catalog.segments)

    def first_us(self) -> int | None:
        """When its earliest flow began."""
        return min((each.first_us for each in self._history.catalog.segments if each.kind == "flows"), default=None)

    def _wait_for(self, written_ms: int) -> int:
        deadline = time.monotonic() + (0 if self.caution() else _CATCHING_UP_S)
        while (reached_ms := self._history.complete_until_ms) < written_ms and time.monotonic() < deadline:
            time.sleep(0.05)
        return reached_ms


def source_of(topics: Topics) -> Source:
    if not topics.history:
        return Scan.of_topic(topics)
    history = History(topics.history)
    recorded = history.catalog.place.topic
    if recorded not in ("", topics.names.shared("flows")):
        raise InputError(f"{topics.history}: is the history of {recorded}; give the same --prefix or --flows-topic")
    return Recorded(history, Scan.of_topic(topics))
