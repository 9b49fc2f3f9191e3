"""A sensor's event time: how far its reporting has come. docs/architecture.md gives the rules and their reasons.

No single flow moves the clock far. A flow that would is held until the next few have voted, so that a real jump, such
as a night, takes effect at exactly its first flow, and a wrong date has no effect at all.
"""

from dataclasses import dataclass

import numpy as np

from detector.flows.batch import DAY_US, FlowBatch
from detector.tuning import TUNING

_NEXT_DATA_SET_PAUSE_US = 3 * DAY_US  # a step back of over a day is another data set: nothing open outlasts this
_SCANNED_AT_ONCE = 2048  # each odd flow starts the scan again, so it must not cover a whole large batch


@dataclass(frozen=True)
class TimedFlows:
    """Flows with the event time at which each came. There may be none, when only time has passed."""

    flows: FlowBatch
    clocks_us: np.ndarray
    """The clock at each flow. It never runs backwards, and only differences between readings have a meaning."""
    dates_us: np.ndarray
    """The same moments as the sensor dates them, since 1970. They go back when its own clock is set back."""
    clock_us: int
    """After the last flow, as is the next."""
    date_us: int

    def __len__(self) -> int:
        return len(self.flows)

    def __getitem__(self, rows: slice | np.ndarray) -> "TimedFlows":
        return TimedFlows(self.flows[rows], self.clocks_us[rows], self.dates_us[rows], self.clock_us, self.date_us)


@dataclass
class EventClock:
    held: FlowBatch
    """A flow that is being voted on, and those that came after it."""
    date_us: int | None = None
    """The present, as the sensor dates it. None before the first flow."""
    offset_us: int = 0
    """From a date to the clock. It grows when the sensor's own clock is set back."""
    last_start_us: int = 0
    last_flow_date_us: int = 0
    goes_by_ends: bool = False
    """Every flow counts as reported at its end."""

    @classmethod
    def of(cls, sensor: str) -> "EventClock":
        return cls(FlowBatch.blank(sensor))

    def read(self, flows: FlowBatch) -> TimedFlows:
        """The flows whose time is settled, in the order in which they came."""
        return self._settle(FlowBatch.join([self.held, flows]) if len(self.held) else flows)

    def tick(self, time_us: int) -> TimedFlows:
        """The producer's word that time has passed without a flow. It also settles any vote."""
        settled = self._settle(self.held, tick_us=time_us)
        if self.date_us is None:
            return settled
        self.date_us = max(self.date_us, min(time_us, self.last_flow_date_us + DAY_US))
        return self._timed(settled.flows, settled.clocks_us, settled.dates_us)

    def finish(self) -> TimedFlows:
        """The stream has ended, so the flows that there are settle any vote."""
        return self._settle(self.held, is_last=True)

    def _settle(self, flows: FlowBatch, tick_us: int | None = None, is_last: bool = False) -> TimedFlows:
        starts = flows.headers["time_us"]
        ends = flows.ends_us()
        # A flow that began before its predecessor was reported at its end. In a file sorted by start, none did.
        is_out_of_order = starts < np.append(self.last_start_us, starts[:-1])
        moments = np.where(is_out_of_order | self.goes_by_ends, ends, starts)
        ballot = _Ballot(moments, ends, tick_us, is_last)
        dates = np.empty(len(flows), np.int64)
        clocks = np.empty(len(flows), np.int64)
        done = 0
        while done < len(flows):
            plain = _NOTHING if self.date_us is None else ballot.plain_dates(done, self.date_us)
            found = plain if len(plain) else self._decide(ballot, done)
            if not len(found):
                break
            dates[done : done + len(found)] = found
            clocks[done : done + len(found)] = found + self.offset_us
            self.date_us = self.last_flow_date_us = int(found[-1])
            done += len(found)
        if done:
            self.last_start_us = int(starts[done - 1])
        self.held = flows[np.arange(done, len(flows))]  # a copy, which does not keep the batch alive
        return self._timed(flows[:done], clocks[:done], dates[:done])

    def _decide(self, ballot: "_Ballot", at: int) -> np.ndarray:
        """The date at a flow that disagrees with the clock, or nothing while the vote is open."""
        moment_us = int(ballot.moments[at])
        if self.date_us is None:
            return ballot.first_date()
        if moment_us > self.date_us:
            is_agreed = ballot.agrees_on_jump(at)
        else:
            is_agreed = ballot.agrees_on_setback(at, self.date_us)
        if is_agreed is None:
            return _NOTHING
        if is_agreed and moment_us < self.date_us:
            setback_us = self.date_us - moment_us
            self.offset_us += setback_us + (_NEXT_DATA_SET_PAUSE_US if setback_us > DAY_US else 0)
        return np.array([moment_us if is_agreed else self.date_us])

    def _timed(self, flows: FlowBatch, clocks_us: np.ndarray, dates_us: np.ndarray) -> TimedFlows:
        date_us = self.date_us or 0
        return TimedFlows(flows, clocks_us, dates_us, date_us + self.offset_us, date_us)


