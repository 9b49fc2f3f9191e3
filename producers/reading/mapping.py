"""From an extractor's columns to canonical flows, as its dialect table says."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import PurePath

import numpy as np
import pyarrow as pa

from detector.flows.addresses import ADDRESS, parse_address
from detector.flows.batch import ADDRESS_FIELDS, LARGEST_VALUE, NUMBER_FIELDS, PROTOCOLS, FlowBatch
from detector.flows.derived import derive
from detector.flows.labels import LabelledFlows, Labels
from detector.flows.vocabulary import COLUMN, FEATURES, TIME_FEATURES
from producers.dialects.dialect import first_present, normalise
from producers.reading.numbers import parse_number, read_numbers
from producers.reading.report import ReadReport
from producers.reading.rows import NO_VALUE, Rows, map_texts
from producers.reading.tables import Columns
from producers.reading.times import NO_TIME, DateOrder, TimeFormat
from producers.reading.verdicts import LabelReader, label_in_name

_END_TIME_COLUMN = "flowend"


@dataclass(frozen=True)
class ReadOptions:
    attempted_is_attack: bool = False
    date_order: DateOrder | None = None
    """How to read 01/02/2024. Without it, the file's other dates decide, and then CICFlowMeter's day-first habit."""


class ColumnMapping:
    """Maps the rows of one table. A flow leaves with its line as its row, and `NO_TIME` if its time is unknown."""

    def __init__(self, table: Columns, options: ReadOptions, labels_vary: Callable[[], bool]) -> None:
        self._table, self._dialect = table, table.dialect
        self._features = self._dialect.feature_columns(table.columns)
        self._headers = self._dialect.header_columns(table.columns)
        self._family = first_present(self._dialect.family, table.columns)
        self._labels = LabelReader(options.attempted_is_attack, labels_vary)
        self._units = dict(self._dialect.units) if not self._dialect.may_count_seconds else None
        self.label_column = first_present(self._dialect.label, table.columns) or self._family
        self.time_column = self._headers.get("time_us")
        self.time_format = TimeFormat(options.date_order or "dmy", self._dialect.captures)
        self.numbers = [column for column in self._features.values() if column != _END_TIME_COLUMN]
        kind = self._dialect.only_rows and normalise(self._dialect.only_rows[0])
        wanted = (*self._features.values(), *self._headers.values(), self.label_column, self._family, kind)
        self.texts = [column for column in dict.fromkeys(wanted) if column and column not in self.numbers]

    def apply(self, rows: Rows, report: ReadReport) -> LabelledFlows:
        rows = self._flow_rows(rows, report)
        table = rows.table
        by_feature = np.full((len(FEATURES), len(table)), np.nan, np.float32)  # transposed: columns are contiguous
        flows = replace(FlowBatch.blank("", len(table)), values=by_feature.T)
        flows.headers["row"] = rows.lines
        self._read_headers(table, flows.headers)
        columns, readable = self._read_features(rows, flows.headers["time_us"], report)
        for name, values in columns.items():
            by_feature[COLUMN[name]] = values
        derive(flows.values)
        labelled = LabelledFlows(
            replace(flows, values=np.ascontiguousarray(flows.values)), self._read_labels(table, report)
        )
        return labelled if readable.all() else labelled[readable]

    def _flow_rows(self, rows: Rows, report: ReadReport) -> Rows:
        if not self._dialect.only_rows or not len(rows.table):
            return rows
        column, kind = self._dialect.only_rows
        wanted = map_texts(rows.table[normalise(column)], lambda text: text.lower() == kind, bool)
        report.skip("not a flow event", rows.lines[~wanted])
        return Rows(rows.table.filter(wanted), rows.lines[wanted])

    def _read_headers(self, table: pa.Table, headers: np.ndarray) -> None:
        headers["time_us"] = self.time_format.read(table[self.time_column]) if self.time_column else NO_TIME
        for field, column in self._headers.items():
            if field in ADDRESS_FIELDS:
                headers[field] = map_texts(table[column], _address, ADDRESS)
            elif field in NUMBER_FIELDS:
                headers[field] = map_texts(table[column], self._port_or_protocol, np.int32)

    def _port_or_protocol(self, text: str) -> int:
        if text.isascii() and text.isdigit() and len(text) <= 5:
            number: float | None = int(text)
        elif text.lower().startswith("0x"):
            number = int(text, 16) if text[2:] and not text[2:].lower().strip("0123456789abcdef") else None
        else:
            number = PROTOCOLS.get(text.lower()) or parse_number(text, self._table.decimal)
        return int(number) if number is not None and 0 <= number <= 65535 else -1

    def _read_features(
        self, rows: Rows, start_us: np.ndarray, report: ReadReport
    ) -> tuple[dict[str, np.ndarray], np.ndarray]:
        """Each feature in canonical units, and which rows could be read."""
        columns, readable = {}, np.ones(len(rows.table), bool)
        for name, column in self._features.items():
            if column == _END_TIME_COLUMN:
                end_us = self.time_format.read(rows.table[column])
                columns[name] = np.where((end_us == NO_TIME) | (start_us == NO_TIME), np.nan, end_us - start_us)
                continue
            columns[name], faults = read_numbers(rows.table[column], self._table.decimal)
            for row, text in faults.items():
                if readable[row]:
                    report.skip("not a number", [rows.lines[row]], f"{text[:30]!r} for {name}")
                    readable[row] = False
        units = self._settled_units(columns, report)
        for name, values in columns.items():
            values = values * units[name] if name in units else values
            if len(values) and not np.abs(values).max() <= LARGEST_VALUE:  # also true of NaN
                values = self._repaired(values, readable, report)
            columns[name] = values
        return columns, readable

    def _repaired(self, values: np.ndarray, kept: np.ndarray, report: ReadReport) -> np.ndarray:
        """Dropping such flows would take attacks out of the test set."""
        values = values.astype(np.float64)
        if not self._dialect.omits_zeros:
            report.repair("NaN or empty", int(np.isnan(values[kept]).sum()))
        report.repair("infinite", int(np.isinf(values[kept]).sum()))
        values = np.nan_to_num(values, nan=0, posinf=0, neginf=0)
        report.repair("too large", int((np.abs(values[kept]) > LARGEST_VALUE).sum()))
        return values.clip(-LARGEST_VALUE, LARGEST_VALUE)

    def _settled_units(self, columns: dict[str, np.ndarray], report: ReadReport) -> dict[str, float]:
        """Python's cicflowmeter went from microseconds to seconds under the same header: packets / rate tells."""
        if self._units is None and {"flow_duration", "pkt_count_fwd", "fwd_pkt_rate"} <= columns.keys():
            with np.errstate(all="ignore"):
                unit_s = columns["pkt_count_fwd"] / columns["fwd_pkt_rate"] / columns["flow_duration"]
            unit_s = unit_s[np.isfinite(unit_s) & (unit_s > 0)]
            if len(unit_s):
                self._units = dict.fromkeys(TIME_FEATURES, 1e6) if 0.5 < np.median(unit_s) < 2 else {}
        if self._units and self._dialect.may_count_seconds:
            report.note("times are in seconds in this file, and were converted")
        return self._units or {}

    def _read_labels(self, table: pa.Table, report: ReadReport) -> Labels:
        if self.label_column:
            return self._labels.read(table[self.label_column], table[self._family] if self._family else None, report)
        if self._dialect.label_in_file_name:
            name = pa.chunked_array([[label_in_name(PurePath(self._table.path).name)]])
            return self._labels.read(name, None, report)[np.zeros(len(table), np.intp)]
        return Labels.unknown(len(table))


def _address(text: str) -> bytes:
    return b"" if text in NO_VALUE else parse_address(text.lower())
