"""Groups a key's flagged windows into runs. A run alerts at its 1st, 4th, 16th, 64th... window, and at its end."""

from dataclasses import dataclass, field

import numpy as np

from detector.alerts.composing import Judged, Tally, compose, conclude, flow_id
from detector.alerts.record import Alert
from detector.flows.batch import SECOND_US
from detector.scoring.windower import IDLE_US
from detector.scoring.windows import STRIDE, WINDOW

QUIET_WINDOWS = WINDOW // STRIDE
"""This many unflagged windows end a run: by then no flow of the run is in the window."""
LONGEST_PAUSE_US = 900 * SECOND_US
MOST_OPEN_RUNS = 4096
_GROWTH = 4
_SILENCE_US = 2 * IDLE_US  # long enough for a quiet key's last window to close first

_Ordered = tuple[tuple[int, int, bytes], Alert]
"""An alert with the clock and the window at which it is due, so that its place does not depend on batching."""
_AFTER_EVERY_WINDOW = 1 << 62


@dataclass
class Run:
    tally: Tally
    last_alert: Alert | None = None
    clock_us: int = 0
    quiet: int = 0
    """The key's windows since the last flagged one, and their new flows."""
    quiet_flows: int = 0


@dataclass
class Runs:
    open: dict[bytes, Run] = field(default_factory=dict)

    def advance(self, judged: Judged) -> list[Alert]:
        windows, scores = judged.windows, judged.verdicts.scores
        due: list[_Ordered] = []
        if self.open or (scores > 1).any():
            keys = windows.keys(judged.key)
            watched = np.flatnonzero(np.isin(keys, np.append(keys[scores > 1], np.array(list(self.open), "S"))))
            watched = watched[np.argsort(keys[watched], kind="stable")]
            for own in np.split(watched, np.flatnonzero(keys[watched][1:] != keys[watched][:-1]) + 1):
                if len(own):
                    self._advance_key(bytes(keys[own[0]]), own, scores[own], judged, due)
        self._expire(int(windows.spans["clock_us"][-1]), due)
        return _in_order(due)

    def tick(self, clock_us: int) -> list[Alert]:
        due: list[_Ordered] = []
        self._expire(clock_us, due)
        return _in_order(due)

    def close(self, keep: int = 0) -> list[Alert]:
        """End all runs but the `keep` latest."""
        due: list[_Ordered] = []
        for clock_us, key in sorted((run.clock_us, key) for key, run in self.open.items())[: -keep or None]:
            self._end(key, (clock_us, 0), due)
        return _in_order(due)

    def _advance_key(
        self, key: bytes, own: np.ndarray, scores: np.ndarray, judged: Judged, due: list[_Ordered]
    ) -> None:
        spans, headers = judged.windows.spans[own], judged.windows.flows.headers
        clocks, flagged, run = spans["clock_us"], np.flatnonzero(scores > 1), self.open.get(key)
        lasts, seen = spans["start"] + spans["length"] - 1, np.cumsum(spans["fresh"])
        times = headers["time_us"][lasts[flagged]]
        place = -1 - run.quiet if run else -1  # of the last flagged window, among the key's own
        breaks = (
            (np.diff(flagged, prepend=place) > QUIET_WINDOWS)
            | (np.diff(times, prepend=run.tally.end_us if run else 0) > LONGEST_PAUSE_US)
            | (np.diff(clocks[flagged], prepend=run.clock_us if run else 0) > _SILENCE_US)
        )

        def end_run(latest: int) -> None:
            at = min(place + QUIET_WINDOWS, latest)
            self._end(key, min((int(clocks[at]), 2 * int(own[at])), self._expiry(key)), due)

        for number, stretch in enumerate(np.split(flagged, np.flatnonzero(breaks))):
            if not len(stretch):
                continue
            if number and key in self.open:
                end_run(stretch[0])
            # Flows that the run's previous window held are counted already.
            before = seen[place] if place >= 0 else -run.quiet_flows if run else 0
            gained = np.minimum(np.diff(seen[stretch], prepend=before), spans["length"][stretch])
            if key not in self.open:
                first = headers[spans["start"][stretch[0]]]
                self.open[key] = Run(Tally(flow_id(first), int(first["time_us"]), flow_id(first), 0))
                gained[0] = spans["length"][stretch[0]]
            run, done = self.open[key], 0
            while done < len(stretch):
                tally, update = run.tally, run.last_alert.driftgate.update + 1 if run.last_alert else 0
                part = slice(done, min(done + _GROWTH**update - tally.windows, len(stretch)))
                place, done = int(stretch[part][-1]), part.stop
                last = headers[lasts[place]]
                tally.last, tally.end_us, run.clock_us = flow_id(last), int(last["time_us"]), int(clocks[place])
                tally.windows += part.stop - part.start
                tally.flows += int(gained[part].sum())
                tally.peak = max(tally.peak, float(scores[stretch[part]].max()))
                if tally.windows == _GROWTH**update:
                    run.last_alert = compose(judged, own[place], tally, update)
                    due.append(((run.clock_us, 2 * int(own[place]) + 1, key), run.last_alert))
        if run:
            run.quiet = len(own) - 1 - place
            run.quiet_flows = int(seen[-1] - (seen[place] if place >= 0 else -run.quiet_flows))
            if run.quiet >= QUIET_WINDOWS:
                end_run(len(own) - 1)

    def _expiry(self, key: bytes) -> tuple[int, int]:
        return self.open[key].clock_us + _SILENCE_US, _AFTER_EVERY_WINDOW

    def _expire(self, clock_us: int, due: list[_Ordered]) -> None:
        for key in [key for key, run in self.open.items() if run.clock_us + _SILENCE_US < clock_us]:
            self._end(key, self._expiry(key), due)

    def _end(self, key: bytes, when: tuple[int, int], due: list[_Ordered]) -> None:
        run = self.open.pop(key)
        if run.last_alert and run.tally.windows > run.last_alert.driftgate.windows:
            due.append(((*when, key), conclude(run.last_alert, run.tally)))


def _in_order(due: list[_Ordered]) -> list[Alert]:
    return [alert for _, alert in sorted(due, key=lambda pair: pair[0])]
