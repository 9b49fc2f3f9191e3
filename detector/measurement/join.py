"""Joins scores with labels, whichever comes first. Both wait on disk, so memory stays bounded."""

import sqlite3
import zlib
from collections import defaultdict
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass, replace

import numpy as np

from detector.flows.batch import DAY_US, flow_ids
from detector.flows.labels import UNKNOWN, LabelBatch, Labels
from detector.measurement.onsets import Onsets, onsets_of_second_release
from detector.measurement.scoreboard import SensorScores
from detector.measurement.window_log import WindowLog
from detector.state.packing import pack, unpack
from detector.state.sections import Plain
from detector.windows.scores import ScoreBatch

_PAGE_ROWS = 4096
_WAITING_US = 7 * DAY_US  # of event time, which is as long as the labels topic keeps a label
_MOST_WAITING_BYTES = 64 << 20  # the scores of about 4 million flows
_MOST_PAGES = 250_000  # the labels of a billion flows
_NEEDING = "SELECT id FROM needs WHERE (sensor, source, page) = (?, ?, ?)"
_SCHEMA = """
PRAGMA auto_vacuum = FULL;  -- or the file stays as large as the largest backlog made it
CREATE TABLE labels (sensor TEXT, source BLOB, page INT, stored BLOB, met_us INT, PRIMARY KEY (sensor, source, page));
CREATE TABLE scores (id INTEGER PRIMARY KEY, sensor TEXT, worker TEXT, stored BLOB, time_us INT);
CREATE TABLE needs (sensor TEXT, source BLOB, page INT, id INT REFERENCES scores ON DELETE CASCADE);
CREATE INDEX needs_page ON needs (sensor, source, page);
CREATE INDEX needs_id ON needs (id);
PRAGMA foreign_keys = ON;
PRAGMA journal_mode = OFF;
"""


@dataclass(frozen=True)
class _Waiting:
    batch: ScoreBatch
    counted_with: Labels


