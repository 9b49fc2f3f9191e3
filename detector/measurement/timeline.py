"""A sensor's figures along its stream, in a bounded number of buckets of consecutive windows."""

from typing import Any

import numpy as np

from detector.measurement.figures import ATTACK, of_outcomes
from detector.state.sections import Plain
from detector.windows.scores import ScoreBatch

BUCKETS = 512
ROLLING_WINDOWS = 512
_STORED = ("width", "ends_us", "versions", "peaks", "outcomes")


class Timeline:
    def __init__(self) -> None:
        self._width = 8
        self._ends_us = np.zeros(BUCKETS, np.int64)
        self._versions = np.zeros(BUCKETS, np.int64)
        self._peaks: dict[str, np.ndarray] = {}
        self._outcomes: dict[str, np.ndarray] = {}

    def save(self) -> Plain:
        return {name: getattr(self, f"_{name}") for name in _STORED}

    def load(self, stored: Plain) -> None:
        for name in _STORED:
            setattr(self, f"_{name}", stored[name])

    def add(self, batch: ScoreBatch, kinds: np.ndarray, labelled: np.ndarray, weight: int) -> None:
        while (batch.first_window + len(batch) - 1) // self._width >= BUCKETS:
            self._widen()
        buckets = (batch.first_window + np.arange(len(batch))) // self._width
        np.maximum.at(self._ends_us, buckets, batch.flows["time_us"][batch.spans["start"] + batch.spans["length"] - 1])
        self._versions[buckets] = batch.model_version
        for track in batch.scores:
            scores = batch.of_windows(track)
            np.maximum.at(self._peaks.setdefault(track, np.full(BUCKETS, -np.inf, np.float32)), buckets, scores)
            outcomes = self._outcomes.setdefault(track, np.zeros((BUCKETS, 3, 2), np.int64))
            np.add.at(outcomes, (buckets[labelled], kinds[labelled], (scores[labelled] > 1).astype(int)), weight)

    def rolling(self) -> dict[str, dict[str, Any]]:
        """Each track's window figures over the latest labelled windows."""
        latest = {track: np.flatnonzero(each.any(axis=(1, 2))).max(initial=0) for track, each in self._outcomes.items()}
        return {track: self._rolling(track, bucket) for track, bucket in latest.items()}

    def rows(self) -> list[dict[str, Any]]:
        """One row for each bucket and track, with figures so far and over the last `ROLLING_WINDOWS` or so."""
        rows = []
        for track, outcomes in self._outcomes.items():
            totals = outcomes.cumsum(axis=0)
            for bucket in np.flatnonzero(np.isfinite(self._peaks[track])).tolist():
                row = {
                    "track": track,
                    "first_window": bucket * self._width,
                    "time_us": int(self._ends_us[bucket]),
                    "model_version": int(self._versions[bucket]),
                    "peak_score": float(self._peaks[track][bucket]),
                    "labelled_windows": int(outcomes[bucket].sum()),
                    "attack_windows": int(outcomes[bucket, ATTACK].sum()),
                }
                for span, figures in (
                    ("cumulative", of_outcomes(totals[bucket])),
                    ("rolling", self._rolling(track, bucket)),
                ):
                    row |= {
                        f"{span}_{name}": figures[name]
                        for name in ("f1", "recall", "false_alarm_rate", "all_attack_f1")
                    }
                rows.append(row)
        return rows

    def stretches(self, track: str, shortest: int, most: int) -> np.ndarray:
        """Outcomes (stretches, 3 kinds, 2) of consecutive labelled windows, about as many in each."""
        buckets = self._outcomes.get(track, np.zeros((0, 3, 2), np.int64))
        buckets = buckets[buckets.any(axis=(1, 2))]
        if not len(buckets):
            return buckets
        count = int(np.clip(buckets.sum() // shortest, 1, min(most, len(buckets))))
        return np.stack([each.sum(axis=0) for each in np.array_split(buckets, count)])

    def _rolling(self, track: str, bucket: int) -> dict[str, Any]:
        first = max(bucket + 1 - max(ROLLING_WINDOWS // self._width, 1), 0)
        return of_outcomes(self._outcomes[track][first : bucket + 1].sum(axis=0))

    def _widen(self) -> None:
        def paired(values: np.ndarray, merge: np.ufunc, blank: float) -> np.ndarray:
            merged = merge(values[::2], values[1::2])
            return np.concatenate([merged, np.full_like(merged, blank)])

        self._width *= 2
        self._ends_us, self._versions = paired(self._ends_us, np.maximum, 0), paired(self._versions, np.maximum, 0)
        self._peaks = {track: paired(each, np.maximum, -np.inf) for track, each in self._peaks.items()}
        self._outcomes = {track: paired(each, np.add, 0) for track, each in self._outcomes.items()}
