"""The records of a sensor's stream: flows as columns, and the marks that a producer sends between them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from enum import IntEnum
from functools import lru_cache
from typing import Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from detector.errors import InputError
from detector.flows.addresses import ADDRESS
from detector.flows.own_features import Own, join_values, with_own
from detector.flows.vocabulary import COLUMN, FEATURES, PORT, columns_of

SOURCE_BYTES = 32
SENSOR_CHARACTERS = 128
LATEST_TIME_US = 4_102_444_800_000_000  # 2100-01-01
SECOND_US = 1_000_000
MINUTE_US = 60 * SECOND_US
HOUR_US = 60 * MINUTE_US
DAY_US = 24 * HOUR_US
LARGEST_VALUE = 1e30
_FEW_TEXTS = 32  # up to here, Python pads them in less time than it takes to set Arrow up
_LONGEST_FLOW_US = 1000 * DAY_US  # a longer duration is an overflow


class Reporting(IntEnum):
    """What a sensor says about how a two-way record relates to others of its connection. The numbers are stored."""

    UNSAID = 0
    INTERIM = 1
    """It counts an interval, and the connection goes on."""
    FINAL = 2
    MAY_BE_TOTALS = 3
    """It may count everything since the connection began, as firewalls do."""


class Piece(IntEnum):
    """Where a flow lies in its connection. The numbers are stored."""

    UNSAID = 0
    """A record that has not been through `Connections` yet."""
    FIRST = 1
    """Or the only one."""
    LATER = 2


class Seen(IntEnum):
    """How much of a flow its sensor saw. The numbers are stored."""

    WHOLE = 0
    IN_PART = 1
    """Only a sample of its packets, or only one side of a connection that was answered."""
    UNCONFIRMED = 2
    """No answer, where the sensor may have missed one."""


CONTEXT = np.dtype(
    [
        ("outcome", "u1"),  # an `Outcome`
        ("src_side", "u1"),  # a `Side`, in the sensor's own word
        ("dst_side", "u1"),
        ("is_one_way", "u1"),  # a record of one direction, which `Connections` has yet to join with its reply
        ("tcp_flags", "u1"),  # all that such a record saw
        ("reporting", "u1"),  # a `Reporting`
        ("is_forwarded", "u1"),  # its observer is a NAT gateway, which passed it on between the two hosts
        ("has_rough_times", "u1"),  # they are those of a reporting window, so it may have been much shorter
        ("piece", "u1"),  # a `Piece`
        ("seen", "u1"),  # a `Seen`
        ("age_s", "<u4"),  # of its connection, when a later piece began
        ("observer", "<u2"),  # tells apart devices that may each report the same packets
        ("sampling", "<u4"),  # the counts are estimates from one packet in this many; 0 if all were seen
        ("icmp_type", "<i2"),  # -1 when unknown
        ("icmp_code", "<i2"),
        ("service", "S17"),  # as the sensor names it
        ("uid", "S32"),  # the sensor's own id, such as Zeek's uid or a Community ID
    ]
)
"""What else a sensor may say about a flow. Zero or empty means that it did not."""

HEADER = np.dtype(
    [
        ("source", f"S{SOURCE_BYTES}"),  # with the sensor and the row, the flow's id
        ("row", "<i8"),
        ("time_us", "<i8"),  # when the flow began, since 1970 UTC
        ("src_ip", ADDRESS),  # empty when unknown
        ("dst_ip", ADDRESS),
        ("src_port", "<i4"),  # -1 when unknown
        ("dst_port", "<i4"),
        ("protocol", "<i4"),
        *CONTEXT.descr,
    ]
)
"""What identifies a flow. None of it is a feature."""

ADDRESS_FIELDS = ("src_ip", "dst_ip")
NUMBER_FIELDS = ("src_port", "dst_port", "protocol")
ICMP_FIELDS = ("icmp_type", "icmp_code")
CONTEXT_FIELDS: tuple[str, ...] = CONTEXT.names or ()
TCP = 6
UDP = 17
ICMP = (1, 58)
PROTOCOLS = {"icmp": 1, "igmp": 2, "tcp": 6, "udp": 17, "gre": 47, "esp": 50, "ipv6-icmp": 58, "ospf": 89, "sctp": 132}
PROTOCOL_NAMES = {number: name for name, number in PROTOCOLS.items()}


@dataclass(frozen=True)
class FlowBatch:
    """Consecutive flows of one sensor."""

    sensor: str
    headers: np.ndarray
    """(n,) of `HEADER`."""
    values: np.ndarray
    """(n, len(FEATURES) + len(own)) float32. NaN means that a feature is not measured; all else is finite."""
    own: Own = ()
    """The user's own features, which are the last columns."""

    @classmethod
    def blank(cls, sensor: str, count: int = 0, own: Own = ()) -> "FlowBatch":
        """Flows of which nothing is known yet, to be filled in place."""
        values = np.full((count, len(FEATURES) + len(own)), np.nan, np.float32)
        return cls(sensor, cls.blank_headers(count), values, own)

    @staticmethod
    def blank_headers(count: int) -> np.ndarray:
        headers = np.zeros(count, HEADER)
        for name in NUMBER_FIELDS + ICMP_FIELDS:
            headers[name] = -1
        return headers

    @classmethod
    def join(cls, batches: Sequence["FlowBatch"]) -> "FlowBatch":
        if len(batches) == 1:
            return batches[0]
        headers = np.concatenate([as_bytes(batch.headers) for batch in batches]).view(HEADER)
        return cls(batches[0].sensor, headers, *join_values(batches))

    def __len__(self) -> int:
        return len(self.headers)

    def __getitem__(self, rows: slice | np.ndarray) -> "FlowBatch":
        return FlowBatch(self.sensor, self.headers_at(rows), rows_of(self.values, rows), self.own)

    def with_own(self, own: Own) -> "FlowBatch":
        """With these own features and no others."""
        return FlowBatch(self.sensor, self.headers, with_own(self.values, self.own, own), own)

    def headers_at(self, rows: slice | np.ndarray) -> np.ndarray:
        return self.headers[rows] if isinstance(rows, slice) else rows_of(as_bytes(self.headers), rows).view(HEADER)

    def column(self, feature: str) -> np.ndarray:
        """A view."""
        return self.values[:, columns_of([feature], self.own)[0]]

    def measured(self) -> np.ndarray:
        """For each column, whether any of these flows has it."""
        return ~np.isnan(self.values).all(axis=0)

    def has_known_features(self) -> bool:
        """Beside any own ones."""
        return not np.isnan(self.values[:, : len(FEATURES)]).all()

    def ends_us(self) -> np.ndarray:
        """When each flow ended. Without a credible duration, that is when it began."""
        durations = self.column("flow_duration")
        is_credible = (durations > 0) & (durations < _LONGEST_FLOW_US)
        return self.headers["time_us"] + np.where(is_credible, durations, 0).astype(np.int64)

    def copy_values(self, into: np.ndarray) -> None:
        """As networks read them: with the port."""
        ports = self.headers[PORT]
        into[:] = self.values
        into[:, COLUMN[PORT]] = np.where(ports < 0, np.nan, ports)


