"""Groups each key's flagged windows into runs. A run reports at its 1st, 4th, 16th, 64th... window, and at its end."""

import heapq
from collections.abc import Iterable
from itertools import pairwise
from operator import itemgetter
from typing import NamedTuple

import numpy as np

from detector.analysers.finding import Finding
from detector.analysers.window.evidence import Explanation
from detector.analysers.window.judged import Judged
from detector.analysers.window.run import MANY_HOSTS, Run
from detector.flows.addresses import distinct
from detector.flows.batch import HOUR_US
from detector.state.sections import Plain
from detector.tuning import TUNING
from detector.windows.table import STRIDE, WINDOW, Key, Windows, last_rows

_QUIET_WINDOWS = WINDOW // STRIDE
"""This many unflagged windows end a run: by then no flow of the run is in the window."""
_AFTER_EVERY_WINDOW = 1 << 62
_NO_POSITION = -1


class _Moment(NamedTuple):
    """When a finding is due. Findings are given in this order, so that batching cannot change it."""

    clock_us: int
    window: int
    is_report: bool = False
    """A run that ends at a window comes before the one that opens there."""


class Due(NamedTuple):
    clock_us: int
    """When it became known, by the event clock."""
    finding: Finding


class Runs:
    def __init__(self, sensor: str, key_type: Key) -> None:
        self._sensor = sensor
        self._key_type = key_type
        self._open: dict[bytes, Run] = {}
        self._counted_until: dict[bytes, int] = {}
        """Of runs that have ended. The key's next window may still hold their flows."""
        self._short_runs = (0, 0)
        """An hour of the event clock, and the flagged short windows in it so far."""
        self._drafted: list[tuple[_Moment, Run]] = []

    def advance(self, judged: Judged) -> list[Due]:
        is_flagged = judged.scores > 1
        if self._open or is_flagged.any():
            keys, places = distinct(self._keys_of(judged.windows, is_flagged))
            by_key = np.argsort(places, kind="stable")
            edges = np.append(0, np.cumsum(np.bincount(places)))
            flagged_places = set(places[is_flagged].tolist())
            for place, key in enumerate(keys.tolist()):
                if place in flagged_places or key in self._open:
                    self._advance_key(key, by_key[edges[place] : edges[place + 1]], judged)
        reported = [moment.window for moment, _ in self._drafted if moment.is_report]
        self._end_silent(int(judged.windows.spans["clock_us"][-1]))
        return self._take_due(judged.explain(np.array(reported)) if reported else ())

    def expire(self, clock_us: int) -> list[Due]:
        """End the runs whose keys have gone silent by this time."""
        self._end_silent(clock_us)
        return self._take_due()

    def close(self, keep: int = 0) -> list[Finding]:
        """End all runs but the `keep` latest."""
        oldest_first = sorted((run.clock_us, key) for key, run in self._open.items())
        for clock_us, key in oldest_first[: max(len(oldest_first) - keep, 0)]:
            self._end(key, _Moment(clock_us, 0))
        if len(self._counted_until) > TUNING.most_open_runs:
            latest = heapq.nlargest(TUNING.most_open_runs, self._counted_until.items(), key=itemgetter(1))
            self._counted_until = dict(latest)
        return [finding for _, finding in self._take_due()]

    def withdraw(self) -> list[Finding]:
        """A change has been noticed. End the whole sensor's run, if it is young enough to be that change's doing."""
        run = self._open.get(b"")
        if not run or run.windows > TUNING.windows_to_notice:
            return []
        del self._open[b""]
        self._counted_until[b""] = run.counted_until
        return [finding] if (finding := run.withdraw()) else []

    def save(self) -> Plain:
        runs = {key: run.save() for key, run in self._open.items()}
        return {"open": runs, "counted_until": self._counted_until, "short_runs": self._short_runs}

    def load(self, stored: Plain) -> None:
        self._open = {key: Run.load(run) for key, run in stored["open"].items()}
        self._counted_until = dict(stored["counted_until"])
        self._short_runs = tuple(stored["short_runs"])

    def _end_silent(self, clock_us: int) -> None:
        for key, run in list(self._open.items()):
            if _expiry(run).clock_us < clock_us:
                self._end(key, _expiry(run))

    def _keys_of(self, windows: Windows, is_flagged: np.ndarray) -> np.ndarray:
        """Past the hour's allowance, flagged short windows go under one key."""
        keys = windows.keys(self._key_type)
        short = np.flatnonzero(is_flagged & (windows.spans["length"] < WINDOW) & (keys != b""))
        hours = windows.spans["clock_us"][short] // HOUR_US
        for hour in np.unique(hours).tolist():
            earlier = self._short_runs[1] if self._short_runs[0] == hour else 0
            own = short[hours == hour]
            keys[own[max(TUNING.most_short_runs - earlier, 0) :]] = MANY_HOSTS
            self._short_runs = (hour, earlier + len(own))
        return keys

    def _advance_key(self, key: bytes, key_windows: np.ndarray, judged: Judged) -> None:
        """A place is an index into `key_windows`. That of a window from an earlier batch is negative."""
        clocks_us = judged.windows.spans["clock_us"][key_windows]
        flagged = np.flatnonzero(judged.scores[key_windows] > 1)
        run = self._open.get(key)
        last_flagged = -1 - (run.quiet_windows if run else 0)

        def end_run(latest_place: int) -> None:
            place = min(last_flagged + _QUIET_WINDOWS, latest_place)
            self._end(key, min(_Moment(int(clocks_us[place]), int(key_windows[place])), _expiry(self._open[key])))

        follows_break = np.diff(flagged, prepend=last_flagged) > _QUIET_WINDOWS
        follows_break |= _follows_pause(judged.windows, key_windows[flagged], run)
        for number, edges in enumerate(pairwise([0, *np.flatnonzero(follows_break).tolist(), len(flagged)])):
            stretch = flagged[slice(*edges)]
            if not len(stretch):
                continue
            if number > 0 and key in self._open:
                end_run(stretch[0])
            if not self._is_echo(key, judged.windows, key_windows[stretch[0]]):
                self._extend(key, key_windows[stretch], judged)
            elif len(stretch) > 1:
                self._extend(key, key_windows[stretch[1:]], judged)
            last_flagged = int(stretch[-1])
        if not (run := self._open.get(key)):
            return
        run.quiet_windows = len(key_windows) - 1 - last_flagged
        if run.quiet_windows >= _QUIET_WINDOWS:
            end_run(len(key_windows) - 1)

    def _is_echo(self, key: bytes, windows: Windows, window: int) -> bool:
        """A host's last window, in which a stray flow or two follow those of a run that has ended. It opens no run."""
        start, length, fresh, *_ = windows.spans.item(window)
        if key in self._open or length < WINDOW or fresh >= STRIDE:
            return False
        last_earlier = windows.arrivals["position"][start + length - 1 - fresh]
        return bool(last_earlier <= self._counted_until.get(key, _NO_POSITION))

    def _extend(self, key: bytes, flagged: np.ndarray, judged: Judged) -> None:
        if key not in self._open:
            counted_until = self._counted_until.pop(key, _NO_POSITION)
            self._open[key] = Run.opening(judged.windows, int(flagged[0]), key, counted_until)
        run = self._open[key]
        while len(flagged):
            taken = flagged[: run.windows_until_report]
            flagged = flagged[len(taken) :]
            run.extend(judged, taken)
            if not run.windows_until_report:
                run.draft()
                self._drafted.append((_Moment(run.clock_us, int(taken[-1]), is_report=True), run))

    def _end(self, key: bytes, moment: _Moment) -> None:
        run = self._open.pop(key)
        self._counted_until[key] = run.counted_until
        if run.has_grown:
            run.draft()
            self._drafted.append((moment, run))

    def _take_due(self, explanations: Iterable[Explanation] = ()) -> list[Due]:
        """There is an explanation for each drafted report, and none for a run's end."""
        left = iter(explanations)
        due = [
            (moment, run.report(self._sensor, self._key_type, next(left)) if moment.is_report else run.conclude())
            for moment, run in self._drafted
        ]
        self._drafted = []
        in_order = sorted(due, key=lambda each: (each[0], each[1].key))
        return [Due(moment.clock_us, finding) for moment, finding in in_order]


