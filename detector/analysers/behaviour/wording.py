"""Numbers and hosts as a title says them."""

from detector.analysers.finding import Breakdown, Extent
from detector.flows.batch import SECOND_US


def span(seconds: float) -> str:
    """
    >>> span(45.2), span(3000), span(86_000)
    ('45 s', '50 min', '24 h')
    """
    for unit, length, fewest in (("days", 86_400, 3), ("h", 3600, 2), ("min", 60, 2)):
        if seconds >= fewest * length:
            return f"{seconds / length:,.0f} {unit}"
    return f"{max(seconds, 1):.0f} s"


def span_of(extent: Extent) -> str:
    return span((extent.last_us - extent.first_us) / SECOND_US)


def size(count_bytes: float) -> str:
    return f"{count_bytes / 1e9:,.1f} GB" if count_bytes >= 1e9 else f"{count_bytes / 1e6:,.0f} MB"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def service(host: str, port: int | None) -> str:
    if port is None:
        return host
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def among(breakdown: Breakdown, flows: int, noun: str, prefix: str = "") -> str:
    """Such as `port 22`, `3 ports, mostly 22` or `over 4,096 hosts`."""
    if breakdown.distinct == 1:
        return f"{prefix}{breakdown.leading[0].value}"
    many = counted(breakdown.distinct, noun) if breakdown.is_complete else f"over {counted(breakdown.distinct, noun)}"
    leader = breakdown.majority_of(flows)
    return f"{many} (mostly {leader})" if leader else many
