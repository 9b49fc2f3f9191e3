"""Counts what a limit has cost, and says so."""

from collections import Counter

from detector import health

_RETOLD_AFTER = 10  # times as many, so a long overload is a few lines


class Losses:
    def __init__(self, sensor: str) -> None:
        self._sensor = sensor
        self._counts = Counter[str]()
        self._told = Counter[str]()

    def add(self, count: int, what: str) -> None:
        """`what` continues the sentence "N ...", and names the limit."""
        self._counts[what] += count
        if count and self._counts[what] >= _RETOLD_AFTER * self._told[what]:
            self._tell(what)

    def tell_all(self) -> None:
        for what in self._counts - self._told:
            self._tell(what)

    def _tell(self, what: str) -> None:
        self._told[what] = self._counts[what]
        health.limit(f"sensor {self._sensor}: {self._counts[what]:,} {what}")
