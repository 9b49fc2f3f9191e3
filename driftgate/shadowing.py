"""Says so, on import, when a user's own module hides one of driftgate's packages, whose names are common words."""

import logging
from importlib.util import find_spec
from pathlib import Path

_HOME = Path(__file__).resolve().parents[1]


def _check(package: str, is_always_needed: bool) -> None:
    spec = find_spec(package)
    if not (spec and spec.origin) or Path(spec.origin).resolve().parent == _HOME / package:
        return
    fault = f"{spec.origin} hides driftgate's own package `{package}`; rename it, or run from another folder"
    if is_always_needed:
        raise ImportError(fault)
    logging.getLogger(__name__).warning("%s", fault)  # a program that does not need this package still works


_check("detector", is_always_needed=True)
_check("producers", is_always_needed=False)
_check("training", is_always_needed=False)
