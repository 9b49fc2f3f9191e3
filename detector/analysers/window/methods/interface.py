"""What a window method is. docs/python.md shows some from another package."""

from collections.abc import Generator
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from detector.analysers.drift_events import Turn
from detector.analysers.window.batch import WindowBatch
from detector.analysers.window.memory import Memory
from detector.analysers.window.methods.gaussian import Gaussian
from detector.analysers.window.methods.scores import WindowScores
from detector.errors import InputError
from detector.flows.labels import BENIGN
from detector.inference.job import Job, Odds
from detector.inference.scorer import Scorer
from detector.models.sample import Sample
from detector.settings import Settings
from detector.state.sections import Plain
from detector.windows.table import STRIDE, WINDOW, Windows


@dataclass(frozen=True)
class Setup:
    """What a method is made from."""

    scorer: Scorer
    """The checkpoint, and its network."""
    settings: Settings
    measured: frozenset[str]
    """The features that the sensor gives."""

    @cached_property
    def benign(self) -> WindowBatch:
        """Up to 3,000 benign training windows. A checkpoint of the first release has none."""
        packed = self.scorer.checkpoint.sample
        trained = (Sample.unpacked(packed) if packed else Sample.empty()).trained
        flows = trained.flows.values[trained.labels.codes == BENIGN]
        starts = np.arange(0, len(flows) - WINDOW + 1, STRIDE)
        scaler = self.scorer.checkpoint.manifest.baseline_scaler
        members = starts[:, None] + np.arange(WINDOW)
        return WindowBatch(flows, members, np.full(len(starts), WINDOW), scaler, own=trained.flows.own)

    @cached_property
    def used(self) -> np.ndarray:
        """Which of a batch's `features` the sensor gives."""
        return np.array([name in self.measured for name in self.scorer.checkpoint.manifest.baseline_scaler.features])

    @cached_property
    def trained_profile(self) -> Gaussian:
        reference = self.scorer.checkpoint.reference
        return Gaussian(reference.mean, reference.covariance, self.used)

    def batch_of(self, windows: Windows | Memory) -> WindowBatch:
        return WindowBatch.of(windows, self.scorer.checkpoint.manifest.baseline_scaler)


@dataclass(frozen=True)
class Stretch:
    """Consecutive windows, within which a method's block does not end."""

    windows: Windows
    first_window: int
    """Its number in the sensor's stream."""
    block_windows: int


@dataclass(frozen=True)
class Change:
    turn: Turn
    breadth: np.ndarray
    """For each measurement, the number of services in which it moved."""
    before: Memory
    after: Memory


@dataclass(frozen=True)
class Standing:
    """What a method knows of its sensor, for alerts and drift events."""

    profile: Gaussian
    """Normal windows, feature by feature."""
    has_classifier: bool = False
    uses_novelty: bool = True
    is_learning: bool = False
    is_on_probation: bool = False
    is_local: bool = False
    """Normal comes from this sensor's own windows, and not from the training traffic."""
    labelled_auc: float | None = None


Scoring = Generator[Job, Odds, tuple[WindowScores, Change | None]]


class Method:
    """Scores one sensor's windows, and learns from them. Each sensor has its own, made anew for each model.

    Its scores must not depend on how windows are batched, and `save` must return all that it has learned.
    """

    own_block = 0
    """If set, windows wait until there are this many, and `preview` sees them before they are scored."""

    def __init__(self, setup: Setup) -> None:
        self.setup = setup

    def score(self, windows: WindowBatch) -> np.ndarray:
        """For each window (n,) or each of its flows (n, 32): about 0 if it is typical, and above 1 to flag it.

        Every window comes once, in order, so a method may also learn from each right after it has scored it.
        """
        raise NotImplementedError

    def learn(self, windows: WindowBatch) -> None:
        """A block has ended. These are up to 64 of its windows, taken evenly, attacks included."""

    def save(self) -> Plain:
        """Dictionaries, lists, numbers, text, bytes and NumPy arrays. Only keys that have changed are written."""
        return {}

    def load(self, stored: Plain) -> None:
        """What `save` gave under the same model and features."""

    # The rest is what a track calls. Only a method that shares micro-batches or follows changes replaces any of it.

    def work(self, stretch: Stretch) -> Scoring:
        """The scores of all the windows, or of those up to a change. The rest then come again."""
        scores = np.asarray(self.score(self.setup.batch_of(stretch.windows)), np.float32)
        count = len(stretch.windows)
        demand = f"the method {self.setup.settings.method} must score {count} windows with"
        if scores.shape not in ((count,), (count, WINDOW)):
            raise InputError(f"{demand} an array of shape ({count},) or ({count}, {WINDOW}), not {scores.shape}")
        if np.isnan(scores).any():
            raise InputError(f"{demand} numbers, and it gave NaN")
        yield from ()
        return WindowScores.of_novelty(scores), None

    def preview(self, windows: Windows) -> None:
        """See `own_block`."""

    def end_block(self, sample: Memory, block_windows: int) -> Change | None:
        """Returns a change that this block has settled."""
        self.learn(self.setup.batch_of(sample))
        return None

    def follow(self, change: Change) -> None:
        """Act on a change that `work` returned."""

    def inherit(self, earlier: Self, needed: frozenset[str] | None) -> None:
        """Carry on from a method of another model, or of fewer features: it lacked those `needed`."""

    def inherit_stored(self, stored: Plain) -> None:
        """Carry on from what was saved under another model, budget or policy."""

    def take_labels(self, benign: Memory, attacks: Memory) -> None:
        """Recent windows, among them those that raised alerts."""

    def recalibrate(self, benign: Memory, attacks: Memory) -> None:
        """Labelled windows that were sampled evenly."""

    def withdraw_labels(self, flow_ids: np.ndarray) -> None:
        """These flows are no longer said to be benign."""

    def families_in(self, windows: WindowBatch) -> list[str | None]:
        """The known attack that the flows of each flagged window resemble, for its alert."""
        return [None] * len(windows)

    def standing(self) -> Standing:
        return Standing(self.setup.trained_profile)
