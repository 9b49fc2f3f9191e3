"""Cuts a sensor's flows into windows, key by key, with no Python work per flow.

A key's flows form a spell, which ends when the key has been idle for `IDLE_US` of event time, is evicted, or the stream
ends. A spell gives a window at its 32nd flow and at every 4th after that. At its end, one last window takes the flows
that are left, so every flow is scored. The windows and their order do not depend on how the flows were batched.
"""

from dataclasses import dataclass, replace

import numpy as np

from detector.flows.batch import ADDRESS_BYTES, HEADER, SECOND_US, FlowBatch
from detector.flows.vocabulary import FEATURES
from detector.scoring.event_clock import EventClock
from detector.scoring.windows import SPAN, STRIDE, WINDOW, Key, Windows, compact, key_values

IDLE_US = 3600 * SECOND_US
MOST_HELD_FLOWS = 100_000
_EVICT_EVERY_FLOWS = 8192

_SPELL = np.dtype(
    [
        ("key", f"S{ADDRESS_BYTES}"),
        ("count", "<i8"),  # 0 marks a free slot
        ("clock_us", "<i8"),  # at its last flow
        ("tail", "<i8", (WINDOW,)),  # its last flows in the pool, right-aligned
    ]
)
_NO_SLOTS = np.zeros(0, np.int64)


@dataclass(frozen=True)
class OpenWindows:
    clock: EventClock
    flows_seen: int
    flows: FlowBatch
    positions: np.ndarray
    spells: np.ndarray


