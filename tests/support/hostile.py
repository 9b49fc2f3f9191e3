"""Messages that must be rejected, by a word of the reason."""

import struct

import numpy as np
import pyarrow as pa


def arrow(columns, metadata=None, compression=None):
    batch, sink = pa.record_batch(columns, metadata=metadata), pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, batch.schema, options=pa.ipc.IpcWriteOptions(compression=compression)) as writer:
        writer.write_batch(batch)
    return sink.getvalue().to_pybytes()


_SOUND = arrow({"flow_duration": [1.0, 2.0], "src_ip": ["10.0.0.1", "10.0.0.2"]})
HOSTILE = {
    "truncated or corrupt Arrow": _SOUND[:-30],
    "Offset": _SOUND.replace(struct.pack("<3i", 0, 8, 16), struct.pack("<3i", 0, 1 << 30, 16)),
    "not supported": arrow({"flow_duration": [[1.0], [2.0]]}),
    "must not be compressed": arrow({"flow_duration": np.zeros(5_000_000)}, compression="zstd"),
    "limit of 65,536 rows": arrow({"flow_duration": np.zeros(70_000, np.int8)}),
    "format 2": arrow({"flow_duration": [1.0]}, {"format_version": "2"}),
    "between 1970 and 2100": arrow({"flow_duration": [1.0], "time_us": [1 << 62]}),
    "printable": arrow({"flow_duration": [1.0]}, {"sensor": "a\x1b[2J"}),
    "format 9": b'{"format_version": 9, "flow_duration": 1}',
    "$.flow_duration": b'{"flow_duration": "long"}',
    "$.time_us": b'{"flow_duration": 1, "time_us": 99999999999999999}',
    "recursion": b'{"flow_duration": 1, "x": ' + b"[" * 100_000,
    "no canonical feature": b'{"colour": "red"}',
    "neither Arrow nor": b"\x00\x01",
}
