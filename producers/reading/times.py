"""Timestamps in their many spellings, as microseconds since 1970 UTC."""

import re
import warnings
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, date, datetime
from typing import Literal
from zoneinfo import ZoneInfo

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from detector.flows.batch import DAY_US, HOUR_US, LATEST_TIME_US, SECOND_US
from producers.dialects.dialect import Capture
from producers.dialects.user_columns import TIME_UNITS
from producers.reading.rows import map_texts

NO_TIME = -1
EARLIEST_TIME_US = 631_152_000 * SECOND_US  # 1990: earlier dates are an extractor's overflow
DateOrder = Literal["dmy", "mdy"]

_LOCAL_TIME = (
    r"^(?P<a>\d{1,4})[-/.](?P<b>\d{1,2})[-/.](?P<c>\d{1,4})(?:,? +|T)(?P<hour>\d{1,2}):(?P<minute>\d\d)"
    r"(?::(?P<second>\d\d(?:[.,]\d+)?))? ?(?P<half>[AaPp][Mm])?$"
)
# Java writes the half of the day in the user's language. Any other mark makes the time unreadable.
_HALVES = {"AM": ("上午", "午前", "오전", "a. m.", "a.m."), "PM": ("下午", "午後", "오후", "p. m.", "p.m.")}
_SPACES = ("\u00a0", "\u202f", "\ufeff")
_FIRST_OFFICE_HOUR = 8
_SPREADSHEET_DAYS = range(32_874, 73_051)  # 1990 to 2100, counted from 30 December 1899
_SPREADSHEET_1970 = 25_569
_AT_CLOCK_CHANGES = {"ambiguous": "earliest", "nonexistent": "latest"}


