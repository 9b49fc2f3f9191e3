"""From an extractor's columns to canonical flows, as its dialect table says. Files, logs and topics all come here."""

import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import PurePath

import numpy as np
import pyarrow as pa

from detector.connections.direction import source_looks_like_server, turn_round
from detector.errors import InputError
from detector.flows.batch import TCP, FlowBatch, Reporting
from detector.flows.derived import derive
from detector.flows.labels import LabelledFlows, Labels
from detector.flows.outcomes import ACK, PSH
from detector.flows.vocabulary import COLUMN, FEATURES, TIME_FEATURES
from producers.dialects.dialect import first_present, spellings
from producers.dialects.user_columns import NO_COLUMNS, SYSLOG_TIME, UserColumns
from producers.reading import checks
from producers.reading.context import read_headers
from producers.reading.numbers import read_durations_us, read_numbers
from producers.reading.own_columns import read_own
from producers.reading.report import IDLE, NOT_A_FLOW, ReadReport
from producers.reading.rows import Rows, is_empty, map_texts
from producers.reading.tables import Columns
from producers.reading.times import NO_TIME, DateOrder, TimeFormat
from producers.reading.verdicts import LabelReader, label_in_name

_TCP_HEADER_BYTES = 40  # with IPv4's, and no options
_TIME_UNITS = {"seconds": 1e6, "milliseconds": 1e3, "microseconds": 1.0, "nanoseconds": 1e-3}


@dataclass(frozen=True)
class ReadOptions:
    attempted_is_attack: bool = False
    date_order: DateOrder | None = None
    """How to read 01/02/2024. Without it, the file's other dates decide, and then CICFlowMeter's day-first habit."""
    columns: UserColumns = NO_COLUMNS


