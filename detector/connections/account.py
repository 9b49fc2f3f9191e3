"""What the stage did with a sensor's records."""

import logging
from dataclasses import dataclass
from functools import lru_cache

log = logging.getLogger(__name__)


@dataclass
class Account:
    """Always, `records` = `flows` + `merged` + `doubles` + those that still wait."""

    records: int = 0
    flows: int = 0
    merged: int = 0
    """Records that were added to another, such as replies."""
    doubles: int = 0
    """Records that were dropped, since another says the same."""
    translated: int = 0
    """Records whose public address was replaced by the private one behind it."""
    later_pieces: int = 0
    """Flows that continue a connection."""
    running_totals: int = 0
    """Later pieces from which the earlier ones were subtracted."""
    partly_seen: int = 0
    forgotten: int = 0
    """Connections that might have gone on, and for which there was no room."""


@lru_cache(1024)
def tell_once(sensor: str, text: str) -> None:
    log.warning("%s%s", f"sensor {sensor}: " if sensor else "", text)
