"""Files that repeat another: one given twice, a log beside its `.gz`, or an earlier copy of a log that has grown."""

import hashlib
import math
from collections import defaultdict
from collections.abc import Sequence

from producers.reading.flow_file import FlowFile
from producers.reading.sources import Source

_HEAD_BYTES = 4096  # past any header and into the rows, so only true copies are read to their ends


def copies_among(files: Sequence[FlowFile]) -> dict[FlowFile, FlowFile]:
    """Each copy, with the file that holds all of it. Of equals, the first is the original."""
    alike: dict[tuple[str, bytes], dict[FlowFile, Source]] = defaultdict(dict)
    for file in files:
        if file.source:
            # Without a clock, the name gives the day or the label, and so is part of what the file says.
            name = "" if file.has_clock else file.name.partition(".")[0]
            alike[name, _digest(file.source, _HEAD_BYTES)[1]][file] = file.source
    copies = {}
    for sources in (each for each in alike.values() if len(each) > 1):
        digests = {file: _digest(source) for file, source in sources.items()}
        originals: list[FlowFile] = []
        for file in sorted(sources, key=lambda each: -digests[each][0]):
            size = digests[file][0]
            if original := next((each for each in originals if _digest(sources[each], size) == digests[file]), None):
                copies[file] = original
            else:
                originals.append(file)
    return copies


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