class ColumnMapping:
    """Maps the rows of one table. A flow leaves with its line as its row, and `NO_TIME` if its time is unknown."""

    def __init__(
        self, table: Columns, options: ReadOptions, all_labels: Callable[[], set[str] | None] = lambda: None
    ) -> None:
        dialect = table.dialect
        own = options.columns
        present = partial(first_present, columns=table.columns)
        self._table = table
        self._dialect = dialect
        self._features = dialect.feature_columns(table.columns)
        self._own = dialect.own_columns(table.columns)
        self._headers = dialect.header_columns(table.columns)
        self._family = present(dialect.family)
        self._labels = LabelReader(options.attempted_is_attack, own, dialect.label_words, all_labels)
        self._kinds = {column: pattern for names, pattern in dialect.only_rows.items() if (column := present(names))}
        self._idle = {column: pattern for names, pattern in dialect.idle_rows.items() if (column := present(names))}
        self._time_unit: str | None = None
        self._signature = [
            [each for each in spellings(names) if each in table.columns]
            for names in (dialect.signature if dialect.is_sensor else ())
        ]
        self.label_column = present(dialect.label) or self._family
        self.time_column = self._headers.get("time_us")
        pattern = "" if self.time_column == SYSLOG_TIME else own.written.time_format
        self.time_format = TimeFormat(
            options.date_order or "dmy", dialect.captures, dialect.may_start_in_1970, pattern, own.zone
        )
        ip_bytes = [column for role, column in self._headers.items() if role.startswith("ip_bytes")]
        self.numbers = list(dict.fromkeys([*self._features.values(), *self._own.values(), *ip_bytes]))
        for name, column in self._own.items():
            if column in (self.label_column, self._family):
                raise InputError(f"{table.path}: the own feature {name} is the label; take it out of [features]")
        signature = [column for alternatives in self._signature for column in alternatives]
        wanted = (*self._headers.values(), self.label_column, self._family, *self._kinds, *self._idle, *signature)
        self.texts = [column for column in dict.fromkeys(wanted) if column and column not in self.numbers]

    def apply(self, rows: Rows, report: ReadReport) -> LabelledFlows:
        rows = self._flow_rows(rows, report)
        rows, features = self._read_features(rows, report)
        table = rows.table
        columns = {role: table[column] for role, column in self._headers.items()}
        # Transposed, so that columns are contiguous.
        by_feature = np.full((len(FEATURES) + len(self._own), len(table)), np.nan, np.float32)
        by_feature[len(FEATURES) :] = read_own(table, self._own, self._table.decimal, report)
        flows = FlowBatch("", FlowBatch.blank_headers(len(table)), by_feature.T, tuple(self._own))
        flows.headers["row"] = rows.lines
        read_headers(columns, self._dialect, self._table.decimal, flows.headers)
        flows.headers["time_us"] = self._read_times(columns, features, len(table), report)

        checks.make_finite(features, self._dialect, report)
        ip_bytes = {
            role.removeprefix("ip_bytes_"): read_numbers(column, self._table.decimal)[0]
            for role, column in columns.items()
            if role.startswith("ip_bytes_")
        }
        checks.repair_impossible(features, ip_bytes, self._dialect, report)
        for name, values in features.items():
            by_feature[COLUMN[name]] = values
        self._complete(flows, columns, report)
        if "fwd" in ip_bytes:
            _flag_unanswered_payload(flows, ip_bytes["fwd"])
        derive(flows.values)

        labelled = LabelledFlows(
            replace(flows, values=np.ascontiguousarray(flows.values)), self._read_labels(table, report)
        )
        measurements = [*features.values(), *(() if self._dialect.features else by_feature[len(FEATURES) :])]
        is_empty_flow = np.all([np.isnan(values) for values in measurements], axis=0) | np.zeros(len(table), bool)
        if is_empty_flow.any() and (not measurements or "state" in columns):  # a firewall's verdict needs no counts
            is_told = ~is_empty(columns["state"]) if measurements else True
            is_empty_flow &= ~(is_told & (flows.headers["src_ip"] != b"") & (flows.headers["dst_ip"] != b""))
        report.skip("no measurement", rows.lines[is_empty_flow])
        return labelled[~is_empty_flow] if is_empty_flow.any() else labelled

    def _flow_rows(self, rows: Rows, report: ReadReport) -> Rows:
        for column, pattern in self._idle.items():
            is_idle = map_texts(rows.table[column], re.compile(pattern, re.IGNORECASE).fullmatch, bool)
            rows = rows.without(is_idle, IDLE, report)
        if self._dialect.is_users and "src_ip" in self._headers:  # a firewall logs logins and updates among its traffic
            mapped = [self._headers["src_ip"], *self._features.values(), *self._own.values()]
            rows = rows.without(np.all([is_empty(rows.table[each]) for each in mapped], axis=0), NOT_A_FLOW, report)
        for column, pattern in self._kinds.items():
            is_flow = map_texts(rows.table[column], re.compile(pattern, re.IGNORECASE).fullmatch, bool)
            rows = rows.without(~is_flow, NOT_A_FLOW, report)
        for alternatives in self._signature:
            is_lacking = np.all([is_empty(rows.table[column]) for column in alternatives], axis=0)
            rows = rows.without(is_lacking, NOT_A_FLOW, report)
        if self._dialect.is_one_way and "src_ip" in self._headers:
            rows = rows.without(is_empty(rows.table[self._headers["src_ip"]]), "no addresses", report)
        return rows

    def _read_features(self, rows: Rows, report: ReadReport) -> tuple[Rows, checks.Features]:
        """The rows that can be read, and their features in canonical units."""
        features = {}
        readable = np.ones(len(rows.table), bool)
        units = dict(self._dialect.units)
        for name, column in self._features.items():
            if name in TIME_FEATURES and (durations_us := read_durations_us(rows.table[column])) is not None:
                features[name] = durations_us
                units.pop(name, None)
                continue
            features[name], faults = read_numbers(rows.table[column], self._table.decimal)
            for row, text in faults.items():
                if readable[row]:
                    report.skip("not a number", [rows.lines[row]], f"{text[:30]!r} for {name}")
                    readable[row] = False
        if self._dialect.may_count_seconds and (unit := self._settled_time_unit(features, report)) != "microseconds":
            report.note(f"times are in {unit} in this file, and were converted")
            units = dict.fromkeys(TIME_FEATURES, _TIME_UNITS[unit])
        features = {name: values * units[name] if name in units else values for name, values in features.items()}
        if readable.all():
            return rows, features
        kept = Rows(rows.table.filter(readable), rows.lines[readable])
        return kept, {name: values[readable] for name, values in features.items()}

    def _settled_time_unit(self, features: checks.Features, report: ReadReport) -> str:
        """Python's cicflowmeter has changed its unit twice under the same header: packets / rate tells."""
        if self._time_unit is None and {"flow_duration", "pkt_count_fwd", "fwd_pkt_rate"} <= features.keys():
            with np.errstate(all="ignore"):
                units_us = 1e6 * features["pkt_count_fwd"] / features["fwd_pkt_rate"] / features["flow_duration"]
            is_telling = np.isfinite(units_us) & (units_us > 0) & (features["pkt_count_fwd"] % 1 == 0)
            if is_telling.any():
                unit_us = np.median(units_us[is_telling])
                fitting = [name for name, factor in _TIME_UNITS.items() if 0.5 < unit_us / factor < 2]
                if not fitting:
                    report.warn("durations and packet rates disagree in any unit; durations are taken as microseconds")
                self._time_unit = next(iter(fitting), "microseconds")
        return self._time_unit or "microseconds"

    def _read_times(
        self, columns: dict[str, pa.ChunkedArray], features: checks.Features, count: int, report: ReadReport
    ) -> np.ndarray:
        """The starts. `features` gains the durations that follow from the ends."""
        starts_us = self.time_format.read(columns["time_us"]) if "time_us" in columns else np.full(count, NO_TIME)
        if self.time_column == SYSLOG_TIME:
            report.warn("flows are dated by their syslog prefix; where it names no year, the latest possible is taken")
        if "end" in columns:
            ends_us = self.time_format.read(columns["end"])
            spans_us = np.where((ends_us == NO_TIME) | (starts_us == NO_TIME), np.nan, ends_us - starts_us)
            given = features.get("flow_duration", spans_us)
            features["flow_duration"] = np.where(np.isnan(given), spans_us, given)
        if "received" in columns:
            checks.repair_export_times(starts_us, self.time_format.read(columns["received"]), report)
        return starts_us

    def _complete(self, flows: FlowBatch, columns: dict[str, pa.ChunkedArray], report: ReadReport) -> None:
        """What follows from several columns together."""
        headers = flows.headers
        rates = np.unique(headers["sampling"][headers["sampling"] > 1]).tolist()
        for rate in rates:
            report.note(f"sampled at 1 packet in {rate:,}; packets and bytes were multiplied by that")
        for count in ("pkt_count", "byte_count"):
            forward, backward, total = (flows.column(f"{count}_{way}") for way in ("fwd", "bwd", "total"))
            if self._dialect.gives_totals:
                backward[:] = np.where(np.isnan(backward), (total - forward).clip(min=0), backward)
            for values in (forward, backward, total) if rates else ():
                values *= headers["sampling"].clip(min=1)
        if self._dialect.is_one_way:
            headers["is_one_way"] = ~(np.fmax(flows.column("pkt_count_bwd"), flows.column("byte_count_bwd")) > 0)
        if self._dialect.may_repeat_totals:
            headers["reporting"][headers["is_one_way"] == 0] = Reporting.MAY_BE_TOTALS
        if "direction" in columns:  # Argus marks with ? the flows whose start it missed
            is_in_doubt = map_texts(columns["direction"], lambda arrow: "?" in arrow, bool)
            turn_round(flows, is_in_doubt & source_looks_like_server(headers))

    def _read_labels(self, table: pa.Table, report: ReadReport) -> Labels:
        if self.label_column:
            return self._labels.read(table[self.label_column], table[self._family] if self._family else None, report)
        if self._dialect.label_in_file_name:
            name = pa.chunked_array([[label_in_name(PurePath(self._table.path).name)]])
            return self._labels.read(name, None, report)[np.zeros(len(table), np.intp)]
        return Labels.unknown(len(table))


def _flag_unanswered_payload(flows: FlowBatch, ip_bytes: np.ndarray) -> None:
    """Zeek gives no flags, but payload that fits into its packets was sent with these, after a missed answer."""
    packets = flows.column("pkt_count_fwd")
    payload = flows.column("byte_count_fwd")
    has_payload = (payload > 0) & (payload <= ip_bytes - _TCP_HEADER_BYTES * packets) & (packets > 1)
    is_unanswered = (flows.headers["protocol"] == TCP) & (flows.column("pkt_count_bwd") == 0)
    flows.headers["tcp_flags"][has_payload & is_unanswered] = ACK | PSH
