"""What was decided about a version. It is the one file of a version that changes after publishing."""

import time
from pathlib import Path
from typing import Any, Literal

import msgspec

from detector.flows.batch import iso_time
from detector.state.files import write_whole

FATE = "fate.json"
Outcome = Literal["held", "refused", "promoted", "rolled back"]


class Fate(msgspec.Struct, frozen=True, kw_only=True):
    format_version: int = 1
    outcome: Outcome
    reasons: list[str] = []
    against: int | None = None
    """The version that served when it was judged."""
    figures: dict[str, Any] = {}
    decided: str = msgspec.field(default_factory=lambda: iso_time(time.time_ns() // 1000))


def fate_of(version_folder: Path) -> Fate | None:
    """None for a version that was published to serve at once. One whose file cannot be read counts as held."""
    try:
        return msgspec.json.decode((version_folder / FATE).read_bytes(), type=Fate)
    except (FileNotFoundError, NotADirectoryError):
        return None
    except (OSError, msgspec.DecodeError) as error:
        return Fate(outcome="held", reasons=[f"{FATE} cannot be read: {error}"], decided="")


def record_fate(version_folder: Path, fate: Fate) -> None:
    write_whole(version_folder / FATE, msgspec.json.format(msgspec.json.encode(fate)) + b"\n")
