"""Tells receivers of each incident in the queue: once when it opens, and again when it escalates."""

import logging
import threading
from collections.abc import Sequence
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from urllib.parse import urlencode

import msgspec

from detector.incidents.record import Incident
from detector.kafka.cluster import Cluster, Names
from detector.kafka.topics import ensure_topics
from driftgate.delivery.receivers import Receiver, as_text
from driftgate.delivery.retrying import deliver
from driftgate.delivery.subscription import Subscription
from driftgate.views.incidents import LEVELS, moment

log = logging.getLogger(__name__)


def message_of(incident: Incident, is_escalation: bool, page: str) -> tuple[str, str]:
    """A title and a body."""
    level = LEVELS.get(incident.severity, "high")
    what = as_text(incident.title or f"{incident.attacker or 'several hosts'} to {incident.victim or 'several hosts'}")
    about = as_text(
        f"{', '.join(incident.kinds)}; since {moment(incident.first_seen)} UTC; seen by {', '.join(incident.sensors)}"
    )
    link = f"{page.rstrip('/')}/?{urlencode({'incident': incident.incident_id})}"
    return f"driftgate, {'now ' if is_escalation else ''}{level}: {what}", f"{what}\n{about}\n{link}"


@dataclass(frozen=True)
class Notifier:
    cluster: Cluster
    names: Names
    severity: int
    page: str
    state_folder: Path

    def run(self, receivers: Sequence[Receiver], stopping: threading.Event) -> None:
        ensure_topics(self.cluster, self.names, ["incidents"])
        log.info("telling %s of %s", ", ".join(each.name for each in receivers), self.names.own("incidents"))
        with ThreadPoolExecutor(len(receivers)) as threads:
            running = [threads.submit(self._serve, receiver, stopping) for receiver in receivers]
            wait(running, return_when=FIRST_EXCEPTION)
            stopping.set()
        for each in running:
            each.result()

    def _serve(self, receiver: Receiver, stopping: threading.Event) -> None:
        file = f"notified-{receiver.digest}"
        with closing(Subscription(self.cluster, self.names, ["incidents"], self.state_folder, file)) as subscription:
            told = subscription.told
            for message in subscription.messages(receiver.name, stopping):
                incident = _incident_in(message.value() or b"")
                is_news = incident and incident.severity < told.get(incident.incident_id, self.severity + 1)
                if incident and is_news:
                    what = f"incident {as_text(incident.incident_id[:8])}"
                    send = partial(receiver.send, *message_of(incident, incident.incident_id in told, self.page))
                    if (is_taken := deliver(receiver.name, what, send, stopping)) is None:
                        return
                    if is_taken:
                        log.info("told %s of %s", receiver.name, what)
                    told[incident.incident_id] = incident.severity
                subscription.passed(message, was_sent=bool(is_news))


def _incident_in(value: bytes) -> Incident | None:
    """None for one that has merged into another, and for a record that is no incident."""
    try:
        incident = msgspec.json.decode(value, type=Incident)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
        return None
    return None if incident.status == "merged" else incident
