"""How any part says what keeps it from its work. It is logged, and under `up` it reaches `status` and receivers."""

import logging
from collections.abc import Callable
from typing import Literal

import msgspec

log = logging.getLogger(__name__)

Status = Literal["ok", "note", "warning", "fault"]
"""A warning is notified. So is a fault, which also means that detection is impaired."""


class Signal(msgspec.Struct, frozen=True, omit_defaults=True):
    kind: Literal["state", "lost", "limit", "rejected", "flows", "ended", "read", "logged", "beat"]
    subject: str = ""
    text: str = ""
    status: Status = "ok"
    count: int = 0


listeners: list[Callable[[Signal], None]] = []
_states: dict[str, Signal] = {}
_logged_limits: set[str] = set()


def tell(subject: str, status: Status, text: str) -> None:
    """A state that lasts until the next is told. Telling it again costs nothing, and `ok` is logged only as news."""
    signal = Signal("state", subject, text, status)
    before = _states.get(subject)
    if signal == before:
        return
    _states[subject] = signal
    if status != "ok":
        log.warning("%s", text)
    elif before and before.status != "ok":
        log.info("%s", text)
    send(signal)


def lost(subject: str, text: str) -> None:
    """Records that will never be judged or delivered."""
    log.warning("%s", text)
    send(Signal("lost", subject, text))


def limit(text: str, is_logged_once: bool = False) -> None:
    """A limit was hit, and the least serious thing went."""
    if not (is_logged_once and text in _logged_limits):
        log.warning("%s", text)
    if is_logged_once:
        _logged_limits.add(text)
    send(Signal("limit", text=text))


def rejected(count: int, text: str) -> None:
    """Records that could not be read."""
    log.warning("%s", text)
    send(Signal("rejected", text=text, count=count))


def send(signal: Signal) -> None:
    for listener in listeners:
        listener(signal)