@dataclass(frozen=True)
class TimeFormat:
    order: DateOrder = "dmy"
    captures: tuple[Capture, ...] = ()
    may_start_in_1970: bool = False
    pattern: str = ""
    """The user's own: as `strptime` takes it, or the unit of a number since 1970."""
    zone: ZoneInfo | None = None
    """Of times that name none."""

    def read(self, column: pa.ChunkedArray) -> np.ndarray:
        """int64, with `NO_TIME` where a cell is empty, unreadable or absurd. A time without a zone is UTC."""
        if pa.types.is_timestamp(column.type):
            cast = column.cast(pa.timestamp("us", column.type.tz), safe=False)
            times = cast.cast(pa.int64()).fill_null(NO_TIME).to_numpy()
            times = times if column.type.tz else self._from_local(times)
        elif "%" in self.pattern:
            times = map_texts(column, self._from_pattern, np.int64)
        elif pa.types.is_floating(column.type) or pa.types.is_integer(column.type):
            times = self._from_numbers(column.cast(pa.float64(), safe=False).to_numpy())
        elif (numbers := _plain_numbers(column)) is not None:
            times = self._from_numbers(numbers)
        else:
            texts, places = _distinct(column)
            times = self._from_texts(texts)[places]
        earliest_us = 1 if self.may_start_in_1970 else EARLIEST_TIME_US
        return np.where((times >= earliest_us) & (times < LATEST_TIME_US), times, NO_TIME)

    def _from_pattern(self, text: str) -> int:
        try:
            moment = datetime.strptime(text, self.pattern)
            return round(moment.replace(tzinfo=moment.tzinfo or self.zone or UTC).timestamp() * SECOND_US)
        except (ValueError, OverflowError):
            return NO_TIME

    def _from_texts(self, texts: pa.Array) -> np.ndarray:
        times = np.full(len(texts), NO_TIME)
        numeric = pc.match_substring_regex(texts, r"^\d+([.,]\d+)?([eE]\+?\d+)?$").to_numpy(zero_copy_only=False)
        times[numeric] = self._from_numbers(_floats(texts.filter(numeric)))
        local, parts = _local_parts(texts)
        times[local] = self._from_local(self._compose(parts), _has_half(parts))
        rest = ~numeric & ~local & (pc.binary_length(texts).to_numpy() > len("1/1/20"))
        rest &= ~pc.match_substring(texts, "?").to_numpy(zero_copy_only=False)
        if rest.any():
            times[rest] = self._from_other_spellings(texts.filter(rest).to_pylist())
        return times

    def _compose(self, parts: pa.StructArray) -> np.ndarray:
        a, b, c, hour, minute = (parts.field(name).cast(pa.int64()).to_numpy() for name in (*"abc", "hour", "minute"))
        year_first = a > 31
        year = np.where(year_first, a, np.where(c < 100, c + 2000, c))
        month = np.where(year_first | (self.order == "dmy"), b, a)
        day = np.where(year_first, c, a if self.order == "dmy" else b)
        half = pc.ascii_lower(parts.field("half")).to_numpy(zero_copy_only=False)
        hour = np.where(half == "", hour, hour % 12 + 12 * (half == "pm"))
        second = _floats(pc.utf8_lpad(parts.field("second"), width=1, padding="0"))
        months = ((year - 1970) * 12 + month - 1).astype("datetime64[M]")
        days = months.astype("datetime64[D]") + (day - 1)
        real = (month >= 1) & (month <= 12) & (days.astype("datetime64[M]") == months) & (hour < 24) & (minute < 60)
        clock = (hour * 60 + minute) * 60 * SECOND_US + np.rint(second * SECOND_US).astype(np.int64)
        return np.where(real, days.astype(np.int64) * DAY_US + clock, NO_TIME)

    def _from_local(self, times: np.ndarray, has_half: np.ndarray | bool = False) -> np.ndarray:
        """A time that says AM or PM is not from one of the captures, whatever its date."""
        if self.zone:
            zoned = pc.assume_timezone(pa.array(times, pa.timestamp("us")), self.zone.key, **_AT_CLOCK_CHANGES)
            return np.where(times == NO_TIME, NO_TIME, zoned.cast(pa.int64()).to_numpy())
        for capture in self.captures:
            during = (times >= midnight_us(capture.first_day)) & (times < midnight_us(capture.last_day) + DAY_US)
            afternoon = times % DAY_US < _FIRST_OFFICE_HOUR * HOUR_US
            times = times + (during & ~np.array(has_half)) * (12 * afternoon - capture.utc_offset_hours) * HOUR_US
        return times

    def _from_numbers(self, numbers: np.ndarray) -> np.ndarray:
        """Between 1990 and 2100, the size of a number tells its unit."""
        numbers = np.nan_to_num(numbers, nan=0, posinf=0, neginf=0).clip(0, 5e18)
        scale = np.select([numbers < 1e11, numbers < 1e14, numbers < 1e17], [1e6, 1e3, 1], 1e-3)
        if self.pattern in TIME_UNITS:
            return np.rint((numbers * TIME_UNITS[self.pattern]).clip(max=LATEST_TIME_US)).astype(np.int64)
        days = (numbers >= _SPREADSHEET_DAYS.start) & (numbers < _SPREADSHEET_DAYS.stop) & (not self.may_start_in_1970)
        local = np.rint((np.where(days, numbers, 0) - _SPREADSHEET_1970) * 86_400e3).astype(np.int64) * 1000
        return np.where(days, self._from_local(local), np.rint(numbers * scale).astype(np.int64))

    def _from_other_spellings(self, texts: list[str]) -> np.ndarray:
        with suppress(pa.ArrowInvalid):  # all are ISO 8601 with a zone, as Suricata's and the clouds' are
            return pa.array(texts).cast(pa.timestamp("ns", "UTC")).cast(pa.int64()).to_numpy() // 1000

        import pandas as pd  # slow to import, and most files never come here

        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            parsed = pd.Series(pd.to_datetime(texts, format="ISO8601", utc=True, errors="coerce").as_unit("us"))
            for index in np.flatnonzero(parsed.isna()):
                if re.search(r"\d{4}|[A-Za-z]{3}", texts[index]):  # a bare time of day would be given today's date
                    text = texts[index].replace(" @ ", " ")  # as Kibana writes
                    moment = pd.to_datetime(text, dayfirst=self.order == "dmy", utc=True, errors="coerce")
                    parsed[index] = moment if pd.isna(moment) else moment.as_unit("us")
        times = np.where(parsed.isna(), NO_TIME, parsed.dt.tz_localize(None).to_numpy().astype(np.int64))
        zoned = np.array([bool(re.search(r":\d\d(\.\d+)? ?(Z|UTC|GMT|[-+]\d\d:?\d*)$", text)) for text in texts])
        return np.where(zoned, times, self._from_local(times))


