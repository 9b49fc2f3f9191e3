"""The flow files that a PATH stands for. One bad file among several is passed over with a warning."""

import logging
import re
from collections.abc import Callable
from pathlib import Path

from detector.errors import InputError, UnrelatedFileError
from producers.reading.flow_file import FlowFile
from producers.reading.mapping import ReadOptions
from producers.reading.sources import Source, sources_in
from producers.reading.tables import open_table

log = logging.getLogger(__name__)

_INTERIM_LOGS = re.compile(r"(conn_long|open_conn)([-_].*)?")


def files_in(path: str | Path, options: ReadOptions, is_wanted: Callable[[Source], bool]) -> list[FlowFile]:
    sources = [source for source in sources_in(path) if is_wanted(source)]
    files = []
    refusals = []
    for source in sources:
        try:
            files.append(FlowFile(open_table(source, options.columns), options, source))
        except InputError as error:  # a data set comes with its column dictionary, and conn.log with stderr.log
            refusals.append(error)
    if refusals and not files:
        raise min(refusals, key=lambda error: isinstance(error, UnrelatedFileError))
    for refusal in refusals:
        log.warning("passed over %s", refusal)
    return files


def interim_logs(files: list[FlowFile]) -> list[FlowFile]:
    """Zeek's reports of connections that are still open, where conn.log is there to count them at their end."""
    zeek = [file for file in files if file.dialect.name == "zeek"]
    interim = [file for file in zeek if _INTERIM_LOGS.fullmatch(file.log_name)]
    if len(interim) == len(zeek):
        return []
    for file in interim:
        log.warning("passed over %s: it repeats connections that conn.log counts", file.path)
    return interim
