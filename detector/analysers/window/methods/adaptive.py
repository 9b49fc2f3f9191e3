"""Our method: a classifier and a baseline that follow the sensor, a watch for changes, and what labels correct."""

from dataclasses import replace
from functools import partial
from typing import ClassVar, Self

import numpy as np

from detector.analysers.window.batch import WindowBatch
from detector.analysers.window.coverage import have_all
from detector.analysers.window.following.change_tests import PartTest, TwoSampleTest
from detector.analysers.window.following.changes import ChangeWatch
from detector.analysers.window.following.crowding import CrowdWatch
from detector.analysers.window.memory import Memory
from detector.analysers.window.methods.benign_memory import BenignMemory
from detector.analysers.window.methods.corrections import Corrections
from detector.analysers.window.methods.interface import Change, Method, Scoring, Setup, Standing, Stretch
from detector.analysers.window.methods.normal import Observed
from detector.analysers.window.methods.parts import Baseline, ChangeTest, Threshold
from detector.analysers.window.methods.scores import WindowScores
from detector.analysers.window.methods.sensor_model import SensorModel
from detector.analysers.window.methods.trickle import TrickleWatch
from detector.inference.encoded_flows import EncodedFlows
from detector.inference.job import Job
from detector.state.sections import Plain
from detector.windows.table import Windows


