"""Which rows of the history a run of alerts rests on: those that its selector picks, from its first to its last."""

import math
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from detector.alerts.record import Details
from detector.analysers.finding import FlowId
from detector.flows.addresses import canonical
from detector.flows.selector import Selector
from detector.incidents.runs import microseconds
from driftgate.history.catalog import Segment
from driftgate.history.query import Found
from driftgate.history.tables import is_among, times_us_of

SCOPE_COLUMNS = ("dst_ip", "time")
END_COLUMNS = ("source", "row", "position")


@dataclass(frozen=True)
class Picked:
    found: Found
    rows_by_run: dict[str, np.ndarray]

    def each_once(self) -> Found:
        """The flows that any run holds."""
        return self.found[np.unique(np.concatenate([np.zeros(0, int), *self.rows_by_run.values()]))]


class RunRows:
    def __init__(self, run: Details) -> None:
        self.id = run.run_id
        self.selector = run.selector or Selector()
        self.start_us = microseconds(run.flows.start)
        self.end_us = microseconds(run.flows.end)
        self._run = run
        self._firsts: list[int] = []
        """The positions of its first flow. A log that was replayed twice has each flow twice."""
        self._lasts: list[int] = []

    def may_be_in(self, segment: Segment) -> bool:
        return segment.sensor == self._run.sensor and segment.overlaps(self.start_us, self.end_us)

    def note_ends(self, table: pa.Table) -> None:
        self._firsts += _positions_of(self._run.flows.first, table)
        self._lasts += _positions_of(self._run.flows.last, table)

    def rows_in(self, found: Found, positions: np.ndarray) -> np.ndarray:
        """Where an end has expired or has yet to come, its times alone bound it."""
        first = min(self._firsts, default=0)
        last = min((each for each in self._lasts if each >= first), default=math.inf)
        times_us = found.flows.headers["time_us"]
        is_between = (
            (positions >= first) & (positions <= last) & (times_us >= self.start_us) & (times_us <= self.end_us)
        )
        rows = np.flatnonzero(is_between & self.selector.has_hosts_and_port(found.flows.headers))
        return rows[self.selector.holds(found.flows[rows], found.names[rows])]


class Scope:
    """A quick test that passes all the flows of some runs, and few others."""

    def __init__(self, runs: list[RunRows]) -> None:
        self._ends = {
            (_host(run.selector.src_ip), _host(destination))
            for run in runs
            for destination in run.selector.dst_ips or [run.selector.dst_ip or ""]
        }
        self._start_us = min(run.start_us for run in runs)
        self._end_us = max(run.end_us for run in runs)
        sources = {source for source, _ in self._ends}
        self.sources = None if "" in sources else list(sources)

    def holds(self, table: pa.Table) -> np.ndarray:
        times_us = times_us_of(table)
        is_in_time = (times_us >= self._start_us) & (times_us <= self._end_us)
        if ("", "") in self._ends:
            return is_in_time
        destinations = [destination for _, destination in self._ends if destination]
        to_anyone = [source for source, destination in self._ends if not destination]
        return is_in_time & (is_among(table["dst_ip"], destinations) | is_among(table["src_ip"], to_anyone))


def _host(written: str | None) -> str:
    return canonical(written) if written else ""


def _positions_of(flow: FlowId, table: pa.Table) -> list[int]:
    rows = np.flatnonzero(table["row"].to_numpy() == flow.row % (1 << 63)).tolist()
    return [table["position"][row].as_py() for row in rows if table["source"][row].as_py() == flow.source]
