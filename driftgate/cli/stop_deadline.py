"""Ends a worker that was told to stop, even while Kafka or its client does not answer.

That is as safe as a kill: the broker aborts an open transaction, and the next worker starts from the last commit.
"""

import logging
import os
import signal
import socket
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager

log = logging.getLogger(__name__)

_DEADLINE_S = 20


@contextmanager
def stop_deadline(stopping: threading.Event) -> Iterator[None]:
    """After SIGINT or SIGTERM, the process ends with the block or at the deadline, whichever is first."""
    # A Python handler waits for the main thread, which may be held in librdkafka. The wake-up socket does not.
    (heard, told), ended = socket.socketpair(), threading.Event()
    told.setblocking(False)
    before = signal.set_wakeup_fd(told.fileno())
    threading.Thread(target=_watch, args=(heard, ended), name="stop-deadline", daemon=True).start()
    try:
        yield
    finally:
        signal.set_wakeup_fd(before)
        ended.set()
        told.close()
    if stopping.is_set():
        os._exit(0)  # Python's own exit destroys the Kafka clients, with no time limit


def _watch(heard: socket.socket, ended: threading.Event) -> None:
    with heard:
        while number := heard.recv(1):
            if number[0] in (signal.SIGINT, signal.SIGTERM) and not ended.wait(_DEADLINE_S):
                place = sys._current_frames()[threading.main_thread().ident or 0].f_code.co_qualname
                log.warning(
                    "stopped after waiting %d seconds, in %s; the next worker carries on from the last commit",
                    _DEADLINE_S,
                    place,
                )
                os._exit(0)
