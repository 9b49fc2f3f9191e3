"""Suppression rules, as TOML. docs/own-network.md describes the file."""

import re
import tomllib
from collections import Counter
from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta, tzinfo
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any
from zoneinfo import ZoneInfo

import msgspec
import numpy as np

from detector.errors import InputError
from detector.flows.batch import LATEST_TIME_US, MINUTE_US, SECOND_US
from detector.flows.home import Home
from detector.kinds import installed_kinds
from detector.suppression.conditions import TESTS, Condition, Domains, split_negated

MOST_RULES = 1000
_MOST_BYTES = 1 << 20
_PRIVATE = Home()
_HOURS = re.compile(r"(\d\d?)(?:[:.](\d\d))?\s*[-\u2013]\s*(\d\d?)(?:[:.](\d\d))?")


class _Written(msgspec.Struct, forbid_unknown_fields=True):
    reason: Annotated[str, msgspec.Meta(pattern=r"\S", max_length=200)]
    src: str | list[str] | None = None
    dst: str | list[str] | None = None
    host: str | list[str] | None = None
    name: str | list[str] | None = None
    domain: str | list[str] | None = None
    """Another word for `name`."""
    port: int | str | list[int | str] | None = None
    protocol: int | str | list[int | str] | None = None
    direction: str | list[str] | None = None
    kind: str | list[str] | None = None
    hours: str = ""
    timezone: str = "UTC"
    expires: Any = None


