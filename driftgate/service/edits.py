"""Notices edits of the configuration while `up` runs."""

import time
from pathlib import Path

from detector.errors import DriftgateError
from driftgate.health.report import Check
from driftgate.service import checks
from driftgate.service.config import Config, read_config

_LOOK_EVERY_S = 1.0
_NEED_A_RESTART = ("data", "kafka")


class ConfigFile:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.config = read_config(path)
        """The last good one."""
        self.check = self._in_force()
        self._seen: Config | str = self.config
        self._looked_at = time.monotonic()

    def look(self) -> None:
        if time.monotonic() < self._looked_at + _LOOK_EVERY_S:
            return
        self._looked_at = time.monotonic()
        found = self._read()
        is_settled = found == self._seen  # an editor may empty the file before it writes it
        self._seen = found
        if is_settled and isinstance(found, str):
            self.check = Check("setup", "configuration", "warning", f"the edit is not in force: {found}")
        elif is_settled and isinstance(found, Config):
            self.config = found
            self.check = self._in_force()

    def _read(self) -> Config | str:
        """The configuration, or why it cannot take the old one's place."""
        try:
            found = read_config(self.path)
            if changed := [key for key in _NEED_A_RESTART if getattr(found, key) != getattr(self.config, key)]:
                return f"a change of {' and '.join(changed)} in {self.path} takes a restart of `driftgate up`"
            if found != self.config:
                checks.refuse_faults(found, but=checks.RELOADED)
        except (DriftgateError, OSError) as error:
            return str(error)
        return found

    def _in_force(self) -> Check:
        return Check("setup", "configuration", "ok", f"{self.path} is in force")
