"""Name records: lookups, handshakes, requests and signatures' alerts, as columns. They travel beside the flows."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from enum import IntEnum

import numpy as np

from detector.flows.batch import HEADER, FlowBatch, Mark, as_bytes
from detector.names.text import no_names
from detector.state.columns import load_records
from detector.state.sections import Plain

MOST_ANSWERS = 32
NO_SUCH_NAME = 3
NO_REPLY = -1


class Event(IntEnum):
    """What a name record is about. The numbers are stored."""

    DNS = 1
    TLS = 2
    """Or QUIC."""
    HTTP = 3
    ALERT = 4
    """A signature of the sensor's own has matched."""
    ANSWER = 5
    """The reply to a lookup that has a record of its own, as Suricata logs them. It is no further lookup."""


DETAILS = np.dtype(
    [
        ("event", "u1"),  # an `Event`
        ("is_early", "u1"),  # its producer has yet to send flows of this time, so it waits for them
        ("query_type", "<u2"),  # DNS: 1 for A, 16 for TXT, and so on
        ("reply_code", "<i2"),  # DNS: the rcode. HTTP: the status. `NO_REPLY` if none was seen
        ("ttl_s", "<u4"),  # DNS: the longest among the answers
        ("is_proxied", "u1"),  # HTTP: the destination is a proxy, and only the name tells the peer
        ("bytes_out", "<u4"),  # HTTP: of the request's body
        ("bytes_in", "<u4"),
        ("signature_id", "<u4"),  # alerts
        ("severity", "u1"),  # alerts: 1 is the most severe
    ]
)
"""Zero means that the sensor did not say."""


@dataclass(frozen=True)
class NameBatch:
    """Consecutive name records of one sensor. No URL, header or other payload is in them."""

    sensor: str
    headers: np.ndarray
    """(n,) of the flows' `HEADER`: the record's own id and time, and the ends and `uid` of its connection."""
    details: np.ndarray
    """(n,) of `DETAILS`."""
    names: np.ndarray
    """(n,) of `str`, as `clean_name` leaves them: the query, the server name or the host. Empty if there was none."""
    texts: np.ndarray
    """(n,) of `str`. DNS: the addresses in the answer, with commas between them. Alerts: the signature."""

    @classmethod
    def blank(cls, sensor: str, count: int = 0) -> "NameBatch":
        """To be filled in place."""
        details = np.zeros(count, DETAILS)
        details["reply_code"] = NO_REPLY
        return cls(sensor, FlowBatch.blank_headers(count), details, no_names(count), no_names(count))

    @classmethod
    def join(cls, batches: Sequence["NameBatch"]) -> "NameBatch":
        if len(batches) == 1:
            return batches[0]
        return cls(
            batches[0].sensor,
            np.concatenate([as_bytes(each.headers) for each in batches]).view(HEADER),
            np.concatenate([as_bytes(each.details) for each in batches]).view(DETAILS),
            np.concatenate([each.names for each in batches]),
            np.concatenate([each.texts for each in batches]),
        )

    @classmethod
    def load(cls, stored: Plain) -> "NameBatch":
        headers = load_records(stored["headers"], HEADER)
        details = load_records(stored["details"], DETAILS)
        names = np.array(stored["names"], object)
        return cls(stored["sensor"], headers, details, names, np.array(stored["texts"], object))

    def save(self) -> Plain:
        return vars(self) | {"names": self.names.tolist(), "texts": self.texts.tolist()}

    def __len__(self) -> int:
        return len(self.headers)

    def __getitem__(self, rows: slice | np.ndarray) -> "NameBatch":
        headers = as_bytes(self.headers)[rows].view(HEADER)
        details = as_bytes(self.details)[rows].view(DETAILS)
        return NameBatch(self.sensor, headers, details, self.names[rows], self.texts[rows])

    @property
    def times_us(self) -> np.ndarray:
        return self.headers["time_us"]

    def of_sensor(self, sensor: str) -> "NameBatch":
        return replace(self, sensor=sensor)

    def are(self, event: Event) -> np.ndarray:
        return self.details["event"] == event

    def are_of_dns(self) -> np.ndarray:
        return self.are(Event.DNS) | self.are(Event.ANSWER)

    def by_time(self) -> "NameBatch":
        return self[np.argsort(self.times_us, kind="stable")]

    def answers(self) -> tuple[np.ndarray, list[str]]:
        """Each address that a lookup was given, and before them the row of that lookup."""
        rows = np.flatnonzero(self.are_of_dns() & (self.texts != ""))
        texts = self.texts[rows].tolist()
        counts = [text.count(",") + 1 for text in texts]
        return np.repeat(rows, np.array(counts, int)), ",".join(texts).split(",") if texts else []


SensorRecord = FlowBatch | NameBatch | Mark
"""All that a sensor's stream holds."""
