"""`up`: checks a configuration, starts a local Kafka if it names none, and runs the parts until stopped."""

import fcntl
import logging
import socket
import threading
from contextlib import ExitStack

from detector.errors import InputError
from detector.kafka.topics import ensure_topics
from driftgate.brokers.apache import apache_broker, free_port
from driftgate.service import checks
from driftgate.service.config import Config
from driftgate.service.parts import page_address, parts_of
from driftgate.service.supervisor import supervise
from driftgate.views.terminal import say

log = logging.getLogger(__name__)

_TOPICS = ["flows", "labels", "alerts", "scores", "drift", "incidents"]


def run_service(config: Config, stopping: threading.Event) -> None:
    for check in checks.of_files(config):
        check.run()
    data = config.path(config.data)
    data.mkdir(mode=0o700, parents=True, exist_ok=True)
    with ExitStack() as stack:
        try:
            fcntl.flock(stack.enter_context((data / "up.lock").open("w")), fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise InputError(f"{data}: another `driftgate up` is using it") from None
        kafka = None
        if config.kafka.is_local:
            kafka = stack.enter_context(apache_broker(data / "kafka", _usable("127.0.0.1", config.kafka.port)))
            log.info("started Apache Kafka as process %d, at %s", kafka.process_id, kafka.address)
        servers = kafka.address if kafka else config.kafka.bootstrap_servers
        connection = checks.connection_of(config, servers)
        ensure_topics(connection.cluster, connection.names("", config.kafka.flows_topic or ""), _TOPICS)
        page_port = _usable(config.page.listen, config.page.port)
        say(f"The page is at {page_address(config, page_port)}", "bold")
        supervise(parts_of(config, servers, page_port), kafka, stopping)
    say("stopped")


def _usable(host: str, port: int) -> int:
    """That port, or else a free one. It is chosen once, so that a part comes back at the same address."""
    try:
        socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET).close()
    except OSError as error:
        log.warning("port %d cannot be used (%s), so another is", port, error.strerror)
        return free_port()
    return port or free_port()
