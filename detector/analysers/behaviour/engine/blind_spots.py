"""Says what a sensor keeps the rules from finding."""

import logging
from collections import Counter

import numpy as np

from detector import health
from detector.analysers.behaviour.engine.services import Ports, is_to_proxy
from detector.flows.batch import Seen
from detector.flows.home import Direction

log = logging.getLogger(__name__)

_ENOUGH_TO_TELL = 200  # flows, before the log says anything about the sensor
_RECENT_FLOWS = 5000  # so that a tap which fails after months is noticed as soon as one that never worked
_FEW_AT_HOME = 0.2  # of the flows; a sensor on its own network sees nearly all touch it
_MANY_PARTLY_SEEN = 0.125  # of the flows; a sensor that sees both ways still misses a side of a few
_ALSO_PROXIES = Ports((3129, 8000, 8080, 8888))  # these are applications' ports too
_COARSE_S = 300  # a reporting window of this length holds several calls of a common beacon
_ASTRAY = "few of its flows touch the home network; give yours with --home"


class BlindSpots:
    def __init__(self, sensor: str) -> None:
        self.counts = {"flows": 0}
        self._sensor = sensor
        self._lately = Counter[str]()
        self._said: set[str] = set()
        self._was_astray = False

    def add(self, seen: np.ndarray, headers: np.ndarray) -> None:
        """Sightings, and the headers that they were made from."""
        lately = self._lately
        self.counts["flows"] += len(seen)
        lately["at_home"] += int((seen["direction"] != Direction.EXTERNAL).sum())
        lately["flows"] += len(seen)
        lately["partly_seen"] += int((headers["seen"] != Seen.WHOLE).sum())
        lately["coarse"] += int(((seen["has_rough_times"] > 0) & (seen["duration_s"] >= _COARSE_S)).sum())
        lately["proxied"] += _count_proxied(seen)
        if lately["flows"] < _ENOUGH_TO_TELL:
            return
        is_astray = lately["at_home"] < _FEW_AT_HOME * lately["flows"]
        if is_astray or lately["flows"] >= _RECENT_FLOWS:
            self._tell_health(is_astray)
        warnings = {
            _ASTRAY: is_astray,
            "it samples, or sees one direction only of many connections, so a missing reply is no failure, "
            "and scans may go unreported": lately["partly_seen"] > _MANY_PARTLY_SEEN * lately["flows"],
            "its times are those of windows of five minutes or more, which hides the rhythm of beacons; "
            "aggregate by the minute": 2 * lately["coarse"] > lately["flows"],
            "most of its flows seem to go to a proxy, which hides their peers; add its HTTP log to name them": (
                2 * lately["proxied"] > lately["flows"]
            ),
        }
        for text, applies in warnings.items():
            if applies and text not in self._said:
                self._said.add(text)
                log.warning("sensor %s: %s", self._sensor, text)
        if lately["flows"] >= _RECENT_FLOWS:
            lately.clear()

    def _tell_health(self, is_astray: bool) -> None:
        """Most rules watch only home hosts, so a wrong home leaves them blind."""
        if is_astray != self._was_astray:
            self._was_astray = is_astray
            text = f"sensor {self._sensor}: {_ASTRAY if is_astray else 'its flows touch the home network'}"
            health.send(health.Signal("state", f"home of {self._sensor}", text, "warning" if is_astray else "ok"))


def _count_proxied(seen: np.ndarray) -> int:
    """Nameless flows to a proxy's port, or from several hosts to one server on a port that a proxy may have."""
    is_unnamed = seen["name"] == 0
    rows = np.flatnonzero(is_unnamed & _ALSO_PROXIES.hold(seen) & (seen["direction"] == Direction.INTERNAL))
    is_one_server = len(np.unique(seen["src"][rows])) > 2 and len(np.unique(seen["dst"][rows])) == 1
    return int((is_unnamed & is_to_proxy(seen)).sum()) + len(rows) * is_one_server
