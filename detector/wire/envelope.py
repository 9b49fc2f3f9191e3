"""A message of the flows topic, and what a decoder makes of some."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import msgspec

from detector.names.batch import SensorRecord

_SHOWN_BYTES = 120


class Envelope(msgspec.Struct, frozen=True, gc=False):
    """A message, with what stands in for the sensor, id and time where it gives none."""

    value: bytes
    key: bytes = b""
    partition: int = 0
    offset: int = 0
    time_us: int = 0

    @classmethod
    def of(cls, message: Any) -> "Envelope":
        """From a Kafka client's message."""
        written_us = max(message.timestamp()[1], 0) * 1000
        return cls(message.value() or b"", message.key() or b"", message.partition(), message.offset(), written_us)

    def sensor(self) -> str:
        """A sensor must not span partitions, or two workers would each see half of it."""
        return self.key.decode() or f"partition-{self.partition}"

    def excerpt(self) -> str:
        """Its beginning, fit for a log."""
        return repr(self.value[:_SHOWN_BYTES])[1:]


class Decoded(NamedTuple):
    records: list[SensorRecord]
    """In order."""
    rejects: list[tuple[Envelope, str]]
    """With the reason."""
    ignored: int = 0
    """Sound messages that are about something other than flows."""

    @classmethod
    def join(cls, parts: Sequence["Decoded"]) -> "Decoded":
        return cls(
            [record for part in parts for record in part.records],
            [reject for part in parts for reject in part.rejects],
            sum(part.ignored for part in parts),
        )


Decoder = Callable[[Sequence[Envelope]], Decoded]