@dataclass(frozen=True)
class Rule:
    """A flow matches when it meets every condition that is given."""

    reason: str
    conditions: list[Condition]
    kinds: list[str]
    """Of finding, that its flows are hidden from. With none, they are dropped altogether."""
    minutes: tuple[int, int] | None
    zone: tzinfo
    expires_us: int
    domains: Domains | None = None

    def matches(self, headers: np.ndarray, home: Home, names: np.ndarray | None = None) -> np.ndarray:
        """The places of the flows that match. Times are the flows' own, so a replay gives the same result.

        Where the `names` are not known yet, a rule that gives any matches nothing.
        """
        found = headers["time_us"] < self.expires_us
        for condition in self.conditions:
            found &= condition.is_met(headers, home)
        rows = np.flatnonzero(found)
        if self.domains:
            rows = rows[:0] if names is None else rows[self.domains.are_met(names[rows])]
        if self.minutes:
            distinct, places = np.unique(headers["time_us"][rows] // MINUTE_US, return_inverse=True)
            local = [datetime.fromtimestamp(60 * each, self.zone) for each in distinct.tolist()]
            start, length = self.minutes
            rows = rows[np.array([(60 * at.hour + at.minute - start) % 1440 < length for at in local], bool)[places]]
        return rows


@dataclass(frozen=True)
class Rules:
    text: str = ""

    @classmethod
    def read(cls, path: str | Path) -> "Rules":
        try:
            with Path(path).open(encoding="utf-8-sig") as file:
                rules = cls(file.read(_MOST_BYTES + 1))
            if len(rules.text) > _MOST_BYTES or len(rules.each) > MOST_RULES:
                raise ValueError(f"is over the limit of {MOST_RULES} rules or {_MOST_BYTES:,} characters")
        except (OSError, ValueError, RecursionError) as error:
            raise InputError(f"{path}: {getattr(error, 'strerror', None) or error}") from error
        return rules

    @cached_property
    def each(self) -> list[Rule]:
        tables = _lowered(tomllib.loads(self.text))
        written = tables.pop("rule", [])
        if tables or not isinstance(written, list):
            raise ValueError("each rule must begin with a line [[rule]]")
        rules = []
        for number, table in enumerate(written, 1):
            try:
                rules.append(_checked(msgspec.convert(_lowered(table) if isinstance(table, dict) else table, _Written)))
            except (msgspec.ValidationError, ValueError, OverflowError) as error:
                raise ValueError(f"rule {number}: {error}") from error
        return rules

    @cached_property
    def names_kinds(self) -> bool:
        return any(rule.kinds for rule in self.each)

    @cached_property
    def gives_names(self) -> bool:
        return any(rule.domains for rule in self.each)

    def kept(
        self,
        headers: np.ndarray,
        counts: Counter[str],
        home: Home = _PRIVATE,
        kind: str = "",
        names: np.ndarray | None = None,
    ) -> np.ndarray:
        """Which flows no rule drops, or with a `kind` hides from it. `counts` gains the others, by the first reason."""
        kept = np.ones(len(headers), bool)
        for rule in self.each:
            if kind in rule.kinds or not (kind or rule.kinds):
                rows = rule.matches(headers, home, names)
                if len(rows := rows[kept[rows]]):
                    counts[rule.reason] += len(rows)
                    kept[rows] = False
        return kept

    def hidden_from(self, kind: str, headers: np.ndarray, home: Home, names: np.ndarray | None = None) -> np.ndarray:
        return ~self.kept(headers, Counter(), home, kind, names)


def _lowered(table: dict[str, Any]) -> dict[str, Any]:
    return {name.lower(): value for name, value in table.items()}


def _checked(written: _Written) -> Rule:
    try:
        zone = UTC if written.timezone.upper() == "UTC" else ZoneInfo(written.timezone)
    except (KeyError, OSError, ValueError):
        raise ValueError(f"unknown timezone {written.timezone!r}; write it as Europe/Berlin") from None
    given = {name: _words(getattr(written, name)) for name in TESTS}
    conditions = [Condition.of(name, words) for name, words in given.items() if words]
    kinds = _kinds(_words(written.kind))
    minutes = _minutes(written.hours) if written.hours else None
    names = _words(written.name) + _words(written.domain)
    domains = Domains.of(names) if names else None
    if not (conditions or minutes or kinds or domains):
        raise ValueError(f"it would suppress every flow; give {', '.join(TESTS)}, name, kind or hours")
    return Rule(written.reason, conditions, kinds, minutes, zone, _expiry(written.expires, zone), domains)


def _kinds(words: list[str]) -> list[str]:
    wanted, unwanted = split_negated([word.lower() for word in words])
    known = installed_kinds() if words else []
    if unknown := [word for word in wanted + unwanted if word not in known]:
        raise ValueError(f"{unknown[0]!r} is no kind; write {', '.join(known)}")
    kinds = [kind for kind in wanted or known if kind not in unwanted]
    if words and not kinds:
        raise ValueError("its kinds cancel out")
    return kinds


def _words(value: Any) -> list[str]:
    if value == []:
        raise ValueError("an empty list would widen the rule; leave the rule out")
    given = [] if value is None else value if isinstance(value, list) else [value]
    return [word.strip() for each in given for word in str(each).split(",")]


def _minutes(hours: str) -> tuple[int, int]:
    """The first minute of the day, and how many follow. They may run past midnight."""
    if found := _HOURS.fullmatch(hours.strip()):
        first_hour, first_minute, last_hour, last_minute = (int(each or 0) for each in found.groups())
        start, stop = 60 * first_hour + first_minute, 60 * last_hour + last_minute
        if max(first_minute, last_minute) < 60 and max(start, stop) <= 1440 and start != stop:
            return start, (stop - start) % 1440 or 1440
    raise ValueError(f'hours are written on a 24-hour clock, as "22:30-04:00", not {hours!r}')


def _expiry(expires: object, zone: tzinfo) -> int:
    """A date holds to its end."""
    if expires is None:
        return LATEST_TIME_US + 1
    if isinstance(expires, str) and re.match(r"\d{4}-", expires):
        expires = (date if len(expires) <= len("2027-01-31") else datetime).fromisoformat(expires)
    if not isinstance(expires, date):
        raise ValueError(f"expires is written as 2027-01-31, not {expires!r}")
    moment = expires if isinstance(expires, datetime) else datetime.combine(expires, time()) + timedelta(1)
    return int(moment.replace(tzinfo=moment.tzinfo or zone).timestamp() * SECOND_US)
