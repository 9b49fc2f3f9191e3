"""A Parquet file that is sorted by one column of text, so that a key's rows lie in few row groups."""

import os
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property, reduce
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from detector.errors import InputError
from driftgate.history.tables import is_among

_GROUP_ROWS = 16_384  # a group of flows then decodes in a few milliseconds, and the footer stays small
_RISING = ("row", "position", "time", "first_us", "last_us")
_LAST_CHARACTER = chr(0x10FFFF)

Test = Callable[[pa.Table], np.ndarray]


def write_sorted(path: Path, table: pa.Table, key: str) -> int:
    """Rows with one key keep their order. Returns the file's bytes, once they are on the disk."""
    keys = table[key].combine_chunks().dictionary_encode()
    ranks = pc.rank(keys.dictionary).to_numpy()[keys.indices.to_numpy()]
    rising = [name for name in _RISING if name in table.column_names]
    features = [field.name for field in table.schema if pa.types.is_floating(field.type)]
    encodings = dict.fromkeys(rising, "DELTA_BINARY_PACKED") | dict.fromkeys(features, "BYTE_STREAM_SPLIT")
    with path.open("wb") as file:
        pq.write_table(
            table.take(np.argsort(ranks, kind="stable")),
            file,
            row_group_size=_GROUP_ROWS,
            compression="zstd",
            use_dictionary=[name for name in table.column_names if name not in (*encodings, "uid")],
            column_encoding=encodings,
            write_statistics=[key, *rising],
        )
        file.flush()
        os.fsync(file.fileno())
        return file.tell()


class SortedFile:
    """It can be read for as long as it is open, even if the writer deletes it."""

    def __init__(self, path: Path, key: str) -> None:
        self._path = path
        self._key = key
        self._opened = pa.OSFile(str(path))

    def keys(self, prefixes: Sequence[str] | None) -> pa.Array:
        """Those that begin with one of the `prefixes`, each once."""
        groups = [
            group
            for group, (least, most) in enumerate(self._bounds)
            if prefixes is None or any(least <= each + _LAST_CHARACTER and each <= most for each in prefixes)
        ]
        mixed = [group for group in groups if self._bounds[group][0] != self._bounds[group][1]]
        least = pa.array([self._bounds[group][0] for group in groups], pa.string())
        keys = pc.unique(pa.chunked_array([least, *self._read(mixed, [self._key])[self._key].chunks]))
        return (
            keys if prefixes is None else keys.filter(reduce(pc.or_, (pc.starts_with(keys, each) for each in prefixes)))
        )

    def rows(
        self,
        keys: list[str] | None = None,
        columns: Sequence[str] | None = None,
        test: Test | None = None,
        tested: Sequence[str] = (),
    ) -> pa.Table:
        """Those of the `keys` that pass the `test`, which is shown the `tested` columns of each row group first."""
        parts = []
        for group, own_keys in self._groups_of(keys):
            probe = self._read([group], [self._key, *tested] if test else columns and [self._key, *columns])
            is_wanted = np.ones(len(probe), bool) if own_keys is None else is_among(probe[self._key], own_keys)
            if test:
                is_wanted = is_wanted & test(probe)
            if is_wanted.any():
                table = self._read([group], columns) if test else probe
                parts.append(table if is_wanted.all() else table.filter(is_wanted))
        return pa.concat_tables(parts) if parts else self._read([], columns)

    @cached_property
    def _file(self) -> pq.ParquetFile:
        with self._reading():
            return pq.ParquetFile(self._opened)

    @cached_property
    def _columns(self) -> list[str]:
        return self._file.schema_arrow.names

    @cached_property
    def _bounds(self) -> list[tuple[str, str]]:
        """The least and the greatest key of each row group."""
        layout = self._file.metadata
        place = self._columns.index(self._key)
        statistics = [layout.row_group(group).column(place).statistics for group in range(layout.num_row_groups)]
        return [(each.min, each.max) for each in statistics]

    def _groups_of(self, keys: list[str] | None) -> Iterator[tuple[int, list[str] | None]]:
        """Each with the keys that may be in it."""
        in_order = sorted(keys or ())
        for group, (least, most) in enumerate(self._bounds):
            own = in_order[bisect_left(in_order, least) : bisect_right(in_order, most)]
            if own or keys is None:
                yield group, own or None

    def _read(self, groups: list[int], columns: Sequence[str] | None) -> pa.Table:
        present = [name for name in self._columns if columns is None or name in columns]
        with self._reading():
            return self._file.read_row_groups(groups, present, use_threads=False)

    @contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        except (OSError, pa.ArrowInvalid) as error:
            raise InputError(
                f"{self._path}: is corrupt ({error}); delete it and restart `driftgate history`"
            ) from error
