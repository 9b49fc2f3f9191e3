"""`up`: checks a configuration, starts a local Kafka if it names none, and runs and watches the parts until stopped."""

import fcntl
import logging
import math
import socket
import threading
import time
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from pathlib import Path

from confluent_kafka import KafkaException

from detector import health
from detector.errors import DriftgateError, InputError
from detector.kafka.topics import ensure_topics
from driftgate.brokers.apache import ApacheKafka, free_port
from driftgate.delivery.receivers import receivers_of
from driftgate.health.asking import answering
from driftgate.health.report import Check
from driftgate.service import checks
from driftgate.service.announcer import Announcer
from driftgate.service.config import Config
from driftgate.service.edits import ConfigFile
from driftgate.service.parts import Part, make_places, page_address, parts_of
from driftgate.service.places import settle
from driftgate.service.probe import Probe
from driftgate.service.supervisor import Backoff, Supervisor
from driftgate.service.watch import Watch
from driftgate.views.terminal import say

log = logging.getLogger(__name__)

_TOPICS = ["flows", "labels", "alerts", "scores", "drift", "incidents"]
_LOOK_EVERY_S = 0.2
_FAILURES = (DriftgateError, KafkaException, OSError)


def run_service(path: Path, stopping: threading.Event) -> None:
    """On a new data folder a fault ends it, since someone is watching. Later it tells receivers, and tries again."""
    file = ConfigFile(path)
    data = file.config.path(file.config.data)
    is_first_start = not (data / "state").exists()
    checks.refuse_faults(file.config, but=() if is_first_start else (*checks.RELOADED, "source"))
    data.mkdir(mode=0o700, parents=True, exist_ok=True)
    with ExitStack() as stack:
        try:
            fcntl.flock(stack.enter_context((data / "up.lock").open("w")), fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise InputError(f"{data}: another `driftgate up` is using it") from None
        service = _Service(file, stack, is_first_start)
        while not stopping.is_set():
            service.turn()
            stopping.wait(_LOOK_EVERY_S)
    say("stopped")


class _Service:
    def __init__(self, file: ConfigFile, stack: ExitStack, is_first_start: bool) -> None:
        """All that it starts ends with the `stack`: first the watching, then the parts, and Kafka last."""
        config = file.config
        self._file = file
        self._is_first_start = is_first_start
        self._data = config.path(config.data)
        self._kafka: ApacheKafka | None = None
        if config.kafka.is_local:
            self._kafka = ApacheKafka(self._data / "kafka", _usable("127.0.0.1", config.kafka.port))
            stack.callback(self._kafka.stop)
        self._servers = self._kafka.address if self._kafka else config.kafka.bootstrap_servers
        self._watch = Watch(config)
        self._supervisor = Supervisor(self._watch)
        self._probe = Probe(config, self._servers, self._watch)
        self._announcer = Announcer(self._watch)
        self._in_force: Config | None = None
        self._parts: list[Part] = []
        self._page_ports: dict[tuple[str, int], int] = {}
        self._kafka_backoff = Backoff()
        self._arranging_backoff = Backoff()
        self._threads: list[threading.Thread] = []
        self._ending = threading.Event()
        stack.callback(self._supervisor.run_only, [])
        stack.callback(self._watch.save)
        stack.callback(self._ending.set)
        stack.enter_context(answering(self._data, self._watch.report))
        health.listeners.append(listener := partial(self._watch.hear, self._watch.own))
        stack.callback(health.listeners.remove, listener)
        self._address_notices(config)
        self._in_a_thread(self._announcer.run)

    def turn(self) -> None:
        if not all(thread.is_alive() for thread in self._threads):  # to go on would be a false all-clear
            raise DriftgateError("`up` can no longer watch its parts, and ends; the cause is above")
        self._file.look()
        self._watch.set(self._file.check)
        has_kafka = not self._kafka or self._keep_alive(self._kafka)
        if has_kafka and self._in_force != self._file.config:
            self._attempt(self._arranging_backoff, partial(self._arrange, self._file.config), self._tell_of_up)
        self._supervisor.run_only([part for part in self._parts if not (part.reads_log and self._probe.holds_logs)])

    def _keep_alive(self, kafka: ApacheKafka) -> bool:
        if kafka.is_running:
            kafka.trim_log()
            return True
        if self._kafka_backoff.due_at == math.inf:
            self._tell_of_kafka(str(kafka.failure("has stopped")))
            log.warning("%s; it starts again in %d s", self._probe.local_fault, self._kafka_backoff.died())
        elif self._attempt(self._kafka_backoff, kafka.start, self._tell_of_kafka):
            self._probe.local_fault = ""
            log.info("started Apache Kafka as process %d, at %s", kafka.process_id, kafka.address)
        return kafka.is_running

    def _attempt(self, backoff: Backoff, step: Callable[[], None], tell: Callable[[str], None]) -> bool:
        """Whether it was due, and worked."""
        if time.monotonic() < backoff.due_at:
            return False
        backoff.started()
        try:
            step()
        except _FAILURES as error:
            if self._is_first_start and not self._in_force:
                raise
            log.warning("%s; trying again in %d s", error, backoff.died())
            tell(str(error))
            return False
        return True

    def _arrange(self, config: Config) -> None:
        connection = checks.connection_of(config, self._servers)
        names = connection.names("", config.kafka.flows_topic or "")
        ensure_topics(connection.cluster, names, _TOPICS)
        settled = settle(config, connection.cluster, names)
        (self._data / "state").mkdir(mode=0o700, exist_ok=True)
        make_places(config)
        page = self._address_notices(config)
        self._parts = parts_of(settled.config, self._servers, self._page_port(config))
        self._watch.configure(config, settled.sensors)
        self._watch.set(Check("part", "up", "ok", "it runs"))
        self._probe.config = config
        if self._in_force:
            log.info("applied the edit of %s", self._file.path)
        else:
            self._in_a_thread(self._probe.run)
        say(f"The page is at {page}", "bold")
        self._in_force = config
        self._arranging_backoff = Backoff()

    def _tell_of_kafka(self, fault: str) -> None:
        self._probe.local_fault = fault
        self._watch.set(Check("part", "Kafka", "fault", fault))
        self._watch.probed(None)
        if not self._in_force:
            self._tell_of_up("it waits for Kafka")

    def _tell_of_up(self, fault: str) -> None:
        if self._in_force:
            self._watch.set(Check("part", "up", "warning", f"the edit is not in force yet: {fault}"))
        else:
            self._watch.set(Check("part", "up", "fault", f"the parts have not been started: {fault}"))

    def _address_notices(self, config: Config) -> str:
        page = page_address(config, self._page_port(config))
        self._announcer.configure(receivers_of(config.notifications.urls), page)
        return page

    def _page_port(self, config: Config) -> int:
        """It is chosen once, so that the monitor comes back at the same address."""
        asked = config.page.listen, config.page.port
        if asked not in self._page_ports:
            is_ours = config.page.port in self._page_ports.values()  # the old monitor still holds it
            self._page_ports[asked] = config.page.port if is_ours else _usable(*asked)
        return self._page_ports[asked]

    def _in_a_thread(self, run: Callable[[threading.Event], None]) -> None:
        self._threads.append(threading.Thread(target=run, args=[self._ending], daemon=True))
        self._threads[-1].start()


def _usable(host: str, port: int) -> int:
    """That port, or else a free one."""
    try:
        socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET).close()
    except OSError as error:
        log.warning("port %d cannot be used (%s), so another is", port, error.strerror)
        return free_port()
    return port or free_port()
