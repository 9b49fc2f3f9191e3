"""The warnings of a command, kept as well as printed."""

import logging
from collections.abc import Iterator

_KEPT_WARNINGS = 50  # a folder of damaged files may give thousands


class Warnings(logging.Handler):
    """Those that are logged within a `with`. For a report, whose reader has not seen the terminal."""

    def __init__(self) -> None:
        super().__init__(logging.WARNING)
        self._texts: list[str] = []
        self._others = 0

    def __enter__(self) -> "Warnings":
        logging.getLogger().addHandler(self)
        return self

    def __exit__(self, *_: object) -> None:
        logging.getLogger().removeHandler(self)

    def __iter__(self) -> Iterator[str]:
        yield from self._texts
        if self._others:
            yield f"and {self._others:,} more"

    def emit(self, record: logging.LogRecord) -> None:
        if len(self._texts) < _KEPT_WARNINGS:
            self._texts.append(record.getMessage())
        else:
            self._others += 1
