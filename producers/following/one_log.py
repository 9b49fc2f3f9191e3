"""One followed log as steps: some records to publish, and the progress that they make."""

import copy
import hashlib
import threading
import time
import zlib
from collections.abc import Iterator
from pathlib import Path

import msgspec
import numpy as np
from msgspec.structs import replace

from detector.flows.batch import FlowBatch
from detector.flows.event_time import EventClock
from detector.names.batch import NameBatch
from producers.following.parsing import LogParser
from producers.following.place import Place
from producers.following.tail import piped, tail
from producers.names.files import source_of
from producers.playlist import PlayedOrNames
from producers.reading.flow_file import fill_missing_times
from producers.reading.ids import own_identity
from producers.reading.mapping import ReadOptions
from producers.reading.report import ReadReport
from producers.reading.sources import STDIN

_MOST_HEADER_BYTES = 2000  # compressed. Kafka allows an offset 4,096 bytes of metadata in all
_LAST_RECORDS = 5  # their median time is the present, which one wrong date does not move


class Progress(msgspec.Struct, frozen=True, kw_only=True):
    """All that a follower needs in order to carry on with one log."""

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
    """The sensor's clock less the wall's, at its last flow, or in a log without flows at its last name record."""
    names_source: str = ""
    """This and the next are to name records what `source` and `rows` are to flows."""
    name_rows: int = 0


Step = tuple[list[PlayedOrNames], Progress]


def log_steps(
    path: str, options: ReadOptions, stopping: threading.Event, progress: Progress, is_expected: bool
) -> Iterator[Step | None]:
    """None while there is nothing new. The steps are not numbered yet, and their records have no sensor."""
    parser = LogParser(path, options, progress.header and zlib.decompress(progress.header), progress.lines)
    clock = EventClock.of("")
    file = progress.place.file
    for data, place in piped(stopping) if path == STDIN else tail(Path(path), progress.place, stopping, is_expected):
        if place.file != file:
            file = place.file
            parser.begin_file()
            progress = replace(progress, rows=0, name_rows=0)
        items = parser.parse(data) if data else []
        for item in items:
            progress = replace(progress, sensor=progress.sensor or parser.dialect)
            if isinstance(item, NameBatch):
                progress = _with_names(item, progress)
                continue
            progress = _numbered(item.flows, progress)
            fill_missing_times(item.flows.headers["time_us"], wall_us(), ReadReport())
            clock.read(item.flows)
            progress = replace(progress, ahead_us=copy.copy(clock).finish().date_us - wall_us())
        if (items or place != progress.place) and not parser.is_undecided:
            progress = replace(progress, place=place, lines=parser.lines_read, header=_compressed(parser.header))
            yield [*items], progress
        else:
            yield None
    parser.end()


def wall_us() -> int:
    return time.time_ns() // 1000


def _compressed(header: bytes) -> bytes:
    whole = zlib.compress(header) if header else b""
    return whole if len(whole) <= _MOST_HEADER_BYTES else zlib.compress(header.partition(b"\n")[0] + b"\n")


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


def _with_names(records: NameBatch, progress: Progress) -> Progress:
    """Gives them their ids likewise."""
    if not progress.name_rows:
        progress = replace(progress, names_source=source_of(records, progress.names_source).decode())
    records.headers["source"] = progress.names_source.encode()
    records.headers["row"] = progress.name_rows + np.arange(len(records))
    if not progress.source:
        progress = replace(progress, ahead_us=int(np.median(records.times_us[-_LAST_RECORDS:])) - wall_us())
    return replace(progress, name_rows=progress.name_rows + len(records))
