"""Holds one-way records until their replies have had time to come.

Time is cut into periods. A conversation gathers the records between two sockets from the period of its first record
and from the next. Periods depend on the stream alone, so batching changes nothing.
"""

import numpy as np

from detector.connections.account import Account, tell_once
from detector.connections.merging import Observed, merged
from detector.connections.translation import Gateways, translate, translation_keys
from detector.flows.batch import FlowBatch
from detector.flows.digests import connection_digests
from detector.flows.event_time import EventClock, TimedFlows
from detector.state.columns import load_clock, load_flows, save_clock, save_flows
from detector.state.sections import Plain
from detector.tuning import TUNING

_GATHERED_PERIODS = 2
_END_OF_TIME = np.iinfo(np.int64).max
_HURRIED = (
    "one-way records come too fast to wait half a minute, so late replies look like connections of their own; "
    "spread the exporters over more sensors"
)


class Gathering:
    def __init__(self, sensor: str, account: Account) -> None:
        self._sensor = sensor
        self._account = account
        self._clock = EventClock(FlowBatch.blank(sensor), goes_by_ends=True)
        self._gateways = Gateways()
        self._timed = 0
        """Records so far. A sensor that never sends a one-way record costs nothing."""
        self._waiting: list[FlowBatch] = []
        self._periods: list[np.ndarray] = []
        """Of the waiting records."""
        self._released_period = -1

    @property
    def is_in_use(self) -> bool:
        return bool(self._timed or len(self._clock.held))

    @property
    def waiting(self) -> list[FlowBatch]:
        return [*self._waiting, self._clock.held]

    def read(self, records: FlowBatch) -> Observed:
        if self.is_in_use:
            return self._release(self._clock.read(records))
        is_one_way = records.headers["is_one_way"]
        if not is_one_way.any():
            return Observed.whole(records)
        first = int(is_one_way.argmax())
        return Observed.whole(records[:first]).followed_by(self._release(self._clock.read(records[first:])))

    def tick(self, time_us: int) -> Observed:
        return self._release(self._clock.tick(time_us))

    def finish(self) -> Observed:
        return self._release(self._clock.finish(), is_last=True)

    def save(self) -> Plain:
        return {
            "clock": save_clock(self._clock),
            "records": self._timed,
            "waiting": [save_flows(FlowBatch.join(self._waiting))] if self._waiting else [],
            "periods": [np.concatenate(self._periods)] if self._waiting else [],
            "gateways": self._gateways.forwarded,
        }

    def load(self, stored: Plain) -> None:
        load_clock(self._clock, stored["clock"])
        self._timed = stored["records"]
        self._waiting = [load_flows(each) for each in stored["waiting"]]
        self._periods = stored["periods"]
        if stored["gateways"] is not None:
            self._gateways.forwarded = stored["gateways"]

    def _release(self, timed: TimedFlows, is_last: bool = False) -> Observed:
        if len(timed):
            self._waiting.append(timed.flows)
            self._periods.append(_periods(timed.clocks_us, self._timed + np.arange(len(timed))))
            self._timed += len(timed)
        present = int(_periods(np.array(timed.clock_us), np.array(self._timed)))
        last_complete = _END_OF_TIME if is_last else present - _GATHERED_PERIODS
        if not self._waiting or self._periods[0][0] > last_complete or last_complete == self._released_period:
            return Observed.whole(timed.flows[:0])
        self._released_period = present - _GATHERED_PERIODS
        records = FlowBatch.join(self._waiting)
        periods = np.concatenate(self._periods)
        if np.unique(periods, return_counts=True)[1].max() >= TUNING.pairing_period_records:
            tell_once(self._sensor, _HURRIED)

        firsts = _first_records(connection_digests(records.headers), periods)
        clusters, due_periods = _clusters(records.headers, firsts, periods)
        is_due = due_periods <= last_complete
        is_leg = self._gateways.own_legs(records.headers, periods, periods[firsts], present)
        self._waiting = [] if is_due.all() else [records[~is_due]]
        self._periods = [] if is_due.all() else [periods[~is_due]]
        self._account.doubles += int((is_due & is_leg).sum())

        rows = np.flatnonzero(is_due & ~is_leg)
        rows = rows[np.lexsort((firsts[rows], due_periods[rows]))]  # as if each period were released by itself
        records = records[rows]
        conversations = np.cumsum(np.diff(firsts[rows], prepend=-1) != 0) - 1
        conversations = translate(records.headers, conversations, clusters[rows], self._account)
        return merged(records, conversations, self._account)


def _periods(clocks_us: np.ndarray, positions: np.ndarray) -> np.ndarray:
    return clocks_us // TUNING.pairing_period_us + positions // TUNING.pairing_period_records


def _first_records(keys: np.ndarray, periods: np.ndarray) -> np.ndarray:
    """For each record, the place of the one with its key that gathers it."""
    _, numbers = np.unique(keys, return_inverse=True)
    order = np.argsort(numbers, kind="stable")
    ranks = numbers[order].astype(np.int64) << 32 | (periods[order] - periods[0])
    following = np.searchsorted(ranks, ranks + _GATHERED_PERIODS)
    opens = np.zeros(len(order) + 1, bool)
    opens[-1] = True
    found = np.flatnonzero(np.diff(numbers[order], prepend=-1))
    while len(found):  # each round finds the next gathering of every key
        opens[found] = True
        found = following[found][~opens[following[found]]]
    firsts = np.empty(len(order), np.intp)
    firsts[order] = order[np.maximum.accumulate(np.arange(len(order)) * opens[:-1])]
    return firsts


def _clusters(headers: np.ndarray, firsts: np.ndarray, periods: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Conversations that may be one, but for NAT, leave together. Each record's cluster, and the last to open in it."""
    openers, conversations = np.unique(firsts, return_inverse=True)
    clusters = _first_records(translation_keys(headers)[openers], periods[openers])
    latest = np.zeros(len(openers), np.int64)
    np.maximum.at(latest, clusters, periods[openers])
    return clusters[conversations], latest[clusters[conversations]]
