"""Which flows a version, or one that it descends from, was trained on. The gate judges on the others."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from detector.flows.addresses import distinct
from detector.flows.batch import flow_ids, text_of
from detector.models.manifest import Manifest

Seen = list[list[Any]]
"""For each stretch of a source: its name, its first and last row, and whether the held-out flows were left out."""
_STRETCH_ROWS = 128  # four windows, and short enough that a burst of a few hundred flows falls on both sides
_ONE_IN = 4
_MOST_SOURCES = 2000  # a quarter of a year of hourly logs
_LAST_ROW = 1 << 62


def is_held_out(headers: np.ndarray) -> np.ndarray:
    """It goes by the flow's id alone, so every training that holds flows out keeps the same ones."""
    # Each run of four stretches gives exactly one, and which one varies, so that no rhythm in the traffic can match it.
    stretches = headers["row"] // _STRETCH_ROWS
    mixed = flow_ids(headers["source"], stretches // _ONE_IN) * np.uint64(0x9E3779B97F4A7C15)
    return (mixed >> np.uint64(40)) % np.uint64(_ONE_IN) == stretches % _ONE_IN


def seen_in(all_headers: Iterable[np.ndarray], holds_out: bool, earlier: Seen) -> Seen:
    spans: dict[str, tuple[int, int]] = {}
    for headers in all_headers:
        sources, places = distinct(headers["source"])
        for place, source in enumerate(map(text_of, sources.tolist())):
            rows = headers["row"][places == place]
            first, last = spans.get(source, (_LAST_ROW, 0))
            spans[source] = min(first, int(rows.min())), max(last, int(rows.max()))
    new = [[source, first, last, holds_out] for source, (first, last) in spans.items()]
    return [*(each for each in earlier if each not in new), *new][-_MOST_SOURCES:]


def seen_by(manifest: Manifest) -> Seen:
    """The first release named only its sources."""
    whole = [[source, 0, _LAST_ROW, False] for source in manifest.training.get("flows_by_source", {})]
    return manifest.training.get("seen", whole)


def is_seen(headers: np.ndarray, seen: Seen) -> np.ndarray:
    found = np.zeros(len(headers), bool)
    present = set(map(text_of, distinct(headers["source"])[0].tolist()))
    for source, first, last, holds_out in (each for each in seen if each[0] in present):
        is_within = (headers["source"] == source.encode()) & (headers["row"] >= first) & (headers["row"] <= last)
        found |= is_within & ~is_held_out(headers) if holds_out else is_within
    return found