def date_orders(column: pa.ChunkedArray) -> dict[str, str]:
    """A date that can only be day first ("dmy"), only month first ("mdy"), or "either", where there is one.

    "whole day" is a time that shows the file's clock to tell the afternoon from the morning.
    """
    if not (
        pa.types.is_binary(column.type) or pa.types.is_string(column.type) or pa.types.is_large_string(column.type)
    ):
        return {}
    texts, _ = _distinct(column)
    local, parts = _local_parts(texts)
    a, b = (parts.field(name).cast(pa.int64()).to_numpy() for name in "ab")
    cases = {"dmy": (a > 12) & (a <= 31), "mdy": (a <= 12) & (b > 12), "either": (a <= 12) & (b <= 12) & (a != b)}
    cases["whole day"] = _has_half(parts) | (parts.field("hour").cast(pa.int64()).to_numpy() > 12)
    return {name: texts.filter(local)[int(found.argmax())].as_py() for name, found in cases.items() if found.any()}


def is_year_first(column: pa.ChunkedArray) -> bool:
    """Whether these times are numbers or begin with the year, so that no day can be taken for a month."""
    texts, _ = _distinct(column)
    return not pc.any(pc.match_substring_regex(texts, r"^\d{1,2}[-/.]\d+[-/.]")).as_py()


def midnight_us(day: date) -> int:
    return (day - date(1970, 1, 1)).days * DAY_US


def _plain_numbers(column: pa.ChunkedArray) -> np.ndarray | None:
    """If every cell is one, as in Zeek's logs. Arrow parses those ten times as fast as it matches a pattern."""
    try:
        return column.cast(pa.string()).cast(pa.float64()).to_numpy()
    except pa.ArrowException:
        return None


def _distinct(column: pa.ChunkedArray) -> tuple[pa.Array, np.ndarray]:
    array = column.combine_chunks()
    array = array if pa.types.is_binary(array.type) else array.cast(pa.string()).cast(pa.binary())
    encoded = array.fill_null(b"").dictionary_encode()
    texts = encoded.dictionary
    if pc.any(pc.match_substring_regex(texts, r"[^ -~]|[ap]\. ?m\.")).as_py():
        texts = _in_ascii(texts)
    return pc.ascii_trim_whitespace(texts.cast(pa.string())), encoded.indices.to_numpy()


def _in_ascii(texts: pa.Array) -> pa.Array:
    for space in _SPACES:
        texts = pc.replace_substring(texts, space.encode(), b" ")
    for half, marks in _HALVES.items():
        for mark in marks:
            texts = pc.replace_substring(texts, mark.encode(), half.encode())
    texts = pc.replace_substring_regex(texts, r"([AP]M) ?(\d+:[\d:.]+)", r"\2 \1")
    return pc.replace_substring_regex(pc.replace_substring_regex(texts, r"\s", " "), r"[^ -~]+", "?")


def _has_half(parts: pa.StructArray) -> np.ndarray:
    return pc.binary_length(parts.field("half")).to_numpy() > 0


def _local_parts(texts: pa.Array) -> tuple[np.ndarray, pa.StructArray]:
    parts = pc.extract_regex(texts, _LOCAL_TIME)
    return parts.is_valid().to_numpy(zero_copy_only=False), parts.drop_null()


def _floats(texts: pa.Array) -> np.ndarray:
    return pc.replace_substring(texts, ",", ".").cast(pa.float64()).to_numpy()
