"""Adds records to a history folder, all of a commit or none, and keeps the folder within its limits."""

import errno
import fcntl
import os
import shutil
import time
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import msgspec
import numpy as np
import pyarrow as pa
from msgspec.structs import replace

from detector.errors import InputError
from detector.flows.batch import DAY_US
from detector.names.batch import NameBatch
from detector.state.files import write_whole
from driftgate.history.catalog import CATALOG, DATA_FOLDERS, Catalog, Kind, Place, Segment
from driftgate.history.contacts import KEY, contacts_in, under_keys
from driftgate.history.query import Found
from driftgate.history.sorted_file import SortedFile, write_sorted
from driftgate.history.tables import flow_table, name_table, times_us_of

COMMIT_ROWS = 250_000
"""So many are worth a commit of their own. They take about 100 MB of memory."""
_MOST_MERGED_ROWS = 1_000_000  # a merge holds them all in memory
_SEGMENTS_IN_LIMIT = 16  # at least, so that making room takes only a small part of the history
_KEPT_FREE_BYTES = 512 << 20  # of the disk, for Kafka and the workers
_KEPT_FREE_SHARE = 0.05  # of a small disk


@dataclass(frozen=True)
class Limits:
    keep_s: float = float("inf")
    """Since a segment was saved. The flows' own times would drop an old log as soon as it is replayed."""
    most_bytes: float = float("inf")