class LabelJoin:
    """A score batch is counted at once with the labels known, and counted again as the rest arrive."""

    def __init__(self, keep_windows: bool = False) -> None:
        self.workers: dict[str, dict[str, SensorScores]] = defaultdict(dict)
        """By worker name, then sensor."""
        self._clocks_us: dict[str, int] = {}
        self._next_window: dict[tuple[str, str], int] = {}
        self._families: dict[str, int] = {}
        self._disk = sqlite3.connect("", isolation_level=None, check_same_thread=False)  # a temporary file
        self._disk.executescript(_SCHEMA)
        self.onsets = Onsets(self._disk)
        self.log = WindowLog(self._labels_of, self.onsets.of) if keep_windows else None

    def close(self) -> None:
        self._disk.close()

    def save(self) -> Plain:
        return {
            "workers": {
                worker: {sensor: scores.save() for sensor, scores in own.items()}
                for worker, own in self.workers.items()
            },
            "next_window": list(self._next_window.items()),
            "onsets": self.onsets.save(),
            "clocks_us": self._clocks_us,
            "families": self._families,
            "disk": self._disk.serialize(),
        }

    def load(self, stored: Plain) -> None:
        for worker, own in stored["workers"].items():
            self.workers[worker] = {sensor: SensorScores.load(scores) for sensor, scores in own.items()}
        self._next_window = {tuple(stream): window for stream, window in stored["next_window"]}
        self._clocks_us = stored["clocks_us"]
        self._families = stored["families"]
        with closing(sqlite3.connect(":memory:")) as saved:
            saved.deserialize(stored["disk"])
            saved.backup(self._disk)
        self.onsets.load(stored["onsets"])

    def forget_old(self) -> None:
        """Stop waiting for labels that are a week late, or would take too much room."""
        self.onsets.forget_old()
        disk = self._disk
        for sensor, clock_us in self._clocks_us.items():
            old = sensor, clock_us, _WAITING_US
            disk.execute("DELETE FROM scores WHERE sensor = ? AND abs(time_us - ?) > ?", old)
            if not self.log:  # its rows still need the labels
                disk.execute("DELETE FROM labels WHERE sensor = ? AND abs(met_us - ?) > ?", old)
        newer = "SELECT id, sum(length(stored)) OVER (ORDER BY id DESC) AS bytes FROM scores"
        disk.execute(
            f"DELETE FROM scores WHERE id IN (SELECT id FROM ({newer}) WHERE bytes > ?)", [_MOST_WAITING_BYTES]
        )
        disk.execute(
            "DELETE FROM labels WHERE rowid <= (SELECT max(rowid) FROM labels) - ? AND met_us IS NULL", [_MOST_PAGES]
        )

    def add_scores(self, batch: ScoreBatch, worker: str = "") -> None:
        sensors = self.workers[worker]
        stream = (batch.sensor, worker)
        if batch.sensor in sensors and (batch.afresh or batch.replay != sensors[batch.sensor].replay):
            batch = replace(batch, afresh=True)  # the first scores of this replay may have expired unread
            del sensors[batch.sensor]
            del self._next_window[stream]
            self._disk.execute("DELETE FROM scores WHERE sensor = ? AND worker = ?", stream)
        repeated = self._next_window.get(stream, 0) - batch.first_window if batch.first_window else 0
        if repeated >= len(batch):  # a broker without transactions repeats output after a crash
            return
        batch = batch.part(repeated, len(batch)) if repeated > 0 else batch
        self._next_window[stream] = batch.first_window + len(batch)
        if self.log:
            self.log.add(worker, batch)
        time_us = self._clocks_us[batch.sensor] = int(np.median(batch.flows["time_us"]))
        labels = self._labels_of(batch, time_us)
        self.onsets.add_scores(batch, worker)
        scores = sensors.setdefault(batch.sensor, SensorScores(batch.replay))
        scores.method = batch.method
        scores.add(batch, labels)
        if (unknown := batch.flows[labels.codes == UNKNOWN]).size:
            stored = pack(_Waiting(batch, labels), b"WAIT", 1)
            number = self._disk.execute(
                "INSERT INTO scores VALUES (NULL, ?, ?, ?, ?)", (*stream, stored, time_us)
            ).lastrowid
            pages = [(batch.sensor, *page, number) for page, _ in _pages(unknown["source"], unknown["row"])]
            self._disk.executemany("INSERT INTO needs VALUES (?, ?, ?, ?)", pages)

    def add_labels(self, batch: LabelBatch) -> None:
        self.onsets.add_labels(batch)
        codes = batch.labels.recoded(self._families)
        waiting: set[tuple[int]] = set()
        known = np.flatnonzero(codes != UNKNOWN)
        for page, chosen in _pages(batch.sources[known], batch.rows[known]):
            place = (batch.sensor, *page)
            stored = self._page(batch.sensor, page)
            stored[batch.rows[known[chosen]] % _PAGE_ROWS] = codes[known[chosen]]
            self._disk.execute(
                "REPLACE INTO labels VALUES (?, ?, ?, ?, NULL)", (*place, zlib.compress(stored.tobytes(), 1))
            )
            waiting.update(self._disk.execute(_NEEDING, place))
        for (number,) in sorted(waiting):
            self._count_again(number)

    def _count_again(self, number: int) -> None:
        worker, stored = self._disk.execute("SELECT worker, stored FROM scores WHERE id = ?", (number,)).fetchone()
        waiting = unpack(stored, _Waiting, b"WAIT", 1, 1 << 30)
        batch = waiting.batch
        labels = self._labels_of(batch, self._clocks_us[batch.sensor])
        if np.array_equal(labels.codes, waiting.counted_with.codes):
            return
        scores = self.workers[worker][batch.sensor]
        scores.add(batch, waiting.counted_with, weight=-1)
        scores.add(batch, labels)
        if (labels.codes == UNKNOWN).any():
            stored = pack(_Waiting(batch, labels), b"WAIT", 1)
            self._disk.execute("UPDATE scores SET stored = ? WHERE id = ?", (stored, number))
        else:
            self._disk.execute("DELETE FROM scores WHERE id = ?", (number,))

    def _labels_of(self, batch: ScoreBatch, met_us: int | None = None) -> Labels:
        codes = np.empty(len(batch.flows), np.int32)
        rows = batch.flows["row"]
        for page, chosen in _pages(batch.flows["source"], rows):
            codes[chosen] = self._page(batch.sensor, page)[rows[chosen] % _PAGE_ROWS]
            if met_us is not None:
                query = "UPDATE labels SET met_us = ? WHERE (sensor, source, page) = (?, ?, ?)"
                self._disk.execute(query, (met_us, batch.sensor, *page))
        return Labels(codes, tuple(self._families))

    def _page(self, sensor: str, page: tuple[bytes, int]) -> np.ndarray:
        query = "SELECT stored FROM labels WHERE (sensor, source, page) = (?, ?, ?)"
        found = self._disk.execute(query, (sensor, *page)).fetchone()
        if not found:
            return np.full(_PAGE_ROWS, UNKNOWN, np.int32)
        return np.frombuffer(zlib.decompress(found[0]), np.int32).copy()


def from_second_release(stored: Plain) -> Plain:
    """What its label join saved, as `load` takes it. Its scores named no replay and no method."""
    workers = {
        worker: {sensor: scores | {"replay": 0, "method": ""} for sensor, scores in own.items()}
        for worker, own in stored["workers"].items()
    }
    return stored | {"workers": workers, "onsets": onsets_of_second_release(stored)}


def _pages(sources: np.ndarray, rows: np.ndarray) -> Iterator[tuple[tuple[bytes, int], np.ndarray]]:
    """Each (source, page) that these flows lie on, with the flows' places."""
    pages = flow_ids(sources, rows // _PAGE_ROWS)
    order = np.argsort(pages, kind="stable")
    for chosen in np.split(order, np.flatnonzero(np.diff(pages[order])) + 1) if len(order) else ():
        yield (bytes(sources[chosen[0]]), int(rows[chosen[0]]) // _PAGE_ROWS), chosen
