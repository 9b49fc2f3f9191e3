"""Labels that a user chose to feed back, matched with windows that have already been judged."""

from dataclasses import dataclass, field

import numpy as np

from detector.analysers.window.memory import Memory
from detector.analysers.window.methods.interface import Method
from detector.flows.batch import flow_ids
from detector.flows.labels import BENIGN, UNKNOWN, LabelBatch
from detector.state.sections import Plain
from detector.tuning import TUNING
from detector.windows.table import WINDOW

# These bound the snapshot, at about 10 MB.
_SAMPLED_WINDOWS = 512
_ALERTED_WINDOWS = 256
_KEPT_LABELS = 200_000
_VOUCHING_LABELS = WINDOW * 3 // 4  # to accept a window is to stop alerting, so most of it must have been seen
_CALIBRATING_LABELS = WINDOW // 8  # a threshold rests on many windows, so a few labels in each will do


@dataclass
class Feedback:
    """Labels may come before their flows or long after, so both sides wait for the other, within bounds."""

    sampled: Memory = field(default_factory=Memory.empty)
    """Taken evenly, so they can set thresholds."""
    alerted: Memory = field(default_factory=Memory.empty)
    """Those that an analyst is most likely to label."""
    ids: np.ndarray = field(default_factory=lambda: np.zeros(0, np.uint64))
    is_attack: np.ndarray = field(default_factory=lambda: np.zeros(0, bool))
    has_news: bool = False
    taken_at: int = 0
    """The window count when labels were last acted on."""

    @classmethod
    def load(cls, stored: Plain) -> "Feedback":
        sampled = Memory.load(stored["sampled"])
        alerted = Memory.load(stored["alerted"])
        return cls(sampled, alerted, stored["ids"], stored["is_attack"], stored["has_news"], stored["taken_at"])

    def save(self) -> Plain:
        return {
            "sampled": self.sampled.save(),
            "alerted": self.alerted.save(),
            "ids": self.ids,
            "is_attack": self.is_attack,
            "has_news": self.has_news,
            "taken_at": self.taken_at,
        }

    def add_labels(self, batch: LabelBatch, method: Method | None) -> None:
        """An unknown label takes an earlier one back."""
        ids = flow_ids(batch.sources, batch.rows)
        codes = batch.labels.codes
        known = codes != UNKNOWN
        stays = np.ones(len(self.ids), bool) if known.all() else ~np.isin(self.ids, ids[~known])
        self.ids = np.concatenate([self.ids[stays], ids[known]])[-_KEPT_LABELS:]
        self.is_attack = np.concatenate([self.is_attack[stays], codes[known] > BENIGN])[-_KEPT_LABELS:]
        self.has_news = True
        if method:
            method.withdraw_labels(ids[codes != BENIGN])

    def add_alerted(self, windows: Memory) -> None:
        self.alerted = (self.alerted + windows)[-_ALERTED_WINDOWS:]

    def pass_on_news(self, method: Method, window_count: int) -> None:
        if self.has_news and window_count >= self.taken_at + TUNING.feedback_every_windows:
            self._pass_on_labels(method, window_count)

    def end_block(self, sample: Memory, method: Method, window_count: int) -> None:
        self.sampled = (self.sampled + sample)[-_SAMPLED_WINDOWS:]
        self._pass_on_labels(method, window_count)
        benign, attacks = self._labelled(self.sampled, _CALIBRATING_LABELS)
        method.recalibrate(benign, attacks)

    def _pass_on_labels(self, method: Method, window_count: int) -> None:
        recent = self.alerted + self.sampled[-TUNING.memory_windows :]
        benign, attacks = self._labelled(recent, _VOUCHING_LABELS)
        method.take_labels(benign, attacks)
        self.has_news = False
        self.taken_at = window_count

    def _labelled(self, windows: Memory, fewest_benign: int) -> tuple[Memory, Memory]:
        """Those with that many benign labels and no other, and those where most are attacks. The latest one counts."""
        ids, latest = np.unique(self.ids[::-1], return_index=True)
        if not len(ids):
            return Memory.empty(), Memory.empty()
        places = np.searchsorted(ids, windows.flow_ids).clip(max=len(ids) - 1)
        is_known = ids[places] == windows.flow_ids
        labels = is_known.sum(axis=1)
        attacks = (is_known & self.is_attack[::-1][latest][places]).sum(axis=1)
        return windows[(labels >= fewest_benign) & (attacks == 0)], windows[2 * attacks > labels]
