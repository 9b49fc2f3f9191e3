"""A sensor's JSON events, taken out of whatever shipped them, and made into columns."""

import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import chain
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa

from producers.dialects.dialect import normalise
from producers.reading import azure

Event = dict[str, Any]
_TAGS = ("conn", "jsonPayload", "_source")  # Zeek's Kafka plug-in, Google Cloud Logging, and Elasticsearch's exports
_TEXTS = ("message", "log", "_raw")  # Filebeat and Vector, Fluent Bit, and Splunk keep the sensor's line as text
_LISTS = ("records",)  # Azure
_WRAPPERS = frozenset((*_TAGS, *_TEXTS, *_LISTS, "flowRecords", "category"))
_SYSLOG_PREFIX = re.compile(rb'(<\d+>|[A-Z][a-z]{2} +\d|\d{4}-\d\d-\d\dT)[^{",\t]{0,300}(?=\{ ?")')
_DEEPEST_NESTING = 3  # as in zeek.connection.state
_decode = msgspec.json.Decoder().decode
_decode_object = msgspec.json.Decoder(dict).decode
_normalise = lru_cache(maxsize=4096)(normalise)


@dataclass(frozen=True)
class Events:
    each: list[Event]
    places: np.ndarray
    """For each event, the text that it came from."""
    broken: list[int]
    """Texts that are no JSON objects."""


def looks_like_json(text: bytes) -> bool:
    return text.lstrip().startswith((b"{", b"[")) or bool(_SYSLOG_PREFIX.match(text))


def events_in(texts: Sequence[bytes]) -> Events:
    try:
        events = list(map(_decode_object, texts))
        if all(map(_WRAPPERS.isdisjoint, events)):
            return Events(events, np.arange(len(texts)), [])
    except (msgspec.DecodeError, UnicodeError, RecursionError):
        pass  # some text needs a closer look
    found = list(map(_events_in_text, texts))
    places = np.repeat(np.arange(len(texts)), [len(each or ()) for each in found])
    broken = [place for place, each in enumerate(found) if each is None]
    return Events([event for each in found for event in each or ()], places, broken)


def names_in(events: Iterable[Event], depth: int = 1) -> list[str]:
    """Normalised, in the order in which they first come. `{"flow": {"start": 1}}` has `flowstart`."""
    names: dict[str, None] = {}
    for event in events:
        for key, value in event.items():
            if isinstance(value, dict) and depth < _DEEPEST_NESTING:
                names |= {_normalise(key) + inner: None for inner in names_in([value], depth + 1)}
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


def _events_in_text(text: bytes) -> list[Event] | None:
    prefix = _SYSLOG_PREFIX.match(text)
    try:
        parsed = _decode(text[prefix.end() if prefix else 0 :].decode("utf-8-sig", errors="replace"))
        return _unwrapped(parsed) if isinstance(parsed, dict | list) else None
    except (msgspec.DecodeError, RecursionError):
        return None


def _unwrapped(parsed: Any) -> list[Event] | None:
    if isinstance(parsed, list):
        return [event for each in parsed if isinstance(each, dict) for event in _unwrapped(each) or ()] or None
    if azure.is_azure(parsed):
        return list(azure.flows_in(parsed))
    for key, value in parsed.items():
        if (key in _TAGS and isinstance(value, dict)) or (key in _LISTS and isinstance(value, list)):
            return _unwrapped(value)
        if key in _TEXTS and isinstance(value, str) and looks_like_json(inner := value.encode(errors="replace")):
            return _events_in_text(inner) or [parsed]
    return [parsed]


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
