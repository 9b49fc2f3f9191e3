"""Whether recent windows differ from those that a sensor was learned from, and whether an earlier state is back."""

from typing import Protocol

import numpy as np

from detector.analysers.drift_events import Turn
from detector.analysers.window.following.two_sample import Departures, ServiceQuantiles
from detector.analysers.window.memory import Memory
from detector.analysers.window.methods.parts import ChangeTest
from detector.flows.vocabulary import MEASUREMENTS
from detector.state.sections import Plain
from detector.tuning import TUNING

_NO_SIGNATURE = np.zeros((0, 2, len(MEASUREMENTS)), bool)


class TurnTest(Protocol):
    def turn(self, earlier: Memory, present: Memory, recent: Memory) -> Turn | None:
        """From the warm-up windows of the state before the last change, and those of the present one."""

    def remember(self, before: Memory, after: Memory) -> None:
        """A change is being followed. With no windows `before`, the last one is void."""

    def save(self) -> Plain: ...

    def load(self, stored: Plain) -> None: ...


class TwoSampleTest:
    """Several features have moved the same way in most services."""

    def __init__(self) -> None:
        self._signature = _NO_SIGNATURE
        """What the last change moved."""
        self._quantiles: list[tuple[Memory, ServiceQuantiles]] = []

    def turn(self, earlier: Memory, present: Memory, recent: Memory) -> Turn | None:
        has_earlier = self._signature.any()
        if has_earlier and self._departures(earlier, recent).are_free_of(self._signature):
            return "returned"
        if len(present) < TUNING.fewest_warm_up_windows or not self._departures(present, recent).show_a_change():
            return None
        if not has_earlier:
            return "suspected"
        if not self._departures(earlier, recent).show_a_change():
            return "returned"
        return None if self._is_fading(earlier, recent) else "suspected"

    def remember(self, before: Memory, after: Memory) -> None:
        self._signature = self._departures(before, after).signature() if len(before) else _NO_SIGNATURE

    def save(self) -> Plain:
        signature = self._signature
        return {name: signature[..., at] for at, name in enumerate(MEASUREMENTS) if signature[..., at].any()}

    def load(self, stored: Plain) -> None:
        if stored:
            unmoved = np.zeros_like(next(iter(stored.values())))
            self._signature = np.stack([stored.get(name, unmoved) for name in MEASUREMENTS], axis=-1)

    def _is_fading(self, earlier: Memory, recent: Memory) -> bool:
        """The last change is on its way out. Until it has left the older windows too, they fit neither state."""
        halves = recent[: len(recent) // 2], recent[len(recent) // 2 :]
        older, newer = (self._departures(earlier, each).evidence_of(self._signature) for each in halves)
        return newer < older / 2

    def _departures(self, warm_up: Memory, recent: Memory) -> Departures:
        """Quantiles are fitted once for each of the two warm-ups in use."""
        known = [pair for pair in self._quantiles if pair[0] is warm_up]
        latest = known[0] if known else (warm_up, ServiceQuantiles.fit(warm_up))
        self._quantiles = [*[pair for pair in self._quantiles if pair is not latest][-1:], latest]
        return latest[1].departures_of(recent)


class PartTest:
    """Asks a `ChangeTest`."""

    def __init__(self, test: ChangeTest) -> None:
        self._test = test

    def turn(self, earlier: Memory, present: Memory, recent: Memory) -> Turn | None:
        if len(present) < TUNING.fewest_warm_up_windows or not self._differs(present, recent):
            return None
        return "returned" if len(earlier) and not self._differs(earlier, recent) else "suspected"

    def remember(self, before: Memory, after: Memory) -> None:
        pass

    def save(self) -> Plain:
        return {}

    def load(self, stored: Plain) -> None:
        pass

    def _differs(self, before: Memory, recent: Memory) -> bool:
        batch_of = self._test.setup.batch_of
        return bool(self._test.differs(batch_of(before), batch_of(recent)))
