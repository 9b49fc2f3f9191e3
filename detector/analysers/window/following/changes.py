"""Notices a benign change that begins in mid-stream, and has the sensor learned again.

    steady --the change test fires--> on probation --the new warm-up is complete--> steady
                                      on probation --the old state comes back-----> steady, as before

Only windows with the usual mix of services are evidence, or are learned, and none is evidence while an attack
makes many windows unusual. docs/adaptation.md gives the method.
"""

import numpy as np

from detector.analysers.drift_events import Turn
from detector.analysers.window.following.change_tests import TurnTest
from detector.analysers.window.following.services import ServiceMix, ports_of
from detector.analysers.window.following.two_sample import ServiceQuantiles
from detector.analysers.window.memory import Memory
from detector.analysers.window.methods.benign_memory import BenignMemory
from detector.analysers.window.methods.interface import Change, Stretch
from detector.analysers.window.methods.sensor_model import SensorModel
from detector.state.sections import Plain
from detector.tuning import TUNING
from detector.windows.table import Windows

_CALM_TESTS_PER_BLOCK = 4  # a change can also blind a detector, and then nothing is flagged


class ChangeWatch:
    def __init__(self, test: TurnTest) -> None:
        self._test = test
        self.mix: ServiceMix | None = None
        self.earlier_warm_up = Memory.empty()
        """That of the state before the last change. If that state comes back, it is known at once."""
        self._earlier_was_changed = False
        self._recent = Memory.empty()
        self._were_usual = np.ones(TUNING.calm_windows, bool)
        """Of the latest windows that could have been evidence."""
        self._suspicion = 0
        """It grows with each window of evidence, and faster if that was flagged. At a limit, there is a test."""

    def has_usual_mix(self, windows: Windows, chosen: np.ndarray) -> np.ndarray:
        if self.mix is None:
            return np.zeros(len(chosen), bool)
        return self.mix.is_usual(ports_of(windows, chosen))

    def vouch_for(self, sample: Memory, is_learning: bool) -> np.ndarray:
        """Which of a block's windows a new baseline may rest on. At first, only the ports can speak for them."""
        if self.mix is None or not len(self.earlier_warm_up):
            return np.zeros(len(sample), bool)
        mix = ServiceMix.fit(self.earlier_warm_up, TUNING.learned_mix_quantile) if is_learning else self.mix
        is_usual = mix.is_usual(sample.ports())
        return is_usual & self.mix.is_usual_together(sample[is_usual])

    def watch(self, model: SensorModel, stretch: Stretch, is_flagged: np.ndarray) -> tuple[int, Change | None]:
        """How many of these windows came before a change, and that change. The rest must then be scored again."""
        windows = stretch.windows
        spaced = np.arange(-stretch.first_window % TUNING.evidence_every, len(windows), TUNING.evidence_every)
        is_usual = self.has_usual_mix(windows, spaced)
        were_usual = np.append(self._were_usual, is_usual | (self.mix is None))
        usual_so_far = np.cumsum(were_usual)
        usual_shares = (usual_so_far[TUNING.calm_windows :] - usual_so_far[: len(spaced)]) / TUNING.calm_windows
        count, change = self._test_with(
            model, stretch, spaced[is_usual & (usual_shares >= TUNING.calm_share)], is_flagged
        )
        self._were_usual = were_usual[np.searchsorted(spaced, count) :][: TUNING.calm_windows]
        return count, change

    def follow(self, model: SensorModel, change: Change) -> None:
        """Act on what `watch` found."""
        returning = self.earlier_warm_up
        returning_was_changed = self._earlier_was_changed
        if not model.memory.is_on_probation:
            self.earlier_warm_up = model.memory.warm_up
            self._earlier_was_changed = model.memory.has_changed
            self._test.remember(self.earlier_warm_up, change.after)
        elif change.turn == "returned":
            self.earlier_warm_up = Memory.empty()
            self._test.remember(self.earlier_warm_up, change.after)
        if change.turn == "returned":
            model.resume(returning, returning_was_changed)
        else:
            model.begin_probation()

    def end_block(self, memory: BenignMemory, was_on_probation: bool) -> Change | None:
        if not memory.is_on_probation and len(memory.warm_up) >= TUNING.fewest_warm_up_windows:
            self.mix = ServiceMix.fit(self.earlier_warm_up + memory.warm_up + memory.recent)
        if was_on_probation and not memory.is_on_probation:
            return _change("accepted", self.earlier_warm_up, memory.warm_up)
        return None

    def save(self) -> Plain:
        """All but the earlier warm-up, which is stored with the present one."""
        return {
            "mix": self.mix and self.mix.save(),
            "earlier_was_changed": self._earlier_was_changed,
            "signature": self._test.save(),
            "recent": self._recent.save(),
            "suspicion": self._suspicion,
            "were_usual": self._were_usual,
        }

    def load(self, stored: Plain, earlier_warm_up: Memory) -> None:
        self.mix = stored["mix"] and ServiceMix.load(stored["mix"])
        self.earlier_warm_up = earlier_warm_up
        self._earlier_was_changed = stored["earlier_was_changed"]
        self._test.load(stored["signature"])
        self._recent = Memory.load(stored["recent"])
        self._suspicion = stored["suspicion"]
        self._were_usual = stored.get("were_usual", np.ones(TUNING.calm_windows, bool))

    def _test_with(
        self, model: SensorModel, stretch: Stretch, evidence: np.ndarray, is_flagged: np.ndarray
    ) -> tuple[int, Change | None]:
        memory = model.memory
        windows = stretch.windows
        is_urgent = is_flagged[evidence] | memory.is_on_probation
        limit = max(stretch.block_windows // _CALM_TESTS_PER_BLOCK // TUNING.evidence_every, TUNING.flagged_per_test)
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
                if turn := self._turn(model):
                    return int(taken[-1]) + 1, _change(turn, memory.warm_up, self._recent)
        return len(windows), None

    def _turn(self, model: SensorModel) -> Turn | None:
        recent = self._recent
        if len(recent) < TUNING.evidence_windows or not (self.mix and self.mix.is_usual_together(recent)):
            return None
        turn = self._test.turn(self.earlier_warm_up, model.memory.warm_up, recent)
        if turn == "suspected" and model.hold_known_attack(model.setup.batch_of(recent)).any():
            return None
        return turn


def _change(turn: Turn, before: Memory, after: Memory) -> Change:
    return Change(turn, ServiceQuantiles.fit(before).departures_of(after).breadth(), before, after)
