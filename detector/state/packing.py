"""Records with NumPy arrays, as versioned and compressed bytes. docs/formats.md describes the layout."""

import io
import struct
import tokenize
from typing import Any, TypeVar

import msgspec
import numpy as np
import pyarrow as pa

from detector.errors import MessageError

Packed = TypeVar("Packed")
DECODING_ERRORS = (OSError, ValueError, EOFError, MemoryError, RecursionError, msgspec.DecodeError)
_HEAD = struct.Struct("<4sIQ")  # kind, format version, unpacked size


def pack(record: object, kind: bytes, version: int) -> bytes:
    body = msgspec.msgpack.encode(record, enc_hook=_array_or_number)
    return _HEAD.pack(kind, version, len(body)) + pa.compress(body, "zstd", asbytes=True)


def version_of(stored: bytes, kind: bytes, newest: int) -> int:
    """The format of a packed record. Every older one is read; a newer one is refused."""
    name = kind.decode()
    if len(stored) < _HEAD.size or not stored.startswith(kind):
        raise MessageError(f"not a {name} record")
    _, version, _ = _HEAD.unpack_from(stored)
    if not 1 <= version <= newest:
        raise MessageError(f"a {name} record of format {version}, and this driftgate reads {newest}; upgrade driftgate")
    return version


def unpack(stored: bytes, shape: type[Packed], kind: bytes, newest: int, most_bytes: int) -> Packed:
    version_of(stored, kind, newest)
    _, _, size = _HEAD.unpack_from(stored)
    if size > most_bytes:
        raise MessageError(f"a {kind.decode()} record of {size:,} bytes, over the limit of {most_bytes:,}")
    try:
        body = pa.decompress(stored[_HEAD.size :], size, "zstd", asbytes=True)
        return msgspec.msgpack.decode(body, type=shape, dec_hook=lambda _, stored: array_from(stored))
    except DECODING_ERRORS as error:
        raise MessageError(f"a truncated or corrupt {kind.decode()} record: {error}") from error


def array_bytes(array: np.ndarray) -> bytes:
    buffer = io.BytesIO()
    np.save(buffer, array, allow_pickle=False)
    return buffer.getvalue()


def array_from(stored: bytes | memoryview) -> np.ndarray:
    try:
        return np.lib.format.read_array(io.BytesIO(stored), allow_pickle=False)
    except (tokenize.TokenError, SyntaxError, OverflowError) as error:  # its header is parsed as a Python literal
        raise ValueError(f"an array's header: {error}") from error


def _array_or_number(value: np.ndarray | np.generic) -> Any:
    return value.item() if isinstance(value, np.generic) else array_bytes(value)
