"""What `status` prints, and `/api/health` gives."""

from collections.abc import Iterable
from datetime import UTC, datetime
from typing import Literal

import msgspec

from detector.health import Status

RANKS: dict[Status, int] = {"ok": 0, "note": 1, "warning": 2, "fault": 3}
Area = Literal["part", "sensor", "lag", "input", "setup", "disk", "receiver"]


class Check(msgspec.Struct, frozen=True):
    area: Area
    subject: str
    """No two checks of a report share it."""
    status: Status
    text: str
    figures: dict[str, float] = {}

    @property
    def is_bad(self) -> bool:
        return RANKS[self.status] >= RANKS["warning"]


class Report(msgspec.Struct, frozen=True, kw_only=True):
    format_version: int = 1
    time: str
    status: Status
    """The worst of the checks."""
    impaired: bool
    """Flows are not being judged, or people not told."""
    checks: list[Check]

    @classmethod
    def of(cls, checks: Iterable[Check]) -> "Report":
        """Where two checks have one subject, the worse stands."""
        worst: dict[str, Check] = {}
        for check in checks:
            if check.subject not in worst or RANKS[check.status] > RANKS[worst[check.subject].status]:
                worst[check.subject] = check
        status = max((check.status for check in worst.values()), key=RANKS.__getitem__)
        now = datetime.now(UTC).isoformat(timespec="seconds")
        return cls(time=now, status=status, impaired=status == "fault", checks=list(worst.values()))


def span(seconds: float) -> str:
    for unit, length_s in (("days", 86_400), ("hours", 3600), ("minutes", 60)):
        if seconds >= 2 * length_s:
            return f"{seconds // length_s:.0f} {unit}"
    return f"{max(seconds, 0):.0f} s"


def size(count: float) -> str:
    return f"{count / 1e9:.1f} GB" if count >= 1e9 else f"{count / 1e6:.0f} MB"
