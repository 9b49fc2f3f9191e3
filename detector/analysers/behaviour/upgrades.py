"""Steps that bring the behaviour analysers' stored sections to their present versions."""

import numpy as np

from detector.analysers.behaviour.sightings import SIGHTING
from detector.state.columns import load_records
from detector.state.sections import Plain

_PACKETS_PER_FLOW = 1000  # as version 1 weighed them


def progress_2(old: Plain) -> Plain:
    """The votes on one-sided connections moved to the section `connections`, which takes them over itself."""
    kept = {name: value for name, value in old.items() if name != "votes"}
    return kept | {"unswept": _sightings_2(old["unswept"])}


def conversations_2(old: Plain) -> Plain:
    """The table gained `later_pieces`, which starts at 0 like any field that was not stored."""
    return old


def cases_2(old: Plain) -> Plain:
    return old | {"pool": _sightings_2(old["pool"])}


def flood_2(old: Plain) -> Plain:
    """A flood counts its packets, which version 1 reckoned from its weight."""
    for case, tally in zip(old["cases"], old["tallies"], strict=True):
        flows = tally["extent"]["count"]
        case["notes"]["packets"] = max(case["weight"] - flows, 0) * _PACKETS_PER_FLOW + flows
    return cases_2(old)


def _sightings_2(old: np.ndarray) -> np.ndarray:
    """`is_failed` held wherever no answer was seen, and `is_dead_end` where the sensor would have seen one."""
    sightings = load_records(old[[name for name in old.dtype.names or () if name != "is_dead_end"]], SIGHTING)
    sightings["is_unconfirmed"] = old["is_failed"] & ~old["is_dead_end"]
    sightings["is_failed"] = old["is_dead_end"]
    return sightings
