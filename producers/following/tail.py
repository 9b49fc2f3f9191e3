"""Whole lines from a log, across renames, truncations and restarts, each lot with the place after it."""

import logging
import os
import queue
import sys
import threading
import time
from collections.abc import Generator, Iterable, Iterator
from pathlib import Path
from typing import IO

from msgspec.structs import replace

from detector import health
from detector.errors import InputError
from producers.following.place import OPENING_BYTES, Opening, Place
from producers.following.rotated import Rotated, rotated_since
from producers.reading.lines import BLOCK_BYTES, LONGEST_LINE_BYTES

log = logging.getLogger(__name__)

Lot = tuple[bytes, Place]
"""It has no lines while there is nothing new, and its reader then waits for `LOOK_EVERY_S`."""
LOOK_EVERY_S = 0.1
_QUIET_S = 1.0  # a writer may finish its last lines in the old file just after the rename
_UNREADABLE_LOOKS = 600  # a minute, in which a compressor finishes


def tail(path: Path, place: Place, stopping: threading.Event, is_expected: bool = True) -> Iterator[Lot]:
    """Unless it `is_expected`, the log may be missing for long: after a rotation, Zeek waits for a first line."""
    is_drained = False
    is_told = not is_expected
    while not stopping.is_set():
        try:
            file = path.open("rb", buffering=0)
        except FileNotFoundError:
            if not is_told:
                log.warning("%s does not exist; waiting for it", path)
            is_told = True
            yield b"", place
            continue
        with file:
            if place.modified_ns and not (os.fstat(file.fileno()).st_ino == place.inode and place.is_in(file)):
                place = yield from _catch_up(path, file, place, is_drained, stopping)
                if _is_replaced(file, path):  # meanwhile, so it may be among those that were just read
                    continue
            place, is_drained = yield from _growing(file, path, place, stopping)


def piped(stopping: threading.Event) -> Iterator[Lot]:
    chunks: queue.Queue[bytes | None] = queue.Queue(4)

    def read() -> None:
        while chunk := os.read(sys.stdin.fileno(), BLOCK_BYTES):
            chunks.put(chunk)
        chunks.put(b"\n")  # the input has ended, so its last line is whole
        chunks.put(None)

    threading.Thread(target=read, daemon=True).start()
    cutter = _Cutter("standard input", Place())
    while not stopping.is_set():
        try:
            if (chunk := chunks.get(timeout=LOOK_EVERY_S)) is None:
                return
        except queue.Empty:
            chunk = b""
        yield cutter.cut(chunk)


class _Cutter:
    """Cuts at line ends. A line that is still being written waits, and one that is too long is passed over."""

    def __init__(self, name: str, place: Place, head: bytes = b"") -> None:
        self.place = place
        self.position = place.offset
        self._name = name
        self._head = head
        self._rest = b""
        self._is_too_long = False

    def cut(self, chunk: bytes) -> Lot:
        self._head += chunk[: OPENING_BYTES - len(self._head)]
        self.position += len(chunk)
        # A writer that does not append leaves zeros where its file was truncated.
        *lines, self._rest = (self._rest + (chunk if self._rest else chunk.lstrip(b"\0"))).split(b"\n")
        if lines:
            offset = self.position - len(self._rest)
            self.place = replace(self.place, offset=offset, opening=Opening.of(self._head[:offset]))
            kept = [line for line in lines[self._is_too_long :] if len(line) < LONGEST_LINE_BYTES]
            if len(kept) < len(lines):
                too_long = f"passed over a line longer than the limit of {LONGEST_LINE_BYTES:,} bytes"
                health.rejected(len(lines) - len(kept), f"{self._name}: {too_long}")
            self._is_too_long = False
            lines = kept
        if len(self._rest) >= LONGEST_LINE_BYTES:
            self._rest = b""
            self._is_too_long = True
        return b"\n".join([*lines, b""]), self.place

    def end(self) -> None:
        if self._rest.strip():
            log.warning("%s: passed over its last line, which was never finished", self._name)


def _growing(
    file: IO[bytes], path: Path, place: Place, stopping: threading.Event
) -> Generator[Lot, None, tuple[Place, bool]]:
    """Until it is replaced or truncated. Returns the place, and whether the file was read to its end."""
    status = os.fstat(file.fileno())
    place = replace(place, inode=status.st_ino, modified_ns=place.modified_ns or status.st_mtime_ns)
    cutter = _Cutter(str(path), place, os.pread(file.fileno(), min(place.offset, OPENING_BYTES), 0))
    active_at = looked_at = time.monotonic()
    while looked_at < active_at + _QUIET_S and not stopping.is_set():
        looked_at = time.monotonic()
        chunk = os.pread(file.fileno(), BLOCK_BYTES, cutter.position)
        status = os.fstat(file.fileno())
        if not cutter.place.is_in(file) or status.st_size < cutter.position:  # as logrotate's copytruncate does
            return cutter.place, False
        if chunk:
            cutter.place = replace(cutter.place, modified_ns=status.st_mtime_ns)
        yield cutter.cut(chunk)
        if chunk or not _is_replaced(file, path):
            active_at = time.monotonic()
    if not stopping.is_set():
        cutter.end()
    return cutter.place, True


def _catch_up(
    path: Path, current: IO[bytes], place: Place, is_drained: bool, stopping: threading.Event
) -> Generator[Lot, None, Place]:
    """Reads what was rotated away since `place`. Returns the place to go on from in the file that is at `path`."""
    own, later = rotated_since(path, place)
    if not own and not is_drained and place.opening.length == OPENING_BYTES and place.is_in(current):
        return place  # the same log on another disk
    if own and not is_drained:
        place = yield from _finished(own, place, stopping)
    elif not is_drained and place.offset:
        gone = f"{path} was rotated or truncated, and no copy of the old file is beside it"
        health.lost("log", f"{gone}: any lines after byte {place.offset:,} are lost")
    for rotated in later:
        if not stopping.is_set():
            place = yield from _finished(rotated, place.in_next_file(), stopping)
    return place.in_next_file()


def _finished(rotated: Rotated, place: Place, stopping: threading.Event) -> Generator[Lot, None, Place]:
    place = replace(place, inode=rotated.inode, modified_ns=rotated.modified_ns)
    for look in range(_UNREADABLE_LOOKS):
        cutter = _Cutter(rotated.source.path, place, rotated.head[: place.offset])
        try:
            for chunk in _after(rotated.source.chunks(), place.offset):
                if stopping.is_set():
                    break
                lines, place = cutter.cut(chunk)
                yield lines, place
            else:
                cutter.end()
            break
        except (InputError, OSError) as error:
            if stopping.wait(LOOK_EVERY_S):
                break
            if look == _UNREADABLE_LOOKS - 1:
                health.lost("log", f"{error}; its lines after byte {place.offset:,} are lost")
    return place


def _after(chunks: Iterable[bytes], offset: int) -> Iterator[bytes]:
    for chunk in chunks:
        if len(chunk) > offset:
            yield chunk[offset:]
        offset = max(offset - len(chunk), 0)


def _is_replaced(file: IO[bytes], path: Path) -> bool:
    try:
        return not os.path.samestat(os.fstat(file.fileno()), path.stat())
    except FileNotFoundError:
        return False
