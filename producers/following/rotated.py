"""Finds the files that a log was rotated into, where logrotate, Suricata and zeekctl put them."""

import glob
import re
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from detector.errors import InputError
from producers.following.place import OPENING_BYTES, Place
from producers.reading.sources import Source, sources_in

_DATED_FOLDERS = "[0-9][0-9][0-9][0-9]-[0-9][0-9]-[0-9][0-9]"
_COARSE_CLOCK_NS = 2 * 10**9  # gzip and some file systems keep whole seconds


@dataclass(frozen=True)
class Rotated:
    source: Source
    inode: int
    modified_ns: int
    head: bytes


def rotated_since(path: Path, place: Place) -> tuple[Rotated | None, list[Rotated]]:
    """The file that `place` is in, if it has been rotated and can be found, and the later ones, oldest first."""
    files = sorted(_rotated(path, place.modified_ns - _COARSE_CLOCK_NS), key=lambda each: each.modified_ns)
    files = [each for each in files if not any(opening.begins(each.head) for opening in place.finished)]
    alike = [each for each in files if place.opening.begins(each.head)]
    own = next((each for each in alike if each.inode == place.inode), None)
    if not own and place.opening.length:  # copied or compressed
        own = next((each for each in alike if each.modified_ns + _COARSE_CLOCK_NS >= place.modified_ns), None)
    heads = {own.head} if own else set()
    later = []
    for each in files:
        if each.head not in heads and each.modified_ns >= (own.modified_ns if own else place.modified_ns + 1):
            heads.add(each.head)  # while it is being compressed, a file is there twice
            later.append(each)
    return own, later


def _rotated(path: Path, since_ns: int) -> list[Rotated]:
    """Such as conn.log.1, conn.log-20270131.gz, conn.2027-01-31-10.log and ../2027-01-31/conn.10:00-11:00.log.gz."""
    path = path.absolute()
    name = re.compile(rf"({re.escape(path.name)}|{re.escape(path.stem)})[._-]+\d.*|{re.escape(path.name)}\.(old|gz)")
    pattern = f"{glob.escape(path.stem)}*"
    found = []
    for each in (*path.parent.glob(pattern), *path.parent.parent.glob(f"{_DATED_FOLDERS}/{pattern}")):
        with suppress(OSError, InputError, ValueError):  # it has just been moved on, or is not yet whole
            status = each.stat()
            if name.fullmatch(each.name) and each != path and status.st_mtime_ns >= since_ns:
                [source] = sources_in(each)
                found.append(Rotated(source, status.st_ino, status.st_mtime_ns, source.head(OPENING_BYTES)))
    return found
