"""A detector's whole state, as encoded sections. docs/formats.md lists them."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from detector.pipeline import format_1
from detector.state.packing import pack, unpack, version_of
from detector.state.sections import StoredSections, reading

FORMAT = 2
MOST_BYTES = 16 << 30
_KIND = b"DGST"


@dataclass(frozen=True)
class Snapshot:
    sections: Mapping[str, bytes]
    """By `NAME@SENSOR`. Those that belong to no sensor end in the `@`."""

    @classmethod
    def of(cls, shared: Mapping[str, bytes], by_sensor: Mapping[str, Mapping[str, bytes]]) -> "Snapshot":
        owners = {"": shared, **by_sensor}
        return cls({f"{name}@{owner}": body for owner, own in owners.items() for name, body in own.items()})

    @classmethod
    def decode(cls, stored: bytes) -> "Snapshot":
        if version_of(stored, _KIND, FORMAT) == 1:
            with reading("a snapshot of format 1"):
                return cls.of(*format_1.sections_of(unpack(stored, dict[str, Any], _KIND, 1, MOST_BYTES)))
        return cls(unpack(stored, dict[str, bytes], _KIND, FORMAT, MOST_BYTES))

    def encode(self) -> bytes:
        return pack(self.sections, _KIND, FORMAT)

    def shared(self) -> StoredSections:
        return self.of_sensor("")

    def of_sensor(self, sensor: str) -> StoredSections:
        parted = ((path.partition("@"), body) for path, body in self.sections.items())
        return StoredSections({name: body for (name, _, owner), body in parted if owner == sensor})
