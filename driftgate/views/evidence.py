"""A finding's evidence in plain words, for the page and the report."""

from collections.abc import Mapping
from typing import Any

from detector.alerts.record import Details
from detector.analysers.behaviour.wording import span
from detector.analysers.registry import rule_of

_LABELS = {
    "gap_s": "usual time between calls",
    "ten_minute_slots": "ten-minute periods with a call",
    "steady_share": "calls at a steady pace",
    "same_size_share": "calls of one size",
    "failed_share": "attempts that failed",
    "connected_s": "connected for",
    "longest_s": "longest connection",
    "bytes_out": "sent",
    "bytes_in": "received",
}


def explained(details: Details) -> dict[str, Any]:
    """What spoke for and against it, its figures, and what to check."""
    rule = None if details.key_type == "sensor" else rule_of(details.kind)  # the background noise needs no action
    signals = sorted(details.signals, key=lambda signal: -signal.points)
    return {
        "for": [signal.text for signal in signals if signal.points > 0],
        "against": [signal.text for signal in reversed(signals) if signal.points < 0],
        "figures": in_words(details.evidence),
        "advice": rule.advice if rule else "",
    }


def in_words(evidence: Mapping[str, int | float | str]) -> list[tuple[str, str]]:
    """A key's ending gives its unit, so a plug-in's evidence reads well too.

    >>> in_words({"gap_s": 45.2, "idle_share": 0.5, "hosts": 1200})
    [('usual time between calls', '45.2 s'), ('idle', '50%'), ('hosts', '1,200')]
    """
    return [(_label(key), value if isinstance(value, str) else _amount(key, value)) for key, value in evidence.items()]


def size(count_bytes: float) -> str:
    for unit, length in (("TB", 1e12), ("GB", 1e9), ("MB", 1e6), ("kB", 1e3)):
        if count_bytes >= length:
            return f"{count_bytes / length:,.1f} {unit}"
    return f"{count_bytes:.0f} B"


def _label(key: str) -> str:
    return _LABELS.get(key) or key.removesuffix("_s").removesuffix("_share").replace("_", " ")


def _amount(key: str, value: float) -> str:
    if key.endswith("_s"):
        return f"{value:.3g} s" if value < 120 else span(value)
    if key.endswith("_share"):
        return f"{value:.0%}"
    if "bytes" in key.split("_"):
        return size(value)
    return f"{value:,}" if isinstance(value, int) else f"{value:,.2f}".rstrip("0").rstrip(".")
