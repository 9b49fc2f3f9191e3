"""Tails a growing, rotating log, so that a real sensor can feed the detector."""

import copy
import logging
import os
import queue
import sys
import threading
import time
import uuid
from collections.abc import Iterator
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import IO

import numpy as np

from detector.errors import InputError
from detector.flows.batch import SECOND_US, Mark
from detector.flows.event_time import EventClock
from detector.flows.labels import LabelledFlows
from producers.dialects.user_columns import UserColumns
from producers.playlist import Played, Selection
from producers.reading.delimited import HEADER_WITHIN_LINES
from producers.reading.flow_file import fill_missing_times
from producers.reading.lines import BLOCK_BYTES, Lines
from producers.reading.mapping import ColumnMapping
from producers.reading.report import ReadReport
from producers.reading.rows import TextLayout
from producers.reading.sources import STDIN
from producers.reading.tables import Columns, find_text_layout, text_blocks

log = logging.getLogger(__name__)

_LOOK_EVERY_S = 0.1
_TICK_EVERY_S = 5.0
_QUIET_LOOKS = 10  # a writer may finish its last lines in the old file just after the rename


def follow(path: str, selection: Selection, stopping: threading.Event) -> Iterator[Played]:
    """The log's flows from its first line on, with ticks while it is idle, until `stopping` is set.

    No start mark is sent, so a restart keeps what the detector has learned about the sensor.
    """
    if Path(path).is_dir():
        raise InputError(f"{path}: --follow takes one log file, not a folder")
    source, row, sensor = f"live-{uuid.uuid4().hex[:16]}".encode(), 0, selection.sensor
    clock = EventClock.of("")
    last_at = ticked_at = 0.0
    for chunks in [_piped(stopping)] if path == STDIN else _generations(Path(path), stopping):
        for batch, dialect in _batches(chunks, path, selection):
            now = time.monotonic()
            if batch is not None and len(batch):
                sensor, headers = sensor or dialect, batch.flows.headers
                fill_missing_times(headers["time_us"], time.time_ns() // 1000, ReadReport())
                clock.read(batch.flows)
                headers["source"], headers["row"] = source, np.arange(row, row + len(batch))
                row, last_at, ticked_at = row + len(batch), now, now
                yield from selection.sharded(LabelledFlows(replace(batch.flows, sensor=sensor), batch.labels))
            elif sensor and row and now > ticked_at + _TICK_EVERY_S:
                ticked_at = now
                tick_us = copy.copy(clock).finish().date_us + int((now - last_at) * SECOND_US)
                yield from selection.sharded(Mark(sensor, "tick", tick_us))
    if sensor and row:
        yield from selection.sharded(Mark(sensor, "end"))


def _batches(chunks: Iterator[bytes], path: str, selection: Selection) -> Iterator[tuple[LabelledFlows | None, str]]:
    """None while there is nothing new."""
    head, layout = b"", None
    for chunk in chunks:
        head += chunk
        if chunk and (layout := _layout_of(head, path, selection.read.columns)):
            break
        yield None, ""
    if layout is None:
        if head.strip():
            find_text_layout(_whole_lines(head + b"\n", path), path, selection.read.columns)  # raises with the cause
        return
    table = Columns(path, layout.dialect, layout.columns, getattr(layout, "decimal", "."))
    mapping = ColumnMapping(table, selection.read)
    for lines in text_blocks(chain([head], chunks), path):
        report = ReadReport()
        lines = layout.data_lines(lines, report) if len(lines) else lines
        batch = (
            mapping.apply(layout.parse(lines, mapping.numbers, mapping.texts, report), report) if len(lines) else None
        )
        report.skipped.pop("not a flow event", None)
        for summary in report.skip_summaries():
            log.warning("%s: %s", path, summary)
        yield batch, layout.dialect.name


def _layout_of(head: bytes, path: str, own: UserColumns) -> TextLayout | None:
    """None while the header may still be on its way."""
    lines = _whole_lines(head, path)
    try:
        return find_text_layout(lines, path, own)
    except InputError:
        if len(lines) >= HEADER_WITHIN_LINES:
            raise
        return None


def _whole_lines(head: bytes, path: str) -> Lines:
    return next(text_blocks([head], path))


def _generations(path: Path, stopping: threading.Event) -> Iterator[Iterator[bytes]]:
    """The chunks of each file that comes to stand at `path`."""
    is_told = False
    while not stopping.is_set():
        try:
            file = path.open("rb", buffering=0)
        except FileNotFoundError:
            if not is_told:
                log.warning("%s does not exist; waiting for it", path)
            is_told = True
            yield iter([b""])
            stopping.wait(_LOOK_EVERY_S)
            continue
        with file:
            yield _tailed(file, path, stopping)


def _tailed(file: IO[bytes], path: Path, stopping: threading.Event) -> Iterator[bytes]:
    quiet, opening = 0, b""
    while quiet < _QUIET_LOOKS:
        position = file.tell()
        file.seek(0)
        if file.read(len(opening)) != opening or os.fstat(file.fileno()).st_size < position:
            return  # truncated in place, as logrotate's copytruncate does
        file.seek(position)
        chunk = file.read(BLOCK_BYTES)
        opening += chunk[: 1024 - len(opening)]
        if stopping.is_set():
            yield chunk[: chunk.rfind(b"\n") + 1]
            return
        yield chunk
        quiet = 0 if chunk or not _is_replaced(file, path) else quiet + 1
        if not chunk:
            stopping.wait(_LOOK_EVERY_S)


def _is_replaced(file: IO[bytes], path: Path) -> bool:
    try:
        return not os.path.samestat(os.fstat(file.fileno()), path.stat())
    except FileNotFoundError:
        return False


def _piped(stopping: threading.Event) -> Iterator[bytes]:
    chunks: queue.Queue[bytes | None] = queue.Queue(4)

    def read() -> None:
        while chunk := os.read(sys.stdin.fileno(), BLOCK_BYTES):
            chunks.put(chunk)
        chunks.put(None)

    threading.Thread(target=read, daemon=True).start()
    while not stopping.is_set():
        try:
            if (chunk := chunks.get(timeout=_LOOK_EVERY_S)) is None:
                return
            yield chunk
        except queue.Empty:
            yield b""
