"""A file of rules that may be edited while a worker runs."""

import logging
import time
from pathlib import Path

from detector import health
from detector.errors import InputError
from detector.suppression.rules import Rules

log = logging.getLogger(__name__)

_LOOK_EVERY_S = 0.5


class RuleFile:
    def __init__(self, path: str | Path | None) -> None:
        self._path = path
        self._looked_at = time.monotonic()
        found = Rules() if path is None else _read(path)
        self._seen = found
        self._rules = None if isinstance(found, str) else found
        self.fault = found if isinstance(found, str) else ""
        """Why the file cannot be read now."""

    def current(self) -> Rules | None:
        """The last good rules. None until the file has been read once."""
        if self._path is not None and time.monotonic() > self._looked_at + _LOOK_EVERY_S:
            self._look(self._path)
        return self._rules

    def _look(self, path: str | Path) -> None:
        found = _read(path)
        # Only what stays for two looks counts: an editor may empty the file before it writes it.
        is_settled = found == self._seen
        self._seen = found
        self._looked_at = time.monotonic()
        if not is_settled:
            return
        if isinstance(found, str):
            self.fault = found
            health.tell("rules", "warning", f"the old suppression rules stay: {found}")
            return
        if found != self._rules:
            log.info("loaded %d suppression rules from %s", len(found.each), path)
        self._rules = found
        self.fault = ""
        health.tell("rules", "ok", f"the rules of {path} are in force")


def _read(path: str | Path) -> Rules | str:
    """The rules, or why there are none."""
    try:
        return Rules.read(path)
    except InputError as error:
        return str(error)
