"""Sends changes of health to the receivers. It needs neither Kafka nor the disk, since either may be the trouble."""

import logging
import threading
from collections import deque
from collections.abc import Sequence
from functools import partial

from detector import health
from driftgate.delivery.receivers import Receiver
from driftgate.delivery.retrying import deliver
from driftgate.health.news import Notice
from driftgate.service.watch import Watch

log = logging.getLogger(__name__)

_LOOK_EVERY_S = 1.0
_MOST_WAITING = 20  # for a receiver that is away. Each notice names all that was in trouble, so old ones may go


class _Outbox:
    def __init__(self, receiver: Receiver) -> None:
        self.waiting: deque[Notice] = deque(maxlen=_MOST_WAITING)
        self.closing = threading.Event()
        threading.Thread(target=self._send, args=[receiver], name="notices", daemon=True).start()

    def _send(self, receiver: Receiver) -> None:
        while not self.closing.wait(0 if self.waiting else _LOOK_EVERY_S):
            if self.waiting:
                notice = self.waiting.popleft()
                send = partial(receiver.send, notice.title, notice.body, notice.kind)
                deliver(receiver.name, f"the notice of {notice.time}", send, self.closing)


class Announcer:
    def __init__(self, watch: Watch) -> None:
        self._watch = watch
        self._outboxes: dict[Receiver, _Outbox] = {}
        self._page = ""

    def configure(self, receivers: Sequence[Receiver], page: str) -> None:
        for receiver in self._outboxes.keys() - receivers:
            self._outboxes[receiver].closing.set()
            health.tell(receiver.name, "ok", f"{receiver.name} was changed or removed")
        self._outboxes = {receiver: self._outboxes.get(receiver) or _Outbox(receiver) for receiver in receivers}
        self._page = page

    def run(self, stopping: threading.Event) -> None:
        while not stopping.wait(_LOOK_EVERY_S):
            if notice := self._watch.notice(self._page):
                for outbox in self._outboxes.values():
                    outbox.waiting.append(notice)
                log.info("%s", notice.title)
