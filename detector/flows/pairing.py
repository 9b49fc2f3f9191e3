"""Holds one-way records until their replies have had time to come.

Time is cut into periods. A conversation gathers the records between two sockets from the period of its first record
and from the next. Periods depend on the stream alone, so batching changes nothing.
"""

from dataclasses import dataclass, field

import numpy as np

from detector.flows.addresses import ADDRESS, distinct
from detector.flows.batch import FlowBatch
from detector.flows.conversations import conversations_of
from detector.flows.event_time import EventClock, TimedFlows
from detector.tuning import TUNING

_GATHERED_PERIODS = 2
_SOCKETS = np.dtype([("hosts", ADDRESS, 2), ("ports", "<i4", 2), ("protocol", "<i4")])


@dataclass
class Pairing:
    clock: EventClock
    records: int = 0
    """Those timed so far. A sensor that never sends a one-way record costs nothing."""
    waiting: list[FlowBatch] = field(default_factory=list)
    periods: list[np.ndarray] = field(default_factory=list)
    """Of the waiting records."""

    @classmethod
    def of(cls, sensor: str) -> "Pairing":
        return cls(EventClock(FlowBatch.blank(sensor), goes_by_ends=True))

    @property
    def is_in_use(self) -> bool:
        return bool(self.records or len(self.clock.held))

    @property
    def records_waiting(self) -> int:
        return sum(map(len, self.waiting)) + len(self.clock.held)

    def read(self, records: FlowBatch) -> FlowBatch:
        """The conversations that are complete, in the order of their first records."""
        if self.is_in_use:
            return self._release(self.clock.read(records))
        is_one_way = records.headers["is_one_way"]
        if not is_one_way.any():
            return records
        first = int(is_one_way.argmax())
        return FlowBatch.join([records[:first], self._release(self.clock.read(records[first:]))])

    def tick(self, time_us: int) -> FlowBatch:
        return self._release(self.clock.tick(time_us))

    def finish(self) -> FlowBatch:
        return self._release(self.clock.finish(), is_last=True)

    def _release(self, timed: TimedFlows, is_last: bool = False) -> FlowBatch:
        if len(timed):
            self.waiting.append(timed.flows)
            self.periods.append(_periods(timed.clocks_us, self.records + np.arange(len(timed))))
            self.records += len(timed)
        present = _periods(np.array(timed.clock_us), np.array(self.records))
        last_complete = np.inf if is_last else present - _GATHERED_PERIODS
        if not self.waiting or self.periods[0][0] > last_complete:
            return timed.flows[:0]
        records = FlowBatch.join(self.waiting)
        periods = np.concatenate(self.periods)
        firsts = _first_records(records.headers, periods)
        is_complete = periods[firsts] <= last_complete
        self.waiting = [] if is_complete.all() else [records[~is_complete]]
        self.periods = [] if is_complete.all() else [periods[~is_complete]]
        return _paired(records[is_complete], firsts[is_complete])


def _periods(clocks_us: np.ndarray, positions: np.ndarray) -> np.ndarray:
    return clocks_us // TUNING.pairing_period_us + positions // TUNING.pairing_period_records


def _first_records(headers: np.ndarray, periods: np.ndarray) -> np.ndarray:
    """For each record, the place of the one that opens its conversation."""
    _, sockets = distinct(_sockets(headers))
    order = np.argsort(sockets, kind="stable")
    ranks = sockets[order].astype(np.int64) << 32 | (periods[order] - periods[0])
    following = np.searchsorted(ranks, ranks + _GATHERED_PERIODS)
    opens = np.zeros(len(order) + 1, bool)
    opens[-1] = True
    found = np.flatnonzero(np.diff(sockets[order], prepend=-1))
    while len(found):  # each round finds the next conversation between every pair of sockets
        opens[found] = True
        found = following[found][~opens[following[found]]]
    firsts = np.empty(len(order), np.intp)
    firsts[order] = order[np.maximum.accumulate(np.arange(len(order)) * opens[:-1])]
    return firsts


def _sockets(headers: np.ndarray) -> np.ndarray:
    """The same for both directions."""
    sockets = np.zeros(len(headers), _SOCKETS)
    sockets["hosts"] = np.stack([headers["src_ip"], headers["dst_ip"]], axis=1)
    sockets["ports"] = np.stack([headers["src_port"], headers["dst_port"]], axis=1)
    sockets["protocol"] = headers["protocol"]
    is_one_host = headers["src_ip"] == headers["dst_ip"]
    is_swapped = np.where(is_one_host, headers["src_port"] > headers["dst_port"], headers["src_ip"] > headers["dst_ip"])
    for name in ("hosts", "ports"):
        sockets[name][is_swapped] = sockets[name][is_swapped, ::-1]
    return sockets


def _paired(records: FlowBatch, firsts: np.ndarray) -> FlowBatch:
    """Suricata can log a conversation both whole and one way at a time. The whole record then stands alone."""
    is_whole = records.headers["is_one_way"] == 0
    is_part = ~np.isin(firsts, firsts[is_whole])
    opening, numbers = np.unique(firsts[is_part], return_inverse=True)
    flows = FlowBatch.join([records[is_whole], conversations_of(records[is_part], numbers)])
    return flows[np.argsort(np.append(firsts[is_whole], opening), kind="stable")]
