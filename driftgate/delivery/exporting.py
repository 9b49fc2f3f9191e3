"""Sends each alert, and each change of an incident, to one destination."""

import hashlib
import logging
import threading
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import msgspec

from detector import health
from detector.kafka.cluster import Cluster, Names
from driftgate.delivery.destinations import Destination
from driftgate.delivery.joining import UNREADABLE, Joiner, Record
from driftgate.delivery.ocsf import detection_finding
from driftgate.delivery.retrying import deliver
from driftgate.delivery.subscription import Subscription

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Exporter:
    destination: Destination
    form: str
    kinds: Sequence[str]
    """alerts, incidents or both."""
    severity: int

    @property
    def digest(self) -> str:
        return hashlib.sha256(f"{self.destination.address} {self.form}".encode(errors="replace")).hexdigest()[:16]

    def run(self, cluster: Cluster, names: Names, state_folder: Path, stopping: threading.Event) -> None:
        name = f"the export to {self.destination.kind} {self.digest[:4]}"
        kinds = sorted(set(self.kinds))
        with (
            closing(Subscription(cluster, names, kinds, state_folder, f"exported-{self.digest}")) as subscription,
            closing(Joiner(cluster, names, state_folder, f"joined-{self.digest}")) as joiner,
        ):
            log.info("exporting %s to a %s, as %s", " and ".join(kinds), self.destination.kind, self.form)
            for message in subscription.messages(name, stopping):
                joiner.read_past(message, stopping)
                if stopping.is_set():
                    return
                try:
                    record = joiner.joined(message)
                    line = self._line(record, subscription.told)
                except UNREADABLE as error:
                    health.rejected(1, f"passed over {message.topic()} offset {message.offset()}: {error}")
                    line = b""
                if line:
                    send = partial(self.destination.send, line, _severity_of(record))
                    if deliver(name, f"record {record['event_id']}", send, stopping) is None:
                        return
                    _remember(record, subscription.told)
                subscription.passed(message, was_sent=bool(line))

    def _line(self, record: Record, told: dict[str, int]) -> bytes:
        """Empty for a record that is not wanted. An incident that was sent is followed to its end."""
        is_known = "alert" not in record and record["incident_id"] in told
        if _severity_of(record) > self.severity and not is_known:
            return b""
        return msgspec.json.encode(detection_finding(record, is_known) if self.form == "ocsf" else record)


def _severity_of(record: Record) -> int:
    return record["alert"]["severity"] if "alert" in record else record["severity"]


def _remember(record: Record, told: dict[str, int]) -> None:
    if "alert" in record:
        return
    if record["status"] == "open":
        told[record["incident_id"]] = record["severity"]
    else:
        told.pop(record["incident_id"], None)
