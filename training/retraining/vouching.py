"""What may be taken for normal on little authority: on an analyst's verdict, or with no earlier version to compare."""

from collections.abc import Sequence

import msgspec
import numpy as np

from detector.flows.batch import HOUR_US, FlowBatch
from detector.windows.table import WINDOW

NO_VERDICT = -1
_VOUCHED_SHARE = 0.02  # of a sensor's flows. That is too little to move a baseline, and enough to teach a classifier
_VOUCHED_FLOWS = 4 * WINDOW  # are always allowed, so that an ordinary false alarm is learned whole
_SLOT_US = HOUR_US // 6
_SHORTEST_SPAN_HOURS = 20  # a day and its night, less what a late start or a restart takes
_FEWEST_BUSY_HOURS = 6  # most of a working day, so that two short visits a day apart are no span
_STRAY_FLOWS = 4  # so many may be wrongly dated. They make no span, and no busy hour
_FLOWS_FOR_ANY_SPAN = 1_000_000  # training takes only the latest flows, which on a busy sensor span less than a day
_MOST_COPIES = (
    0.4  # of the flows. Without the internet's noise, five hosts' logs have 5% to 26% in their commonest size
)


def is_within_verdicts(flows: FlowBatch, benign_verdicts: np.ndarray) -> np.ndarray:
    """Which flows to keep. `benign_verdicts` numbers, for each flow, the verdict that called it benign.

    A verdict says that flows are harmless, not that they are usual. So its flows are thinned evenly, in whole windows,
    to the share of the sensor's time in which they were seen. A scan shrinks, and a lasting change stays.
    """
    is_kept = np.ones(len(flows), bool)
    slots = flows.ends_us() // _SLOT_US
    all_slots = len(np.unique(slots))
    for verdict in np.unique(benign_verdicts[benign_verdicts != NO_VERDICT]):
        rows = np.flatnonzero(benign_verdicts == verdict)
        share = max(len(np.unique(slots[rows])) / all_slots, _VOUCHED_SHARE)
        if share < 1:
            others = (benign_verdicts == NO_VERDICT).sum()
            allowed = max(others * share / (1 - share), _VOUCHED_FLOWS)
            is_kept[rows] = is_among_evenly(len(rows), allowed / len(rows))
    return is_kept


def is_among_evenly(flows: int, kept_share: float | np.ndarray) -> np.ndarray:
    """Keeps that share of so many flows, in whole windows."""
    stretches = np.arange(flows) // WINDOW
    return (stretches * kept_share) % 1 < kept_share


class Breadth(msgspec.Struct, frozen=True):
    """Of the flows that a version took for normal. Its manifest keeps this."""

    flows: int
    span_hours: float
    busy_hours: int
    copies: int
    """The flows of the commonest size, in bytes each way."""

    @classmethod
    def of(cls, normal: Sequence[FlowBatch]) -> "Breadth":
        ends_us = np.sort(np.concatenate([each.ends_us() for each in normal]))
        trusted_us = ends_us[_STRAY_FLOWS:-_STRAY_FLOWS]
        sizes = np.concatenate([each.column("byte_count_fwd") + 1j * each.column("byte_count_bwd") for each in normal])
        _, flows_by_hour = np.unique(ends_us // HOUR_US, return_counts=True)
        _, flows_by_size = np.unique(sizes[np.isfinite(sizes)], return_counts=True)
        return cls(
            flows=len(ends_us),
            span_hours=float(np.ptp(trusted_us) / HOUR_US) if len(trusted_us) else 0.0,
            busy_hours=int((flows_by_hour > _STRAY_FLOWS).sum()),
            copies=int(flows_by_size.max(initial=0)),
        )

    def shortfalls(self) -> list[str]:
        """Why these flows cannot be all that is known of a network, if they cannot."""
        reasons = []
        is_a_day = self.span_hours >= _SHORTEST_SPAN_HOURS and self.busy_hours >= _FEWEST_BUSY_HOURS
        if not is_a_day and self.flows < _FLOWS_FOR_ANY_SPAN:
            reasons.append(
                f"it learned from {self.span_hours:.1f} hours with traffic in {self.busy_hours}, "
                f"and a first version takes {_SHORTEST_SPAN_HOURS} with traffic in {_FEWEST_BUSY_HOURS}"
            )
        if self.copies > _MOST_COPIES * self.flows:
            reasons.append(
                f"{self.copies / self.flows:.0%} of the flows that it learned as normal have one size, "
                "as those of a scan do, or the internet's noise without --home"
            )
        return reasons
