"""A detector's whole state. The field names of every class reachable from `Snapshot` are the stored format."""

from dataclasses import dataclass

from detector.errors import MessageError
from detector.flows.vocabulary import FEATURES
from detector.packing import pack, unpack
from detector.scoring.stream import StreamState
from detector.scoring.windows import Key

FORMAT = 1
_KIND = b"DGST"
_MOST_BYTES = 16 << 30


@dataclass(frozen=True)
class Snapshot:
    key: Key
    model: str
    """The digest of the weights that the statistics belong to."""
    budget_per_score: float
    rules: str
    """The suppression rules in force, so that input is scored again as it first was."""
    streams: dict[str, StreamState]
    features: tuple[str, ...] = FEATURES

    def encode(self) -> bytes:
        return pack(self, _KIND, FORMAT)

    @classmethod
    def decode(cls, stored: bytes) -> "Snapshot":
        snapshot = unpack(stored, cls, _KIND, FORMAT, _MOST_BYTES)
        if snapshot.features != FEATURES:
            raise MessageError("a Snapshot with other features than this driftgate has; upgrade driftgate")
        return snapshot
