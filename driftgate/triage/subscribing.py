"""Follows a topic of JSON records."""

import logging
import threading
import time
from collections.abc import Iterator
from typing import Any

import msgspec

from detector.errors import BrokerError
from detector.kafka.reader import Reader

log = logging.getLogger(__name__)


def json_records(
    reader: Reader, until_idle_s: float | None, stopping: threading.Event | None = None
) -> Iterator[dict[str, Any]]:
    with reader:
        last_at = time.monotonic()
        while not (stopping and stopping.is_set()):
            messages = reader.read(0.1)
            for message in messages:
                try:
                    yield msgspec.json.decode(message.value() or b"", type=dict)
                except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
                    log.warning("passed over %s offset %s: %s", message.topic(), message.offset(), error)
            if messages:
                last_at = time.monotonic()
            elif until_idle_s is not None and time.monotonic() > last_at + until_idle_s:
                if reader.missing:
                    raise BrokerError(
                        f"there is no topic {reader.missing[0]}; check --prefix, or start `driftgate detect`"
                    )
                if reader.is_at_end():
                    return
