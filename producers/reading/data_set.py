"""Files of one dialect that play as one stream, and the choice between their own order and that of time."""

import logging
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from operator import attrgetter

from detector.errors import NoFlowsError
from detector.flows.labels import LabelledFlows
from producers.reading.copies import without_overlap
from producers.reading.flow_file import FlowFile
from producers.reading.ids import with_ids
from producers.reading.order import Lateness, by_end, by_start
from producers.reading.sorting import SortedFlows
from producers.reading.synthetic_clock import EPOCH_US, STEP_US, weekday_in
from producers.reading.times import NO_TIME

log = logging.getLogger(__name__)


class DataSet:
    def __init__(self, files: Sequence[FlowFile]) -> None:
        self._are_logs = all(file.is_log for file in files)
        self.files = sorted(files, key=attrgetter("path") if self._are_logs else _playing_order)
        self.empty: dict[FlowFile, NoFlowsError] = {}
        """The files that were found to hold no flows."""
        self._has_told_overlap = False
        dialect = self.files[0].dialect
        self._goes_by_ends = dialect.is_sensor or dialect.is_one_way

    @cached_property
    def is_sorted_as_one(self) -> bool:
        """Otherwise its files play one after another, each in its own order."""
        if any(file.dialect.is_data_set or not file.has_clock for file in self.files):
            return False
        if self._are_logs:
            return True
        starts = Lateness()
        for file in self.files:
            file.add_starts_to(starts)
        return starts.is_shuffled

    @property
    def rows(self) -> int:
        """At least the number of flows."""
        return self._sorted.count if self.is_sorted_as_one else sum(file.rows for file in self.files)

    def batches(
        self, after_us: int = EPOCH_US, starts_seen: Counter[int] | None = None
    ) -> Iterator[tuple[LabelledFlows, bool]]:
        """Each with whether a file's name gives its day. Flows without a clock or a day start at `after_us`.

        `starts_seen` counts the starts of the sensor's earlier files: those that begin alike must not share flow ids.
        """
        seen = Counter[int]() if starts_seen is None else starts_seen
        for files in [self.files] if self.is_sorted_as_one else [[file] for file in self.files]:
            start_us = NO_TIME if self.is_sorted_as_one else files[0].start_us
            salt = b"." * seen[start_us]
            seen[start_us] += 1
            is_day_named = all(weekday_in(file.name) is not None for file in files)
            for batch in with_ids(self._in_order() if self.is_sorted_as_one else self._read(files[0], after_us), salt):
                after_us = int(batch.flows.headers["time_us"][-1]) + STEP_US
                yield batch, is_day_named

    def _in_order(self) -> Iterable[LabelledFlows]:
        may_overlap = self._are_logs and len(self.files) > 1
        return without_overlap(self._sorted, self._tell_overlap) if may_overlap else self._sorted

    def _tell_overlap(self, dropped: int) -> None:
        if dropped and not self._has_told_overlap:
            self._has_told_overlap = True
            log.warning(
                "the files overlap: passed over %s of their records, which another file has too", f"{dropped:,}"
            )

    @cached_property
    def _sorted(self) -> SortedFlows:
        return SortedFlows(self._all_flows(), by_end if self._goes_by_ends else by_start)

    def _all_flows(self) -> Iterator[LabelledFlows]:
        for number, file in enumerate(self.files):
            lateness = Lateness()
            for batch in self._read(file, EPOCH_US):
                batch.flows.headers["row"] = number
                lateness.add(batch.flows.ends_us() if self._goes_by_ends else batch.flows.headers["time_us"])
                yield batch
            if lateness.late:
                file.report.reordered = lateness

    def _read(self, file: FlowFile, after_us: int) -> Iterable[LabelledFlows]:
        try:
            yield from file.by_line(after_us)
        except NoFlowsError as error:
            self.empty[file] = error


def _playing_order(file: FlowFile) -> tuple[int, bool, str]:
    return file.start_us, "benign" not in file.name.lower(), file.path
