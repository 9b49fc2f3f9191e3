"""How long a message is tried. A receiver that is away is waited for; one that refuses a message is not."""

import math
import threading
from collections.abc import Callable
from itertools import count

from detector import health
from detector.errors import DriftgateError

REFUSED_TRIES = 3
REFUSING_STATUSES = (400, 413, 422)
"""These blame the message. After any other, such as a proxy's 404 or an expired token's 401, all would fail alike."""
_LONGEST_WAIT_S = 60


class NotTakenError(DriftgateError):
    def __init__(self, cause: str, tries: float = math.inf) -> None:
        """The `cause` holds no secret. After so many `tries` the message is given up."""
        super().__init__(cause)
        self.tries = tries


def deliver(receiver: str, what: str, send: Callable[[], None], stopping: threading.Event) -> bool | None:
    """Whether it was taken in full. None if told to stop first."""
    wait_s = 1
    for tries in count(1):
        try:
            send()
        except NotTakenError as error:
            if tries >= error.tries:
                health.tell(receiver, "warning", f"{receiver} refused {what}, which is not sent again: {error}")
                return False
            health.tell(receiver, "fault", f"{receiver} did not take a message, so all wait for it: {error}")
        else:
            health.tell(receiver, "ok", f"{receiver} took {what}")
            return True
        if stopping.wait(wait_s):
            break
        wait_s = min(2 * wait_s, _LONGEST_WAIT_S)
    return None