class Windower:
    def __init__(self, sensor: str, key: Key, most_held_flows: int = MOST_HELD_FLOWS) -> None:
        self.clock = EventClock()
        self.flows_seen = 0
        self._key, self._most_held_flows = key, most_held_flows
        self._pool, self._positions, self._pooled = FlowBatch.blank(sensor), np.zeros(0, np.int64), 0
        self._spells = np.zeros(0, _SPELL)
        self._slots: dict[bytes, int] = {}

    @property
    def flows_waiting(self) -> int:
        """Flows that no window holds yet."""
        return int(_unwindowed(self._spells["count"]).sum())

    def push(self, flows: FlowBatch) -> Windows:
        if self._most_held_after(flows) <= self._most_held_flows:
            return self._cut(flows)  # one cut gathers each key's last flows once
        parts = [Windows.none(flows.sensor)]
        while len(flows):
            # Eviction happens at fixed flow counts, so that it cannot depend on batching.
            room = _EVICT_EVERY_FLOWS - self.flows_seen % _EVICT_EVERY_FLOWS
            parts.append(self._cut(flows[:room]))
            flows = flows[room:]
            if self.flows_seen % _EVICT_EVERY_FLOWS == 0:
                parts.append(self._cut(flows[:0], self._longest_idle()))
        return Windows.join(parts)

    def tick(self, time_us: int) -> Windows:
        self.clock.tick(time_us)
        return self._cut(self._pool[:0])

    def finish(self) -> Windows:
        return self._cut(self._pool[:0], np.flatnonzero(self._spells["count"]))

    def snapshot(self) -> OpenWindows:
        self._repack(0)
        held, spells = slice(self._pooled), self._spells[self._spells["count"] > 0]
        return OpenWindows(replace(self.clock), self.flows_seen, self._pool[held], self._positions[held], spells)

    def restore(self, state: OpenWindows) -> None:
        self.clock, self.flows_seen = state.clock, state.flows_seen
        self._pool, self._positions, self._pooled = state.flows, state.positions, len(state.flows)
        self._spells = state.spells.astype(_SPELL)
        self._slots = {key: slot for slot, key in enumerate(self._spells["key"].tolist())}

    def _cut(self, flows: FlowBatch, ending: np.ndarray = _NO_SLOTS) -> Windows:
        """Add `flows`, end the spells in the slots `ending` and those gone idle, and return the windows that closed."""
        new_clocks = self.clock.advance(flows.headers["time_us"]) if len(flows) else _NO_SLOTS
        new_rows = self._add_to_pool(flows)
        new_slots = self._slots_for(key_values(flows.headers, self._key))
        now_us, spells = self.clock.now_us, self._spells
        idle = np.flatnonzero((spells["count"] > 0) & (spells["clock_us"] + IDLE_US < now_us))
        touched = np.unique(np.concatenate([new_slots, idle, ending]))
        if not len(touched):
            return Windows.none(flows.sensor)

        # One line of flows, key after key: the key's tail, then its new flows.
        held, tail_rows = self._tails(touched)
        slots = np.concatenate([np.repeat(touched, held), new_slots])
        order = np.argsort(slots, kind="stable")
        slots, is_new = slots[order], order >= len(tail_rows)
        rows = np.concatenate([tail_rows, new_rows])[order]
        clocks = np.concatenate([np.repeat(spells["clock_us"][touched], held), new_clocks])[order]

        # Each flow's number within its spell.
        key_begins = np.diff(slots, prepend=-1) != 0
        begins = key_begins | (np.diff(clocks, prepend=clocks[0]) > IDLE_US)
        firsts = np.flatnonzero(begins)
        forgotten = np.where(key_begins[firsts], np.maximum(spells["count"][slots[firsts]] - WINDOW, 0), 0)
        number = np.arange(len(rows)) + 1 + (forgotten - firsts)[np.cumsum(begins) - 1]

        lasts = np.append(firsts[1:], len(rows)) - 1
        ended = (clocks[lasts] + IDLE_US < now_us) | np.isin(slots[lasts], ending)
        self._keep_spells(touched, lasts[~ended], slots, rows, number, clocks)

        left = _unwindowed(number)
        full, closing = np.flatnonzero(is_new & (left == 0)), lasts[ended & (left[lasts] > 0)]
        ends = np.concatenate([full, closing])
        spans = np.zeros(len(ends), SPAN)
        spans["length"] = np.minimum(number[ends], WINDOW)
        spans["start"] = ends + 1 - spans["length"]
        spans["fresh"] = np.concatenate([np.where(number[full] == WINDOW, WINDOW, STRIDE), left[closing]])
        spans["clock_us"] = np.concatenate([clocks[full], np.minimum(clocks[closing] + IDLE_US, now_us)])
        spans["waited_us"] = spans["clock_us"] - clocks[ends]
        spans = spans[np.lexsort((self._positions[rows[ends]], left[ends] > 0, spans["clock_us"]))]
        used, spans = compact(spans, len(rows))
        return Windows(self._pool[rows[used]], self._positions[rows[used]], spans)

    def _keep_spells(
        self,
        touched: np.ndarray,
        lasts: np.ndarray,
        slots: np.ndarray,
        rows: np.ndarray,
        number: np.ndarray,
        clocks: np.ndarray,
    ) -> None:
        spells, kept = self._spells, slots[lasts]
        spells["count"][touched] = 0
        spells["count"][kept], spells["clock_us"][kept] = number[lasts], clocks[lasts]
        spells["tail"][kept] = rows[np.maximum(lasts[:, None] + np.arange(1 - WINDOW, 1), 0)]
        for key in spells["key"][touched[spells["count"][touched] == 0]].tolist():
            del self._slots[key]

    def _slots_for(self, keys: np.ndarray) -> np.ndarray:
        distinct, places = np.unique(keys, return_inverse=True)
        slots = np.array([self._slots.get(key, -1) for key in distinct.tolist()], np.int64)
        unseen = np.flatnonzero(slots < 0)
        if len(unseen):
            if len(self._slots) + len(unseen) > len(self._spells):
                self._spells = np.concatenate([self._spells, np.zeros(len(self._spells) // 2 + len(unseen), _SPELL)])
            slots[unseen] = np.flatnonzero(self._spells["count"] == 0)[: len(unseen)]
            self._spells["key"][slots[unseen]] = distinct[unseen]
            self._slots.update(zip(distinct[unseen].tolist(), slots[unseen].tolist(), strict=True))
        return slots[places]

    def _tails(self, slots: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """How many flows each of these spells holds, and all their pool rows in order."""
        held = np.minimum(self._spells["count"][slots], WINDOW)
        return held, self._spells["tail"][slots][np.arange(WINDOW, 0, -1) <= held[:, None]]

    def _most_held_after(self, flows: FlowBatch) -> int:
        held = int(np.minimum(self._spells["count"], WINDOW).sum()) + len(flows)
        if held <= self._most_held_flows:
            return held
        keys = np.unique(key_values(flows.headers, self._key)).tolist()
        return WINDOW * len(self._slots.keys() | keys)

    def _longest_idle(self) -> np.ndarray:
        """The slots to give up so that the rest hold no more flows than the limit."""
        slots = np.flatnonzero(self._spells["count"])
        newest_first = slots[np.argsort(-self._positions[self._spells["tail"][slots, -1]])]
        return newest_first[np.cumsum(np.minimum(self._spells["count"][newest_first], WINDOW)) > self._most_held_flows]

    def _add_to_pool(self, flows: FlowBatch) -> np.ndarray:
        if self._pooled + len(flows) > len(self._pool):
            self._repack(len(flows))
        rows = slice(self._pooled, self._pooled + len(flows))
        self._pool.headers[rows] = flows.headers
        flows.copy_values(self._pool.values[rows])
        self._positions[rows] = np.arange(self.flows_seen, self.flows_seen + len(flows))
        self._pooled, self.flows_seen = rows.stop, self.flows_seen + len(flows)
        return np.arange(rows.start, rows.stop)

    def _repack(self, room: int) -> None:
        """A new pool with only the flows that some spell still holds, and room for more."""
        slots = np.flatnonzero(self._spells["count"])
        held, rows = self._tails(slots)
        spare, kept = room + len(rows) // 2 + 1, self._pool[rows]
        self._pool = FlowBatch(
            kept.sensor, np.zeros(len(rows) + spare, HEADER), np.empty((len(rows) + spare, len(FEATURES)), np.float32)
        )
        self._pool.headers[: len(rows)], self._pool.values[: len(rows)] = kept.headers, kept.values
        self._positions = np.concatenate([self._positions[rows], np.zeros(spare, np.int64)])
        self._spells["tail"][slots] = np.maximum(np.cumsum(held)[:, None] + np.arange(-WINDOW, 0), 0)
        self._pooled = len(rows)


def _unwindowed(count: np.ndarray) -> np.ndarray:
    """Of a spell's first `count` flows, how many are in no window yet."""
    return np.where(count < WINDOW, count, (count - WINDOW) % STRIDE)
