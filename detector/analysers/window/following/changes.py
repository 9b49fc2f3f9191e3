"""Notices a benign change that begins in mid-stream, and has the judge learn the sensor again.

    steady --features move in most services--> on probation --the new founders are complete--> steady
                                               on probation --the old ranges hold again-----> steady, as before

Only windows with the usual mix of services are evidence, or are learned. docs/adaptation.md gives the method.
"""

from dataclasses import dataclass

import numpy as np

from detector.analysers.drift_events import Turn
from detector.analysers.window.following.services import Departures, ServiceMix, ServiceRanges, ports_of
from detector.analysers.window.memory import Memory
from detector.analysers.window.methods.judge import Judge
from detector.flows.vocabulary import MEASUREMENTS
from detector.state.sections import Plain
from detector.tuning import TUNING
from detector.windows.table import Windows

_CALM_TESTS_PER_BLOCK = 4  # a change can also blind a detector, and then nothing is flagged
_NO_SIGNATURE = np.zeros((0, 2, len(MEASUREMENTS)), bool)


@dataclass(frozen=True)
class Change:
    turn: Turn
    breadth: np.ndarray
    """For each measurement, the number of services in which it moved."""
    before: Memory
    after: Memory


class ChangeWatch:
    def __init__(self) -> None:
        self.mix: ServiceMix | None = None
        self.earlier_founders = Memory.empty()
        """Those of the state before the last change. If that state comes back, it is known at once."""
        self._earlier_was_changed = False
        self._signature = _NO_SIGNATURE
        """Which of their ranges the change had left."""
        self._recent = Memory.empty()
        self._suspicion = 0
        """It grows with each window of evidence, and faster if that was flagged. At a limit, there is a test."""
        self._ranges: list[tuple[Memory, ServiceRanges]] = []

    def has_usual_mix(self, windows: Windows, chosen: np.ndarray) -> np.ndarray:
        if self.mix is None:
            return np.zeros(len(chosen), bool)
        return self.mix.is_usual(ports_of(windows, chosen))

    def vouch_for(self, sample: Memory) -> np.ndarray:
        """Which of a block's windows may found a new baseline."""
        if self.mix is None:
            return np.zeros(len(sample), bool)
        is_usual = self.mix.is_usual(sample.ports())
        return is_usual & self.mix.is_usual_together(sample[is_usual])

    def watch(
        self, judge: Judge, windows: Windows, is_flagged: np.ndarray, first_window: int, block_windows: int
    ) -> tuple[int, Change | None]:
        """How many of these windows came before a change, and that change. The rest must then be scored again."""
        spaced = np.arange(-first_window % TUNING.evidence_every, len(windows), TUNING.evidence_every)
        evidence = spaced[self.has_usual_mix(windows, spaced)]
        is_urgent = is_flagged[evidence] | judge.is_on_probation
        limit = max(block_windows // _CALM_TESTS_PER_BLOCK // TUNING.evidence_every, TUNING.flagged_per_test)
        weights = np.where(is_urgent, -(-limit // TUNING.flagged_per_test), 1)
        while len(evidence):
            suspicion = self._suspicion + np.cumsum(weights)
            count = min(int(np.searchsorted(suspicion, limit)) + 1, len(evidence))
            taken = evidence[:count]
            evidence = evidence[count:]
            weights = weights[count:]
            latest = Memory.of(windows, taken[-TUNING.evidence_windows :])
            self._recent = (self._recent + latest)[-TUNING.evidence_windows :]
            self._suspicion = int(suspicion[count - 1])
            if self._suspicion >= limit:
                self._suspicion = 0
                if change := self._test(judge):
                    return int(taken[-1]) + 1, change
        return len(windows), None

    def follow(self, judge: Judge, change: Change) -> None:
        """Act on what `watch` found."""
        returning = self.earlier_founders
        returning_was_changed = self._earlier_was_changed
        if not judge.is_on_probation:
            self.earlier_founders = judge.founders
            self._earlier_was_changed = judge.has_changed
            self._signature = self._departures(judge.founders, change.after).signature()
        elif change.turn == "returned":
            self.earlier_founders = Memory.empty()
            self._signature = _NO_SIGNATURE
        if change.turn == "returned":
            judge.resume(returning, returning_was_changed)
        else:
            judge.begin_probation()

    def end_block(self, judge: Judge, was_on_probation: bool) -> Change | None:
        if not judge.is_on_probation and len(judge.founders) >= TUNING.fewest_founders:
            self.mix = ServiceMix.fit(self.earlier_founders + judge.founders + judge.memory)
        if was_on_probation and not judge.is_on_probation:
            return self._change("accepted", self.earlier_founders, judge.founders)
        return None

    def save(self) -> Plain:
        """All but the earlier founders, which are stored with the judge's."""
        return {
            "mix": self.mix and self.mix.save(),
            "earlier_was_changed": self._earlier_was_changed,
            "signature": {
                name: self._signature[..., at] for at, name in enumerate(MEASUREMENTS) if self._signature[..., at].any()
            },
            "recent": self._recent.save(),
            "suspicion": self._suspicion,
        }

    def load(self, stored: Plain, earlier_founders: Memory) -> None:
        self.mix = stored["mix"] and ServiceMix.load(stored["mix"])
        self.earlier_founders = earlier_founders
        self._earlier_was_changed = stored["earlier_was_changed"]
        if signature := stored["signature"]:
            unmoved = np.zeros_like(next(iter(signature.values())))
            self._signature = np.stack([signature.get(name, unmoved) for name in MEASUREMENTS], axis=-1)
        self._recent = Memory.load(stored["recent"])
        self._suspicion = stored["suspicion"]

    def _test(self, judge: Judge) -> Change | None:
        recent = self._recent
        if len(recent) < TUNING.evidence_windows or not (self.mix and self.mix.is_usual_together(recent)):
            return None
        if self._signature.any() and self._departures(self.earlier_founders, recent).are_free_of(self._signature):
            return self._change("returned", judge.founders, recent)
        if len(judge.founders) < TUNING.fewest_founders or not self._departures(judge.founders, recent).breadth().any():
            return None
        is_known = self._signature.any() and not self._departures(self.earlier_founders, recent).breadth().any()
        return self._change("returned" if is_known else "suspected", judge.founders, recent)

    def _departures(self, founders: Memory, recent: Memory) -> Departures:
        return self._ranges_of(founders).departures_of(recent)

    def _change(self, turn: Turn, before: Memory, after: Memory) -> Change:
        return Change(turn, self._departures(before, after).breadth(), before, after)

    def _ranges_of(self, founders: Memory) -> ServiceRanges:
        """Fitted once for each of the two sets of founders in use."""
        for known, ranges in self._ranges:
            if known is founders:
                return ranges
        ranges = ServiceRanges.fit(founders)
        in_use = [pair for pair in self._ranges if pair[0] is self.earlier_founders]
        self._ranges = [*(in_use or self._ranges[-1:]), (founders, ranges)]
        return ranges
