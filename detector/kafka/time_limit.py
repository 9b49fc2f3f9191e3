"""A time limit for the librdkafka calls that can block for ever, whatever timeout they are given."""

import threading
from collections.abc import Callable
from concurrent.futures import Future


def returns_within(seconds: float, call: Callable[[], object]) -> bool:
    """Runs `call` on a thread that is left behind if it is late. What it raises in time is raised here."""
    outcome = Future[None]()

    def run() -> None:
        try:
            call()
            outcome.set_result(None)
        except Exception as error:
            outcome.set_exception(error)

    threading.Thread(target=run, name="kafka-call", daemon=True).start()
    try:
        outcome.result(seconds)
    except TimeoutError:
        return False
    return True