class Adaptive(Method):
    """A subclass can name its own parts. None stands for ours."""

    baseline: ClassVar[type[Baseline] | None] = None
    threshold: ClassVar[type[Threshold] | None] = None
    change_test: ClassVar[type[ChangeTest] | None] = None

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        self.model = SensorModel(setup, self.baseline, self.threshold)
        self.own_block = self.model.normalisation.policy.own_block
        self._corrections = Corrections(self.model)
        self._changes = ChangeWatch(PartTest(self.change_test(setup)) if self.change_test else TwoSampleTest())
        self._crowds = CrowdWatch()
        self._trickles = TrickleWatch(setup.settings)
        self._encoded = EncodedFlows(setup.scorer.backend)

    def work(self, stretch: Stretch) -> Scoring:
        windows = stretch.windows
        settings = self.setup.settings
        batch = self.setup.batch_of(windows)
        scaled = batch.flows_by(self.setup.scorer.checkpoint.manifest.scaler)
        statistics = [self.model.normalisation.statistics]
        if settings.key == "sensor":  # only the last window's flows come again
            [odds] = yield Job(scaled, batch.members, statistics)
        else:
            encoded = self._encoded.of(windows.arrivals["position"], scaled)
            [odds] = yield Job(encoded, batch.members, statistics, is_encoded=True)
        observed = Observed(batch, odds)
        scores = self._scores_of(windows, observed)
        if not settings.follows_changes:
            self._flag_trickles(scores, batch)
            return replace(scores, controls=self._controls(observed)), None
        count, change = self._changes.watch(self.model, stretch, scores.final > 1)
        if count < len(windows):
            stretch = replace(stretch, windows=windows[:count])
            scores = scores.first(count)
        self._flag_trickles(scores, batch[:count])
        self._flag_crowds(stretch, scores)
        return scores, change

    def preview(self, windows: Windows) -> None:
        self.model.normalisation.preview(windows)

    def end_block(self, sample: Memory, block_windows: int) -> Change | None:
        if self._crowds.crowd:
            return None
        was_on_probation = self.model.memory.is_on_probation
        is_vouched_for = self._changes.vouch_for(sample, self.model.memory.is_learning) if was_on_probation else None
        self.model.learn(sample, block_windows, is_vouched_for)
        self._corrections.accept(self._corrections.accepted)
        if not self.setup.settings.follows_changes:
            return None
        return self._changes.end_block(self.model.memory, was_on_probation)

    def follow(self, change: Change) -> None:
        self._changes.follow(self.model, change)
        self._crowds = CrowdWatch()
        self._trickles = TrickleWatch(self.setup.settings)
        self._corrections.accept(self._corrections.accepted)

    def inherit(self, earlier: Self, needed: frozenset[str] | None) -> None:
        if needed is None:
            self.inherit_stored(earlier.save())
            return
        recent = earlier.model.memory.recent
        recent = recent[np.flatnonzero(have_all(recent, needed))]
        self.model.refit(BenignMemory(recent, recent, len(recent)))
        self._corrections.accept(earlier._corrections.accepted)

    def take_labels(self, benign: Memory, attacks: Memory) -> None:
        self._corrections.take_labels(benign, attacks)

    def recalibrate(self, benign: Memory, attacks: Memory) -> None:
        self._corrections.recalibrate(benign, attacks)

    def withdraw_labels(self, flow_ids: np.ndarray) -> None:
        self._corrections.withdraw(flow_ids)

    def families_in(self, windows: WindowBatch) -> list[str | None]:
        if not (known := self.model.known_attacks(windows)):
            return super().families_in(windows)
        names = self.setup.scorer.checkpoint.manifest.families
        pairs = zip(known.family, known.odds > self.model.normal.sure_odds, strict=True)
        return [names[np.bincount(family[is_sure]).argmax()] if is_sure.any() else None for family, is_sure in pairs]

    def standing(self) -> Standing:
        model = self.model
        return Standing(
            profile=model.normal.baseline.profile,
            has_classifier=model.has_classifier,
            uses_novelty=model.uses_novelty,
            is_learning=model.memory.is_learning,
            is_on_probation=model.memory.is_on_probation,
            is_local=model.calibration.anchor.is_local,
            labelled_auc=self._corrections.auc,
        )

    def save(self) -> Plain:
        memory = self.model.memory
        learned = {
            "memory": memory.recent.save(),
            "admitted": memory.admitted,
            "has_changed": memory.has_changed,
            "accepted": self._corrections.accepted.save(),
            "fitted": self.model.save_fitted(),
            "corrected": self._corrections.save_fitted(),
        }
        return {
            "learned": learned,
            "warm_up": {"present": memory.warm_up.save(), "earlier": self._changes.earlier_warm_up.save()},
            "watches": {"changes": self._changes.save(), "crowds": self._crowds.save()},
            "trickles": self._trickles.save(),
        }

    def load(self, stored: Plain) -> None:
        self.model.memory = _memory_of(stored)
        self.model.load_fitted(stored["learned"]["fitted"])
        self._corrections.load_fitted(stored["learned"]["corrected"])
        self._load_watches(stored)
        if stored.get("trickles"):
            self._trickles.load(stored["trickles"])

    def inherit_stored(self, stored: Plain) -> None:
        self.model.refit(_memory_of(stored))
        self._load_watches(stored)

    def _load_watches(self, stored: Plain) -> None:
        self._corrections.accept(Memory.load(stored["learned"]["accepted"]))
        if stored["watches"] and self.setup.settings.follows_changes:
            self._changes.load(stored["watches"]["changes"], Memory.load(stored["warm_up"]["earlier"]))
            self._crowds.load(stored["watches"]["crowds"])

    def _scores_of(self, windows: Windows, observed: Observed) -> WindowScores:
        scores = self.model.score(observed, self._corrections.normal)
        if not self.setup.used.any():  # the network would see only ports, and take every flow for a copy
            scores.cap_classifier(np.arange(len(scores)), 0)
        if self.model.memory.is_on_probation:
            self.model.tolerate_on_probation(scores, observed.windows, partial(self._changes.has_usual_mix, windows))
        elif self.model.memory.is_learning:
            self.model.tolerate_while_learning(scores, observed)
        self._corrections.tolerate(observed, scores)
        return scores

    def _controls(self, observed: Observed) -> dict[str, WindowScores]:
        """A frozen twin has the odds under the trained statistics, so these cost it little."""
        controls = {}
        if self.setup.settings.twin:
            controls["classifier"] = self.model.score_bare(observed)
        if self.setup.settings.static:
            controls["static"] = self.model.score(observed, self.model.calibration.trained)
        return controls

    def _flag_trickles(self, scores: WindowScores, windows: WindowBatch) -> None:
        """Raises, in place, the classifier's score. A network that judges flows needs no watch for crowds beside it."""
        if scores.of_flows is not None and self.setup.settings.threshold is None:
            by_trickle = self._trickles.score(scores, windows, self._corrections.accepted_ports())
            np.maximum(scores.by_flow, by_trickle[:, None], out=scores.by_flow)

    def _flag_crowds(self, stretch: Stretch, scores: WindowScores) -> None:
        """Raises, in place, the novelty score of windows that hold a lasting crowd, unless labels accept it."""
        if not (self._changes.mix and self.model.uses_novelty) or scores.of_flows is not None:
            return
        by_crowd = self._crowds.score(self.model, self._changes.mix, stretch, scores.final > 1)
        if len(self._corrections.accepted) and len(crowded := np.flatnonzero(by_crowd > 1)):
            is_accepted = self._corrections.resemble_accepted(self.model.read(Memory.of(stretch.windows, crowded)))
            by_crowd[crowded[is_accepted]] = -np.inf
        np.maximum(scores.by_novelty, by_crowd, out=scores.by_novelty)


def _memory_of(stored: Plain) -> BenignMemory:
    warm_up = Memory.load(stored["warm_up"]["present"])
    learned = stored["learned"]
    return BenignMemory(Memory.load(learned["memory"]), warm_up, learned["admitted"], learned["has_changed"])
