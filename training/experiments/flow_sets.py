"""A data set's labelled flows, in memory."""

import hashlib
from dataclasses import dataclass
from typing import Any

import numpy as np

from detector.errors import InputError
from detector.flows.batch import weekdays_of
from detector.flows.labels import BENIGN, UNKNOWN, LabelledFlows
from detector.flows.vocabulary import FEATURES
from producers.playlist import Playlist


@dataclass(frozen=True)
class FlowSet:
    values: np.ndarray
    codes: np.ndarray
    """`BENIGN`, or the number of an attack family."""
    weekdays: np.ndarray
    files: list[str]

    @property
    def attacks(self) -> np.ndarray:
        return self.codes > BENIGN

    def describe(self) -> dict[str, Any]:
        digest = hashlib.sha256(self.codes.data)
        digest.update(self.values.data)
        digest.update(self.weekdays.data)
        counts = {"flows": len(self.codes), "attacks": int(self.attacks.sum())}
        return {"files": self.files, **counts, "sha256": digest.hexdigest()}


def load_flow_sets(playlist: Playlist) -> dict[str, FlowSet]:
    return {sensor: _load(playlist, sensor) for sensor in sorted(playlist.sensors)}


def _load(playlist: Playlist, sensor: str) -> FlowSet:
    files, families, filled = playlist.sensors[sensor], dict[str, int](), 0
    most = sum(file.rows for file in files)
    values, codes, days = np.empty((most, len(FEATURES)), np.float32), np.empty(most, np.int32), np.empty(most, np.int8)
    for batch in playlist.play(sensor):
        if isinstance(batch, LabelledFlows):
            batch = batch[batch.labels.codes != UNKNOWN]
            rows = slice(filled, filled := filled + len(batch))
            batch.flows.copy_values(values[rows])
            codes[rows] = batch.labels.recoded(families)
            days[rows] = weekdays_of(batch.flows.headers["time_us"])
    found = FlowSet(values[:filled], codes[:filled], days[:filled], [file.name for file in files])
    if not filled:
        raise InputError(f"{files[0].path}: the flows of {sensor} have no labels, and an experiment needs them")
    if found.attacks.all() or not found.attacks.any():
        raise InputError(f"{files[0].path}: the flows of {sensor} hold one class only; an experiment needs both")
    return found
