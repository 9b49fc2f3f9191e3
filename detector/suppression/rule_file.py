"""A file of rules that may be edited while a worker runs."""

import logging
import time
from pathlib import Path

from detector.errors import InputError
from detector.suppression.rules import Rules

log = logging.getLogger(__name__)

_LOOK_EVERY_S = 0.5


class RuleFile:
    def __init__(self, path: str | Path | None) -> None:
        self._path, self._looked_at = path, time.monotonic()
        self._rules = Rules() if path is None else Rules.read(path)
        self._seen: list[Rules | str] = [self._rules] * 2

    def current(self) -> Rules:
        if self._path is not None and time.monotonic() > self._looked_at + _LOOK_EVERY_S:
            self._look(self._path)
        return self._rules

    def _look(self, path: str | Path) -> None:
        try:
            found: Rules | str = Rules.read(path)
        except InputError as error:
            found = str(error)
        # Only what stays for two looks counts: an editor may empty the file before it writes it.
        is_settled = found == self._seen[1] != self._seen[0]
        self._seen, self._looked_at = [self._seen[1], found], time.monotonic()
        if is_settled and isinstance(found, str):
            log.warning("the old suppression rules stay: %s", found)
        elif is_settled and isinstance(found, Rules) and found != self._rules:
            self._rules = found
            log.info("loaded %d suppression rules from %s", len(found.each), path)
