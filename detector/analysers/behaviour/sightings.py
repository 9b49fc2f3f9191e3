"""Flows as the behaviour analysers see them: one flat record each, with its direction and outcome worked out."""

import logging
from collections import Counter

import numpy as np

from detector.flows.batch import HEADER, SECOND_US, Piece, Seen
from detector.flows.digests import address_digests
from detector.flows.event_time import TimedFlows
from detector.flows.home import Direction, Home, is_chatter, is_failed
from detector.flows.outcomes import outcomes_of
from detector.kinds import KINDS
from detector.suppression.rules import Rules

log = logging.getLogger(__name__)

_COPIED = (
    *("source", "row", "time_us", "src_ip", "dst_ip", "src_port", "dst_port", "protocol", "icmp_type"),
    *("sampling", "age_s", "has_rough_times"),
)
SIGHTING = np.dtype(
    [
        *((name, HEADER[name]) for name in _COPIED),
        ("position", "<i8"),  # in the sensor's stream
        ("clock_us", "<i8"),
        ("date_us", "<i8"),
        ("src", "<u8"),  # digests of the addresses, to group by
        ("dst", "<u8"),
        ("direction", "u1"),
        ("is_failed", "?"),
        ("is_unconfirmed", "?"),  # no answer was seen, and the sensor may have missed one
        ("is_later_piece", "?"),
        ("hidden", "u1"),  # a bit for each kind that a suppression rule hides it from
        ("duration_s", "<f4"),
        ("bytes_out", "<f4"),  # from the client, as is the next but one
        ("bytes_in", "<f4"),
        ("packets_out", "<f4"),
        ("key", "<u8"),  # these two are set by whoever groups the records
        ("weight", "<i8"),
    ],
    align=True,
)
_MEASURED = {"bytes_out": "byte_count_fwd", "bytes_in": "byte_count_bwd", "packets_out": "pkt_count_fwd"}
_ENOUGH_TO_TELL = 200  # flows, before the log says anything about the sensor
_RECENT_FLOWS = 5000  # so that a tap which fails after months is noticed as soon as one that never worked
_FEW_AT_HOME = 0.2  # of the flows; a sensor on its own network sees nearly all touch it
_MANY_PARTLY_SEEN = 0.125  # of the flows; a sensor that sees both ways still misses a side of a few
_COARSE_S = 300  # a reporting window of this length holds several calls of a common beacon


def is_background(seen: np.ndarray) -> np.ndarray:
    """An outsider's attempt that failed."""
    return seen["is_failed"] & (seen["direction"] == Direction.INBOUND)


def is_hidden_from(records: np.ndarray, kind: str) -> np.ndarray:
    return records["hidden"] & (1 << KINDS.index(kind)) > 0


class Lookout:
    """Turns a sensor's flows into sightings, and says what the sensor keeps the rules from finding."""

    def __init__(self, sensor: str, home: Home) -> None:
        self.counts = {"flows": 0, "at_home": 0}
        self._sensor = sensor
        self._home = home
        self._lately = Counter[str]()
        self._said: set[str] = set()

    def sight(self, timed: TimedFlows, rules: Rules) -> np.ndarray:
        """Without chatter, and without flows that name no hosts."""
        headers = timed.flows.headers
        is_wanted = (headers["src_ip"] != b"") & (headers["dst_ip"] != b"")
        if is_wanted.any():
            is_wanted &= ~is_chatter(headers)
        timed = timed if is_wanted.all() else timed[is_wanted]
        flows = timed.flows
        seen = np.zeros(len(flows), SIGHTING)
        if not len(seen):
            return seen
        for name in _COPIED:
            seen[name] = flows.headers[name]
        for name, feature in _MEASURED.items():
            seen[name] = np.fmax(flows.column(feature), 0)
        seen["position"] = self.counts["flows"] + np.arange(len(seen))
        seen["clock_us"] = timed.clocks_us
        seen["date_us"] = timed.dates_us
        seen["src"] = address_digests(flows.headers["src_ip"])
        seen["dst"] = address_digests(flows.headers["dst_ip"])
        seen["direction"] = self._home.directions(flows.headers)
        seen["duration_s"] = (flows.ends_us() - flows.headers["time_us"]) / SECOND_US
        for bit, kind in enumerate(KINDS if rules.names_kinds else ()):
            seen["hidden"] |= rules.hidden_from(kind, flows.headers, self._home).astype(np.uint8) << bit
        seen["is_failed"] = is_failed(outcomes_of(flows))
        seen["is_unconfirmed"] = flows.headers["seen"] == Seen.UNCONFIRMED
        seen["is_later_piece"] = flows.headers["piece"] == Piece.LATER
        self.counts["flows"] += len(seen)
        self.counts["at_home"] += int((seen["direction"] != Direction.EXTERNAL).sum())
        self._lately["flows"] += len(seen)
        self._lately["partly_seen"] += int((flows.headers["seen"] != Seen.WHOLE).sum())
        self._lately["coarse"] += int(((seen["has_rough_times"] > 0) & (seen["duration_s"] >= _COARSE_S)).sum())
        self._warn()
        return seen

    def _warn(self) -> None:
        counts = self.counts
        lately = self._lately
        if lately["flows"] < _ENOUGH_TO_TELL:
            return
        warnings = {
            "few of its flows touch the home network; give yours with --home": (
                counts["at_home"] < _FEW_AT_HOME * counts["flows"]
            ),
            "it samples, or sees one direction only of many connections, so a missing reply is no failure, "
            "and scans may go unreported": lately["partly_seen"] > _MANY_PARTLY_SEEN * lately["flows"],
            "its times are those of windows of five minutes or more, which hides the rhythm of beacons; "
            "aggregate by the minute": 2 * lately["coarse"] > lately["flows"],
        }
        for text, applies in warnings.items():
            if applies and text not in self._said:
                self._said.add(text)
                log.warning("sensor %s: %s", self._sensor, text)
        if lately["flows"] >= _RECENT_FLOWS:
            lately.clear()
