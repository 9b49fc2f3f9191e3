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

    ledger: Memory = field(default_factory=Memory.empty)
    ids: np.ndarray = field(default_factory=lambda: np.zeros(0, np.uint64))
    is_attack: np.ndarray = field(default_factory=lambda: np.zeros(0, bool))

    def add_labels(self, batch: LabelBatch) -> None:
        known = batch.labels.codes != UNKNOWN
        self.ids = np.concatenate([self.ids, flow_ids(batch.sources, batch.rows)[known]])[-KEPT_LABELS:]
        self.is_attack = np.concatenate([self.is_attack, batch.labels.codes[known] > BENIGN])[-KEPT_LABELS:]

    def add_windows(self, sample: Memory) -> None:
        self.ledger = (self.ledger + sample)[-LEDGER_WINDOWS:]

    def labelled(self) -> tuple[Memory, Memory]:
        """The ledger's windows whose labelled flows are all benign, and those where most are attacks."""
        ids, latest = np.unique(self.ids[::-1], return_index=True)
        if not len(ids):
            return Memory.empty(), Memory.empty()
        places = np.searchsorted(ids, self.ledger.flow_ids).clip(max=len(ids) - 1)
        known = ids[places] == self.ledger.flow_ids
        labels, attacks = known.sum(axis=1), (known & self.is_attack[::-1][latest][places]).sum(axis=1)
        return self.ledger[(labels > 0) & (attacks == 0)], self.ledger[2 * attacks > labels]
