"""Times for files that have none, and the day that a file's name gives."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import date

import numpy as np

from detector.errors import InputError
from detector.flows.batch import HOUR_US
from producers.dialects.dialect import normalise
from producers.reading.times import midnight_us

WEEKDAYS = ("monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday")
EPOCH_US = midnight_us(date(2000, 1, 1))
STEP_US = 10_000

_MONDAY_US = midnight_us(date(2017, 7, 3))
# CIC-IDS-2017 was captured from 9:00 to 17:00 at UTC-3. The first word found in a name gives its hours, in UTC.
_HOURS = {"portscan": (16, 18.5), "ddos": (18.5, 20), "morning": (12, 16), "afternoon": (16, 20), "": (12, 20)}


@dataclass(frozen=True)
class SyntheticClock:
    start_us: int
    step_us: float

    @classmethod
    def for_file(cls, name: str, rows: int, after_us: int) -> "SyntheticClock":
        """Rows spread over the hours that the name gives; without a day in it, 100 a second from `after_us`."""
        day = weekday_in(name)
        if day is None:
            return cls(after_us, STEP_US)
        first, last = next(hours for word, hours in _HOURS.items() if word in normalise(name))
        return cls(_MONDAY_US + int((24 * day + first) * HOUR_US), (last - first) * HOUR_US / max(rows, 1))

    def times(self, rows: np.ndarray) -> np.ndarray:
        return self.start_us + (rows * self.step_us).astype(np.int64)


def weekday_in(name: str) -> int | None:
    """The weekday that a file name spells out, Monday being 0. One CSE-CIC-IDS2018 file says Thuesday."""
    name = name.lower().replace("thuesday", "tuesday")
    return next((day for day, word in enumerate(WEEKDAYS) if word in name), None)


def parse_days(days: str | Iterable[str]) -> frozenset[int]:
    """`mon,tue,wed`, `Monday` or `mon-wed` as weekday numbers."""
    chosen: set[int] = set()
    for part in re.split(r"[,;\s]+", (days if isinstance(days, str) else ",".join(days)).strip(" ,")):
        first, _, last = part.partition("-")
        start = _weekday(first)
        chosen.update((start + step) % 7 for step in range((_weekday(last or first) - start) % 7 + 1))
    return frozenset(chosen)


def _weekday(word: str) -> int:
    for day, name in enumerate(WEEKDAYS):
        if len(word) >= 3 and name.startswith(word.lower()):
            return day
    raise InputError(f"unknown day {word!r}; --days takes mon, tue, wed, thu, fri, sat and sun")
