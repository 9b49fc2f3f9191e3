"""What counts as normal on a sensor: a baseline for novelty, and where benign windows lie on both scores."""

from dataclasses import dataclass
from functools import cached_property
from typing import Protocol

import numpy as np

from detector.analysers.window.batch import WindowBatch
from detector.analysers.window.methods.gaussian import Gaussian
from detector.analysers.window.methods.scores import combine
from detector.analysers.window.methods.thresholds import Scale
from detector.inference.answers import deciding_odds, odds_of_flows, odds_of_known_attack
from detector.state.sections import Plain


@dataclass(frozen=True)
class Observed:
    """Some windows, and what the network made of them."""

    windows: WindowBatch
    answer: np.ndarray
    """The classifier's log-odds, in any of the shapes of `Odds`."""

    @cached_property
    def deciding_odds(self) -> np.ndarray:
        return deciding_odds(self.answer, self.windows.lengths)

    @property
    def odds(self) -> np.ndarray:
        return self.deciding_odds.max(axis=1)

    @property
    def odds_of_flows(self) -> np.ndarray | None:
        return odds_of_flows(self.answer)

    def __getitem__(self, chosen: np.ndarray) -> "Observed":
        return Observed(self.windows[chosen], self.answer[chosen])


class Novelty(Protocol):
    """A fitted baseline."""

    @property
    def profile(self) -> Gaussian:
        """Its benign windows, feature by feature, to explain an alert with."""

    def of(self, windows: WindowBatch) -> np.ndarray: ...

    def scale_of(self, benign: WindowBatch) -> Scale: ...

    def towards(self, recent: WindowBatch, scale: Scale) -> "Novelty":
        """Moved to these presumed-benign windows, within bounds."""

    def resemblance(self, windows: WindowBatch, accepted: WindowBatch, scale: Scale) -> np.ndarray:
        """(windows, accepted): which would be normal if that accepted one were."""

    def save(self) -> Plain: ...


@dataclass(frozen=True)
class Normal:
    baseline: Novelty
    novelty: Scale
    classifier: Scale
    is_local: bool = False
    """It comes from this sensor's own windows, and not from the training traffic."""
    flows: Scale | None = None
    """Where benign flows lie, for a network that judges them apart from their window."""
    sure_odds: float = np.inf
    """Above these log-odds of a known attack, one flow flags its window."""

    def novelty_of(self, observed: Observed) -> np.ndarray:
        return self.baseline.of(observed.windows)

    def odds_of(self, observed: Observed) -> np.ndarray:
        """The columns whose highest is each window's log-odds, sure known attacks included."""
        if (known := odds_of_known_attack(observed.answer)) is None:
            return observed.deciding_odds
        by_known = np.where(known > self.sure_odds, self.classifier.threshold + known - self.sure_odds, -np.inf)
        return np.maximum(observed.deciding_odds, by_known[:, None])

    def relative_flows(self, observed: Observed) -> np.ndarray | None:
        odds = observed.odds_of_flows
        return self.flows.relative(odds) if self.flows and odds is not None else None

    def unusualness(self, observed: Observed) -> np.ndarray:
        """By both scores and these thresholds, whatever the user chose to alert on. Above 1 is unusual."""
        by_classifier = self.classifier.relative(self.odds_of(observed).max(axis=1))
        return combine(by_classifier, self.novelty.relative(self.novelty_of(observed)))
