"""A part's end of the pipe on which `up` hears its signals, its warnings and its heartbeat."""

import logging
import os
import threading
import time
from contextlib import suppress

PIPE_VARIABLE = "DRIFTGATE_HEALTH_PIPE"
_BEAT_EVERY_S = 5
_MOST_CHARACTERS = 600


def report_to_service() -> None:
    """Outside `up` it does nothing."""
    if not (number := os.environ.pop(PIPE_VARIABLE, "")):
        return
    import msgspec

    from detector import health

    pipe = os.fdopen(int(number), "wb")

    def write(signal: health.Signal) -> None:
        text = signal.text[:_MOST_CHARACTERS].encode(errors="replace").decode()
        with suppress(OSError):  # `up` has gone, and this part is about to follow
            pipe.write(msgspec.json.encode(msgspec.structs.replace(signal, text=text)) + b"\n")
            pipe.flush()

    class Warnings(logging.Handler):
        def emit(self, record: logging.LogRecord) -> None:
            if record.name != health.log.name:
                write(health.Signal("logged", text=record.getMessage(), status="note"))

    def beat() -> None:
        while True:
            write(health.Signal("beat"))
            time.sleep(_BEAT_EVERY_S)

    health.listeners.append(write)
    for package in ("detector", "producers", "training", "driftgate"):
        logging.getLogger(package).addHandler(Warnings(logging.WARNING))
    threading.Thread(target=beat, name="heartbeat", daemon=True).start()
