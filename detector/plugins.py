"""Networks and policies from other installed packages."""

import logging
from importlib.metadata import entry_points
from typing import TypeVar

log = logging.getLogger(__name__)

Plugged = TypeVar("Plugged")


def with_plugins(own: dict[str, Plugged], group: str, kind: type[Plugged]) -> dict[str, Plugged]:
    """`own`, and every entry point of `group`. All are loaded at once, so that no checkpoint chooses an import."""
    found = dict(own)
    for entry in entry_points(group=group):
        try:
            plugged = entry.load()
        except Exception as error:  # someone else's code: a fault in it must not stop driftgate
            log.warning("passed over the plug-in %s (%s): %r", entry.name, entry.value, error)
            continue
        if entry.name.lower() in found or not isinstance(plugged, kind):
            log.warning("passed over the plug-in %s: it must be a %s with a name of its own", entry.name, kind.__name__)
        else:
            found[entry.name.lower()] = plugged
    return found
