"""A followed log as steps: some records to publish, and the progress that they make."""

import copy
import dataclasses
import hashlib
import threading
import time
import zlib
from collections.abc import Iterator
from pathlib import Path

import msgspec
import numpy as np
from msgspec.structs import replace

from detector.errors import InputError
from detector.flows.batch import FlowBatch, Mark
from detector.flows.event_time import EventClock
from detector.flows.labels import LabelledFlows
from producers.following.parsing import LogParser
from producers.following.place import Place
from producers.following.tail import piped, tail
from producers.playlist import Played, Selection
from producers.reading.flow_file import fill_missing_times
from producers.reading.ids import own_identity
from producers.reading.report import ReadReport
from producers.reading.sources import STDIN

_TICK_EVERY_S = 5.0
_MOST_HEADER_BYTES = 2000  # compressed. Kafka allows an offset 4,096 bytes of metadata in all


class Progress(msgspec.Struct, frozen=True, kw_only=True):
    """All that a follower needs in order to carry on."""

    format_version: int = 1
    step: int = 0
    place: Place = Place()
    lines: int = 0
    """Read from the present file."""
    header: bytes = b""
    """Compressed."""
    sensor: str = ""
    source: str = ""
    """Of the latest file that held a flow. With the row, it is a flow's id."""
    rows: int = 0
    """Of the present file."""
    ahead_us: int = 0
    """The sensor's clock less the wall's, at its last flow."""


Step = tuple[list[Played], Progress]


def follow(path: str, selection: Selection, stopping: threading.Event) -> Iterator[Played]:
    """The log's flows from its first line on, with ticks while it is idle, until `stopping` is set."""
    return (item for items, _ in steps(path, selection, stopping, Progress()) for item in items)


def steps(
    path: str, selection: Selection, stopping: threading.Event, progress: Progress, ends: bool = True
) -> Iterator[Step]:
    """No start mark is sent, so a restart keeps what the detector has learned about the sensor."""
    if Path(path).is_dir():
        raise InputError(f"{path}: --follow takes one log file, not a folder")
    parser = LogParser(path, selection.read, progress.header and zlib.decompress(progress.header), progress.lines)
    clock = EventClock.of("")
    file = progress.place.file
    ticked_at = time.monotonic()
    for data, place in piped(stopping) if path == STDIN else tail(Path(path), progress.place, stopping):
        if place.file != file:
            file = place.file
            parser.begin_file()
            progress = replace(progress, rows=0)
        items: list[Played] = []
        for batch in parser.parse(data) if data else ():
            progress = _numbered(
                batch.flows, replace(progress, sensor=selection.sensor or progress.sensor or parser.dialect)
            )
            fill_missing_times(batch.flows.headers["time_us"], _wall_us(), ReadReport())
            clock.read(batch.flows)
            progress = replace(progress, ahead_us=copy.copy(clock).finish().date_us - _wall_us())
            items.append(LabelledFlows(dataclasses.replace(batch.flows, sensor=progress.sensor), batch.labels))
        if not items and progress.source and time.monotonic() > ticked_at + _TICK_EVERY_S:
            items.append(Mark(progress.sensor, "tick", _wall_us() + progress.ahead_us))
        if items:
            ticked_at = time.monotonic()
        if (items or place != progress.place) and not parser.is_undecided:
            header = zlib.compress(parser.header) if parser.header else b""
            header = (
                header
                if len(header) <= _MOST_HEADER_BYTES
                else zlib.compress(parser.header.partition(b"\n")[0] + b"\n")
            )
            progress = replace(progress, step=progress.step + 1, place=place, lines=parser.lines_read, header=header)
            yield [each for item in items for each in selection.sharded(item)], progress
    parser.end()
    if ends and progress.source:
        yield selection.sharded(Mark(progress.sensor, "end")), replace(progress, step=progress.step + 1)


def _numbered(flows: FlowBatch, progress: Progress) -> Progress:
    """Gives the flows their ids, which depend only on what the log has held."""
    if not progress.rows:
        first = flows.headers[0][["time_us", "src_ip", "src_port", "dst_ip", "dst_port"]].tolist()
        digest = hashlib.sha256(f"{progress.source} {first}".encode() + flows.values[0, :5].tobytes())
        digest.update(own_identity(flows[:1]))
        progress = replace(progress, source=f"live-{digest.hexdigest()[:16]}")
    flows.headers["source"] = progress.source.encode()
    flows.headers["row"] = progress.rows + np.arange(len(flows))
    return replace(progress, rows=progress.rows + len(flows))


def _wall_us() -> int:
    return time.time_ns() // 1000
