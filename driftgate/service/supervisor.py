"""Starts the parts, starts again any that die, and stops them in order."""

import logging
import math
import os
import subprocess
import sys
import threading
import time
from collections.abc import Sequence
from typing import IO

from detector.errors import BrokerError
from driftgate.brokers.apache import ApacheKafka
from driftgate.brokers.children import bound_to_parent
from driftgate.service.parts import Part
from driftgate.views.terminal import say

log = logging.getLogger(__name__)

_LOOK_EVERY_S = 0.2
_LONGEST_WAIT_S = 30
_HEALTHY_AFTER_S = 60  # a part that has run this long starts again at once
_STOP_PATIENCE_S = 25  # a worker gives itself 20


class _Backoff:
    def __init__(self) -> None:
        self.due_at = 0.0
        self._started_at = -math.inf
        self._wait_s = 0

    def started(self) -> None:
        self._started_at = time.monotonic()
        self.due_at = math.inf

    def died(self) -> int:
        """Returns the seconds until the next start."""
        was_healthy = time.monotonic() > self._started_at + _HEALTHY_AFTER_S
        self._wait_s = 1 if was_healthy else min(max(2 * self._wait_s, 1), _LONGEST_WAIT_S)
        self.due_at = time.monotonic() + self._wait_s
        return self._wait_s


class _Child:
    def __init__(self, part: Part) -> None:
        self.part = part
        self._process: subprocess.Popen | None = None
        self._backoff = _Backoff()

    def keep_alive(self) -> None:
        if self._process and (status := self._process.poll()) is not None:
            self._process = None
            log.warning(
                "%s ended with status %d; it starts again in %d s", self.part.name, status, self._backoff.died()
            )
        if time.monotonic() >= self._backoff.due_at:
            self._start()

    def ask_to_stop(self) -> None:
        if self._process:
            self._process.terminate()

    def wait(self, deadline: float) -> None:
        if self._process:
            try:
                self._process.wait(max(deadline - time.monotonic(), 0))
            except subprocess.TimeoutExpired:
                log.warning(
                    "%s did not stop in time, and is killed; nothing that it had not committed is lost", self.part.name
                )
                self._process.kill()
                self._process.wait()

    def _start(self) -> None:
        inherited = {name: value for name, value in os.environ.items() if not name.startswith("DRIFTGATE_")}
        self._process = subprocess.Popen(
            bound_to_parent([sys.executable, "-m", "driftgate", *self.part.arguments]),
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.PIPE,
            env={"OMP_NUM_THREADS": "1"} | inherited | self.part.secrets,
            start_new_session=True,  # so that Ctrl-C reaches the supervisor alone
        )
        self._backoff.started()
        log.info("started %s as process %d", self.part.name, self._process.pid)
        threading.Thread(target=self._relay, args=[self._process.stderr], daemon=True).start()

    def _relay(self, output: IO[bytes]) -> None:
        with output:
            for line in output:
                say(f"{self.part.name}: {line.decode(errors='replace').rstrip()}")


def supervise(parts: Sequence[Part], kafka: ApacheKafka | None, stopping: threading.Event) -> None:
    """A local `kafka` is running already, and the caller stops it afterwards."""
    children = [_Child(part) for part in parts]
    kafka_backoff = _Backoff()
    kafka_backoff.started()
    try:
        while not stopping.is_set():
            if kafka and not kafka.is_running:
                _revive(kafka, kafka_backoff)
            for child in children:
                child.keep_alive()
            stopping.wait(_LOOK_EVERY_S)
    finally:
        for child in children:
            child.ask_to_stop()
        deadline = time.monotonic() + _STOP_PATIENCE_S
        for child in children:
            child.wait(deadline)


def _revive(kafka: ApacheKafka, backoff: _Backoff) -> None:
    if backoff.due_at == math.inf:
        log.warning("Apache Kafka has stopped; it starts again in %d s", backoff.died())
    elif time.monotonic() >= backoff.due_at:
        backoff.started()
        try:
            kafka.start()
            log.info("started Apache Kafka as process %d", kafka.process_id)
        except BrokerError as error:
            log.warning("%s", error)
