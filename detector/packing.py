"""Typed records with NumPy arrays, as versioned and compressed bytes. docs/formats.md describes the layout."""

import io
import struct
import tokenize
from typing import Any, TypeVar

import msgspec
import numpy as np
import pyarrow as pa

from detector.errors import MessageError

Packed = TypeVar("Packed")
_HEAD = struct.Struct("<4sIQ")  # kind, format version, unpacked size


def pack(record: object, kind: bytes, version: int) -> bytes:
    body = msgspec.msgpack.encode(record, enc_hook=_array_bytes)
    return _HEAD.pack(kind, version, len(body)) + pa.compress(body, "zstd", asbytes=True)


def unpack(stored: bytes, shape: type[Packed], kind: bytes, version: int, most_bytes: int) -> Packed:
    name = shape.__name__
    if len(stored) < _HEAD.size or not stored.startswith(kind):
        raise MessageError(f"not a {name}")
    _, found, size = _HEAD.unpack_from(stored)
    if found != version:
        raise MessageError(f"a {name} of format {found}, and this driftgate reads {version}; upgrade driftgate")
    if size > most_bytes:
        raise MessageError(f"a {name} of {size:,} bytes, over the limit of {most_bytes:,}")
    try:
        body = pa.decompress(stored[_HEAD.size :], size, "zstd", asbytes=True)
        return msgspec.msgpack.decode(body, type=shape, dec_hook=_array_from)
    except (OSError, ValueError, EOFError, MemoryError, RecursionError, msgspec.DecodeError) as error:
        raise MessageError(f"a truncated or corrupt {name}: {error}") from error


def _array_bytes(array: np.ndarray | np.generic) -> Any:
    if isinstance(array, np.generic):
        return array.item()
    buffer = io.BytesIO()
    np.save(buffer, array, allow_pickle=False)
    return buffer.getvalue()


def _array_from(_: type, stored: bytes) -> np.ndarray:
    try:
        return np.lib.format.read_array(io.BytesIO(stored), allow_pickle=False)
    except (tokenize.TokenError, SyntaxError, OverflowError) as error:  # its header is parsed as a Python literal
        raise ValueError(f"an array's header: {error}") from error
