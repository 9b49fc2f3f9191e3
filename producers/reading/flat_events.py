"""A quick way for the usual batch of a sensor's JSON: flat events with much the same keys, straight into columns.

Making a dictionary of each event, and looking into it for each column, takes three times as long.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from operator import attrgetter
from typing import Annotated, Any

import msgspec
import numpy as np
import pyarrow as pa

from producers.dialects.dialect import normalise
from producers.reading.json_events import is_wrapper

_SAMPLED = 32
_INT64 = Annotated[int, msgspec.Meta(ge=-(1 << 63), le=(1 << 63) - 1)]
_ARROW_TYPES = {str: pa.string(), int: pa.int64(), float: pa.float64(), bool: pa.bool_()}
_decode_object = msgspec.json.Decoder(dict).decode


@dataclass(frozen=True)
class FlatShape:
    """What some events have in common. An event with another key or type, or without a constant key, does not fit."""

    kinds: tuple[tuple[str, type], ...]
    constant_keys: tuple[str, ...]

    @classmethod
    def of(cls, texts: Sequence[bytes]) -> "FlatShape | None":
        """From a sample. None if those events are nested, wrapped, or at odds about a key's type."""
        try:
            events = list(map(_decode_object, texts[:: len(texts) // _SAMPLED + 1]))
        except (msgspec.DecodeError, UnicodeError, RecursionError):
            return None
        types: dict[str, set[type]] = {}
        for event in events:
            for key, value in event.items():
                types.setdefault(key, set()).add(type(value))
        kinds = {key: float if seen == {int, float} else seen.pop() for key, seen in types.items() if _is_plain(seen)}
        if not types or len(set(map(normalise, kinds))) < len(types) or is_wrapper(types):
            return None
        return cls(tuple(sorted(kinds.items())), tuple(sorted(set(kinds).intersection(*events))))

    @property
    def keys(self) -> tuple[str, ...]:
        return tuple(key for key, _ in self.kinds)

    def read(self, texts: Sequence[bytes], wanted: Mapping[str, Sequence[str]]) -> tuple[pa.Table, np.ndarray]:
        """As `table_of` gives it, of the texts that fit, and which those are."""
        decode = _decoder(self).decode
        left = iter(texts)
        events: list[Any] = []
        misfits: list[int] = []
        while len(events) + len(misfits) < len(texts):
            try:
                events.extend(map(decode, left))  # which keeps those before a failure
            except (msgspec.DecodeError, UnicodeError, RecursionError):
                misfits.append(len(events) + len(misfits))
        fields = {normalise(key): (f"field_{at}", kind) for at, (key, kind) in enumerate(self.kinds)}
        columns = {}
        for name, spellings in wanted.items():
            columns[name] = pa.nulls(len(events), pa.string())
            for field, kind in (fields[each] for each in spellings if each in fields):
                columns[name] = pa.array(list(map(attrgetter(field), events)), _ARROW_TYPES[kind])
        fits = np.ones(len(texts), bool)
        fits[misfits] = False
        return pa.table(columns), fits

    def can_read(self, wanted: Mapping[str, Sequence[str]]) -> bool:
        """Not where a column has two spellings among the keys, since each event must then be asked for both."""
        names = {normalise(key) for key, kind in self.kinds}
        lists = {normalise(key) for key, kind in self.kinds if kind is list}
        return all(len(names.intersection(each)) < 2 and lists.isdisjoint(each) for each in wanted.values())


def _is_plain(types: set[type]) -> bool:
    return types == {int, float} or (len(types) == 1 and types <= {*_ARROW_TYPES, list})


@lru_cache(64)
def _decoder(shape: FlatShape) -> msgspec.json.Decoder:
    fields: list[Any] = []
    for at, (key, kind) in enumerate(shape.kinds):
        default = msgspec.NODEFAULT if key in shape.constant_keys else None
        fields.append((f"field_{at}", _INT64 if kind is int else kind, msgspec.field(name=key, default=default)))
    return msgspec.json.Decoder(msgspec.defstruct("Flat", fields, kw_only=True, forbid_unknown_fields=True, gc=False))
