"""The ways in which one sensor's windows are scored.

`adapted` raises the alerts. To measure it by, there may also be its `frozen` twin, which has no policy and follows no
change, the bare `classifier`, and `static`, in which nothing adapts at all. A `shadow` is another model under
the same settings.
"""

from collections.abc import Generator
from dataclasses import replace

import numpy as np

from detector.analysers.window.memory import Memory
from detector.analysers.window.methods.normal import Reading
from detector.analysers.window.methods.novelty import window_means
from detector.analysers.window.methods.scores import WindowScores
from detector.analysers.window.methods.track import Track
from detector.inference.encoded_flows import EncodedFlows
from detector.inference.job import Job, Odds
from detector.inference.scorer import Scorer
from detector.settings import Settings
from detector.state.sections import Plain, Section, StoredSections
from detector.windows.table import Key, Windows


def _with_changes_and_policy_state(stored: Plain) -> Plain:
    tracks = {
        policy: track | {"has_changed": False, "fitted": track["fitted"] | {"policy_state": None}}
        for policy, track in stored["tracks"].items()
    }
    return stored | {"tracks": tracks}


def _with_earlier_founders(stored: Plain) -> Plain:
    return {policy: {"present": founders, "earlier": Memory.empty().save()} for policy, founders in stored.items()}


_TRACKS = Section("window.tracks", [_with_changes_and_policy_state])
_FOUNDERS = Section("window.founders", [_with_earlier_founders])
_CHANGES = Section("window.changes")


class Tracks:
    def __init__(self, scorer: Scorer, settings: Settings, measured: np.ndarray, shadow: Scorer | None = None) -> None:
        self._scorer = scorer
        self._settings = settings
        self._encoded = EncodedFlows(scorer.backend)
        self.adapted = Track(scorer, settings, measured)
        self._by_name = {_name_of(settings): self.adapted}
        frozen = replace(settings, adapt="off", follow_changes=False)
        if (settings.twin or settings.static) and _name_of(frozen) not in self._by_name:
            self._by_name[_name_of(frozen)] = Track(scorer, frozen, measured)
        self._twin = self._by_name.get(_name_of(frozen), self.adapted)
        self.following = {"adapted": self.adapted}
        """Those that follow changes and watch for crowds."""
        if shadow:
            name = f"shadow {shadow.checkpoint.manifest.weights_sha256}"
            self._by_name[name] = self.following["shadow"] = Track(shadow, settings, measured)
        self.each = list(self._by_name.values())

    def score(self, windows: Windows, key: Key) -> Generator[Job, Odds, dict[str, WindowScores]]:
        """By the track's name."""
        manifest = self._scorer.checkpoint.manifest
        members = windows.members()
        scaled = manifest.scaler.scale(windows.flows.values)
        twin = self._twin
        statistics = [self.adapted.judge.statistics]
        if not np.array_equal(twin.judge.statistics, statistics[0]):
            statistics.append(twin.judge.statistics)
        if key == "sensor":  # only the last window's flows come again
            odds = yield Job(scaled, members, statistics)
        else:
            encoded = self._encoded.of(windows.arrivals["position"], scaled)
            odds = yield Job(encoded, members, statistics, is_encoded=True)

        if manifest.baseline_scaler != manifest.scaler:
            scaled = manifest.baseline_scaler.scale(windows.flows.values)
        reading = Reading(odds[0], window_means(scaled, members), windows.spans["length"])
        frozen_reading = replace(reading, flow_odds=odds[-1])

        def flows_of(chosen: np.ndarray) -> np.ndarray:
            return scaled[members[chosen]]

        scores = {"adapted": self.adapted.score(windows, reading, flows_of)}
        if self._settings.twin:
            scores["frozen"] = twin.score(windows, frozen_reading, flows_of)
            scores["classifier"] = twin.judge.score_bare(frozen_reading)
        if self._settings.static:
            scores["static"] = twin.judge.score(frozen_reading, twin.judge.trained)
        if shadow := self.following.get("shadow"):
            scores["shadow"] = _score_apart(shadow, windows, members)
        return scores

    def inherit(self, earlier: "Tracks", needed: np.ndarray | None = None) -> None:
        for track, before in zip(self.each, earlier.each, strict=True):
            track.inherit(before, needed)

    def save(self) -> dict[Section, Plain]:
        by_name = self._by_name.items()
        return {
            _TRACKS: {"fitted_to": self._fitted_to(), "tracks": {name: track.save() for name, track in by_name}},
            _FOUNDERS: {name: track.save_founders() for name, track in by_name},
            _CHANGES: {name: track.save_watches() for name, track in by_name},
        }

    def load(self, stored: StoredSections) -> None:
        """Under another model, budget or policy, a track is rebuilt from the stored windows, as for a swap."""
        saved = stored.require(_TRACKS)
        founders = stored.require(_FOUNDERS)
        watches = stored.get(_CHANGES) or {}
        for name, track in self._by_name.items():
            nearest = name if name in saved["tracks"] else next(iter(saved["tracks"]))
            is_same = nearest == name and saved["fitted_to"] == self._fitted_to()
            track.load(saved["tracks"][nearest], founders[nearest], watches.get(nearest), is_same)

    def _fitted_to(self) -> Plain:
        return {"model": self._scorer.checkpoint.manifest.weights_sha256, "budget": self._settings.budget_per_score}


def _score_apart(track: Track, windows: Windows, members: np.ndarray) -> WindowScores:
    """For a track whose model is not the detector's, and so has no place in its micro-batches."""
    scorer = track.judge.scorer
    manifest = scorer.checkpoint.manifest
    [[odds]] = scorer.score([Job(manifest.scaler.scale(windows.flows.values), members, [track.judge.statistics])])
    scaled = manifest.baseline_scaler.scale(windows.flows.values)
    reading = Reading(odds, window_means(scaled, members), windows.spans["length"])
    return track.score(windows, reading, lambda chosen: scaled[members[chosen]])


def _name_of(settings: Settings) -> str:
    """That of the policy, which is all that tells a track from its twin, but for one case."""
    return "off, following" if settings.adapt == "off" and settings.follows_changes else settings.adapt
