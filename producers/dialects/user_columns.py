"""The file behind --columns: the user's own word on a table. docs/inputs.md describes it."""

import difflib
import re
import tomllib
from collections.abc import Collection
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from zoneinfo import ZoneInfo

import msgspec

from detector.errors import InputError
from detector.flows.own_features import check_own
from detector.flows.vocabulary import MEASUREMENTS, unit_of
from producers.dialects import recognise
from producers.dialects.dialect import Dialect, first_present, spellings

_HEADERS = {
    "time": "time_us",
    "end_time": "end",
    **{name: name for name in ("src_ip", "dst_ip", "src_port", "dst_port", "protocol", "state", "service", "uid")},
    **{name: name for name in ("client_flags", "server_flags", "direction", "sampling")},
}
_UNITS = {
    "us": {"ns": 1e-3, "us": 1.0, "ms": 1e3, "s": 1e6, "min": 60e6},
    "bytes": {"bits": 1 / 8, "bytes": 1.0, "kb": 1e3, "kib": 1024.0, "mb": 1e6, "mib": 1024.0**2},
    "bytes/s": {"bits/s": 1 / 8, "bytes/s": 1.0},
}
TIME_UNITS = _UNITS["us"]
SYSLOG_TIME = "syslogtime"
"""The column that a line gains from its syslog prefix."""


class _Labels(msgspec.Struct, forbid_unknown_fields=True):
    column: str = ""
    family: str = ""
    benign: list[str | int] | str | int = []
    unknown: list[str | int] | str | int = []


class _Written(msgspec.Struct, forbid_unknown_fields=True):
    name: str = "table"
    order: list[str] = []
    one_way: bool = False
    time_format: str = ""
    timezone: str = ""
    columns: dict[str, str] = {}
    features: dict[str, str] | list[str] = {}
    """A list is of columns, which then give the features their names."""
    units: dict[str, str | float] = {}
    labels: _Labels = msgspec.field(default_factory=_Labels)


