"""Cuts a sensor's flows into windows, key by key, with no Python work per flow.

A key's flows form a session, which ends when the key has been idle for an hour of event time, is evicted, or the stream
ends. A session gives a window at its 32nd flow and at every 4th after that. At its end, one last window takes the flows
that are left, so every flow is scored. The windows and their order do not depend on how the flows were batched.
"""

from dataclasses import dataclass

import numpy as np

from detector.analysers.window.pool import FlowPool
from detector.flows.addresses import ADDRESS, distinct
from detector.flows.batch import FlowBatch
from detector.flows.event_time import TimedFlows
from detector.state.columns import load_flows, load_records, save_flows
from detector.state.sections import Plain
from detector.tuning import TUNING
from detector.windows.table import ARRIVAL, SPAN, STRIDE, WINDOW, Key, Windows, compact, key_values

_SESSION = np.dtype(
    [
        ("key", ADDRESS),
        ("count", "<i8"),  # its flows so far; 0 marks a free slot
        ("clock_us", "<i8"),  # at its last flow
        ("tail", "<i8", (WINDOW,)),  # its last flows' rows in the pool, right-aligned
    ]
)
_NONE = np.zeros(0, np.int64)


@dataclass(frozen=True)
class _Line:
    """Flows lined up key after key: the key's tail, then its new flows. A window is a stretch of this line."""

    slots: np.ndarray
    rows: np.ndarray
    """In the pool."""
    clocks_us: np.ndarray
    is_new: np.ndarray
    numbers: np.ndarray
    """Each flow's number within its session, from 1."""
    session_lasts: np.ndarray
    """The place in the line of each session's last flow."""


