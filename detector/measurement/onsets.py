"""Which workers are scoring an altered replay, and in which window its change began.

An onset comes with the labels, before or after the scores, and each worker may be on another replay.
"""

import sqlite3
import zlib
from collections import defaultdict

import numpy as np

from detector.flows.labels import LabelBatch, Onset
from detector.state.sections import Plain
from detector.windows.scores import ScoreBatch
from detector.windows.table import members

_UNNAMED = 0
"""The replay of scores and labels that name none, as the releases' do. It stands for the sensor's latest."""
_KEPT_REPLAYS = 32  # of a sensor; that many may lie between the newest labels and the slowest worker
_KEPT_BATCHES = 100_000  # whose scores can come before the onset that they hold
_SCHEMA = """
CREATE TABLE IF NOT EXISTS held (worker TEXT, sensor TEXT, source BLOB, first_row INT, last_row INT, stored BLOB);
CREATE INDEX IF NOT EXISTS held_rows ON held (worker, sensor, source, last_row);
"""
Stream = tuple[str, str]
"""A worker and a sensor."""


class Onsets:
    def __init__(self, disk: sqlite3.Connection) -> None:
        self._disk = disk
        self._marked: dict[str, dict[int, Onset]] = defaultdict(dict)
        """By sensor, then replay."""
        self._replays: dict[Stream, int] = {}
        """The one that each is on. A live stream has none."""
        self._windows: dict[Stream, tuple[Onset, int]] = {}
        disk.executescript(_SCHEMA)

    def of(self, worker: str, sensor: str) -> Onset | None:
        """That of the replay which this worker is on, though it may not have come that far."""
        return self._marked[sensor].get(self._replays.get((worker, sensor), _UNNAMED))

    def reached(self, worker: str, sensor: str) -> tuple[Onset, int] | None:
        """With the first window that holds its flow."""
        found = self._windows.get((worker, sensor))
        return found if found and found[0] == self.of(worker, sensor) else None

    def add_labels(self, batch: LabelBatch) -> None:
        marked = self._marked[batch.sensor]
        if onset := batch.onset:
            marked.pop(_UNNAMED, None)  # so that it is the last to be dropped
            marked[onset.replay] = marked[_UNNAMED] = onset
            if len(marked) > _KEPT_REPLAYS:
                del marked[next(iter(marked))]
            for worker, sensor in self._replays:
                if sensor == batch.sensor:
                    self._look_up(worker, sensor)
        elif (latest := marked.get(_UNNAMED)) and ((batch.rows == latest.row) & (batch.sources == latest.source)).any():
            del marked[_UNNAMED]  # its flow has been played again, unaltered

    def add_scores(self, batch: ScoreBatch, worker: str) -> None:
        stream = (worker, batch.sensor)
        if batch.afresh:
            self._windows.pop(stream, None)
            self._disk.execute("DELETE FROM held WHERE (worker, sensor) = (?, ?)", stream)
        if batch.afresh or batch.replay:
            self._replays[stream] = batch.replay
        if stream in self._replays:
            self._note_rows(batch, worker)
            self._look_up(*stream)

    def forget_old(self) -> None:
        self._disk.execute("DELETE FROM held WHERE rowid <= (SELECT max(rowid) FROM held) - ?", [_KEPT_BATCHES])

    def save(self) -> Plain:
        """All but what is on the disk."""
        return {
            "marked": {sensor: list(marked.items()) for sensor, marked in self._marked.items()},
            "replays": list(self._replays.items()),
            "windows": list(self._windows.items()),
        }

    def load(self, stored: Plain) -> None:
        """After the disk has been restored."""
        self._disk.executescript(_SCHEMA)
        for sensor, marked in stored["marked"].items():
            self._marked[sensor] = {replay: Onset(**onset) for replay, onset in marked}
        self._replays = {tuple(stream): replay for stream, replay in stored["replays"]}
        self._windows = {tuple(stream): (Onset(**onset), window) for stream, (onset, window) in stored["windows"]}

    def _note_rows(self, batch: ScoreBatch, worker: str) -> None:
        """Each flow's row, with the first of these windows that holds it."""
        held = members(batch.spans)
        places, firsts = np.unique(held, return_index=True)
        flows = batch.flows[places]
        windows = batch.first_window + firsts // held.shape[1]
        for source in np.unique(flows["source"]):
            is_own = flows["source"] == source
            rows = flows["row"][is_own]
            steps = np.diff(np.stack([rows, windows[is_own]]), prepend=0)  # these compress to almost nothing
            place = (worker, batch.sensor, bytes(source), int(rows.min()), int(rows.max()))
            self._disk.execute(
                "INSERT INTO held VALUES (?, ?, ?, ?, ?, ?)", (*place, zlib.compress(steps.tobytes(), 1))
            )

    def _look_up(self, worker: str, sensor: str) -> None:
        onset = self.of(worker, sensor)
        if not onset or self.reached(worker, sensor):
            return
        query = """
            SELECT stored FROM held WHERE (worker, sensor, source) = (?1, ?2, ?3) AND last_row >= ?4 AND first_row <= ?4
            ORDER BY rowid
        """
        for (stored,) in self._disk.execute(query, (worker, sensor, onset.source, onset.row)).fetchall():
            rows, windows = np.frombuffer(zlib.decompress(stored), np.int64).reshape(2, -1).cumsum(axis=1)
            if onset.row in rows:
                self._windows[worker, sensor] = onset, int(windows[rows == onset.row][0])
                return


def onsets_of_second_release(join: Plain) -> Plain:
    """A label join's saved state had one onset for each sensor, whichever worker met it."""
    streams = [(worker, sensor) for worker, sensors in join["workers"].items() for sensor in sensors]
    reached = [stream for stream in streams if stream[1] in join["onset_windows"]]
    return {
        "marked": {sensor: [(_UNNAMED, onset)] for sensor, onset in join["onsets"].items()},
        "replays": [(stream, _UNNAMED) for stream in streams if stream[1] in join["onsets"]],
        "windows": [
            ((worker, sensor), (join["onsets"][sensor], join["onset_windows"][sensor][1])) for worker, sensor in reached
        ],
    }
