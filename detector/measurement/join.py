"""Joins scores with labels, whichever comes first and however late. Both wait on disk, so memory stays bounded."""

import sqlite3
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from detector.flows.batch import flow_ids
from detector.flows.labels import UNKNOWN, LabelBatch, Labels
from detector.measurement.scoreboard import SensorScores
from detector.measurement.window_log import WindowLog
from detector.state.packing import pack, unpack
from detector.windows.scores import ScoreBatch

_PAGE_ROWS = 4096
_SCHEMA = """
CREATE TABLE labels (sensor TEXT, source BLOB, page INT, stored BLOB, PRIMARY KEY (sensor, source, page));
CREATE TABLE scores (id INTEGER PRIMARY KEY, sensor TEXT, worker TEXT, stored BLOB);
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
        self.log = WindowLog(self._labels_of) if keep_windows else None
        self.workers: dict[str, dict[str, SensorScores]] = defaultdict(dict)
        """By worker name, then sensor."""
        self._next_window: dict[tuple[str, str], int] = {}
        self._families: dict[str, int] = {}
        self._disk = sqlite3.connect("", isolation_level=None, check_same_thread=False)  # a temporary file
        self._disk.executescript(_SCHEMA)

    def close(self) -> None:
        self._disk.close()

    def add_scores(self, batch: ScoreBatch, worker: str = "") -> None:
        sensors, stream = self.workers[worker], (batch.sensor, worker)
        if batch.afresh and batch.sensor in sensors:
            del sensors[batch.sensor]
            self._disk.execute("DELETE FROM scores WHERE sensor = ? AND worker = ?", stream)
        repeated = self._next_window.get(stream, 0) - batch.first_window if batch.first_window else 0
        if repeated >= len(batch):  # a broker without transactions repeats output after a crash
            return
        batch = batch.part(repeated, len(batch)) if repeated > 0 else batch
        self._next_window[stream] = batch.first_window + len(batch)
        if self.log:
            self.log.add(worker, batch)
        labels = self._labels_of(batch)
        sensors.setdefault(batch.sensor, SensorScores()).add(batch, labels)
        if (unknown := batch.flows[labels.codes == UNKNOWN]).size:
            stored = pack(_Waiting(batch, labels), b"WAIT", 1)
            number = self._disk.execute("INSERT INTO scores VALUES (NULL, ?, ?, ?)", (*stream, stored)).lastrowid
            pages = [(batch.sensor, *page, number) for page, _ in _pages(unknown["source"], unknown["row"])]
            self._disk.executemany("INSERT INTO needs VALUES (?, ?, ?, ?)", pages)

    def add_labels(self, batch: LabelBatch) -> None:
        if self.log and batch.onset:
            self.log.onsets[batch.sensor] = batch.onset
        codes = batch.labels.recoded(self._families)
        waiting: set[tuple[int]] = set()
        known = np.flatnonzero(codes != UNKNOWN)
        for page, chosen in _pages(batch.sources[known], batch.rows[known]):
            place, stored = (batch.sensor, *page), self._page(batch.sensor, page)
            stored[batch.rows[known[chosen]] % _PAGE_ROWS] = codes[known[chosen]]
            self._disk.execute("REPLACE INTO labels VALUES (?, ?, ?, ?)", (*place, stored.tobytes()))
            waiting.update(self._disk.execute("SELECT id FROM needs WHERE (sensor, source, page) = (?, ?, ?)", place))
        for (number,) in sorted(waiting):
            self._count_again(number)

    def _count_again(self, number: int) -> None:
        worker, stored = self._disk.execute("SELECT worker, stored FROM scores WHERE id = ?", (number,)).fetchone()
        waiting = unpack(stored, _Waiting, b"WAIT", 1, 1 << 30)
        batch, labels = waiting.batch, self._labels_of(waiting.batch)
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

    def _labels_of(self, batch: ScoreBatch) -> Labels:
        codes, rows = np.empty(len(batch.flows), np.int32), batch.flows["row"]
        for page, chosen in _pages(batch.flows["source"], rows):
            codes[chosen] = self._page(batch.sensor, page)[rows[chosen] % _PAGE_ROWS]
        return Labels(codes, tuple(self._families))

    def _page(self, sensor: str, page: tuple[bytes, int]) -> np.ndarray:
        query = "SELECT stored FROM labels WHERE (sensor, source, page) = (?, ?, ?)"
        found = self._disk.execute(query, (sensor, *page)).fetchone()
        return np.frombuffer(found[0], np.int32).copy() if found else np.full(_PAGE_ROWS, UNKNOWN, np.int32)


def _pages(sources: np.ndarray, rows: np.ndarray) -> Iterator[tuple[tuple[bytes, int], np.ndarray]]:
    """Each (source, page) that these flows lie on, with the flows' places."""
    pages = flow_ids(sources, rows // _PAGE_ROWS)
    order = np.argsort(pages, kind="stable")
    for chosen in np.split(order, np.flatnonzero(np.diff(pages[order])) + 1) if len(order) else ():
        yield (bytes(sources[chosen[0]]), int(rows[chosen[0]]) // _PAGE_ROWS), chosen
