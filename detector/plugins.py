"""Networks, methods, policies, changes and analysers from other installed packages."""

import logging
from collections.abc import Callable
from importlib.metadata import entry_points
from typing import Any, TypeVar

log = logging.getLogger(__name__)

Plugged = TypeVar("Plugged")


def with_plugins(own: dict[str, Plugged], group: str, kind: type[Plugged]) -> dict[str, Plugged]:
    """`own`, and every entry point of `group`. All are loaded at once, so that no checkpoint chooses an import."""
    return _loaded(own, group, kind.__name__, lambda plugged: isinstance(plugged, kind))


def with_plugin_classes(own: dict[str, Any], group: str, kinds: type | tuple[type, ...]) -> dict[str, Any]:
    def fits(plugged: object) -> bool:
        return isinstance(plugged, type) and issubclass(plugged, kinds)

    names = " or ".join(kind.__name__ for kind in (kinds if isinstance(kinds, tuple) else (kinds,)))
    return _loaded(own, group, f"subclass of {names}", fits)


def _loaded(own: dict[str, Any], group: str, wanted: str, fits: Callable[[object], bool]) -> dict[str, Any]:
    found = dict(own)
    for entry in sorted(entry_points(group=group), key=lambda entry: entry.name):
        try:
            plugged = entry.load()
        except Exception as error:  # someone else's code: a fault in it must not stop driftgate
            log.warning("passed over the plug-in %s (%s): %r", entry.name, entry.value, error)
            continue
        if entry.name.lower() in found or not fits(plugged):
            log.warning("passed over the plug-in %s: it must be a %s with a name of its own", entry.name, wanted)
        else:
            found[entry.name.lower()] = plugged
    return found
