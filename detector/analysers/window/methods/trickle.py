"""Catches an attack that stays a minority of every window, from the flows that a context network flags.

A benign burst has flagged flows too, but it is soon over. So each quarter of the last thousand flows must have many.
A new service lasts, but its flows differ in size. So only those count that have a copy in their window.
"""

import numpy as np

from detector.analysers.window.batch import WindowBatch
from detector.analysers.window.methods.scores import WindowScores
from detector.flows.vocabulary import COLUMN
from detector.settings import DEFAULT_BUDGET, Settings
from detector.state.sections import Plain
from detector.tuning import TUNING
from detector.windows.table import WINDOW

_QUARTERS = 4
_ENDING_EXCESS = 0.5  # well under what begins one, so that it does not come and go
_LEAST_SCORE = 1.01


class TrickleWatch:
    def __init__(self, settings: Settings) -> None:
        self._share = TUNING.trickle_share * max(settings.false_alarm_budget / DEFAULT_BUDGET, 1)
        """Of the flows. It grows with the budget, which is the share of benign ones that are flagged."""
        self._is_by_host = settings.key != "sensor"
        self._counts = np.zeros((_QUARTERS * TUNING.trickle_quarter_windows, 2), np.int64)
        """For each of the latest windows: its flagged flows, and 1 if it was flagged itself."""
        self._is_on = False

    def score(self, scores: WindowScores, windows: WindowBatch, accepted_ports: np.ndarray) -> np.ndarray:
        """For each window, above 1 while a trickle lasts, so that it makes one run, and otherwise -inf."""
        assert scores.of_flows is not None
        is_counted = (scores.of_flows > 1) & (windows.lengths[:, None] == WINDOW)
        if len(accepted_ports):
            is_counted &= ~np.isin(windows.ports, accepted_ports)
        flagged_flows = _copies_among(windows, is_counted)
        remembered = len(self._counts)
        counts = np.concatenate([self._counts, np.stack([flagged_flows, scores.final > 1], axis=1)])
        self._counts = counts[-remembered:]

        totals = np.cumsum(counts, axis=0)
        ends = remembered + np.arange(len(scores)) - TUNING.trickle_quarter_windows * np.arange(_QUARTERS + 1)[:, None]
        by_quarter = -np.diff(totals[ends], axis=0) / TUNING.trickle_quarter_windows  # (quarters, windows, 2)
        excess = by_quarter[..., 0].min(axis=0) / WINDOW / self._share
        is_unseen = by_quarter[..., 1].mean(axis=0) < TUNING.crowd_unseen_share  # or else alerts tell of it already
        holds_part = flagged_flows >= TUNING.fewest_trickle_flows
        is_on = self._while_it_lasts(begins=(excess > 1) & is_unseen & holds_part, ends=excess <= _ENDING_EXCESS)
        if self._is_by_host:  # a flagged window accuses its host, and most hosts have no part in the trickle
            is_on &= holds_part
        return np.where(is_on, excess.clip(min=_LEAST_SCORE), -np.inf).astype(np.float32)

    def _while_it_lasts(self, begins: np.ndarray, ends: np.ndarray) -> np.ndarray:
        places = np.arange(1, len(begins) + 1)
        last_begin = np.maximum.accumulate(np.where(begins, places, 0 if self._is_on else -1))
        last_end = np.maximum.accumulate(np.where(ends, places, -1))
        is_on = last_begin > last_end
        self._is_on = bool(is_on[-1])
        return is_on

    def save(self) -> Plain:
        return {"counts": self._counts, "is_on": self._is_on}

    def load(self, stored: Plain) -> None:
        self._counts = stored["counts"]
        self._is_on = stored["is_on"]


def _copies_among(windows: WindowBatch, is_counted: np.ndarray) -> np.ndarray:
    """For each window, the counted flows that send about as many bytes as another does. Unknown sizes are alike."""
    copies = np.zeros(len(windows), np.int64)
    chosen = np.flatnonzero(is_counted.sum(axis=1) > 1)
    sizes = np.log1p(np.nan_to_num(windows.flows[windows.members[chosen], COLUMN["byte_count_fwd"]]).clip(min=0))
    in_order = np.sort(np.where(is_counted[chosen], sizes, np.nan), axis=1)
    is_close = np.pad(np.diff(in_order, axis=1) <= TUNING.copy_size_gap, ((0, 0), (1, 1)))
    copies[chosen] = (is_close[:, 1:] | is_close[:, :-1]).sum(axis=1)
    return copies
