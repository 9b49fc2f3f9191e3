"""Labels that a user chose to feed back, matched with windows that have already been judged."""

from dataclasses import dataclass, field

import numpy as np

from detector.adaptation.memory import Memory
from detector.flows.batch import flow_ids
from detector.flows.labels import BENIGN, UNKNOWN, LabelBatch

LEDGER_WINDOWS = 512
KEPT_LABELS = 200_000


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
    """The window count when news was last acted on."""

    def add_labels(self, batch: LabelBatch) -> None:
        known = batch.labels.codes != UNKNOWN
        self.ids = np.concatenate([self.ids, flow_ids(batch.sources, batch.rows)[known]])[-KEPT_LABELS:]
        self.is_attack = np.concatenate([self.is_attack, batch.labels.codes[known] > BENIGN])[-KEPT_LABELS:]
        self.has_news = True

    def add_sampled(self, windows: Memory) -> None:
        self.sampled = (self.sampled + windows)[-LEDGER_WINDOWS:]

    def add_alerted(self, windows: Memory) -> None:
        self.alerted = (self.alerted + windows)[-LEDGER_WINDOWS // 2 :]

    def labelled(self, windows: Memory, fewest_benign: int) -> tuple[Memory, Memory]:
        """Those with that many benign labels and no other, and those where most are attacks. The latest one counts."""
        ids, latest = np.unique(self.ids[::-1], return_index=True)
        if not len(ids):
            return Memory.empty(), Memory.empty()
        places = np.searchsorted(ids, windows.flow_ids).clip(max=len(ids) - 1)
        known = ids[places] == windows.flow_ids
        labels, attacks = known.sum(axis=1), (known & self.is_attack[::-1][latest][places]).sum(axis=1)
        return windows[(labels >= fewest_benign) & (attacks == 0)], windows[2 * attacks > labels]
