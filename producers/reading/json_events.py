"""A sensor's JSON events, taken out of whatever shipped them, and made into columns."""

import json
import logging
import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from itertools import chain
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa

from producers.dialects.dialect import normalise
from producers.dialects.user_columns import UserColumns
from producers.reading import azure
from producers.reading.text_events import Event, event_in_line, event_in_message, row_in

log = logging.getLogger(__name__)

_TAGS = ("conn", "jsonPayload", "_source")  # Zeek's Kafka plug-in, Google Cloud Logging, and Elasticsearch's exports
MESSAGE_KEYS = ("message", "@message", "log", "_raw")  # shippers and CloudWatch keep the sensor's line as text
_LISTS = ("records", "logEvents")  # Azure, and CloudWatch's subscriptions
_ANSWERS = ("hits", "_index", "events", "response", "responses", "results", "values", "entries")  # see `_content_of`
_WRAPPERS = frozenset((*_TAGS, *MESSAGE_KEYS, *_LISTS, *_ANSWERS, "flowRecords", "category"))
_SYSLOG_PREFIX = re.compile(rb'(<\d+>|[A-Z][a-z]{2} +\d|\d{4}-\d\d-\d\dT)[^{",\t]{0,300}(?=\{ ?")')
_KNOWN_LEVELS = 3  # as in zeek.connection.state
_USERS_LEVELS = 8  # twice as many as Hubble's flow.l4.TCP.source_port
_SPACE = re.compile(r"\s*")
_decode = msgspec.json.Decoder().decode
_decode_object = msgspec.json.Decoder(dict).decode
_normalise = lru_cache(maxsize=4096)(normalise)


@dataclass(frozen=True)
class Events:
    each: list[Event]
    places: np.ndarray
    """For each event, the text that it came from."""
    broken: list[int]
    """Texts that hold no event."""


def looks_like_json(text: bytes) -> bool:
    return text.lstrip().startswith((b"{", b"[")) or bool(_SYSLOG_PREFIX.match(text))


def is_wrapper(keys: Iterable[str]) -> bool:
    """Whether an object with these keys may hold the sensor's events, and not be one."""
    return not _WRAPPERS.isdisjoint(keys)


def events_in(texts: Sequence[bytes], own: UserColumns) -> Events:
    try:
        events = list(map(_decode_object, texts))
        if all(map(_WRAPPERS.isdisjoint, events)):
            return Events(events, np.arange(len(texts)), [])
    except (msgspec.DecodeError, UnicodeError, RecursionError):
        pass  # some text needs a closer look
    found = [_events_in_text(text, own) for text in texts]
    places = np.repeat(np.arange(len(texts)), [len(each or ()) for each in found])
    broken = [place for place, each in enumerate(found) if each is None]
    return Events([event for each in found for event in each or ()], places, broken)


def levels_for(own: UserColumns) -> int:
    """How deep in an event a column may lie."""
    return _USERS_LEVELS if own.dialect else _KNOWN_LEVELS


def names_in(events: Iterable[Event], levels: int) -> list[str]:
    """Normalised, in the order in which they first come. `{"flow": {"start": 1}}` has `flowstart`."""
    names: dict[str, None] = {}
    for event in events:
        for key, value in event.items():
            if isinstance(value, dict) and levels > 1:
                names |= {_normalise(key) + inner: None for inner in names_in([value], levels - 1)}
            else:
                names[_normalise(key)] = None
    return list(names)


def table_of(events: Sequence[Event], wanted: Mapping[str, Sequence[str]]) -> pa.Table:
    """`wanted` gives each column's spellings. In each event, the first that it has counts."""
    found: dict[str, list] = {}
    _gather(events, "", set(chain.from_iterable(wanted.values())), found)
    columns = {}
    for name, spellings in wanted.items():
        present = [found[each] for each in spellings if each in found]
        columns[name] = _typed(_coalesced(present)) if present else pa.nulls(len(events), pa.string())
    return pa.table(columns)


def _events_in_text(text: bytes, own: UserColumns) -> list[Event] | None:
    text = text.removeprefix(b"\xef\xbb\xbf")
    if not looks_like_json(text):
        return [event] if (event := event_in_line(text, own)) else None
    prefix = _SYSLOG_PREFIX.match(text)
    try:
        return _unwrapped(_values_in(text[prefix.end() if prefix else 0 :].decode(errors="replace")), own)
    except (ValueError, msgspec.DecodeError, RecursionError):
        return [event] if (event := event_in_line(text, own)) else None  # the kernel begins its lines with [uptime]


