"""Lists that may be replaced while a worker runs. All the sensors of a process share one copy."""

import logging
import time
from collections.abc import Sequence
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

from detector import health
from detector.errors import InputError
from detector.indicators.lists import Indicators

log = logging.getLogger(__name__)

_LOOK_EVERY_S = 0.5
_Stamp = tuple[int, int, int] | None


class WatchedLists:
    def __init__(self, paths: tuple[str, ...]) -> None:
        self._paths = paths
        self._indicators: Indicators | None = None
        self._read: list[_Stamp] = []
        self._tried: list[_Stamp] = []
        self._seen: list[_Stamp] = []
        self._looked_at = 0.0

    def load(self) -> Indicators:
        """As the files are now. Raises an `InputError` if one cannot be read."""
        stamps = self._tried = self._stamps()
        if self._indicators is None or stamps != self._read:
            self._indicators = Indicators.read(self._paths)
            self._read = stamps
        return self._indicators

    def current(self) -> Indicators:
        """The last good ones. A fault is told, and stops nothing."""
        if self._indicators is None:
            self._reload()
        elif time.monotonic() > self._looked_at + _LOOK_EVERY_S:
            stamps = self._stamps()
            # Only what stays for two looks counts: a download may be half written.
            if stamps == self._seen != self._tried:
                self._reload()
            self._seen = stamps
            self._looked_at = time.monotonic()
        assert self._indicators is not None
        return self._indicators

    def _reload(self) -> None:
        before = self._indicators
        try:
            indicators = self.load()
        except InputError as error:
            outcome = "indicators are missing" if before is None else "the old indicators stay"
            health.tell("indicators", "warning", f"{outcome}: {error}")
            self._indicators = self._readable() if before is None else before
            return
        if self._paths and indicators is not before:
            log.info("loaded %s indicators from %s", f"{len(indicators):,}", ", ".join(self._paths))
            status: health.Status = "ok" if len(indicators) else "warning"  # a failed download leaves an empty file
            health.tell("indicators", status, f"{len(indicators):,} indicators are in force")

    def _readable(self) -> Indicators:
        indicators = Indicators()
        for path in self._paths:
            with suppress(InputError):
                indicators.add_list(Path(path))
        return indicators

    def _stamps(self) -> list[_Stamp]:
        return [_stamp(Path(path)) for path in self._paths]


def watched(paths: Sequence[str | Path]) -> WatchedLists:
    return _shared(tuple(map(str, paths)))


_shared = lru_cache(2)(WatchedLists)


def _stamp(path: Path) -> _Stamp:
    try:
        status = path.stat()
    except OSError:
        return None
    return status.st_ino, status.st_size, status.st_mtime_ns
