"""Notices when a live stream comes in a way that hides attacks. Files are sorted first, and a stream cannot be."""

from collections import defaultdict
from dataclasses import dataclass, field

import numpy as np

from detector.flows.batch import MINUTE_US, FlowBatch

_STRETCH_FLOWS = 200  # enough for a share to mean something, and few enough for a quiet sensor
_GROUP_FLOWS = 10  # the median start of so many is the present, which no single wrong date can move
_LATE_US = 10 * MINUTE_US  # twice as long as Zeek waits before it logs a silent TCP connection
_ONE_WAY_LATE_US = 3 * MINUTE_US  # well past the minute for which a record waits for its reply
_MOST_LATE_SHARE = 0.2
_MOST_BACKWARD_SHARE = 0.75  # of the steps. It is a half for a shuffled stream, and all for one that is newest first
_BAD_STRETCHES = 3  # a sensor's restart, or a clock that is set back, spoils one or two
_FORGIVEN_AFTER_STRETCHES = 50

_SAMPLED_RECORDS = 2000  # the first of each partition
_FEWEST_APART = 20  # conversations. A router's own asymmetric routes give a few


@dataclass
class OrderCheck:
    """Of one sensor, stretch by stretch."""

    _times_us: np.ndarray = field(default_factory=lambda: np.zeros((0, 3), np.int64))
    """Of flows that fill no stretch yet: the start, the end, and how late each may be."""
    _present_us: int = 0
    _bad: int = 0
    _good_since: int = 0

    def finds_disorder(self, flows: FlowBatch) -> bool:
        """True once, until the stream has been in order for a while."""
        allowed_us = np.where(flows.headers["is_one_way"], _ONE_WAY_LATE_US, _LATE_US)
        times_us = np.vstack([self._times_us, np.column_stack([flows.headers["time_us"], flows.ends_us(), allowed_us])])
        whole = len(times_us) - len(times_us) % _STRETCH_FLOWS
        self._times_us = times_us[whole:].copy()
        is_found = False
        for is_bad in self._are_bad(times_us[:whole]).tolist() if whole else ():
            self._good_since = 0 if is_bad else self._good_since + 1
            self._bad = 0 if self._good_since >= _FORGIVEN_AFTER_STRETCHES else self._bad + is_bad
            is_found |= is_bad and self._bad == _BAD_STRETCHES
        return is_found

    def _are_bad(self, times_us: np.ndarray) -> np.ndarray:
        starts_us, ends_us, allowed_us = times_us.T.reshape(3, -1, _STRETCH_FLOWS)
        medians_us = np.sort(starts_us.reshape(len(starts_us), -1, _GROUP_FLOWS))[:, :, _GROUP_FLOWS // 2]
        # Each stretch takes up the present from the end of the last, so that a clock set back is soon forgotten.
        before_us = np.append(self._present_us, medians_us[:-1, -1])
        self._present_us = int(medians_us[-1, -1])
        present_us = np.maximum.accumulate(np.column_stack([before_us, medians_us[:, :-1]]), axis=1)
        is_late = ends_us < present_us.repeat(_GROUP_FLOWS, axis=1) - allowed_us
        steps_us = np.diff([starts_us, ends_us])  # an export may be sorted by either
        is_backward = ((steps_us < 0).sum(axis=2) > _MOST_BACKWARD_SHARE * (steps_us != 0).sum(axis=2)).any(axis=0)
        is_receding = medians_us[:, -1] < before_us
        return (is_late.mean(axis=1) > _MOST_LATE_SHARE) | (is_backward & is_receding)


class DirectionCheck:
    """Whether the two directions of a conversation reach different sensors, as on a topic that is dealt in turns."""

    def __init__(self) -> None:
        self._seen: dict[str, set[tuple]] = defaultdict(set)
        self._apart: set[frozenset] = set()
        self._together: set[frozenset] = set()

    def finds_them_apart(self, flows: FlowBatch) -> bool:
        own = self._seen[flows.sensor]
        if (room := _SAMPLED_RECORDS - len(own)) <= 0:
            return False
        records = flows.headers_at(np.flatnonzero(flows.headers["is_one_way"])[:room])
        sources = records[["src_ip", "src_port"]].tolist()
        for way in zip(sources, records[["dst_ip", "dst_port"]].tolist(), strict=True):
            if way[::-1] in own:
                self._together.add(frozenset(way))
            elif any(way[::-1] in other for other in self._seen.values()):
                self._apart.add(frozenset(way))
            own.add(way)
        apart = len(self._apart - self._together) if len(records) else 0
        return apart >= _FEWEST_APART and 2 * apart > len(self._together)  # two partitions part only half of them
