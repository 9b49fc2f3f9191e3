"""Puts the service's health together. It lives in `up` itself, which outlasts Kafka, the disk and every part."""

import threading
import time
from collections.abc import Mapping
from contextlib import suppress
from typing import cast

import msgspec

from detector.health import Signal, Status
from detector.state.files import write_whole
from driftgate.health.news import News, Notice, notice_of
from driftgate.health.parts import PartLog, input_checks, state_checks
from driftgate.health.report import Check, Report, span
from driftgate.health.sensors import Habit, Sensors
from driftgate.service.config import Config
from driftgate.service.disk import free_space_check
from driftgate.triage.searching import seconds_in

STARTING = Check("part", "up", "fault", "it is starting")
_QUIET_START_S = 150  # for so long, that alone is no news
_NOT_VITAL = ("monitor", "retrain", "history")
_STALE_S = 90  # a look at Kafka takes a few seconds, and half a minute when it is away
_SAVE_EVERY_S = 60


class _Remembered(msgspec.Struct):
    format_version: int = 1
    habits: dict[str, Habit] = {}
    told: dict[str, Status] = {}


class Watch:
    def __init__(self, config: Config) -> None:
        self.lock = threading.RLock()
        self.own = PartLog("up")
        """What `up` signals itself, such as a receiver that refuses its notices."""
        self._config = config
        self._data = config.path(config.data)
        self._file = self._data / "health.json"
        remembered = _Remembered()
        with suppress(OSError, msgspec.DecodeError):  # then habits are learned anew
            remembered = msgspec.json.decode(self._file.read_bytes(), type=_Remembered)
        self._sensors = Sensors(remembered.habits)
        self._news = News(remembered.told)
        self._parts: dict[str, PartLog] = {}
        self._checks = {STARTING.subject: STARTING}
        self._lag_s: float | None = None
        self._began_at = self._probed_at = self._saved_at = time.monotonic()

    def configure(self, config: Config, sensors: Mapping[str, str | None]) -> None:
        """`sensors` has each source's path, and its sensor's name if it has one yet."""
        with self.lock:
            self._config = config
            self._sensors.expect(sensors, time.time())

    def add_part(self, name: str) -> PartLog:
        with self.lock:
            self._parts[name] = PartLog(name, is_vital=name not in _NOT_VITAL)
            return self._parts[name]

    def remove_part(self, name: str) -> None:
        with self.lock:
            self.own.inherit(self._parts.pop(name))

    def positions_of(self, name: str) -> Mapping[int, int]:
        with self.lock:
            return self._parts[name].positions if name in self._parts else {}

    def hear(self, part: PartLog, signal: Signal) -> None:
        with self.lock:
            part.hear(signal, time.monotonic())
            if signal.kind == "flows":
                self._sensors.arrived(signal.subject, signal.count, time.time())
            elif signal.kind == "ended":
                self._sensors.ended(signal.subject)

    def set(self, *checks: Check) -> None:
        """Each stands until the next with its subject."""
        with self.lock:
            self._checks |= {check.subject: check for check in checks}

    def probed(self, lag_s: float | None) -> None:
        """How far the worker is behind. None if flows cannot be expected to reach it."""
        with self.lock:
            self._lag_s = lag_s
            self._probed_at = time.monotonic()

    def report(self) -> Report:
        disk = free_space_check(self._data)
        with self.lock:
            now = time.monotonic()
            logs = [*self._parts.values(), self.own]
            checks = [*self._checks.values(), *(part.check(now) for part in self._parts.values())]
            is_stale = now > self._probed_at + _STALE_S
            if is_stale:
                checks.append(Check("part", "Kafka", "fault", f"it has not answered for {span(now - self._probed_at)}"))
            shortest_s = cast(float, seconds_in(self._config.health.silence))
            checks += self._sensors.checks(time.time(), None if is_stale else self._lag_s, shortest_s)
            checks += [*input_checks(logs, now), disk, *state_checks(logs, now)]
            return Report.of(checks)

    def notice(self, page: str) -> Notice | None:
        """Of what has turned bad or recovered since the last."""
        report = self.report()
        now = time.monotonic()
        if STARTING in report.checks and now < self._began_at + _QUIET_START_S:
            return None
        with self.lock:
            changed = self._news.of(report, now)
        if changed or now > self._saved_at + _SAVE_EVERY_S:
            self.save()
        return notice_of(changed, report, page) if changed else None

    def save(self) -> None:
        with self.lock:
            content = msgspec.json.encode(_Remembered(habits=self._sensors.habits, told=self._news.told))
            self._saved_at = time.monotonic()
        with suppress(OSError):  # the disk has a check of its own
            write_whole(self._file, content)
