"""What a behaviour rule is shown, and what it answers. docs/python.md has a whole example."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, NamedTuple

import numpy as np

from detector.analysers.behaviour.engine.habits import Habits
from detector.analysers.behaviour.engine.reports import Assessment, Reports
from detector.analysers.behaviour.engine.sightings import Traffic
from detector.analysers.behaviour.engine.signals import Signals
from detector.flows.home import Home
from detector.flows.selector import Selector
from detector.settings import Settings
from detector.state.sections import Plain
from detector.windows.table import Key


class Signature(NamedTuple):
    """How a kind's alerts read in tools that know Suricata's."""

    number: int
    text: str
    category: str = "Potentially Bad Traffic"
    technique: tuple[str, ...] = ()
    """The id and the name in MITRE ATT&CK."""


class Setting(NamedTuple):
    """A positive number that the user may change."""

    name: str
    default: float
    meaning: str


@dataclass(frozen=True)
class Round(Traffic):
    """All that has come since the last round. The habits already include it."""

    clock_us: int
    date_us: int
    is_last: bool
    """The stream has ended, and with it every matter."""
    claimed: Callable[[], list[Selector]] = field(repr=False)
    """The flows of the open findings of rules that set `claims_flows`."""
    shared: dict[Any, Any] = field(default_factory=dict, init=False, repr=False)
    """What one rule has worked out from it, for the next."""


@dataclass(frozen=True)
class Context:
    """What the engine lends a rule."""

    sensor: str
    settings: Settings
    tuned: Mapping[str, float]
    home: Home
    habits: Habits
    reports: Reports


class Rule:
    """Watches one sensor. The engine saves its state, hides suppressed flows from it, and decides when to report."""

    kind: ClassVar[str]
    signature: ClassVar[Signature | None] = None
    advice: ClassVar[str] = ""
    """For the page: what such a finding means, and what to check."""
    tunable: ClassVar[Sequence[Setting]] = ()
    key_type: ClassVar[Key] = "src"
    """The side whose host a finding is about."""
    claims_flows: ClassVar[bool] = False
    """Its findings' flows are neither background noise nor a host's habit."""
    looks_last: ClassVar[bool] = False
    """In each round, since it needs the others' claims."""
    upgrades: ClassVar[Sequence[Callable[[Plain], Plain]]] = ()
    """When what `save` gives changes, add a step here, as for a `Section`."""

    def __init__(self, context: Context) -> None:
        self.context = context
        self.tuned = context.tuned
        """The values of its `tunable` settings."""
        self.habits = context.habits
        self.reports = context.reports

    def take(self, traffic: Traffic) -> Iterable[Assessment]:
        """Only for what cannot wait for a round. It must not matter how the stream is cut, and each sets `at`."""
        return ()

    def look(self, latest: Round) -> Iterable[Assessment]:
        """Each matter that has changed or is over. Rounds fall at the same places however the stream is cut."""
        return ()

    def is_urgent(self, flows: np.ndarray) -> np.ndarray | bool:
        """Which sightings call for a round within ten minutes, even on a quiet sensor."""
        return False

    def due_us(self) -> int | None:
        """When it needs its next round though nothing comes, to end a matter. It is asked after each round."""
        return None

    def save(self) -> Plain:
        return {}

    def load(self, stored: Plain) -> None:
        """What `save` gave."""

    def score(self, signals: Signals) -> Any:
        return sum(signals.values()) + self.tuned["points"]
