"""A sensor's adapted track and, if asked for, its frozen twin: the same with adaptation off."""

from collections.abc import Generator
from dataclasses import dataclass, replace

import numpy as np

from detector.adaptation.memory import Memory
from detector.adaptation.normal import Reading
from detector.adaptation.novelty import window_means
from detector.adaptation.scores import WindowScores
from detector.adaptation.track import Track
from detector.inference.job import Job, Odds
from detector.inference.scorer import Scorer
from detector.settings import Settings
from detector.state.sections import Plain, Section, StoredSections
from detector.windows.table import Windows

_TRACKS = Section("window.tracks")
_FOUNDERS = Section("window.founders")


@dataclass(frozen=True)
class Scored:
    adapted: WindowScores
    by_track: dict[str, np.ndarray]
    """As a `ScoreBatch` holds them."""


class Tracks:
    def __init__(self, scorer: Scorer, settings: Settings, measured: np.ndarray) -> None:
        self._scorer = scorer
        self._settings = settings
        policies = [settings.adapt, "off"] if settings.twin else [settings.adapt]
        self._by_policy = {name: Track(scorer, replace(settings, adapt=name), measured) for name in policies}
        self.each = list(self._by_policy.values())
        self.adapted = self.each[0]

    def score(self, windows: Windows) -> Generator[Job, Odds, Scored]:
        manifest = self._scorer.checkpoint.manifest
        members = windows.members()
        scaled = manifest.scaler.scale(windows.flows.values)
        twin = self.each[-1]
        statistics = [self.adapted.judge.statistics]
        if not np.array_equal(twin.judge.statistics, statistics[0]):
            statistics.append(twin.judge.statistics)
        odds = yield Job(scaled, members, statistics)

        if manifest.baseline_scaler != manifest.scaler:
            scaled = manifest.baseline_scaler.scale(windows.flows.values)
        reading = Reading(odds[0], window_means(scaled, members), windows.spans["length"])

        def flows_of(chosen: np.ndarray) -> np.ndarray:
            return scaled[members[chosen]]

        adapted = self.adapted.score(reading, flows_of)
        by_track = {"adapted": adapted.final_by_flow}
        if self._settings.twin:
            by_track["frozen"] = twin.score(replace(reading, flow_odds=odds[-1]), flows_of).final_by_flow
            bare = twin.judge.trained.classifier.at(manifest.thresholds.classifier)
            by_track["classifier"] = bare.relative(odds[-1])
        return Scored(adapted, by_track)

    def inherit(self, earlier: "Tracks", needed: np.ndarray | None = None) -> None:
        for track, before in zip(self.each, earlier.each, strict=True):
            track.inherit(before, needed)

    def save(self) -> dict[Section, Plain]:
        by_policy = self._by_policy.items()
        return {
            _TRACKS: {"fitted_to": self._fitted_to(), "tracks": {name: track.save() for name, track in by_policy}},
            _FOUNDERS: {name: track.judge.founders.save() for name, track in by_policy},
        }

    def load(self, stored: StoredSections) -> None:
        """Under another model, budget or policy, a track is rebuilt from the stored windows, as for a swap."""
        saved = stored.require(_TRACKS)
        founders = stored.require(_FOUNDERS)
        for name, track in self._by_policy.items():
            nearest = name if name in saved["tracks"] else next(iter(saved["tracks"]))
            is_same = nearest == name and saved["fitted_to"] == self._fitted_to()
            track.load(saved["tracks"][nearest], Memory.load(founders[nearest]), is_same)

    def _fitted_to(self) -> Plain:
        return {"model": self._scorer.checkpoint.manifest.weights_sha256, "budget": self._settings.budget_per_score}