def _values_in(text: str) -> Any:
    """Firehose writes one value straight after another, and `jq` one below another."""
    with suppress(msgspec.DecodeError):
        return _decode(text)
    decoder = json.JSONDecoder(parse_constant=_decode)  # which refuses NaN, as it does in a single value
    values = []
    at = 0
    while (at := _SPACE.match(text, at).end()) < len(text):  # type: ignore[union-attr]  # it matches anywhere
        value, at = decoder.raw_decode(text, at)
        values.append(value)
    return _decode(json.dumps(values))  # which refuses lone surrogates


def _unwrapped(parsed: Any, own: UserColumns) -> list[Event] | None:
    if isinstance(parsed, list):
        inner = (_unwrapped(each, own) for each in parsed if isinstance(each, dict | list))
        return [event for events in inner for event in events or ()] or None
    if azure.is_azure(parsed):
        return list(azure.flows_in(parsed))
    if (content := _content_of(parsed)) is not None:
        return _unwrapped(content, own)
    for key in MESSAGE_KEYS:
        if isinstance(value := parsed.get(key), str):
            message = value.encode(errors="replace")
            if looks_like_json(message) and (events := _events_in_text(message, own)):
                return events
            if event := event_in_message(message, own) if own.dialect else row_in(message.strip(), own):
                return [event | parsed]  # a shipper may have parsed the line already, and --columns name its fields
    return [parsed]


def _content_of(wrapper: Event) -> Event | list | None:
    match wrapper:
        case {"hits": {"hits": list(hits)}}:  # Elasticsearch's answer to a search
            match wrapper["hits"].get("total"):
                case int(total) | {"value": int(total)} if total > len(hits):
                    _tell_of_other_pages(total)
            return hits
        case {"response": {"hits": _} as answer}:  # to an asynchronous one
            return answer
        case {"took": _, "responses": list(answers)}:  # to several at once
            return answers
        case {"columns": [{"name": _}, *_] as columns, "values": list(rows)}:  # and to ES|QL
            names = [str(each.get("name")) if isinstance(each, dict) else "" for each in columns]
            return [dict(zip(names, row, strict=False)) for row in rows if isinstance(row, list)]
        case {"entries": [{"jsonPayload": _}, *_] as entries}:  # Google's logging API
            return entries
        case {"results": [[{"field": _}, *_], *_] as rows}:  # CloudWatch Logs Insights
            return [_fields_of(row) for row in rows if isinstance(row, list)]
        case {"_index": _, "fields": dict(fields)} if "_source" not in wrapper:  # a hit that has every value in a list
            return {name: value[0] if isinstance(value, list) and value else value for name, value in fields.items()}
        case {"events": [{"message": _, "ingestionTime": _}, *_] as events}:  # as `aws logs` prints them
            return events
    for key, value in wrapper.items():
        if (key in _TAGS and isinstance(value, dict)) or (key in _LISTS and isinstance(value, list)):
            return value
    return None


def _fields_of(row: list) -> Event:
    return {str(each.get("field")): each.get("value") for each in row if isinstance(each, dict)}


@lru_cache(64)  # once for a search, however many pages of it are read
def _tell_of_other_pages(total: int) -> None:
    log.warning("an answer of Elasticsearch holds only some of its %s hits; give all its pages", f"{total:,}")


def _gather(events: Sequence[Event], prefix: str, wanted: Collection[str], found: dict[str, list]) -> None:
    """Column by column, and only into the objects that hold something wanted."""
    for key in dict.fromkeys(chain.from_iterable(events)):
        name = prefix + _normalise(key)
        is_nest = name != prefix and any(each != name and each.startswith(name) for each in wanted)
        if name not in wanted and not is_nest:
            continue
        values = [event.get(key) for event in events]
        if is_nest and dict in set(map(type, values)):
            _gather([value if type(value) is dict else {} for value in values], name, wanted, found)
        elif name in wanted:
            found[name] = _coalesced([found[name], values]) if name in found else values


def _coalesced(columns: list[list]) -> list:
    values = columns[0]
    for other in columns[1:]:
        values = [second if first is None else first for first, second in zip(values, other, strict=True)]
    return values


def _typed(values: list) -> pa.Array:
    """As text, unless all are of one plain type."""
    kinds = set(map(type, values)) - {type(None)}
    try:
        for fitting, kind in (({str}, pa.string()), ({int}, pa.int64()), ({int, float}, pa.float64())):
            if kinds <= fitting:
                return pa.array(values, kind)
        if kinds == {bool}:
            return pa.array(values, pa.bool_())
    except (pa.ArrowException, OverflowError):
        pass  # a number that is too large for its type
    return pa.array([None if value is None else str(value) for value in values], pa.string())
