"""Files that repeat another: one given twice, a log beside its `.gz`, or an earlier copy of a log that has grown.

Also records that repeat those of another file, as exports of overlapping times do.
"""

import hashlib
import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TypeVar

import numpy as np

from detector.flows.labels import LabelledFlows
from detector.state.tables import count_alike
from producers.names.files import NameFile
from producers.reading.flow_file import FlowFile
from producers.reading.order import content_digests
from producers.reading.sources import Source

_HEAD_BYTES = 4096  # past any header and into the rows, so only true copies are read to their ends
File = TypeVar("File", FlowFile, NameFile)


def copies_among(files: Sequence[File]) -> dict[File, File]:
    """Each copy, with the file that holds all of it. Of equals, the first is the original."""
    alike: dict[tuple[str, bytes], dict[File, Source]] = defaultdict(dict)
    for file in files:
        if file.source:
            # Without a clock, the name gives the day or the label, and so is part of what the file says.
            name = "" if file.has_clock else file.name.partition(".")[0]
            alike[name, _digest(file.source, _HEAD_BYTES)[1]][file] = file.source
    copies = {}
    for sources in (each for each in alike.values() if len(each) > 1):
        digests = {file: _digest(source) for file, source in sources.items()}
        originals: list[File] = []
        for file in sorted(sources, key=lambda each: -digests[each][0]):
            size = digests[file][0]
            if original := next((each for each in originals if _digest(sources[each], size) == digests[file]), None):
                copies[file] = original
            else:
                originals.append(file)
    return copies


def without_overlap(batches: Iterable[LabelledFlows], tell: Callable[[int], None]) -> Iterator[LabelledFlows]:
    """Of sorted records that have their file's number for a row. At the end, `tell` gets the count of those dropped.

    Equal records within a file may be equal packets, so of each set of equals, those of the file with most are kept.
    """
    dropped = 0
    for batch, sets in _with_whole_sets(batches):
        if sets[-1] + 1 < len(batch):
            files = batch.flows.headers["row"]
            counts = count_alike(sets << 32 | files)
            ranked = np.lexsort((files, -counts, sets))
            fullest = files[ranked[np.flatnonzero(np.diff(sets, prepend=-1))]]
            is_kept = files == fullest[sets]
            dropped += int((~is_kept).sum())
            batch = batch[is_kept]
        yield batch
    tell(dropped)


def _with_whole_sets(batches: Iterable[LabelledFlows]) -> Iterator[tuple[LabelledFlows, np.ndarray]]:
    """Each record with the number of its set of equals. A batch's last set waits, since the next may hold more."""
    held: list[LabelledFlows] = []
    for batch in batches:
        batch = LabelledFlows.join([*held, batch])
        digests = content_digests(batch.flows)
        sets = np.append(0, np.cumsum(digests[1:] != digests[:-1]))
        last = int(sets.searchsorted(sets[-1]))
        held = [batch[last:]]
        if last:
            yield batch[:last], sets[:last]
    for batch in held:
        yield batch, np.zeros(len(batch), np.int64)


def _digest(source: Source, most_bytes: float = math.inf) -> tuple[int, bytes]:
    """The number of decompressed bytes up to that many, and their digest."""
    digest = hashlib.sha256()
    size = 0
    for chunk in source.chunks(_HEAD_BYTES):
        wanted = chunk[: int(min(len(chunk), most_bytes - size))]
        digest.update(wanted)
        size += len(wanted)
        if size == most_bytes:
            break
    return size, digest.digest()
