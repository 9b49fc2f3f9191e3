"""Adds to alerts and incidents what a SIEM joins them on. It groups the alerts as `incidents` and the monitor do."""

import threading
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec
from confluent_kafka import Message

from detector.alerts.reading import decode_alert
from detector.analysers.finding import derived_id
from detector.incidents.record import Incident
from detector.incidents.register import Register
from detector.kafka.cluster import Cluster, Names
from detector.kafka.reader import Reader
from detector.kafka.saved_state import SavedState
from detector.state.sections import Section

Record = dict[str, Any]
UNREADABLE = (msgspec.DecodeError, ValueError, OverflowError, RecursionError)
SETTLING_S = 2
"""Alerts that come this close together may yet change an incident's id, before `incidents` has published it."""
_MOST_LISTED = 100  # runs of one incident, so that a record fits a datagram
_FORGET_EVERY_S = 30


class Joiner:
    def __init__(self, cluster: Cluster, names: Names, folder: Path, file: str) -> None:
        self._topic = names.own("alerts")
        self._register = Register()
        self._saved = SavedState(folder, Section(file), cluster, [self._topic])
        stored, positions = self._saved.load()
        if stored:
            self._register.load(stored)
        self._reader = Reader(cluster, names, [self._topic], from_start=True, resume=positions)
        self._read_ms = 0
        """When the latest alert that was grouped had been written."""
        self._forgot_at = time.monotonic()

    def read_past(self, message: Message, stopping: threading.Event) -> None:
        """Group the alerts that were written until a little after this record."""
        until_ms = min(message.timestamp()[1], 1000 * time.time()) + 1000 * SETTLING_S
        stopping.wait(max(until_ms / 1000 - time.time(), 0))
        self._read(0)
        while not stopping.is_set():
            if self._has_grouped(message) and (self._reader.is_at_end() or self._read_ms > until_ms):
                break
            self._read(0.1)
        if time.monotonic() > self._forgot_at + _FORGET_EVERY_S:
            self._register.forget_old(self._read_ms)
            self._forgot_at = time.monotonic()
        self._saved.save_if_due(self._register.save, self._reader.positions)

    def joined(self, message: Message) -> Record:
        """All that the record on the topic has, and more. Raises one of `UNREADABLE`."""
        value = message.value() or b""
        record = msgspec.json.decode(value, type=Record)
        if message.topic() == self._topic:
            alert = decode_alert(value)
            group = self._register.grouping.group_of(alert.driftgate.run_id)
            whole = msgspec.json.decode(msgspec.json.encode(alert)) | record
            return whole | {"event_id": alert.alert_id, "incident_id": group.id if group else None}
        incident = msgspec.json.decode(value, type=Incident)
        group = None if incident.status == "merged" else self._register.grouping.group_of(incident.incident_id)
        runs = sorted(group.runs.values() if group else (), key=lambda run: (run.latest.alert.severity, run.id))
        alerts = [run.latest for run in runs[:_MOST_LISTED]]
        return (msgspec.to_builtins(incident) | record) | {
            "timestamp": incident.last_seen,
            "event_id": derived_id(incident.incident_id, message.partition() or 0, message.offset() or 0),
            "run_ids": [alert.driftgate.run_id for alert in alerts],
            "uids": list(dict.fromkeys(alert.uid for alert in alerts if alert.uid)),
            "community_ids": list(dict.fromkeys(alert.community_id for alert in alerts if alert.community_id)),
        }

    def close(self) -> None:
        self._saved.save_if_due(self._register.save, self._reader.positions, is_last=True)
        self._reader.close()

    def _has_grouped(self, message: Message) -> bool:
        position = self._reader.positions.get((message.topic() or "", message.partition() or 0))
        return position is None or position > (message.offset() or 0)

    def _read(self, timeout_s: float) -> None:
        if self._read_ms and not timeout_s and not self._reader.is_at_end():  # in a backlog, keep just ahead
            return
        for message in self._reader.read(timeout_s):
            self._read_ms = max(self._read_ms, message.timestamp()[1])
            with suppress(*UNREADABLE):  # it is told when its turn to be exported comes
                self._register.add_alert(decode_alert(message.value() or b""), message.timestamp()[1])