class Windower:
    def __init__(self, sensor: str, key: Key) -> None:
        self._key = key
        self._flows_seen = 0
        self._clock_us = 0
        self._pool = FlowPool(FlowBatch.blank(sensor), np.zeros(0, ARRIVAL))
        self._sessions = np.zeros(0, _SESSION)
        self._slot_of_key: dict[bytes, int] = {}

    @property
    def flows_waiting(self) -> int:
        """Flows that no window holds yet."""
        return int(_unwindowed(self._sessions["count"]).sum())

    @property
    def clock_us(self) -> int:
        return self._clock_us

    def push(self, timed: TimedFlows) -> Windows:
        """The windows that these flows fill, and those of sessions that have gone idle meanwhile."""
        parts = []
        # Eviction happens at fixed flow counts, so that it cannot depend on batching.
        may_evict = self._most_held_after(timed.flows) > TUNING.most_held_flows
        while may_evict and len(timed) >= (due := self._flows_until_eviction()):
            parts.append(self._add(timed[:due], int(timed.clocks_us[due - 1])))
            parts.append(self._cut(ending=self._longest_idle()))
            timed = timed[due:]
        parts.append(self._add(timed, timed.clock_us))
        return Windows.join(parts)

    def finish(self) -> Windows:
        return self._cut(ending=self._open_slots())

    def save(self) -> Plain:
        self._repack(room=0)
        held = slice(self._pool.filled)
        return {
            "flows_seen": self._flows_seen,
            "clock_us": self._clock_us,
            "flows": save_flows(self._pool.flows[held]),
            "arrivals": self._pool.arrivals[held],
            "sessions": self._sessions[self._open_slots()],
        }

    def load(self, stored: Plain) -> None:
        self._flows_seen = stored["flows_seen"]
        self._clock_us = stored["clock_us"]
        self._pool = FlowPool(load_flows(stored["flows"]), load_records(stored["arrivals"], ARRIVAL))
        self._sessions = load_records(stored["sessions"], _SESSION)
        self._slot_of_key = {key: slot for slot, key in enumerate(self._sessions["key"].tolist())}

    def _add(self, timed: TimedFlows, clock_us: int) -> Windows:
        if len(timed) > self._pool.room:
            self._repack(len(timed))
        rows = self._pool.add(timed, self._flows_seen)
        self._flows_seen += len(timed)
        self._clock_us = clock_us
        return self._cut(rows, self._slots_for(key_values(timed.flows.headers, self._key)))

    def _cut(self, new_rows: np.ndarray = _NONE, new_slots: np.ndarray = _NONE, ending: np.ndarray = _NONE) -> Windows:
        """Take in new flows, end the sessions in the slots `ending` and those gone idle, and return what closed."""
        is_idle = (self._sessions["count"] > 0) & self._has_gone_idle(self._sessions["clock_us"])
        touched = np.unique(np.concatenate([new_slots, np.flatnonzero(is_idle), ending]))
        if not len(touched):
            return Windows.none(self._pool.flows.sensor)
        line = self._line_up(touched, new_rows, new_slots)
        lasts = line.session_lasts
        has_ended = self._has_gone_idle(line.clocks_us[lasts]) | np.isin(line.slots[lasts], ending)
        self._keep_sessions(touched, line, lasts[~has_ended])
        used, spans = compact(self._spans(line, lasts[has_ended]), len(line.rows))
        return self._pool.windows(line.rows[used], spans)

    def _has_gone_idle(self, last_clocks_us: np.ndarray) -> np.ndarray:
        return last_clocks_us + TUNING.idle_us < self._clock_us

    def _line_up(self, touched: np.ndarray, new_rows: np.ndarray, new_slots: np.ndarray) -> _Line:
        held, tail_rows = self._tails(touched)
        slots = np.concatenate([np.repeat(touched, held), new_slots])
        order = np.argsort(slots, kind="stable")
        slots = slots[order]
        rows = np.concatenate([tail_rows, new_rows])[order]
        clocks_us = self._pool.arrivals["clock_us"][rows]

        begins_key = np.diff(slots, prepend=-1) != 0
        begins_session = begins_key | (np.diff(clocks_us, prepend=clocks_us[0]) > TUNING.idle_us)
        firsts = np.flatnonzero(begins_session)
        # A key's open session may have had more flows than its tail holds.
        before_tail = np.maximum(self._sessions["count"][slots[firsts]] - WINDOW, 0)
        first_numbers = 1 + np.where(begins_key[firsts], before_tail, 0)
        numbers = np.arange(len(rows)) + (first_numbers - firsts)[np.cumsum(begins_session) - 1]
        lasts = np.append(firsts[1:], len(rows)) - 1
        return _Line(slots, rows, clocks_us, order >= len(tail_rows), numbers, lasts)

    def _spans(self, line: _Line, ended_lasts: np.ndarray) -> np.ndarray:
        """Of the windows that new flows filled, and of those that take what ended sessions have left."""
        left = _unwindowed(line.numbers)
        filled = np.flatnonzero(line.is_new & (left == 0))
        leftover = ended_lasts[left[ended_lasts] > 0]
        lasts = np.concatenate([filled, leftover])
        given_up_us = np.minimum(line.clocks_us[leftover] + TUNING.idle_us, self._clock_us)

        spans = np.zeros(len(lasts), SPAN)
        spans["length"] = np.minimum(line.numbers[lasts], WINDOW)
        spans["start"] = lasts + 1 - spans["length"]
        spans["fresh"] = np.concatenate([np.where(line.numbers[filled] == WINDOW, WINDOW, STRIDE), left[leftover]])
        spans["clock_us"] = np.concatenate([line.clocks_us[filled], given_up_us])
        spans["waited_us"] = spans["clock_us"] - line.clocks_us[lasts]
        positions = self._pool.arrivals["position"][line.rows[lasts]]
        return spans[np.lexsort((positions, left[lasts] > 0, spans["clock_us"]))]

    def _keep_sessions(self, touched: np.ndarray, line: _Line, open_lasts: np.ndarray) -> None:
        sessions = self._sessions
        kept = line.slots[open_lasts]
        sessions["count"][touched] = 0
        sessions["count"][kept] = line.numbers[open_lasts]
        sessions["clock_us"][kept] = line.clocks_us[open_lasts]
        sessions["tail"][kept] = line.rows[np.maximum(open_lasts[:, None] + np.arange(1 - WINDOW, 1), 0)]
        for key in sessions["key"][touched[sessions["count"][touched] == 0]].tolist():
            del self._slot_of_key[key]

    def _slots_for(self, keys: np.ndarray) -> np.ndarray:
        found, places = distinct(keys)
        slots = np.array([self._slot_of_key.get(key, -1) for key in found.tolist()], np.int64)
        unseen = np.flatnonzero(slots < 0)
        if len(unseen):
            if len(self._slot_of_key) + len(unseen) > len(self._sessions):
                more = np.zeros(len(self._sessions) // 2 + len(unseen), _SESSION)
                self._sessions = np.concatenate([self._sessions, more])
            slots[unseen] = np.flatnonzero(self._sessions["count"] == 0)[: len(unseen)]
            self._sessions["key"][slots[unseen]] = found[unseen]
            self._slot_of_key.update(zip(found[unseen].tolist(), slots[unseen].tolist(), strict=True))
        return slots[places]

    def _open_slots(self) -> np.ndarray:
        return np.flatnonzero(self._sessions["count"])

    def _tails(self, slots: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """How many flows each of these sessions holds, and all their pool rows in order."""
        held = np.minimum(self._sessions["count"][slots], WINDOW)
        return held, self._sessions["tail"][slots][np.arange(WINDOW, 0, -1) <= held[:, None]]

    def _flows_until_eviction(self) -> int:
        return TUNING.evict_every_flows - self._flows_seen % TUNING.evict_every_flows

    def _most_held_after(self, flows: FlowBatch) -> int:
        held = int(np.minimum(self._sessions["count"], WINDOW).sum()) + len(flows)
        if held <= TUNING.most_held_flows:
            return held
        keys, _ = distinct(key_values(flows.headers, self._key))
        return WINDOW * len(self._slot_of_key.keys() | keys.tolist())

    def _longest_idle(self) -> np.ndarray:
        """The slots to give up so that the rest hold no more flows than the limit."""
        slots = self._open_slots()
        last_positions = self._pool.arrivals["position"][self._sessions["tail"][slots, -1]]
        newest_first = slots[np.argsort(-last_positions)]
        held = np.minimum(self._sessions["count"][newest_first], WINDOW)
        return newest_first[np.cumsum(held) > TUNING.most_held_flows]

    def _repack(self, room: int) -> None:
        """A new pool with only the flows that some session still holds."""
        slots = self._open_slots()
        held, rows = self._tails(slots)
        self._pool = FlowPool(self._pool.flows[rows], self._pool.arrivals[rows], room + len(rows) // 2)
        self._sessions["tail"][slots] = np.maximum(np.cumsum(held)[:, None] + np.arange(-WINDOW, 0), 0)


def _unwindowed(count: np.ndarray) -> np.ndarray:
    """Of a session's first `count` flows, how many are in no window yet."""
    return np.where(count < WINDOW, count, (count - WINDOW) % STRIDE)
