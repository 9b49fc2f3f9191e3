"""Which of the files behind some PATHs belong together."""

import logging
from collections import Counter, defaultdict
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from detector.errors import InputError
from producers.names.files import NameFile
from producers.reading.collection import (
    Files,
    OtherLogError,
    collected,
    flows_or_names,
    interim_logs,
    tell_of_other_logs,
)
from producers.reading.copies import copies_among
from producers.reading.frames import NamedTable
from producers.reading.tables import MemoryTable

if TYPE_CHECKING:
    from producers.playlist import Selection

log = logging.getLogger(__name__)

PathOrTable = str | Path | NamedTable
_Groups = dict[tuple[str, str], Files]
"""By dialect and origin. Files that were given one by one have the empty origin."""


def data_sets_in(paths: Sequence[PathOrTable], selection: "Selection", reads_names: bool) -> dict[str, Files]:
    """Files of one dialect are one data set, unless they came from different folders or archives.

    Under one `--sensor`, each PATH is a data set of its own, so that they play in the order given.
    """
    if not paths:
        raise InputError("no PATH was given")
    by_path = _files_by_path(paths, selection, reads_names)
    passed_over = _repeated(by_path, selection)
    groups: _Groups = defaultdict(Files)
    names = []
    for number, (path, files) in enumerate(zip(paths, by_path, strict=True)):
        is_folder = not isinstance(path, NamedTable) and Path(path).is_dir()
        is_collection = is_folder or len({file.path for file in files.flows} | {file.path for file in files.names}) > 1
        origin = str(number) if selection.sensor else str(path) if is_collection else ""
        for file in files.flows:
            if selection.days is not None and not file.has_day:
                log.warning("%s: left out by --days, since it has no clock and no day in its name", file.path)
            elif file not in passed_over:
                groups[file.dialect.name, origin].flows.append(file)
        names += [(file, origin) for file in files.names if file not in passed_over]
    for name_file, origin in names:
        groups[_group_of(name_file, origin, groups)].names.append(name_file)
    data_sets = {}
    taken = Counter[str]()
    for (dialect, _), files in groups.items():
        taken[dialect] += 1
        data_sets[dialect if taken[dialect] == 1 else f"{dialect}.{taken[dialect]}"] = files
    return data_sets


def _repeated(by_path: Sequence[Files], selection: "Selection") -> set[object]:
    flows = [file for files in by_path for file in files.flows]
    # An experiment may come back to a data set under one --sensor, to change the network and change it back.
    flow_copies = copies_among([file for file in flows if file.is_log or not selection.sensor])
    name_copies = copies_among([file for files in by_path for file in files.names])
    originals = {copied.path: original.path for copied, original in name_copies.items()}
    originals |= {copied.path: original.path for copied, original in flow_copies.items()}
    for copied, original in originals.items():
        log.warning("passed over %s: it repeats %s", copied, original)
    return {*interim_logs(flows), *flow_copies, *name_copies}


def _group_of(file: NameFile, origin: str, groups: _Groups) -> tuple[str, str]:
    """Names go with the flows beside them, of any dialect. A loose file also goes with the only other flows."""
    own = (file.dialect.name, origin)
    with_hosts = [key for key, files in groups.items() if any("src_ip" in each.header_fields for each in files.flows)]
    beside = [key for key in with_hosts if key[1] == origin]
    if own in groups or not (beside or (len(with_hosts) == 1 and not origin)):
        return own
    return (beside or with_hosts)[0]


def _files_by_path(paths: Sequence[PathOrTable], selection: "Selection", reads_names: bool) -> list[Files]:
    """A shell's `*.log` brings the sensor's other logs along."""
    by_path = []
    others = {}
    for path in paths:
        try:
            by_path.append(_files_of(path, selection, reads_names))
        except OtherLogError as refusal:
            by_path.append(Files())
            others[path.name if isinstance(path, NamedTable) else Path(path).name] = refusal
    if others and not any(files.flows or files.names for files in by_path):
        raise next(iter(others.values()))
    tell_of_other_logs(list(others))
    return by_path


def _files_of(path: PathOrTable, selection: "Selection", reads_names: bool) -> Files:
    if not isinstance(path, NamedTable):
        return collected(path, selection.read, selection.may_include, reads_names)
    files = Files()
    if selection.may_include(path):
        files.add(
            flows_or_names(partial(MemoryTable, path.table, path.name), selection.read, reads_names), selection.read
        )
    return files if reads_names else Files(files.flows)
