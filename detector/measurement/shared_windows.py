"""Measures the first worker and each other one on just the windows that both have scored, in the same replay."""

import json
import sqlite3
from collections import Counter
from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace

import numpy as np

from detector.errors import MessageError
from detector.flows.batch import flow_ids
from detector.flows.labels import LabelBatch
from detector.measurement.join import LabelJoin
from detector.measurement.scoreboard import SensorScores
from detector.state.sections import Plain
from detector.windows.scores import ScoreBatch
from detector.windows.table import compact, last_rows

FIRST, OTHER = "first", "other"
"""The two tracks of a pair's scores."""
_MOST_UNPAIRED = 1_000_000  # windows by which workers can be ahead: 4 million flows
_SCHEMA = """
PRAGMA auto_vacuum = FULL;
PRAGMA journal_mode = OFF;
CREATE TABLE unpaired (other TEXT, sensor TEXT, replay INT, side TEXT, id INT, scores BLOB);
CREATE UNIQUE INDEX unpaired_id ON unpaired (other, sensor, replay, side, id);
"""
_TAKE = """
DELETE FROM unpaired WHERE (other, sensor, replay, side) = (?, ?, ?, ?) AND id IN (SELECT value FROM json_each(?))
RETURNING id, scores
"""


class SharedWindows:
    """A window's score waits on disk for the other worker's. The two then go, as one batch, to a label join."""

    def __init__(self, workers: Sequence[str]) -> None:
        self._first, *self._others = workers
        self._join = LabelJoin()
        self._starts = Counter[tuple[str, str]]()
        """By worker and sensor. It tells replays apart where scores name none, as the releases' do."""
        self._replays: dict[tuple[str, str], int] = {}
        self._disk = sqlite3.connect("", check_same_thread=False)  # a temporary file
        self._disk.executescript(_SCHEMA)

    def of(self, other: str, sensor: str) -> SensorScores:
        """The tracks `FIRST` and `OTHER`, over the latest replay of which the two workers share any window."""
        return self._join.workers[other].get(sensor) or SensorScores()

    def are_on_one_replay(self, other: str, sensor: str) -> bool:
        return self._replays.get((self._first, sensor), 0) == self._replays.get((other, sensor), 0)

    def add_labels(self, batch: LabelBatch) -> None:
        if self._others:
            self._join.add_labels(batch)

    def add_scores(self, batch: ScoreBatch, worker: str) -> None:
        if "adapted" not in batch.scores:
            raise MessageError("scores without the track `adapted`")
        stream = (worker, batch.sensor)
        if batch.afresh:
            self._starts[stream] += 1
        self._replays[stream] = batch.replay or -self._starts[stream]
        batch = replace(batch, replay=self._replays[stream])
        if worker == self._first:
            for other in self._others:
                self._pair(batch, other, FIRST, OTHER)
        else:
            self._pair(batch, worker, OTHER, FIRST)

    def forget_old(self) -> None:
        self._join.forget_old()
        with self._disk:
            newest = "SELECT rowid FROM unpaired ORDER BY rowid DESC LIMIT 1 OFFSET ?"
            self._disk.execute(f"DELETE FROM unpaired WHERE rowid <= ({newest})", [_MOST_UNPAIRED])

    def close(self) -> None:
        self._join.close()
        self._disk.close()

    def save(self) -> Plain:
        streams = {"starts": list(self._starts.items()), "replays": list(self._replays.items())}
        return streams | {"join": self._join.save(), "disk": self._disk.serialize()}

    def load(self, stored: Plain) -> None:
        self._starts.update({tuple(stream): starts for stream, starts in stored["starts"]})
        self._replays = {tuple(stream): replay for stream, replay in stored["replays"]}
        self._join.load(stored["join"])
        with closing(sqlite3.connect(":memory:")) as saved:
            saved.deserialize(stored["disk"])
            saved.backup(self._disk)

    def _pair(self, batch: ScoreBatch, other: str, side: str, opposite: str) -> None:
        pair = (other, batch.sensor, batch.replay)
        ids = _window_ids(batch)
        own = np.column_stack([batch.of_windows("adapted"), batch.scores["adapted"]]).astype(np.float32)
        with self._disk:
            met = dict(self._disk.execute(_TAKE, (*pair, opposite, json.dumps(ids))))
            waiting = [(*pair, side, each, own[at].tobytes()) for at, each in enumerate(ids) if each not in met]
            self._disk.executemany("REPLACE INTO unpaired VALUES (?, ?, ?, ?, ?, ?)", waiting)
        if not (shared := [at for at, each in enumerate(ids) if each in met]):
            return
        rows_met = [np.frombuffer(met[ids[at]], np.float32) for at in shared]
        # A swap of models can change how many scores a window has.
        their_flows = np.stack(np.broadcast_arrays(*(row[1:] for row in rows_met)))
        so_far = self.of(other, batch.sensor)
        counted = so_far.windows if so_far.replay == batch.replay else 0
        rows, spans = compact(batch.spans[shared], len(batch.flows))
        both = replace(
            batch,
            first_window=counted,
            afresh=False,
            flows=batch.flows[rows],
            spans=spans,
            keys=batch.keys[shared],
            scores={side: own[shared, 1:], opposite: their_flows},
            window_scores={side: own[shared, 0], opposite: np.array([row[0] for row in rows_met])},
            parts={},
        )
        self._join.add_scores(both, other)


def _window_ids(batch: ScoreBatch) -> list[int]:
    """From each window's first flow, last flow and length. Its number depends on when its worker began."""
    flows = flow_ids(batch.flows["source"], batch.flows["row"])
    mixed = flows[batch.spans["start"]] * np.uint64(0x9E3779B97F4A7C15) + flows[last_rows(batch.spans)]
    return (mixed * np.uint64(0xBF58476D1CE4E5B9) + batch.spans["length"].astype(np.uint64)).view(np.int64).tolist()
