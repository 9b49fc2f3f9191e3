"""The ways in which one sensor's windows are scored.

`adapted` raises the alerts. To measure it by, there may also be its `frozen` twin: our method, with no policy and
following no change. The twin also gives the bare `classifier`, and `static`, in which nothing adapts at all. A `shadow`
is another model under the same settings.
"""

from collections.abc import Generator
from dataclasses import replace
from typing import TypeVar

from detector.analysers.window.methods.scores import WindowScores
from detector.analysers.window.stored_tracks import StoredTrack
from detector.analysers.window.track import Ahead, Track
from detector.inference.job import Job, Odds
from detector.inference.scorer import Scorer
from detector.settings import DEFAULT_METHOD, Settings

Result = TypeVar("Result")


class Tracks:
    def __init__(self, scorer: Scorer, settings: Settings, shadow: Scorer | None = None) -> None:
        self._settings = settings
        without_controls = replace(settings, twin=False, static=False)
        frozen = Track(scorer, replace(settings, method=DEFAULT_METHOD, adapt="off", follow_changes=False))
        self.adapted = Track(scorer, without_controls)
        is_alike = frozen.name == self.adapted.name
        if is_alike and not settings.feedback:  # labels teach a track that raises alerts from other windows
            self.adapted = frozen
        self._twin = frozen if settings.twin or settings.static else None
        self._shadow = Track(shadow, without_controls) if shadow else None
        self.by_name = {self.adapted.name: self.adapted}
        if self._twin and self._twin is not self.adapted:
            self.by_name["twin" if is_alike else self._twin.name] = self._twin
        if self._shadow:
            self.by_name[f"shadow {self._shadow.scorer.checkpoint.manifest.weights_sha256}"] = self._shadow

    def prepare(self, ahead: Ahead, may_wait: bool) -> int:
        """How many windows all tracks can score now."""
        return min(track.prepare(ahead, may_wait) for track in self.by_name.values())

    def beside(self, ahead: Ahead, adapted: WindowScores) -> Generator[Job, Odds, dict[str, list[WindowScores]]]:
        """Every track's scores, in pieces, of the windows that `adapted` has just scored."""
        scores = {"adapted": [adapted]}
        if self._twin:
            is_adapted = self._twin is self.adapted
            frozen = [adapted] if is_adapted else (yield from self._twin.run_silently(ahead, len(adapted)))
            if self._settings.twin:
                scores["frozen"] = frozen
            scores |= {name: [piece.controls[name] for piece in frozen] for name in frozen[0].controls}
        if self._shadow:
            scores["shadow"] = _apart(self._shadow.scorer, self._shadow.run_silently(ahead, len(adapted)))
        return scores

    def swap(self, scorer: Scorer) -> None:
        for track in self.by_name.values():
            if track is not self._shadow:
                track.swap(scorer)

    def save(self) -> dict[str, StoredTrack]:
        return {name: track.save() for name, track in self.by_name.items()}

    def load(self, stored: dict[str, StoredTrack]) -> None:
        """A track that is new begins from the one that raised the alerts, which was stored first."""
        for name, track in self.by_name.items():
            track.load(stored.get(name) or next(iter(stored.values())), is_own=name in stored)


def _apart(scorer: Scorer, work: Generator[Job, Odds, Result]) -> Result:
    """For a track whose model is not the detector's, and so has no place in its micro-batches."""
    try:
        job = next(work)
        while True:
            job = work.send(scorer.score([job])[0])
    except StopIteration as done:
        return done.value
