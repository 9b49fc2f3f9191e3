"""What a dialect table declares."""

import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from datetime import date
from functools import lru_cache
from typing import Literal

FEWEST_FEATURES = 3
"""Fewer known columns than this are taken for a coincidence of names."""

ROLES = (
    "end",  # a time, which gives the duration where no column does
    "received",  # when a collector got the record, to check the exporter's clock by
    "state",  # a word for the outcome, such as Zeek's S0 or a firewall's DENY
    "client_flags",
    "server_flags",
    "direction",  # a word such as ingress or outbound, or Argus's arrow
    "hop_src_ip",  # the addresses on this hop, where a gateway has rewritten the packet's own
    "hop_dst_ip",
    "transit",  # names a transit hop, whose ingress and egress say nothing of which host is local
    "ip_bytes_fwd",  # with headers, so no payload can be larger
    "ip_bytes_bwd",
)
"""Columns that a flow does not keep, but which tell something that it does."""
IcmpPorts = Literal["none", "type and code", "in destination", "in source"]


def normalise(name: str) -> str:
    """A column name without case, spaces or punctuation: ` Tot Fwd Pkts` and `tot_fwd_pkts` are one name."""
    return re.sub(r"[^a-z0-9]", "", name.lower())


@lru_cache(4096)
def spellings(text: str) -> tuple[str, ...]:
    """The normalised forms of the `|`-separated names in `text`."""
    return tuple(normalise(name) for name in text.split("|"))


def first_present(names: str, columns: Collection[str]) -> str | None:
    return next((name for name in spellings(names) if name and name in columns), None)


@dataclass(frozen=True)
class Capture:
    """Days on which an extractor wrote local time on a 12-hour clock with no AM or PM. All fell in office hours."""

    first_day: date
    last_day: date
    utc_offset_hours: int


@dataclass(frozen=True, eq=False)
class Dialect:
    """One extractor's file. Column names are written as the extractor spells them, with `|` between alternatives."""

    name: str
    signature: tuple[str, ...]
    """Columns that must all be present."""
    features: Mapping[str, str]
    """Canonical feature to column."""
    headers: Mapping[str, str] = field(default_factory=dict)
    """Field of `HEADER`, or one of `ROLES`, to column."""
    units: Mapping[str, float] = field(default_factory=dict)
    """What a feature's column is multiplied by to reach canonical units."""
    label: str = "label"
    family: str = ""
    """A column that names the attack where the label only says that there is one."""
    label_in_file_name: bool = False
    label_words: Mapping[str, str] = field(default_factory=dict)
    """Patterns for whole labels, each with what it stands for. The first that matches counts."""
    only_rows: Mapping[str, str] = field(default_factory=dict)
    """Column to the pattern of its value in a flow's row. Other rows are events of another type."""
    idle_rows: Mapping[str, str] = field(default_factory=dict)
    """The same for rows that every sound log has, and whose traffic, if any, other rows count."""
    is_sensor: bool = False
    """Its records leave out what was not measured, so an empty cell is unknown, and needs no repair."""
    omitted_zeros: tuple[str, ...] = ()
    """Features that such a sensor leaves out, all together, when they are 0."""
    is_users: bool = False
    """A --columns file declared it."""
    is_one_way: bool = False
    """A record that counts no reply is one direction of a conversation."""
    may_repeat_totals: bool = False
    """A two-way record may count everything since its connection began, as a firewall's interim reports do."""
    has_rough_times: bool = False
    """A record's start and end are those of a reporting window."""
    counts_headers: bool = False
    """So a packet without bytes is a count that is missing."""
    gives_totals: bool = False
    """The replies are the totals less what the client sent."""
    has_hex_flags: bool = False
    omits_ack: bool = False
    """It logs ACK only beside SYN, though every packet after a connection's first carries it."""
    icmp_ports: IcmpPorts = "none"
    """Where in the port columns it puts ICMP's type and code."""
    protocols: Mapping[str, int] = field(default_factory=dict)
    """Names of its own."""
    may_start_in_1970: bool = False
    """It dates flows by the packets, and captures from virtual machines often start there."""
    is_data_set: bool = False
    """Its files play one after another, whatever their times: published figures and stored flow ids rest on that."""
    sort_by_time: bool = False
    """Each file by itself, by start."""
    may_count_seconds: bool = False
    captures: tuple[Capture, ...] = ()
    header_row: tuple[str, ...] = ()
    """The columns of a file that comes without a header."""
    shorter_rows: tuple[int, ...] = ()
    """Other widths of such a file, which then has only the first columns."""
    bare_line: str = ""
    """How a line of such a file begins, as a pattern."""
    summary: str = ""
    """The line that begins a summary of three lines."""
    notes: tuple[str, ...] = ()
    own: Mapping[str, str] = field(default_factory=dict)
    """A user's own feature to column, in alphabetical order."""

    @property
    def whole_counts(self) -> list[str]:
        """Its counts of packets and bytes. A data set's may be scaled or averaged, and a user's be in kB."""
        if not (self.is_sensor or self.is_users):
            return []
        return [name for name in self.features if "_count_" in name and name not in self.units]

    def feature_columns(self, columns: Collection[str]) -> dict[str, str]:
        return _resolve(self.features, columns)

    def own_columns(self, columns: Collection[str]) -> dict[str, str]:
        return _resolve(self.own, columns)

    def header_columns(self, columns: Collection[str]) -> dict[str, str]:
        return _resolve(self.headers, columns)

    def declared(self) -> list[str]:
        """Every column that it reads, each with its alternatives."""
        signature = [name for names in self.signature for name in names.split("|")]
        named = [*self.features.values(), *self.own.values(), *self.headers.values(), *signature, *self.only_rows]
        named += self.idle_rows
        return [names for names in (*named, self.label, self.family) if names]

    def fits(self, columns: Collection[str]) -> bool:
        if not all(first_present(names, columns) for names in self.signature):
            return False
        return self.is_sensor or len(self.feature_columns(columns)) >= FEWEST_FEATURES


def _resolve(table: Mapping[str, str], columns: Collection[str]) -> dict[str, str]:
    return {target: column for target, names in table.items() if (column := first_present(names, columns))}