def _longest_silence_us() -> int:
    """Between a run's windows. It is long enough for a quiet key's last window to close first."""
    return 2 * TUNING.idle_us


def _expiry(run: Run) -> _Moment:
    return _Moment(run.clock_us + _longest_silence_us(), _AFTER_EVERY_WINDOW)


def _follows_pause(windows: Windows, flagged: np.ndarray, run: Run | None) -> np.ndarray:
    """For each of a key's flagged windows, whether the key fell silent since the one before it.

    The silence is between flows, not windows: a steady flow every 4 minutes makes a window only every 16.
    """
    spans = windows.spans[flagged]
    last_flows_us = windows.arrivals["clock_us"][last_rows(spans)]
    previous_us = np.append(run.last_flow_clock_us if run else 0, last_flows_us[:-1])
    has_paused = np.diff(spans["clock_us"], prepend=run.clock_us if run else 0) > _longest_silence_us()
    for place in np.flatnonzero(~has_paused & (last_flows_us - previous_us > TUNING.run_pause_us)):
        clocks_us = windows.arrivals["clock_us"][windows.rows_of(flagged[place])]
        silence_us = np.diff(clocks_us[clocks_us > previous_us[place]], prepend=previous_us[place]).max()
        usual_gap_us = np.median(np.diff(clocks_us)) if len(clocks_us) > 1 else 0
        has_paused[place] = silence_us > max(TUNING.run_pause_us, TUNING.run_pause_gaps * usual_gap_us)
    return has_paused
