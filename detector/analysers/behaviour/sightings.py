"""Flows as the behaviour analysers see them: one flat record each, with its direction and outcome worked out."""

import logging

import numpy as np

from detector.flows.addresses import ADDRESS
from detector.flows.batch import HEADER, SECOND_US, TCP, FlowBatch, as_bytes
from detector.flows.event_time import TimedFlows
from detector.flows.home import Direction, Home, is_chatter, is_failed
from detector.flows.outcomes import Outcome, outcomes_of
from detector.kinds import KINDS
from detector.suppression.rules import Rules

log = logging.getLogger(__name__)

_COPIED = ("source", "row", "time_us", "src_ip", "dst_ip", "src_port", "dst_port", "protocol", "icmp_type")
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
        ("is_dead_end", "?"),  # it failed, and the sensor would have seen an answer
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
_ODD = np.uint64(0x9E3779B97F4A7C15)
_WORD_FACTORS = np.cumprod(np.full(ADDRESS.itemsize // 8, _ODD))
_HALF = np.uint64(32)
_PAYLOAD_PACKET_BYTES = 100  # more than the headers of a bare SYN
_VOTES = 128  # few enough that a tap which loses a direction is noticed before any host seems to scan
_ENOUGH_TO_TELL = 200  # flows, before the log says anything about the sensor
_FEW_AT_HOME = 0.2  # of the flows; a sensor on its own network sees nearly all touch it


def digest(*columns: np.ndarray) -> np.ndarray:
    """One uint64 for each row of these integer columns."""
    mixed = np.zeros(len(columns[0]), np.uint64)
    for column in columns:
        mixed = (mixed ^ column.astype(np.uint64)) * _ODD
        mixed ^= mixed >> _HALF
    return mixed


def chosen(records: np.ndarray, rows: np.ndarray | slice) -> np.ndarray:
    """`records[rows]`, several times as fast."""
    return as_bytes(records)[rows].view(records.dtype)


def is_background(seen: np.ndarray) -> np.ndarray:
    """An outsider's attempt that failed."""
    return seen["is_failed"] & (seen["direction"] == Direction.INBOUND)


def is_hidden_from(records: np.ndarray, kind: str) -> np.ndarray:
    return records["hidden"] & (1 << KINDS.index(kind)) > 0


class Lookout:
    """Turns a sensor's flows into sightings, and learns whether the sensor sees both directions."""

    def __init__(self, sensor: str, home: Home) -> None:
        self.counts = {"flows": 0, "at_home": 0}
        self.votes = np.zeros(_VOTES, np.int8)
        """Of the latest flows that tell: 1 where only the client was seen, and -1 where both sides were."""
        self._sensor = sensor
        self._home = home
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
        seen["src"] = _address_digests(flows.headers["src_ip"])
        seen["dst"] = _address_digests(flows.headers["dst_ip"])
        seen["direction"] = self._home.directions(flows.headers)
        seen["duration_s"] = (flows.ends_us() - flows.headers["time_us"]) / SECOND_US
        for bit, kind in enumerate(KINDS if rules.names_kinds else ()):
            seen["hidden"] |= rules.hidden_from(kind, flows.headers, self._home).astype(np.uint8) << bit
        self._judge_outcomes(seen, flows)
        self.counts["flows"] += len(seen)
        self.counts["at_home"] += int((seen["direction"] != Direction.EXTERNAL).sum())
        self._warn()
        return seen

    def _judge_outcomes(self, seen: np.ndarray, flows: FlowBatch) -> None:
        """A TCP client sends data only once it is answered. Data without an answer shows a sensor's blind side."""
        outcomes = outcomes_of(flows)
        has_data = (seen["protocol"] == TCP) & (seen["bytes_out"] > _PAYLOAD_PACKET_BYTES * seen["packets_out"])
        has_no_reply = flows.column("pkt_count_bwd") == 0
        is_half_seen = has_data & has_no_reply & (seen["packets_out"] > 0)
        is_answered = (outcomes >= Outcome.ANSWERED) & ~has_no_reply
        tells = is_half_seen | is_answered
        votes = np.append(self.votes, np.where(is_half_seen, 1, -1)[tells])
        sums = np.cumsum(np.append(0, votes))
        latest = np.cumsum(tells)
        is_blind = is_half_seen | (sums[latest + _VOTES] > sums[latest])
        seen["is_failed"] = is_failed(outcomes)
        seen["is_dead_end"] = seen["is_failed"] & ~(is_blind & (outcomes == Outcome.UNANSWERED))
        self.votes = votes[-_VOTES:].astype(np.int8)

    def _warn(self) -> None:
        counts = self.counts
        warnings = {
            "few of its flows touch the home network; give yours with --home": (
                counts["at_home"] < _FEW_AT_HOME * counts["flows"]
            ),
            "it sees one direction only, so no flow counts as unanswered, and scans go unreported": (
                self.votes.sum() > 0
            ),
        }
        for text, applies in warnings.items():
            if applies and counts["flows"] >= _ENOUGH_TO_TELL and text not in self._said:
                self._said.add(text)
                log.warning("sensor %s: %s", self._sensor, text)


def _address_digests(addresses: np.ndarray) -> np.ndarray:
    words = np.ascontiguousarray(addresses).view("<u8").reshape(len(addresses), -1)
    return digest((words ^ (words >> _HALF)) @ _WORD_FACTORS)
