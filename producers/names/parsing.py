"""Name records out of a table's rows, a log's lines or a topic's events."""

from collections.abc import Sequence
from functools import lru_cache

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from detector.names.batch import Event, NameBatch
from producers.dialects.dialect import Dialect, normalise, spellings
from producers.names import suricata
from producers.names.dialects import COLUMNS, DIALECT, event_of
from producers.names.mapping import name_records
from producers.reading.json_events import events_in, table_of
from producers.reading.json_lines import JsonLayout
from producers.reading.lines import Lines
from producers.reading.mapping import ReadOptions
from producers.reading.report import ReadReport
from producers.reading.rows import Rows, TextLayout, is_empty, map_texts

_TAGS = ("dns", "ssl", "quic", "http")  # Zeek's Kafka plug-in puts each event under its log's name
_SPELLINGS = {key: spellings(names) for key, names in COLUMNS.items()}
_MAY_NAME = r'"(dns|tls|quic|http|alert|query|server_name|established|trans_depth|uri)\\*"\s*:'
_METERED = {"dns": Event.DNS, "http": Event.HTTP}


def may_hold_names(dialect: Dialect, seen: Sequence[str]) -> bool:
    """Whether a file of flows has name records among them. `seen` are the columns that its first rows have."""
    if dialect.name == "zeek":
        return not {"path", "stream", "query", "servername", "transdepth"}.isdisjoint(seen)
    return dialect.name.startswith("suricata") or "requestedservername" in seen


def wanted_columns(columns: Sequence[str]) -> list[str]:
    return list(DIALECT.header_columns(columns).values())


def names_in_rows(rows: Rows, columns: Sequence[str], options: ReadOptions, report: ReadReport) -> NameBatch:
    """Of a table with those `columns`, of which the rows have the `wanted_columns`."""
    named = DIALECT.header_columns(columns)
    if event := event_of(columns):
        events = np.full(len(rows.lines), event)
    elif "server_name" in named:  # NFStream's flows, some of which have a name
        has_name = ~is_empty(rows.table[named["server_name"]])
        rows = Rows(rows.table.filter(has_name), rows.lines[has_name])
        events = map_texts(rows.table[named.get("application", named["server_name"])], _metered_event, int)
    else:
        return NameBatch.blank("")
    return name_records({key: rows.table[name] for key, name in named.items()}, events, rows.lines, options, report)


def names_in_lines(layout: TextLayout, lines: Lines, options: ReadOptions, report: ReadReport) -> NameBatch:
    """Of data lines. Among flows, a broken line is left for their reader to tell of."""
    is_among_flows = layout.dialect is not DIALECT
    unread = ReadReport() if is_among_flows else report
    if not len(lines):
        return NameBatch.blank("")
    if not isinstance(layout, JsonLayout):
        rows = layout.parse(lines, (), wanted_columns(layout.columns), unread)
        return names_in_rows(rows, layout.columns, options, report)
    if is_among_flows:
        buffers = [None, pa.py_buffer(np.append(0, lines.ends).astype(np.int64)), pa.py_buffer(lines.data)]
        may_name = pc.match_substring_regex(pa.Array.from_buffers(pa.large_binary(), len(lines), buffers), _MAY_NAME)
        if not may_name.true_count:
            return NameBatch.blank("")
        lines = lines.without(np.flatnonzero(~may_name.to_numpy(zero_copy_only=False)))
    elif b'"conn_state"' in lines.data:
        report.warn("it begins as a name log, so the flows further on were not read; give conn.log its own file")
    numbers = lines.numbers
    events = events_in(lines.data.split(b"\n")[:-1], options.columns)
    unread.skip("not a JSON object", numbers[events.broken])
    return names_in_events(events.each, numbers[events.places], options, report)


def names_in_events(events: Sequence[dict], lines: np.ndarray, options: ReadOptions, report: ReadReport) -> NameBatch:
    """Each event is told by its own keys, so Zeek's logs and Suricata's types may come mixed."""
    found = [(at, *told) for at, event in enumerate(events) if (told := _told(event))]
    if not found:
        return NameBatch.blank("")
    places, kinds, fields = zip(*found, strict=True)
    table = table_of(fields, _SPELLINGS)
    columns = {key: table[key] for key in COLUMNS if table[key].null_count < len(table)}
    return name_records(columns, np.array(kinds), lines[list(places)], options, report)


def _told(event: dict) -> tuple[Event, dict] | None:
    if "event_type" in event and "timestamp" in event:
        return suricata.as_zeek(event)
    if len(event) == 1 and isinstance(inner := next((event[tag] for tag in _TAGS if tag in event), None), dict):
        event = inner
    nested = tuple(event["id"]) if isinstance(event.get("id"), dict) else ()
    kind = _event_by_keys(tuple(event), nested)
    return (kind, event) if kind else None


@lru_cache(1024)
def _event_by_keys(keys: tuple[str, ...], within_id: tuple[str, ...]) -> Event | None:
    return event_of({*map(normalise, keys), *(normalise(f"id.{key}") for key in within_id)})


def _metered_event(application: str) -> Event:
    """From nDPI's word, such as DNS.Google. Any other protocol that gives a server's name counts as a handshake."""
    protocol = application.lower().partition(".")[0]
    return Event.DNS if protocol in ("mdns", "llmnr", "netbios", "dhcp") else _METERED.get(protocol, Event.TLS)
