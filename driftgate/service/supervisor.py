"""Starts the parts, hears what they signal, starts again any that die, and stops them in order."""

import logging
import math
import os
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import IO

import msgspec

from detector.health import Signal
from driftgate.brokers.children import bound_to_parent
from driftgate.health.parts import SETTLED_S, PartLog
from driftgate.health.pipe import PIPE_VARIABLE
from driftgate.service.parts import Part
from driftgate.service.watch import Watch
from driftgate.views.terminal import say

log = logging.getLogger(__name__)

_LONGEST_WAIT_S = 30
_STOP_PATIENCE_S = 25  # a worker gives itself 20
_CAUSE_CHARACTERS = 300


class Backoff:
    def __init__(self) -> None:
        self.due_at = 0.0
        self._started_at = -math.inf
        self._wait_s = 0

    def started(self) -> None:
        self._started_at = time.monotonic()
        self.due_at = math.inf

    def died(self) -> int:
        """Returns the seconds until the next start."""
        had_settled = time.monotonic() > self._started_at + SETTLED_S
        self._wait_s = 1 if had_settled else min(max(2 * self._wait_s, 1), _LONGEST_WAIT_S)
        self.due_at = time.monotonic() + self._wait_s
        return self._wait_s


class _Child:
    def __init__(self, part: Part, watch: Watch) -> None:
        self.part = part
        self._watch = watch
        self._log: PartLog = watch.add_part(part.name)
        self._process: subprocess.Popen | None = None
        self._backoff = Backoff()
        self._relay = threading.Thread()
        self._last_line = ""

    def keep_alive(self) -> None:
        if self._process and (status := self._process.poll()) is not None:
            self._process = None
            self._relay.join(1)  # for its last words
            if status < 0:
                cause = f"signal {-status} ({signal.strsignal(-status)})"
            else:
                cause = f"status {status}: {self._last_line[:_CAUSE_CHARACTERS]}"
            with self._watch.lock:
                self._log.ended(cause, time.monotonic())
            wait_s = self._backoff.died()
            log.warning("%s ended with status %d; it starts again in %d s", self.part.name, status, wait_s)
        if time.monotonic() >= self._backoff.due_at:
            self._start()

    def ask_to_stop(self) -> None:
        self._watch.remove_part(self.part.name)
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
        ours, theirs = os.pipe()
        try:
            self._process = subprocess.Popen(
                bound_to_parent([sys.executable, "-m", "driftgate", *self.part.arguments]),
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.PIPE,
                pass_fds=[theirs],
                env={"OMP_NUM_THREADS": "1"} | inherited | self.part.secrets | {PIPE_VARIABLE: str(theirs)},
                start_new_session=True,  # so that Ctrl-C reaches the supervisor alone
            )
        finally:
            os.close(theirs)
        self._backoff.started()
        with self._watch.lock:
            self._log.started(time.monotonic())
        log.info("started %s as process %d", self.part.name, self._process.pid)
        assert self._process.stderr
        self._relay = _each_line(self._process.stderr, self._say)
        _each_line(os.fdopen(ours, "rb"), self._hear)

    def _say(self, line: bytes) -> None:
        self._last_line = line.decode(errors="replace").rstrip()
        say(f"{self.part.name}: {self._last_line}")

    def _hear(self, line: bytes) -> None:
        with suppress(msgspec.DecodeError):  # a kill cut it short
            self._watch.hear(self._log, msgspec.json.decode(line, type=Signal))


class Supervisor:
    """Call it from a thread that lasts, since the parts end with that thread."""

    def __init__(self, watch: Watch) -> None:
        self._watch = watch
        self._children: list[_Child] = []

    def run_only(self, parts: Sequence[Part]) -> None:
        """A part that runs already with the same arguments is left alone."""
        leaving = [child for child in self._children if child.part not in parts]
        for child in leaving:
            child.ask_to_stop()
        deadline = time.monotonic() + _STOP_PATIENCE_S
        for child in leaving:
            child.wait(deadline)
        staying = {child.part.name: child for child in self._children if child not in leaving}
        self._children = [staying.get(part.name) or _Child(part, self._watch) for part in parts]
        for child in self._children:
            child.keep_alive()


def _each_line(stream: IO[bytes], take: Callable[[bytes], None]) -> threading.Thread:
    def read() -> None:
        with stream:
            for line in stream:
                take(line)

    thread = threading.Thread(target=read, daemon=True)
    thread.start()
    return thread
