"""One file as a stream of flow batches, with ids, times and an account of every row."""

import logging
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import PurePath

import numpy as np

from detector.errors import InputError, NoFlowsError
from detector.flows.labels import LabelledFlows
from producers.dialects.dialect import spellings
from producers.dialects.user_columns import label_word
from producers.reading.ids import DIGEST_FLOWS, with_ids
from producers.reading.mapping import ColumnMapping, ReadOptions
from producers.reading.order import Lateness, by_start_and_line
from producers.reading.report import IDLE, ReadReport
from producers.reading.rows import Rows, distinct_texts
from producers.reading.sorting import SortedFlows
from producers.reading.sources import Source
from producers.reading.synthetic_clock import EPOCH_US, SyntheticClock, weekday_in
from producers.reading.tables import Table
from producers.reading.times import NO_TIME, date_orders, is_year_first

log = logging.getLogger(__name__)

_NO_USABLE_TIME = "no usable time"
_SAMPLED_TIMES = 256  # one program writes all its times alike


@dataclass(frozen=True)
class _Survey:
    """What one quick pass tells before the flows are read."""

    rows: int
    first_us: int = NO_TIME
    starts: Lateness = field(default_factory=Lateness)
    notes: tuple[str, ...] = ()


class FlowFile:
    def __init__(self, table: Table, options: ReadOptions, source: Source | None = None) -> None:
        self.source = source
        self.table = table
        self._options = options
        self._mapping = ColumnMapping(table, options, lambda: self._all_labels)
        self.path = table.path
        self.dialect = table.dialect
        self.name = PurePath(table.path).name
        self.has_clock = self._mapping.time_column is not None
        self.has_day = self.has_clock or weekday_in(self.name) is not None
        self.header_fields = set(table.dialect.header_columns(table.columns))
        self.log_name = table.log_name or self.name.partition(".")[0]
        self.report = ReadReport()
        is_of_hosts = self.dialect.is_sensor or (self.dialect.is_users and "src_ip" in self.header_fields)
        has_labels = self._mapping.label_column in set(table.columns) - table.unseen_columns
        self.is_log = is_of_hosts and self.has_clock and not has_labels
        """Of a network, and no data set, so the order of its rows says nothing."""

    @property
    def unused_columns(self) -> list[str]:
        """By their normalised names."""
        read = {*self._mapping.numbers, *self._mapping.texts}
        read |= {name for each in self.dialect.declared() if read & set(spellings(each)) for name in spellings(each)}
        return [column for column in self.table.columns if column not in read and not column.startswith("_")]

    @property
    def rows(self) -> int:
        """At least the number of flows."""
        return self._survey.rows

    def clock(self, after_us: int = EPOCH_US) -> SyntheticClock:
        return SyntheticClock.for_file(self.name, self.rows, after_us)

    @property
    def start_us(self) -> int:
        return self._survey.first_us if self.has_clock else self.clock().start_us

    def add_starts_to(self, starts: Lateness) -> None:
        """As they play, after the files that `starts` has counted."""
        own = self._survey.starts
        if self.start_us < starts.latest_us and self._mapping.time_column:  # files overlap, so go through the times
            for rows in self.table.rows((), (self._mapping.time_column,), ReadReport()):
                times = self._mapping.time_format.read(rows.table[self._mapping.time_column])
                starts.add(times[times != NO_TIME])
            return
        starts.count += own.count
        starts.far += 0 if self.dialect.sort_by_time else own.far
        starts.latest_us = max(starts.latest_us, own.latest_us)
        starts.agreed_us = max(starts.agreed_us, own.agreed_us)

    def batches(self) -> Iterator[LabelledFlows]:
        """With ids, in the file's own order."""
        return with_ids(self.by_line(EPOCH_US))

    def by_line(self, after_us: int) -> Iterator[LabelledFlows]:
        """Each flow has its line as its row. A file with no clock and no day in its name starts at `after_us`."""
        self.report = ReadReport(notes=[*self.dialect.notes])
        batches: Iterable[LabelledFlows] = self._timed(after_us)
        if self.dialect.sort_by_time and self._survey.starts.late:
            self.report.note("rows were out of time order, and were sorted")
            self.report.reordered = self._survey.starts
            batches = SortedFlows(batches, by_start_and_line)
        has_flows = False
        unseen = set(self.dialect.own)
        for batch in _with_full_head(batches):
            has_flows = True
            unseen = {name for name in unseen if np.isnan(batch.flows.column(name)).all()}
            yield batch
        if not has_flows:
            cause = "; ".join(self.report.skip_summaries()) or "it has only a header"
            raise NoFlowsError(f"{self.path}: holds no flows; {cause}")
        self._warn_of_invented_times()
        if unseen:
            self.report.warn(f"no flow has a value for these own features: {', '.join(sorted(unseen))}")

    def warn_of_skipped_rows(self) -> None:
        for summary in self.report.skip_summaries(but=IDLE) + self.report.warnings:
            log.warning("%s: %s", self.path, summary)

    def _warn_of_invented_times(self) -> None:
        """Data sets are known to lack them. Elsewhere, what hosts did when is the whole point."""
        if self.dialect.is_data_set or not (self.dialect.is_sensor or "src_ip" in self.header_fields):
            return
        if not self.has_clock:
            self.report.warn("no column is known as the time, so all dates and intervals are invented")
        elif count := self.report.repairs[_NO_USABLE_TIME]:
            self.report.warn(f"{count:,} flows have no usable time, and were given that of the flow before them")

    def _timed(self, after_us: int) -> Iterator[LabelledFlows]:
        last_us = None
        for rows in self.table.rows(self._mapping.numbers, self._mapping.texts, self.report):
            if last_us is None:
                last_us = self._settle_clock(rows)
            batch = self._mapping.apply(rows, self.report)
            if not len(batch):
                continue
            times = batch.flows.headers["time_us"]
            if self.has_clock:
                last_us = fill_missing_times(times, last_us, self.report)
            else:
                times[:] = self.clock(after_us).times(np.arange(len(batch)) + self.report.flows)
            self.report.flows += len(batch)
            yield batch

    def _settle_clock(self, first_rows: Rows) -> int:
        """Returns the earliest time known. A log is sorted anyway, so only doubtful dates cost it the survey."""
        if self.is_log and (column := self._mapping.time_column):
            sample = first_rows.table[column].drop_null()[:_SAMPLED_TIMES]
            times = self._mapping.time_format.read(sample)
            if (times != NO_TIME).any() and is_year_first(sample):
                return int(times[times != NO_TIME].min())
        for note in self._survey.notes:
            self.report.note(note)
        return self._survey.first_us

    @cached_property
    def _survey(self) -> _Survey:
        column = self._mapping.time_column
        if column is None:
            return _Survey(self.table.count_rows(), notes=("the file has no clock, so its times are synthetic",))
        survey, orders = self._survey_times(column)
        if orders.pop("whole day", None) and self.dialect.captures:
            self._mapping.time_format = replace(self._mapping.time_format, captures=())
            survey = self._survey_times(column)[0]
        if self._options.date_order:
            return survey
        if "dmy" in orders and "mdy" in orders:
            raise InputError(
                f"{self.path}: dates are both day first ({orders['dmy']}) and month first ({orders['mdy']}); "
                "mend them, or choose with --date-order"
            )
        if "mdy" in orders:
            self._mapping.time_format = replace(self._mapping.time_format, order="mdy")
            return self._survey_times(column)[0]
        if list(orders) == ["either"]:
            note = f"{orders['either']} was read day first, as CICFlowMeter writes; otherwise use --date-order mdy"
            return replace(survey, notes=(note,))
        return survey

    def _survey_times(self, column: str) -> tuple[_Survey, dict[str, str]]:
        count = 0
        first_us = NO_TIME
        starts = Lateness()
        example = ""
        orders: dict[str, str] = {}
        for rows in self.table.rows((), (column,), ReadReport()):
            count += len(rows.table)
            orders = date_orders(rows.table[column]) | orders
            times = self._mapping.time_format.read(rows.table[column])
            times = times[times != NO_TIME]
            if len(times):
                starts.add(times)
                first_us = int(times.min() if first_us == NO_TIME else min(first_us, times.min()))
            elif not example:
                example = max(distinct_texts(rows.table[column])[0], default="")
        if first_us == NO_TIME and example and "mdy" not in orders and "received" not in self.header_fields:
            raise InputError(
                f"{self.path}: {example[:40]!r} is no time between 1990 and 2100; "
                "use ISO 8601 times, or give their time_format with --columns FILE.toml"
            )
        if first_us == NO_TIME and count and not example and not self.dialect.is_sensor:
            raise InputError(f"{self.path}: the time column is empty; fill it or remove it")
        return _Survey(count, first_us, starts), orders

    @cached_property
    def _all_labels(self) -> set[str]:
        seen: set[str] = set()
        if column := self._mapping.label_column:
            for rows in self.table.rows((), (column,), ReadReport()):
                seen.update(label_word(text) for text in distinct_texts(rows.table[column])[0] if text)
        return seen


def fill_missing_times(times: np.ndarray, last_us: int, report: ReadReport) -> int:
    """Give each flow without a usable time that of the flow before it, in place. Returns the last time."""
    missing = times == NO_TIME
    if missing.any():
        report.repair(_NO_USABLE_TIME, int(missing.sum()))
        known = np.maximum.accumulate(np.where(missing, 0, np.arange(1, len(times) + 1)))
        times[:] = np.concatenate([[last_us], times])[known]
    return int(times[-1])


def _with_full_head(batches: Iterable[LabelledFlows]) -> Iterator[LabelledFlows]:
    batches, head = iter(batches), []
    for batch in batches:
        head.append(batch)
        if sum(map(len, head)) >= DIGEST_FLOWS:
            break
    if head:
        yield LabelledFlows.join(head)
    yield from batches
