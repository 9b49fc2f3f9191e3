"""Arrow IPC streams as messages, checked before anything is allocated for them."""

import struct

import pyarrow as pa

from detector.errors import MessageError

FORMAT = 1
MOST_MESSAGE_BYTES = 8 << 20
MOST_ROWS = 65_536
_MOST_COLUMNS = 512
_MAGIC = b"\xff\xff\xff\xff"
_HEADER_FIELD, _COMPRESSION_FIELD = 2, 3  # in Arrow's Message.fbs


def is_arrow(value: bytes) -> bool:
    return value.startswith(_MAGIC)


def schema_bytes(value: bytes) -> bytes:
    """A stream's first message, without parsing it. Empty for what is no Arrow."""
    if not is_arrow(value):
        return b""
    length = value[len(_MAGIC) : 2 * len(_MAGIC)]
    return value[: 2 * len(_MAGIC) + int.from_bytes(length, "little")]


def check_format(found: object) -> None:
    if str(found) != str(FORMAT):
        raise MessageError(f"format {str(found)[:20]}, and this driftgate reads {FORMAT}; upgrade driftgate")


def encode_table(columns: dict[str, pa.Array], sensor: str) -> bytes:
    batch = pa.record_batch(columns, metadata={"format_version": str(FORMAT), "sensor": sensor})
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, batch.schema) as writer:
        writer.write_batch(batch)
    return sink.getvalue().to_pybytes()


def decode_table(value: bytes) -> tuple[pa.RecordBatch, str]:
    """The rows, and the sensor if the schema names one."""
    try:
        schema_message, *messages = pa.ipc.MessageReader.open_stream(value)
        schema = pa.ipc.read_schema(schema_message)
        metadata = schema.metadata or {}
        check_format(metadata.get(b"format_version", b"1").decode())
        if len(schema) > _MOST_COLUMNS or len(set(schema.names)) < len(schema):
            raise MessageError(f"column names must be distinct, and at most {_MOST_COLUMNS}")
        if not messages or any(message.type != "record batch" for message in messages):
            raise MessageError("an Arrow message needs record batches, without dictionary columns")
        if any(_is_compressed(message.metadata.to_pybytes()) for message in messages):
            raise MessageError("Arrow buffers must not be compressed; use Kafka's compression.type")
        batches = [pa.ipc.read_record_batch(message, schema) for message in messages]
        if sum(batch.num_rows for batch in batches) > MOST_ROWS:
            raise MessageError(f"more than the limit of {MOST_ROWS:,} rows")
        for batch in batches:
            batch.validate(full=True)
        return batches[0] if len(batches) == 1 else pa.concat_batches(batches), metadata.get(b"sensor", b"").decode()
    except (pa.ArrowException, OSError, ValueError, struct.error) as error:
        raise MessageError(f"truncated or corrupt Arrow: {error}") from error


def _is_compressed(metadata: bytes) -> bool:
    """pyarrow would unpack a buffer of any declared size, and has no call that tells beforehand."""

    def follow(at: int) -> int:
        return at + struct.unpack_from("<I", metadata, at)[0]

    def field(table: int, number: int) -> int:
        index = table - struct.unpack_from("<i", metadata, table)[0]
        size, slot = struct.unpack_from("<H", metadata, index)[0], 4 + 2 * number
        return struct.unpack_from("<H", metadata, index + slot)[0] if slot < size else 0

    message = follow(0)
    return field(follow(message + field(message, _HEADER_FIELD)), _COMPRESSION_FIELD) != 0