@dataclass(frozen=True)
class Mark:
    """A record without flows: a stream starts afresh, event time passes, or the stream ends."""

    sensor: str
    kind: Literal["start", "tick", "end"]
    time_us: int = 0


Record = FlowBatch | Mark


def as_bytes(records: np.ndarray) -> np.ndarray:
    """A view to copy through: NumPy copies records field by field, and plain bytes at once."""
    return records.view(f"V{records.itemsize}")


def rows_of(table: np.ndarray, rows: slice | np.ndarray) -> np.ndarray:
    """`take` copies whole rows, which is several times as quick as indexing."""
    if not isinstance(rows, np.ndarray):
        return table[rows]
    return table.compress(rows, axis=0) if rows.dtype.kind == "b" else table.take(rows, axis=0)


def check_sensor(name: str) -> str:
    if not 0 < len(name) <= SENSOR_CHARACTERS or not name.isprintable():
        raise InputError(f"a sensor name is 1 to {SENSOR_CHARACTERS} printable characters, not {name[:40]!r}")
    return name


def fixed_width(texts: pa.Array, width: int, field: str) -> np.ndarray:
    """Arrow strings as a NumPy `S{width}` array, with no Python work per value. Nulls become empty."""
    texts = texts.cast(pa.string())
    texts = texts.fill_null("") if texts.null_count else texts
    if len(texts) <= _FEW_TEXTS and max(map(len, few := texts.view(pa.binary()).to_pylist()), default=0) <= width:
        return np.array(few, f"S{width}")
    if pc.max(pc.binary_length(texts)).as_py() > width:
        raise InputError(f"{field} is longer than {width} bytes")
    padded = pc.ascii_rpad(texts, width=width, padding="\0")
    return np.frombuffer(padded.buffers()[2] or b"", f"S{width}", count=len(padded))


def flow_ids(sources: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """One uint64 for each flow of a sensor, to match flows with their labels."""
    words = np.ascontiguousarray(sources, f"S{SOURCE_BYTES}").view("<u8").reshape(*rows.shape, SOURCE_BYTES // 8)
    listed = words.reshape(-1, SOURCE_BYTES // 8)
    if len(listed) and np.array_equal(listed[1:], listed[:-1]):  # one source, as usual
        words = listed[:1]
    digest = np.zeros(words.shape[:-1], np.uint64)
    for word in np.moveaxis(words, -1, 0):
        digest = (digest ^ word) * np.uint64(0x9E3779B97F4A7C15)
        digest ^= digest >> np.uint64(32)
    return digest + rows.astype(np.uint64)


def text_of(value: bytes) -> str:
    return value.decode(errors="replace")


def iso_time(time_us: int) -> str:
    minute, within_us = divmod(int(time_us), MINUTE_US)
    return f"{_iso_minute(minute)}:{within_us // SECOND_US:02}.{within_us % SECOND_US:06}+00:00"


@lru_cache(256)  # an alert holds four times, and its neighbours much the same
def _iso_minute(minute: int) -> str:
    return (datetime(1970, 1, 1) + timedelta(minutes=minute)).isoformat(timespec="minutes")


def weekdays_of(times_us: np.ndarray) -> np.ndarray:
    """In UTC, Monday being 0. 1970 began on a Thursday."""
    return (times_us // DAY_US + 3) % 7


def equal_runs(values: np.ndarray) -> Iterator[slice]:
    """The stretches over which `values` does not change."""
    edges = [0, *(np.flatnonzero(values[1:] != values[:-1]) + 1).tolist(), len(values)]
    return (slice(edges[i], edges[i + 1]) for i in range(len(edges) - 1) if len(values))
