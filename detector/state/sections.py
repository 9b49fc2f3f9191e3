"""A snapshot is a set of sections. Each has a name, a version, and steps that upgrade its older versions."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from copy import copy
from dataclasses import dataclass
from typing import Any

import msgspec
import numpy as np

from detector.errors import MessageError
from detector.state.packing import DECODING_ERRORS, array_bytes, array_from

Plain = dict[str, Any]
"""What is stored: dictionaries, lists, numbers, text, bytes, NumPy arrays and msgspec structs. Never a live object."""
_ARRAY_EXTENSION = 1


@dataclass(frozen=True, eq=False)
class Section:
    """To change what a section holds, add a step that brings the last version to the new one.

    >>> counts = Section("counts", upgrades=[lambda old: {"flows": old["count"]}])
    >>> counts.decode(Section("counts").encode({"count": 3}))
    {'flows': 3}
    """

    name: str
    upgrades: Sequence[Callable[[Plain], Plain]] = ()
    """The first leads from version 1 to 2."""

    @property
    def version(self) -> int:
        return 1 + len(self.upgrades)

    def within(self, prefix: str) -> "Section":
        """For another instance of whatever owns it."""
        return Section(prefix + self.name, self.upgrades)

    def encode(self, content: Plain) -> bytes:
        return msgspec.msgpack.encode((self.version, content), enc_hook=_stored_form)

    def decode(self, stored: bytes) -> Plain:
        version, content = msgspec.msgpack.decode(stored, ext_hook=lambda _, body: array_from(body))
        if version > self.version:
            raise MessageError(
                f"the stored section {self.name} has version {version}, and this driftgate reads {self.version}; "
                "upgrade driftgate"
            )
        for upgrade in self.upgrades[version - 1 :]:
            content = upgrade(content)
        return content


class StoredSections:
    def __init__(self, encoded: Mapping[str, bytes]) -> None:
        """By name."""
        self._encoded = encoded
        self._read: set[str] = set()
        self._prefix = ""

    def within(self, prefix: str) -> "StoredSections":
        """Those that were stored by `Section.within`. What is read there counts as read here."""
        view = copy(self)
        view._prefix += prefix
        return view

    def get(self, section: Section) -> Plain | None:
        """In the section's current version. None if it was not stored."""
        return self.require(section) if self._prefix + section.name in self._encoded else None

    def require(self, section: Section) -> Plain:
        name = self._prefix + section.name
        self._read.add(name)
        return section.decode(self._encoded[name])

    def peek(self, section: Section) -> Plain | None:
        """Another's section, to take over what has moved out of it. It still counts as unread."""
        return section.decode(self._encoded[section.name]) if section.name in self._encoded else None

    def unread(self) -> dict[str, bytes]:
        return {name: body for name, body in self._encoded.items() if name not in self._read}


@contextmanager
def reading(what: str) -> Iterator[None]:
    """Stored data of the wrong shape becomes one error that says what was being read."""
    try:
        yield
    except (*DECODING_ERRORS, LookupError, TypeError, AttributeError) as error:
        raise MessageError(f"{what} is truncated or corrupt: {error!r}") from error


def _stored_form(value: object) -> Any:
    if isinstance(value, np.ndarray):
        return msgspec.msgpack.Ext(_ARRAY_EXTENSION, array_bytes(value))
    if isinstance(value, np.generic):
        return value.item()
    raise TypeError(f"a {type(value).__name__} cannot be stored in a section")
