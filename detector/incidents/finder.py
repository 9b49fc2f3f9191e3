"""Finds the flows that runs of alerts rest on, in the input that raised them."""

from collections import defaultdict
from collections.abc import Iterable

import numpy as np

from detector.alerts.record import Details
from detector.analysers.finding import FlowId
from detector.flows.batch import SOURCE_BYTES, FlowBatch, flow_ids
from detector.incidents.runs import microseconds


class FlowFinder:
    """Give it the flows in stream order. A run holds those that its selector picks, from its first to its last."""

    def __init__(self, runs: Iterable[Details], by_time: bool = False) -> None:
        """`by_time` is for input that has lost its beginning: a run then holds the flows since its start."""
        self._by_time = by_time
        self._waiting: dict[str, dict[int, list[Details]]] = defaultdict(lambda: defaultdict(list))
        """By sensor, and the id of the first flow."""
        self._running: dict[str, list[Details]] = defaultdict(list)
        for run in (each for each in runs if each.selector is not None):
            if by_time:
                self._running[run.sensor].append(run)
            else:
                self._waiting[run.sensor][id_of(run.flows.first)].append(run)

    @property
    def unseen(self) -> list[Details]:
        """The runs whose first flow has not come."""
        return [run for own in self._waiting.values() for runs in own.values() for run in runs]

    @property
    def is_done(self) -> bool:
        return not (any(self._waiting.values()) or any(self._running.values()))

    def rows_by_run(self, flows: FlowBatch, names: np.ndarray | None = None) -> dict[str, np.ndarray]:
        waiting = self._waiting[flows.sensor]
        active = [(run, 0) for run in self._running.pop(flows.sensor, [])]
        if not (waiting or active):
            return {}
        ids = flow_ids(flows.headers["source"], flows.headers["row"])
        for row in np.flatnonzero(np.isin(ids, np.array(list(waiting), np.uint64))).tolist():
            active += [(run, row) for run in waiting.pop(int(ids[row]), [])]
        found = {}
        for run, start in active:
            assert run.selector is not None
            lasts = start + np.flatnonzero(ids[start:] == id_of(run.flows.last))
            stop = int(lasts[0]) + 1 if len(lasts) else len(flows)
            if not len(lasts):
                self._running[flows.sensor].append(run)
            is_held = run.selector.holds(flows[start:stop], None if names is None else names[start:stop])
            if self._by_time:
                times_us = flows.headers["time_us"][start:stop]
                is_held &= (times_us >= microseconds(run.flows.start)) & (times_us <= microseconds(run.flows.end))
            found[run.run_id] = start + np.flatnonzero(is_held)
        return found

    def pick(self, flows: FlowBatch) -> FlowBatch:
        """Those that any run holds, each once."""
        return flows[np.unique(np.concatenate([np.zeros(0, int), *self.rows_by_run(flows).values()]))]


def id_of(flow: FlowId) -> int:
    return int(flow_ids(np.array([flow.source.encode()], f"S{SOURCE_BYTES}"), np.array([flow.row % (1 << 63)]))[0])
