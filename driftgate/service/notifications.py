"""Tells receivers of each incident in the queue: once when it opens, and again when it escalates.

Each receiver has a thread and a place on the topic of its own, so a dead one holds up nothing and misses nothing.
"""

import hashlib
import logging
import re
import threading
import time
from collections.abc import Sequence
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import urlencode

import msgspec

from detector.errors import InputError
from detector.incidents.record import Incident
from detector.kafka.cluster import Cluster, Names
from detector.kafka.reader import Reader
from detector.kafka.saved_state import SavedState
from detector.kafka.topics import ensure_topics
from detector.state.sections import Plain, Section
from driftgate.views.incidents import LEVELS, moment

log = logging.getLogger(__name__)

_FIRST_START_MS = 3_600_000  # how far back a new receiver begins
_LONGEST_WAIT_S = 60
_REMEMBERED = 20_000  # incidents that were told of
_MOST_CHARACTERS = 400
_MARKUP = re.compile(r"[^A-Za-z0-9 .,:;()\[\]%'+-]|(?<=\])\(")
"""All that a chat could read as a mention, a link or a style. A title's own words need none of it."""


@dataclass(frozen=True)
class Receiver:
    name: str
    """For the log. The URL holds secrets."""
    digest: str
    client: Any

    def send(self, title: str, body: str) -> bool:
        return bool(self.client.notify(title=title, body=body, notify_type="warning", body_format="text"))


def receivers_of(urls: Sequence[str]) -> list[Receiver]:
    try:
        import apprise
    except ImportError:
        raise InputError("notifications need the notify extra: run pip install '.[notify]'") from None
    for noisy in ("apprise", "urllib3"):  # they quote URLs
        logging.getLogger(noisy).disabled = True
        logging.getLogger(noisy).setLevel(logging.CRITICAL + 1)
    receivers = []
    for number, url in enumerate(dict.fromkeys(urls), 1):
        client = apprise.Apprise()
        # Apprise calls a plain webhook json://.
        if not (client.add(url) or client.add(re.sub(r"^http", "json", url, count=1))):
            raise InputError(
                f"receiver {number} is no Apprise URL, such as slack://..., mailto://... or json://HOST/PATH"
            )
        name = f"receiver {number} ({client[0].service_name})"
        receivers.append(Receiver(name, hashlib.sha256(url.encode()).hexdigest()[:16], client))
    return receivers


def message_of(incident: Incident, is_escalation: bool, page: str) -> tuple[str, str]:
    """A title and a body."""
    level = LEVELS.get(incident.severity, "high")
    what = _as_text(incident.title or f"{incident.attacker or 'several hosts'} to {incident.victim or 'several hosts'}")
    about = _as_text(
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
        """The place is saved after each message is taken, so a kill repeats at most that one."""
        topic = self.names.own("incidents")
        saved = SavedState(self.state_folder, Section(f"notified-{receiver.digest}"), self.cluster, [topic])
        stored, positions = saved.load()
        state: Plain = stored or {"since_ms": int(1000 * time.time()) - _FIRST_START_MS, "told": {}}
        told: dict[str, int] = state["told"]
        with Reader(self.cluster, self.names, [topic], True, state["since_ms"], positions) as reader:
            positions = dict(reader.positions)
            saved.save_if_due(lambda: state, positions, is_last=True)
            while not stopping.is_set():
                for message in reader.read(0.2):
                    incident = _incident_in(message.value() or b"")
                    is_news = incident and incident.severity < told.get(incident.incident_id, self.severity + 1)
                    if incident and is_news:
                        if not self._deliver(receiver, incident, incident.incident_id in told, stopping):
                            return
                        told[incident.incident_id] = incident.severity
                        if len(told) > _REMEMBERED:
                            del told[next(iter(told))]
                    positions[topic, message.partition() or 0] = (message.offset() or 0) + 1
                    saved.save_if_due(lambda: state, positions, is_last=bool(is_news))

    def _deliver(self, receiver: Receiver, incident: Incident, is_escalation: bool, stopping: threading.Event) -> bool:
        """False if told to stop first."""
        wait_s = 1
        while not receiver.send(*message_of(incident, is_escalation, self.page)):
            log.warning("%s did not take a notification; trying again in %d s", receiver.name, wait_s)
            if stopping.wait(wait_s):
                return False
            wait_s = min(2 * wait_s, _LONGEST_WAIT_S)
        log.info("told %s of incident %s", receiver.name, _as_text(incident.incident_id[:8]))
        return True


def _incident_in(value: bytes) -> Incident | None:
    """None for one that has merged into another, and for a record that is no incident."""
    try:
        incident = msgspec.json.decode(value, type=Incident)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
        return None
    return None if incident.status == "merged" else incident


def _as_text(text: str) -> str:
    return _MARKUP.sub(" ", text[:_MOST_CHARACTERS])
