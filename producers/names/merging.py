"""A sensor's flows and name records as one stream, in which a flow comes after all that could name it."""

from collections.abc import Iterable, Iterator

import numpy as np

from detector.flows.batch import LATEST_TIME_US, MINUTE_US
from detector.flows.labels import LabelledFlows
from detector.names.batch import NameBatch

_AFTER_ITS_END_US = MINUTE_US  # a flow's last record may be dated a little later than it


def interleaved(flows: Iterable[LabelledFlows], names: Iterable[NameBatch]) -> Iterator[LabelledFlows | NameBatch]:
    """`names` are sorted by time. Batches stay large, so those that run ahead of flows are marked as early."""
    flows = iter(flows)
    pending = next(flows, None)
    for records in names:
        # The next batch may have more of its last moment, and they name only flows that end later.
        covered_us = int(records.times_us[-1]) - _AFTER_ITS_END_US
        records.details["is_early"] = (
            pending is not None and pending.flows.headers["time_us"][0] <= records.times_us[-1]
        )
        yield records
        while pending is not None:
            ends_us = np.append(pending.flows.ends_us(), LATEST_TIME_US * 2)
            count = int((ends_us >= covered_us).argmax())
            if count:
                yield pending[:count]
            if count < len(pending):
                pending = pending[count:]
                break
            pending = next(flows, None)
    if pending is not None:
        yield pending
        yield from flows