class HistoryWriter:
    def __init__(self, folder: Path, limits: Limits) -> None:
        """It holds the folder's lock until `close`, and first clears away what a crash has left."""
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        self.folder = folder
        self.pending_rows = 0
        self.dropped_for_room = 0
        """Records that went before their time."""
        self._limits = limits
        self._pending: dict[tuple[Kind, str, int], list[pa.Table]] = defaultdict(list)
        self._lock = os.open(folder, os.O_RDONLY)
        try:
            fcntl.flock(self._lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            os.close(self._lock)
            raise InputError(f"{folder}: another `driftgate history` is writing to it") from None
        self.catalog = self._recovered()

    def add(self, records: Found | NameBatch, partition: int = 0, written_ms: int = 0) -> None:
        if not len(records):
            return
        place: tuple[Kind, str, int]
        if isinstance(records, Found):
            table = flow_table(records)
            place = "flows", records.flows.sensor, partition
        else:
            table = name_table(records)
            place = "names", records.sensor, partition
        positions = self.catalog.next_position + self.pending_rows + np.arange(len(table))
        written = pa.array(np.full(len(table), written_ms), pa.timestamp("ms", "UTC"))
        self._pending[place].append(table.append_column("position", [positions]).append_column("written", written))
        self.pending_rows += len(table)

    def waiting(self) -> bytes | None:
        """As the last commit was given it."""
        return (self.folder / self.catalog.waiting).read_bytes() if self.catalog.waiting else None

    def commit(self, place: Place, waiting: bytes = b"") -> None:
        """After an `OSError`, the records that were not committed are still pending."""
        self._check_room()
        catalog = replace(self.catalog, place=place, next_position=self.catalog.next_position + self.pending_rows)
        try:
            for (kind, sensor, partition), tables in self._pending.items():
                for table in _by_day(pa.concat_tables(tables, promote_options="default")):
                    catalog = self._with_segment(catalog, kind, sensor, partition, table)
            name = f"waiting-{catalog.next_serial}.state" if waiting else ""
            if waiting:
                write_whole(self.folder / name, waiting)
            unlisted = self._publish(replace(catalog, waiting=name, next_serial=catalog.next_serial + 1))
        except OSError:
            self._clear_unlisted(self.catalog)
            raise
        self._pending.clear()
        self.pending_rows = 0
        self._delete_replaced(unlisted)

    def expire(self) -> None:
        """For when no records come."""
        if any(map(self._is_expired, self.catalog.segments)) or self.catalog.bytes > self._limits.most_bytes:
            self._delete_replaced(self._publish(self.catalog))

    def close(self) -> None:
        os.close(self._lock)

    def _check_room(self) -> None:
        disk = shutil.disk_usage(self.folder)
        if disk.free < min(_KEPT_FREE_BYTES, _KEPT_FREE_SHARE * disk.total):
            raise OSError(errno.ENOSPC, "the disk is nearly full, and detection needs what is left")

    def _with_segment(self, catalog: Catalog, kind: Kind, sensor: str, partition: int, table: pa.Table) -> Catalog:
        shelf = kind, int(times_us_of(table)[0]) // DAY_US, sensor, partition
        absorbed = self._to_absorb([each for each in catalog.segments if each.shelf == shelf], len(table))
        earlier = [SortedFile(self.folder / each.path, "src_ip").rows() for each in absorbed]
        table = pa.concat_tables([*earlier, table], promote_options="default")
        times_us = times_us_of(table)
        segment = Segment(
            kind=kind,
            sensor=sensor,
            partition=partition,
            serial=catalog.next_serial,
            rows=len(table),
            bytes=0,
            first_us=int(times_us.min()),
            last_us=int(times_us.max()),
            written_ms=int(times_us_of(table, "written").max()),
            saved_ms=int(1000 * time.time()),
        )
        size = self._write(segment.path, table, "src_ip")
        size += self._write(segment.contacts_path, under_keys(contacts_in(table)), KEY)
        kept = [each for each in catalog.segments if each not in absorbed]
        return replace(catalog, segments=[*kept, replace(segment, bytes=size)], next_serial=segment.serial + 1)

    def _to_absorb(self, shelf: list[Segment], rows: int) -> list[Segment]:
        """The latest, while each is at most twice what has been gathered. So a day has about ten files, not 40,000."""
        absorbed: list[Segment] = []
        room_bytes = self._limits.most_bytes / _SEGMENTS_IN_LIMIT
        for segment in reversed(shelf):
            room_bytes -= segment.bytes
            if segment.rows > min(2 * rows, _MOST_MERGED_ROWS - rows) or room_bytes < 0:
                break
            absorbed.insert(0, segment)
            rows += segment.rows
        return absorbed

    def _write(self, path: Path, table: pa.Table, key: str) -> int:
        """Under a hidden name first, so that a query over the whole folder never meets half a file."""
        final = self.folder / path
        final.parent.mkdir(parents=True, exist_ok=True)
        draft = final.with_name(f".{final.stem}.draft")
        size = write_sorted(draft, table, key)
        draft.replace(final)
        _sync(final.parent)
        return size

    def _publish(self, catalog: Catalog) -> set[Path]:
        """Within the limits. Returns the files that no longer count."""
        kept = [each for each in catalog.segments if not self._is_expired(each)]
        excess = sum(each.bytes for each in kept) - self._limits.most_bytes
        dropped = 0
        while excess > 0:
            oldest = kept.pop(0)
            excess -= oldest.bytes
            dropped += oldest.rows
        before = self.catalog
        published = replace(catalog, segments=kept)
        write_whole(self.folder / CATALOG, msgspec.json.encode(published))
        self.catalog = published
        self.dropped_for_room += dropped
        return (_files_of(before) | _files_of(catalog)) - _files_of(published)

    def _delete_replaced(self, paths: set[Path]) -> None:
        _sync(self.folder)  # or a power cut could bring back a catalog whose files are gone
        for path in paths:
            self._delete(path)

    def _is_expired(self, segment: Segment) -> bool:
        return time.time() - segment.saved_ms / 1000 > self._limits.keep_s

    def _recovered(self) -> Catalog:
        if not (self.folder / CATALOG).exists():
            if self._data_files():
                raise InputError(f"{self.folder}: has Parquet files but no {CATALOG}; give an empty folder")
            write_whole(self.folder / CATALOG, msgspec.json.encode(Catalog()))
        listed = Catalog.read(self.folder)
        whole = [
            each
            for each in listed.segments
            if (self.folder / each.path).exists() and (self.folder / each.contacts_path).exists()
        ]
        catalog = replace(listed, segments=whole)
        if catalog != listed:  # someone has deleted a day
            write_whole(self.folder / CATALOG, msgspec.json.encode(catalog))
        self._clear_unlisted(catalog)
        return catalog

    def _data_files(self) -> set[Path]:
        patterns = [f"{name}/day=*/sensor=*/*.{ending}" for name in DATA_FOLDERS for ending in ("parquet", "draft")]
        patterns += ["waiting-*.state"]
        return {path.relative_to(self.folder) for pattern in patterns for path in self.folder.glob(pattern)}

    def _clear_unlisted(self, catalog: Catalog) -> None:
        for path in self._data_files() - _files_of(catalog):
            self._delete(path)
        for draft in self.folder.glob(".*.draft"):
            draft.unlink()

    def _delete(self, path: Path) -> None:
        (self.folder / path).unlink(missing_ok=True)
        with suppress(OSError):  # the folder holds other files
            for parent in path.parents[:-2]:
                (self.folder / parent).rmdir()


def _by_day(table: pa.Table) -> list[pa.Table]:
    days = times_us_of(table) // DAY_US
    order = np.argsort(days, kind="stable")
    return [table.take(rows) for rows in np.split(order, np.flatnonzero(np.diff(days[order])) + 1)]


def _files_of(catalog: Catalog) -> set[Path]:
    paths = {path for each in catalog.segments for path in (each.path, each.contacts_path)}
    return paths | {Path(catalog.waiting)} if catalog.waiting else paths


def _sync(folder: Path) -> None:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