_NOTHING = np.zeros(0, np.int64)


@dataclass(frozen=True)
class _Ballot:
    """What some consecutive flows, and perhaps a tick after them, say about the time. None means: not yet known."""

    moments: np.ndarray
    """When each flow was reported, as far as can be told."""
    ends: np.ndarray
    tick_us: int | None
    is_last: bool

    def plain_dates(self, first: int, date_us: int) -> np.ndarray:
        """The dates at the flows from `first` on, up to one that calls for a vote."""
        scanned = slice(first, first + _SCANNED_AT_ONCE)
        moments = self.moments[scanned]
        dates = np.maximum.accumulate(np.append(date_us, moments))
        is_odd = moments > dates[:-1] + TUNING.clock_step_us
        is_late = self.ends[scanned] < dates[:-1] - TUNING.clock_lateness_us
        if is_late.any():
            is_odd |= _begins_a_row(is_late, self._is_in_order(scanned))
        return dates[1 : 1 + is_odd.argmax()] if is_odd.any() else dates[1:]

    def first_date(self) -> np.ndarray:
        """The first flow may be a long one, reported at its end. What follows it tells."""
        following_us = self.moments[1] if len(self.moments) > 1 else self.tick_us
        if following_us is None:
            return self.moments[:1] if self.is_last else _NOTHING
        return np.clip([following_us], self.moments[0], self.ends[0])

    def agrees_on_jump(self, at: int) -> bool | None:
        earliest_us = self.moments[at] - TUNING.clock_step_us
        votes = self.ends[at + 1 : at + 1 + TUNING.clock_voters] >= earliest_us
        if 2 * votes.sum() >= TUNING.clock_voters:
            return True
        if len(votes) == TUNING.clock_voters:
            return False
        if self.tick_us is not None:
            return bool(self.tick_us >= earliest_us)
        return bool(2 * votes.sum() >= len(votes)) if self.is_last else None

    def agrees_on_setback(self, at: int, date_us: int) -> bool | None:
        latest_us = date_us - TUNING.clock_lateness_us
        voters = slice(at, at + TUNING.clock_setback_flows)
        is_late = self.ends[voters] < latest_us
        if not (is_late.all() and self._is_in_order(voters)[1:].all()):
            return False
        if len(is_late) == TUNING.clock_setback_flows:
            return True
        if self.tick_us is not None:
            return self.tick_us < latest_us
        return False if self.is_last else None

    def _is_in_order(self, flows: slice) -> np.ndarray:
        """Whether each flow could have followed the one before it. Those of a shuffled file could not."""
        return np.append(True, self.ends[flows][1:] >= self.moments[flows][:-1] - TUNING.clock_lateness_us)


def _begins_a_row(is_late: np.ndarray, is_in_order: np.ndarray) -> np.ndarray:
    """Where enough late flows follow in order to prove a setback, or may yet do so."""
    followers = TUNING.clock_setback_flows - 1
    goes_on = np.append((is_late & is_in_order)[1:], np.ones(followers, bool))
    return is_late & np.lib.stride_tricks.sliding_window_view(goes_on, followers).all(axis=1)
