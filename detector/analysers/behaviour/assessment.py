"""What a rule makes of some flows, and when that is worth another finding."""

from dataclasses import dataclass, field

import msgspec

from detector.analysers.finding import Figures
from detector.flows.batch import HOUR_US

REACH_S = 2 * 3600
"""The steps of one intrusion, such as a scan and then guessing, may lie hours apart and are one incident."""
_GROWTH = 4  # so a flood of a million flows gives seven findings
_REMINDER_US = 2 * HOUR_US  # the longest that a growing matter's counts are out of date


@dataclass(frozen=True)
class Assessment:
    title: str
    severity: int
    score: float
    """On a scale where 1 is just enough to be reported."""
    evidence: Figures = field(default_factory=dict)


class Reported(msgspec.Struct, frozen=True):
    """The last finding on one matter."""

    update: int
    flows: int
    severity: int
    clock_us: int

    def is_outdated(self, flows: int, severity: int, clock_us: int) -> bool:
        is_old = flows > self.flows and clock_us >= self.clock_us + _REMINDER_US
        return is_old or flows >= _GROWTH * self.flows or severity < self.severity
