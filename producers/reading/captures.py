"""Packet captures, metered into flows by NFStream."""

import io
import logging
import os
import shutil
import sys
import tempfile
from contextlib import redirect_stdout
from importlib.util import find_spec
from itertools import islice
from pathlib import Path
from typing import Literal

import pyarrow as pa

from detector.errors import InputError
from producers.dialects.nfstream import DIALECT
from producers.reading.sources import Source

log = logging.getLogger(__name__)

MAGIC = (b"\xd4\xc3\xb2\xa1", b"\xa1\xb2\xc3\xd4", b"\x4d\x3c\xb2\xa1", b"\xa1\xb2\x3c\x4d", b"\x0a\x0d\x0d\x0a")
_PAYLOAD_BYTES = 3  # NFStream's accounting mode that counts as CICFlowMeter and Zeek do
_LINK_TYPES = {1: "Ethernet", 113: "Linux cooked v1", 276: "Linux cooked v2"}
_TIMEOUT_S = 120  # CICFlowMeter's
_DISSECTED_PACKETS = 20  # of each flow, for its server's name. It is NFStream's own default
_COLUMNS = [*DIALECT.features.values(), *DIALECT.headers.values(), "requested_server_name", "application_name"]


def flows_in(source: Source) -> pa.Table:
    if not find_spec("nfstream"):
        raise InputError(
            f"{source.path}: a packet capture needs the pcap extra: run pip install '.[pcap]' in the checkout"
        )
    from nfstream import NFStreamer

    with tempfile.TemporaryDirectory(prefix="driftgate-") as folder:
        plain = Path(folder, "capture.pcap")  # NFStream takes only a path, and the source may be compressed or piped
        with source.open() as stream, plain.open("wb") as copy:
            shutil.copyfileobj(stream, copy)
        if is_cut_short := _is_cut_short(plain):
            log.warning("%s: the capture is truncated; only its whole packets are read", source.path)
        link_type = _link_type(plain)
        cpus = os.sched_getaffinity(0) if sys.platform == "linux" else set()
        try:
            with redirect_stdout(io.StringIO()):  # on a single CPU it prints a warning, which would spoil our JSON
                meter = NFStreamer(
                    str(plain),
                    idle_timeout=_TIMEOUT_S,
                    active_timeout=_TIMEOUT_S,
                    accounting_mode=_PAYLOAD_BYTES,
                    statistical_analysis=True,
                    n_dissections=_DISSECTED_PACKETS,
                    n_meters=1,  # with more, the order of the flows varies
                )
            rows, parts = ({name: getattr(flow, name) for name in _COLUMNS} for flow in meter), []
            while part := list(islice(rows, 8192)):
                parts.append(pa.Table.from_pylist(part))
        except (ValueError, OSError) as error:
            raise InputError(f"{source.path}: the capture is truncated or corrupt: {error}") from error
        finally:
            if sys.platform == "linux":  # NFStream pins the calling process to its first CPUs, and leaves it so
                os.sched_setaffinity(0, cpus)
    if not parts and is_cut_short:
        raise InputError(f"{source.path}: the capture is truncated or corrupt")
    if not parts:
        raise InputError(
            f"{source.path}: NFStream finds no IP packets in this capture, whose link type is {link_type}. It reads "
            "neither Linux cooked v2 nor stacked VLAN tags (QinQ); for those, give driftgate the log of `zeek -r`"
        )
    return pa.concat_tables(parts, promote_options="permissive")


def _link_type(path: Path) -> str:
    with path.open("rb") as file:
        head = file.read(24)
    if head.startswith(MAGIC[-1]):
        return "that of its pcapng interfaces"
    number = int.from_bytes(head[20:], "big" if head[:1] == b"\xa1" else "little")
    return _LINK_TYPES.get(number, str(number))


def _is_cut_short(path: Path) -> bool:
    """NFStream stops at a broken packet without a word, so the records' lengths are added up here."""
    size = path.stat().st_size
    with path.open("rb") as file:
        head = file.read(12)
        is_next_generation = head.startswith(MAGIC[-1])
        order: Literal["big", "little"] = "big" if head[:1] == b"\xa1" or head[8:9] == b"\x1a" else "little"
        at, length_at, uncounted = (0, 4, 0) if is_next_generation else (24, 8, 16)
        while at < size:
            file.seek(at + length_at)
            at += max(int.from_bytes(file.read(4), order) + uncounted, 12)
    return at != size
