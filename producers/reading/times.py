"""Timestamps in their many spellings, as microseconds since 1970 UTC."""

import re
import warnings
from dataclasses import dataclass
from datetime import date
from typing import Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from detector.flows.batch import DAY_US, LATEST_TIME_US, SECOND_US
from producers.dialects.dialect import Capture

NO_TIME = -1
EARLIEST_TIME_US = 631_152_000 * SECOND_US  # 1990: earlier dates are an extractor's overflow
HOUR_US = 3600 * SECOND_US
DateOrder = Literal["dmy", "mdy"]

_LOCAL_TIME = (
    r"^(?P<a>\d{1,4})[-/.](?P<b>\d{1,2})[-/.](?P<c>\d{1,4})(?:,? +|T)(?P<hour>\d{1,2}):(?P<minute>\d\d)"
    r"(?::(?P<second>\d\d(?:[.,]\d+)?))? ?(?P<half>[AaPp][Mm])?$"
)
_FIRST_OFFICE_HOUR = 8
_SPREADSHEET_DAYS = range(32_874, 73_051)  # 1990 to 2100, counted from 30 December 1899
_SPREADSHEET_1970 = 25_569


@dataclass(frozen=True)
class TimeFormat:
    order: DateOrder = "dmy"
    captures: tuple[Capture, ...] = ()

    def read(self, column: pa.ChunkedArray) -> np.ndarray:
        """int64, with `NO_TIME` where a cell is empty, unreadable or absurd. A time without a zone is UTC."""
        if pa.types.is_timestamp(column.type):
            cast = column.cast(pa.timestamp("us", column.type.tz), safe=False)
            times = cast.cast(pa.int64()).fill_null(NO_TIME).to_numpy()
            times = times if column.type.tz else self._from_local(times)
        elif pa.types.is_floating(column.type) or pa.types.is_integer(column.type):
            times = self._from_numbers(column.cast(pa.float64(), safe=False).to_numpy())
        else:
            texts, places = _distinct(column)
            times = self._from_texts(texts)[places]
        return np.where((times >= EARLIEST_TIME_US) & (times < LATEST_TIME_US), times, NO_TIME)

    def _from_texts(self, texts: pa.Array) -> np.ndarray:
        times = np.full(len(texts), NO_TIME)
        numeric = pc.match_substring_regex(texts, r"^\d+([.,]\d+)?([eE]\+?\d+)?$").to_numpy(zero_copy_only=False)
        times[numeric] = self._from_numbers(_floats(texts.filter(numeric)))
        local, parts = _local_parts(texts)
        times[local] = self._from_local(self._compose(parts))
        rest = ~numeric & ~local & (pc.binary_length(texts).to_numpy() > len("1/1/20"))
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

    def _from_local(self, times: np.ndarray) -> np.ndarray:
        for capture in self.captures:
            during = (times >= midnight_us(capture.first_day)) & (times < midnight_us(capture.last_day) + DAY_US)
            afternoon = times % DAY_US < _FIRST_OFFICE_HOUR * HOUR_US
            times = times + during * (12 * afternoon - capture.utc_offset_hours) * HOUR_US
        return times

    def _from_numbers(self, numbers: np.ndarray) -> np.ndarray:
        """Between 1990 and 2100, the size of a number tells its unit."""
        numbers = np.nan_to_num(numbers, nan=0, posinf=0, neginf=0).clip(0, 5e18)
        scale = np.select([numbers < 1e11, numbers < 1e14, numbers < 1e17], [1e6, 1e3, 1], 1e-3)
        days = (numbers >= _SPREADSHEET_DAYS.start) & (numbers < _SPREADSHEET_DAYS.stop)
        local = np.rint((np.where(days, numbers, 0) - _SPREADSHEET_1970) * 86_400e3).astype(np.int64) * 1000
        return np.where(days, self._from_local(local), np.rint(numbers * scale).astype(np.int64))

    def _from_other_spellings(self, texts: list[str]) -> np.ndarray:
        import pandas as pd  # slow to import, and most files never come here

        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            parsed = pd.Series(pd.to_datetime(texts, format="ISO8601", utc=True, errors="coerce").as_unit("us"))
            for index in np.flatnonzero(parsed.isna()):
                if re.search(r"\d{4}|[A-Za-z]{3}", texts[index]):  # a bare time of day would be given today's date
                    moment = pd.to_datetime(texts[index], dayfirst=self.order == "dmy", utc=True, errors="coerce")
                    parsed[index] = moment if pd.isna(moment) else moment.as_unit("us")
        times = np.where(parsed.isna(), NO_TIME, parsed.dt.tz_localize(None).to_numpy().astype(np.int64))
        zoned = np.array([bool(re.search(r":\d\d(\.\d+)? ?(Z|UTC|GMT|[-+]\d\d:?\d*)$", text)) for text in texts])
        return np.where(zoned, times, self._from_local(times))


def date_orders(column: pa.ChunkedArray) -> dict[str, str]:
    """A date that can only be day first ("dmy"), only month first ("mdy"), or "either", where there is one."""
    if not (
        pa.types.is_binary(column.type) or pa.types.is_string(column.type) or pa.types.is_large_string(column.type)
    ):
        return {}
    texts, _ = _distinct(column)
    local, parts = _local_parts(texts)
    a, b = (parts.field(name).cast(pa.int64()).to_numpy() for name in "ab")
    cases = {"dmy": (a > 12) & (a <= 31), "mdy": (a <= 12) & (b > 12), "either": (a <= 12) & (b <= 12) & (a != b)}
    return {name: texts.filter(local)[int(found.argmax())].as_py() for name, found in cases.items() if found.any()}


def midnight_us(day: date) -> int:
    return (day - date(1970, 1, 1)).days * DAY_US


def _distinct(column: pa.ChunkedArray) -> tuple[pa.Array, np.ndarray]:
    array = column.combine_chunks()
    array = array if pa.types.is_binary(array.type) else array.cast(pa.string()).cast(pa.binary())
    encoded = array.fill_null(b"").dictionary_encode()
    printable = pc.replace_substring_regex(encoded.dictionary, r"[^ -~]+", " ").cast(pa.string())
    return pc.ascii_trim_whitespace(printable), encoded.indices.to_numpy()


def _local_parts(texts: pa.Array) -> tuple[np.ndarray, pa.StructArray]:
    parts = pc.extract_regex(texts, _LOCAL_TIME)
    return parts.is_valid().to_numpy(zero_copy_only=False), parts.drop_null()


def _floats(texts: pa.Array) -> np.ndarray:
    return pc.replace_substring(texts, ",", ".").cast(pa.float64()).to_numpy()
