"""The files of flows and of names that a PATH stands for. One bad file among several is passed over with a warning."""

import logging
import re
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from detector.errors import InputError, UnrelatedFileError
from producers.dialects.user_columns import UserColumns
from producers.names.dialects import DIALECT as NAME_DIALECT
from producers.names.dialects import NAME_LOGS
from producers.names.files import NameFile
from producers.names.parsing import may_hold_names
from producers.reading.flow_file import FlowFile
from producers.reading.mapping import ReadOptions
from producers.reading.sources import Source, sources_in
from producers.reading.tables import Table, open_table

log = logging.getLogger(__name__)

_INTERIM_LOGS = re.compile(r"(conn_long|open_conn)([-_].*)?")
_ZEEK_LOG = re.compile(rb'#separator|#fields|\{[^\n]*"(ts|_path|name)":')
_NAME_HEADER = re.compile(rb"^#path\t(dns|ssl|quic|http)$", re.MULTILINE)
_SENSORS_OWN = re.compile(r"(stderr|stdout|stats|fast|suricata|conn-summary)\.(.*\.)?log")
_WANTED = re.compile(r"(conn|dns|ssl|quic|http)\.")
_MOST_NAMED = 40


class OtherLogError(UnrelatedFileError):
    """One of the logs that a sensor keeps beside those that are wanted."""


@dataclass
class Files:
    flows: list[FlowFile] = field(default_factory=list)
    names: list[NameFile] = field(default_factory=list)
    """A file that holds both is in both lists."""

    def add(self, table: Table, options: ReadOptions, source: Source | None = None) -> None:
        if table.dialect is not NAME_DIALECT:
            self.flows.append(FlowFile(table, options, source))
        seen = [column for column in table.columns if column not in table.unseen_columns]
        if table.dialect is NAME_DIALECT or may_hold_names(table.dialect, seen):
            self.names.append(NameFile(table, options, source))


def files_in(path: str | Path, options: ReadOptions, is_wanted: Callable[[Source], bool]) -> list[FlowFile]:
    return collected(path, options, is_wanted, reads_names=False).flows


def collected(path: str | Path, options: ReadOptions, is_wanted: Callable[[Source], bool], reads_names: bool) -> Files:
    files = Files()
    refusals: list[tuple[Source, InputError]] = []
    for source in filter(is_wanted, sources_in(path)):
        try:
            # To refuse a table as flows takes long, so a header that is plainly a name log's is believed.
            has_names = not options.columns.dialect and bool(_NAME_HEADER.search(source.head(1024)))
            files.add(flows_or_names(partial(open_table, source), options, reads_names, has_names), options, source)
        except InputError as error:  # a data set comes with its column dictionary, and conn.log with stderr.log
            refusals.append((source, error))
    if refusals and not (files.flows or files.names):
        if len(refusals) == 1 and _is_other_log(*refusals[0]):
            raise OtherLogError(str(refusals[0][1]))
        raise min((error for _, error in refusals), key=lambda error: isinstance(error, UnrelatedFileError))
    others = []
    for source, refusal in refusals:
        if _is_other_log(source, refusal):
            others.append(source.name)
        else:
            log.warning("passed over %s", refusal)
    tell_of_other_logs(others)
    return files if reads_names else Files(files.flows)


def tell_of_other_logs(file_names: list[str]) -> None:
    if logs := sorted({name.partition(".")[0] for name in file_names}):
        log.info("passed over the other logs: %s", ", ".join(logs[:_MOST_NAMED]))


def flows_or_names(
    opened: Callable[[UserColumns], Table], options: ReadOptions, reads_names: bool, has_names: bool = False
) -> Table:
    try:
        table = opened(NAME_LOGS if has_names else options.columns)
    except UnrelatedFileError as refusal:
        try:
            table = opened(NAME_LOGS)
        except InputError:
            raise refusal from None
    if table.dialect is NAME_DIALECT and not reads_names:
        raise OtherLogError(f"{table.path}: holds names and no flows; `hunt`, `replay` and `up` read it")
    return table


def _is_other_log(source: Source, error: InputError) -> bool:
    """One that a sensor keeps beside its flows. A broken file, or one whose name promises flows, is no such log."""
    if _SENSORS_OWN.match(source.name) or isinstance(error, OtherLogError):
        return True
    if not isinstance(error, UnrelatedFileError) or _WANTED.match(source.name):
        return False
    return bool(_ZEEK_LOG.match(source.head(1024)))


def interim_logs(files: list[FlowFile]) -> list[FlowFile]:
    """Zeek's reports of connections that are still open, where conn.log is there to count them at their end."""
    zeek = [file for file in files if file.dialect.name == "zeek"]
    interim = [file for file in zeek if _INTERIM_LOGS.fullmatch(file.log_name)]
    if len(interim) == len(zeek):
        return []
    for file in interim:
        log.warning("passed over %s: it repeats connections that conn.log counts", file.path)
    return interim
