"""Events in lines that are neither JSON nor plain rows: `key=value` pairs, and rows that something has wrapped."""

import re
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from functools import lru_cache
from typing import Any

from detector.flows.addresses import is_ip, parse_address
from producers.dialects.dialect import normalise, spellings
from producers.dialects.user_columns import SYSLOG_TIME, UserColumns
from producers.reading.cells import cells_of, missing_header, separator_of

Event = dict[str, Any]
_FEWEST_PAIRS = 3  # two addresses and a time. Prose has a stray `=` or two
_PAIR = re.compile(r'(?<![^\s,;|>])([A-Za-z_][\w.-]*+)=(?:"((?:[^"\\]|\\.)*+)"|(.*?)(?=[\s,;][\w.-]++=|$))')
_ISO_TIME = r"\d{4}-\d\d-\d\dT[\d:.]+(?:Z|[-+][\d:]+)?"
_SYSLOG = re.compile(rf"(?:<\d+>(?:1 )?)?(?:(?P<dated>{_ISO_TIME})|(?P<yearless>[A-Z][a-z]{{2}} +\d\d? [\d:]{{8}})) ")
# Before each line that CloudWatch exports to S3. `aws logs tail` adds the name of the stream.
_EXPORT_TIME = re.compile(rf"^{_ISO_TIME} (eni-\S+ (?=\d ))?".encode())
_LEAP_YEARS_APART = 8  # at most


def event_in_line(line: bytes, own: UserColumns) -> Event | None:
    """None for a plain row of a table, and for anything else that holds no event."""
    line = line.strip()
    if b"\n" in line or (row_in(line, own) and not _SYSLOG.match(line.decode(errors="replace"))):
        return None
    if event := event_in_message(line, own):
        return event
    # A console's CSV has the message for one of its cells, and so has `aws logs --output text`.
    separator = "\t" if line.startswith(b"EVENTS\t") else ","
    cells = [cell.encode() for cell in cells_of(line, separator) or () if " " in cell and not _SYSLOG.match(cell)]
    return next(filter(None, (row_in(each, own) for each in (_EXPORT_TIME.sub(b"", line), *cells))), None)


def event_in_message(message: bytes, own: UserColumns) -> Event | None:
    """Of a line as its sensor wrote it, or as syslog passed it on."""
    text = message.decode(errors="replace").strip()
    syslog = _SYSLOG.match(text)
    event = row_in(message.strip(), own) or _pairs(text) or (_uneven_row(message.strip(), own) if syslog else None)
    if event and syslog:
        event[SYSLOG_TIME] = syslog["dated"] or _with_year(syslog["yearless"], datetime.now(UTC).date().isoformat())
    return event


def row_in(line: bytes, own: UserColumns) -> Event | None:
    cells = cells_of(line, separator_of(line)) or []
    names = missing_header(line, cells, own)
    return dict(zip(names, cells, strict=True)) if names else None


def _uneven_row(line: bytes, own: UserColumns) -> Event | None:
    """A firewall's rows end differently for each protocol. One counts if its addresses are where `order` says."""
    row = dict(zip(map(normalise, own.written.order), cells_of(line, separator_of(line)) or (), strict=False))
    addresses = [row.get(spellings(own.written.columns.get(role, ""))[0], "") for role in ("src_ip", "dst_ip")]
    return row if all(is_ip(parse_address(each)) for each in addresses) else None


def _pairs(text: str) -> Event | None:
    """Of two alike the first counts: iptables goes on to describe the packet that an ICMP error quotes."""
    pairs = _PAIR.findall(text) if "=" in text else []
    if len(pairs) < _FEWEST_PAIRS:
        return None
    event: Event = {}
    for key, quoted, bare in pairs:
        event.setdefault(key, quoted or bare.rstrip(",; "))
    return event


@lru_cache(1024)
def _with_year(yearless: str, today: str) -> str | None:
    """The latest year in which that day has come, allowing for any time zone."""
    latest = datetime.fromisoformat(today) + timedelta(days=2)
    for year in range(latest.year, latest.year - _LEAP_YEARS_APART - 1, -1):
        with suppress(ValueError):
            if (moment := datetime.strptime(f"{year} {yearless}", "%Y %b %d %H:%M:%S")) < latest:
                return moment.isoformat()
    return None