@dataclass(frozen=True, eq=False)
class UserColumns:
    """Without a file, tables are recognised by their own names."""

    written: _Written = field(default_factory=_Written)

    @classmethod
    def read(cls, path: str | Path) -> "UserColumns":
        try:
            columns = cls(msgspec.convert(_lowered(tomllib.loads(Path(path).read_text("utf-8-sig"))), _Written))
            _ = columns.own_features, columns.dialect, columns.zone  # so that a mistake shows now
        except (OSError, ValueError, InputError, msgspec.ValidationError) as error:
            raise InputError(f"{path}: {getattr(error, 'strerror', None) or error}") from error
        return columns

    @property
    def benign(self) -> frozenset[str]:
        return _words(self.written.labels.benign)

    @property
    def unknown(self) -> frozenset[str]:
        return _words(self.written.labels.unknown)

    @cached_property
    def zone(self) -> ZoneInfo | None:
        try:
            return ZoneInfo(self.written.timezone) if self.written.timezone else None
        except (KeyError, OSError, ValueError):
            raise ValueError(f"unknown timezone {self.written.timezone!r}; write it as Europe/Berlin") from None

    @cached_property
    def own_features(self) -> dict[str, str]:
        """Each one's column, in alphabetical order."""
        given = self.written.features
        columns = given if isinstance(given, dict) else {_feature_name(column): column for column in given}
        if len(columns) < len(given):
            raise ValueError("features lists a column twice, or two that are spelled almost alike")
        if blank := [name for name, column in columns.items() if not any(spellings(column))]:
            raise ValueError(f"[features] gives {blank[0]!r} no column with a letter a-z or a digit in its name")
        return {name: columns[name] for name in check_own(columns)}

    @cached_property
    def dialect(self) -> Dialect | None:
        """None if the file maps no columns."""
        written = self.written
        if not written.columns:
            if written.units:
                raise ValueError("[units] needs [columns]")
            return None
        return self._declared

    @cached_property
    def _declared(self) -> Dialect:
        """The table as the file alone describes it."""
        written = self.written
        known = [*_HEADERS, *MEASUREMENTS]
        for name in written.columns.keys() - known:
            near = "".join(f"; is it {each}?" for each in difflib.get_close_matches(name, known, n=1))
            raise ValueError(f"[columns] has the unknown name {name!r}{near} docs/inputs.md lists the names")
        features = {name: column for name, column in written.columns.items() if name in MEASUREMENTS}
        if not (features or self.own_features or {"src_ip", "dst_ip"} <= written.columns.keys()):
            raise ValueError(
                "[columns] names neither a measurement, such as pkt_count_fwd, nor src_ip and dst_ip, "
                "and there is no [features]"
            )
        for name in written.units.keys() - features.keys():
            raise ValueError(f"[units] names {name}, and [columns] does not")
        for name in features.keys() - written.units.keys():
            if unit_of(name) == "us":
                raise ValueError(f"[units] must give the unit of {name}: {', '.join(TIME_UNITS)}")
        headers = {_HEADERS[name]: column for name, column in written.columns.items() if name in _HEADERS}
        if "time_us" not in headers:
            headers["time_us"] = headers.pop("end", SYSLOG_TIME)
        return Dialect(
            name=written.name,
            signature=tuple(written.columns.values()),
            features=features,
            headers=headers,
            units={name: _factor(name, unit) for name, unit in written.units.items()},
            label=written.labels.column or "label",
            family=written.labels.family,
            is_users=True,
            is_one_way=written.one_way,
            may_repeat_totals=not written.one_way,
            gives_totals=True,
            may_start_in_1970=bool(written.time_format),
            own=self.own_features,
        )

    def recognise(self, columns: Collection[str], are_events: bool = False) -> Dialect | None:
        """`are_events` says that the columns are the fields of JSON events, where a sensor omits what has no value."""
        known = None if self.dialect else recognise(columns)
        if are_events and known and known.is_sensor:
            columns = [*columns, *(spellings(column)[0] for column in self.own_features.values())]
        if self.missing_from(columns):
            return None
        if known:
            return self._adjusted(known)
        return self._declared if self.dialect or self.own_features else None

    def missing_from(self, columns: Collection[str]) -> list[str]:
        """Of those that the file names."""
        labels = self.written.labels
        named = [*self.written.columns.values(), *self.own_features.values(), labels.column, labels.family]
        return [name for name in named if name and not first_present(name, columns)]

    def _adjusted(self, dialect: Dialect) -> Dialect:
        labels = self.written.labels
        has_own_labels = bool(labels.column or labels.family or self.benign)
        if not (has_own_labels or self.own_features):
            return dialect
        if dialect not in self._adjustments:
            self._adjustments[dialect] = replace(
                dialect,
                label=labels.column or dialect.label,
                family=labels.family or dialect.family,
                label_words={} if has_own_labels else dialect.label_words,
                own=self.own_features,
            )
        return self._adjustments[dialect]

    @cached_property
    def _adjustments(self) -> dict[Dialect, Dialect]:
        return {}


NO_COLUMNS = UserColumns()


def _feature_name(column: str) -> str:
    return re.sub(r"[^a-z0-9]+", "_", column.lower()).strip("_")


def _factor(feature: str, unit: str | float) -> float:
    if not isinstance(unit, str):
        return unit
    known = _UNITS.get(unit_of(feature), {})
    if unit.lower() not in known:
        raise ValueError(f"[units] {feature} takes {', '.join([*known, 'a number to multiply by'])}, not {unit!r}")
    return known[unit.lower()]


def _words(given: list[str | int] | str | int) -> frozenset[str]:
    return frozenset(label_word(str(each)) for each in (given if isinstance(given, list) else [given]))


def label_word(label: str) -> str:
    """The form in which labels are compared: `Normal` is `normal`, and `6.0` is `6`."""
    return re.sub(r"^(-?\d+)[.,]0*$", r"\1", label.strip().lower())


def _lowered(table: dict) -> dict:
    lowered = {}
    for name, value in table.items():
        if name.lower() in lowered:
            raise ValueError(f"{name!r} is given twice, since case does not count")
        lowered[name.lower()] = _lowered(value) if isinstance(value, dict) else value
    return lowered
