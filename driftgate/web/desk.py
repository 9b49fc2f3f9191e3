"""What an analyst works on, whether it comes from the topics or from files."""

import math
import threading
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

from detector.flows.home import Home
from detector.incidents.marks import Marks, Verdict
from detector.incidents.record import Incident
from detector.incidents.register import Register
from detector.incidents.runs import Run
from driftgate.triage.involvement import Involvement
from driftgate.triage.rule_book import RuleBook
from driftgate.triage.sources import Source


@dataclass(frozen=True)
class Desk:
    lock: threading.Lock
    """For the register and the marks."""
    register: Register
    marks: Marks
    source: Source
    publish: Callable[[str, Sequence[Run], Verdict, str], int]
    """Takes an incident's id, its runs, a verdict and a note, and returns the flows that were labelled."""
    rule_book: RuleBook | None
    home: Home
    is_live: bool

    @cached_property
    def involvement(self) -> Involvement:
        return Involvement(self.source)

    def incidents(self) -> list[Incident]:
        """The caller holds the lock."""
        return self.register.incidents(1000 * time.time() if self.is_live else math.inf)
