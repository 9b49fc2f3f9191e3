"""Searches a history folder. Any number of readers may, while it is being written."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from detector.alerts.record import Details
from detector.errors import InputError
from detector.flows.batch import FlowBatch
from driftgate.history.catalog import Catalog, Kind, Segment
from driftgate.history.contacts import KEY, each_once, joined, wanted_keys
from driftgate.history.progress import complete_until_ms
from driftgate.history.query import Found, Query, Wanted
from driftgate.history.run_rows import END_COLUMNS, SCOPE_COLUMNS, Picked, RunRows, Scope
from driftgate.history.sorted_file import SortedFile
from driftgate.history.tables import SHOWN_COLUMNS, found_in, is_among, times_us_of

_OPENING_TRIES = 5  # each fails only if a commit falls within the milliseconds that it takes
_BATCH_ROWS = 65_536
_HELD_FLOWS = 250_000  # so many stay in memory between the two passes, and are read only once
_KEYS_AT_ONCE = 2_000_000  # about 50 MB


class History:
    def __init__(self, folder: Path) -> None:
        self.folder = folder

    @property
    def catalog(self) -> Catalog:
        return Catalog.read(self.folder)

    @property
    def complete_until_ms(self) -> int:
        return complete_until_ms(self.folder)

    def contacts(self, wanted: Wanted, kind: Kind) -> pa.Table:
        keys = self._keys(wanted, kind, lambda _: True)
        keyed = [each.rows(keys) for _, _, each in self._opened(kind, lambda _: bool(keys))]
        return each_once(pa.concat_tables(keyed), keys) if keyed else joined([])

    def search(self, query: Query) -> Iterator[Found]:
        """Day by day, and within a day sensor by sensor."""

        def is_wanted(segment: Segment) -> bool:
            return segment.overlaps(query.since_us, query.until_us) and segment.written_ms >= query.written_since_ms

        keys = self._keys(query.hosts[0], "flows", is_wanted) if query.hosts else None
        for segment, records, contacts in self._opened("flows", is_wanted):
            sources = None
            destinations = None
            if keys is not None:
                met = contacts.rows(keys, ("src_ip", "dst_ip"))
                if not len(met):
                    continue
                sources = pc.unique(met["src_ip"]).to_pylist()
                destinations = pc.unique(met["dst_ip"]).to_pylist()
            test = partial(_may_meet, query, destinations)
            table = records.rows(sources, SHOWN_COLUMNS, test, ("time", "written", "dst_ip"))
            for part in _in_stream_order(table):
                if len(found := query.pick(found_in(part, segment.sensor, segment.partition))):
                    yield found

    def of_runs(self, runs: Sequence[Details], kind: Kind = "flows") -> Iterator[Picked]:
        """In two passes: the first finds where each run's first and last flow lie in the stream.

        Name records are given as flows of which nothing was measured.
        """
        sought = [RunRows(run) for run in runs if run.selector]

        def tables(columns: Sequence[str]) -> Iterator[tuple[Segment, list[RunRows], pa.Table]]:
            for segment, records, _ in self._opened(kind, lambda each: any(run.may_be_in(each) for run in sought)):
                here = [run for run in sought if run.may_be_in(segment)]
                scope = Scope(here)
                yield segment, here, records.rows(scope.sources, columns, scope.holds, SCOPE_COLUMNS)

        is_small = sum(run.flows.count for run in runs) <= _HELD_FLOWS
        kept = list(tables(SHOWN_COLUMNS)) if is_small else None
        for _, here, table in tables(END_COLUMNS) if kept is None else kept:
            for run in here:
                run.note_ends(table)
        for segment, here, table in tables(SHOWN_COLUMNS) if kept is None else kept:
            for part in _in_stream_order(table):
                found = found_in(part, segment.sensor, segment.partition)
                positions = part["position"].to_numpy()
                yield Picked(found, {run.id: run.rows_in(found, positions) for run in here})

    def latest(self, written_since_ms: int, most: int) -> list[FlowBatch]:
        """The last `most` flows that were written since then, with all their features: a batch for each sensor."""
        enough = 0
        oldest_serial = 0
        for segment in reversed([each for each in self.catalog.segments if each.kind == "flows"]):
            oldest_serial = segment.serial
            if (enough := enough + segment.rows) >= most:
                break
        tables: dict[str, list[pa.Table]] = {}
        test = partial(_may_meet, Query(written_since_ms=written_since_ms), None)
        for segment, records, _ in self._opened(
            "flows", lambda each: each.serial >= oldest_serial and each.written_ms >= written_since_ms
        ):
            tables.setdefault(segment.sensor, []).append(records.rows(test=test, tested=("time", "written")))
        whole = {sensor: pa.concat_tables(own, promote_options="default") for sensor, own in tables.items()}
        positions = np.concatenate([np.zeros(0, int), *(each["position"].to_numpy() for each in whole.values())])
        first = np.sort(positions)[-most] if len(positions) > most else 0
        kept = {sensor: each.filter(pc.field("position") >= first) for sensor, each in whole.items()}
        return [found_in(each.sort_by("position"), sensor).flows for sensor, each in kept.items() if len(each)]

    def _keys(self, wanted: Wanted, kind: Kind, is_wanted: Callable[[Segment], bool]) -> list[str]:
        """Most keys are in many files, and each is judged only once."""
        keys = [pa.array([], pa.string())]
        for _, _, contacts in self._opened(kind, is_wanted):
            keys.append(contacts.keys(wanted.key_prefixes))
            if sum(map(len, keys[1:])) > _KEYS_AT_ONCE:
                keys = [pc.unique(pa.chunked_array(keys))]
        return wanted_keys(wanted, pc.unique(pa.chunked_array(keys)).to_pylist())

    def _opened(
        self, kind: Kind, is_wanted: Callable[[Segment], bool]
    ) -> Iterator[tuple[Segment, SortedFile, SortedFile]]:
        """A shelf's files are all opened before any is read, so a merge neither hides a row nor doubles it."""
        catalog = self.catalog
        for shelf in sorted({each.shelf for each in catalog.segments if each.kind == kind and is_wanted(each)}):
            for tries_left in reversed(range(_OPENING_TRIES)):
                try:
                    opened = [
                        (
                            each,
                            SortedFile(self.folder / each.path, "src_ip"),
                            SortedFile(self.folder / each.contacts_path, KEY),
                        )
                        for each in catalog.segments
                        if each.shelf == shelf and is_wanted(each)
                    ]
                    break
                except FileNotFoundError as error:
                    catalog = self.catalog
                    if not tries_left:
                        raise InputError(
                            f"{self.folder}: a file is missing; restart `driftgate history`: {error}"
                        ) from error
            yield from opened


def _may_meet(query: Query, destinations: list[str] | None, table: pa.Table) -> np.ndarray:
    times_us = times_us_of(table)
    is_in_time = (times_us >= query.since_us) & (times_us < query.until_us)
    is_in_time &= times_us_of(table, "written") >= query.written_since_ms
    return is_in_time if destinations is None else is_in_time & is_among(table["dst_ip"], destinations)


def _in_stream_order(table: pa.Table) -> Iterator[pa.Table]:
    order = np.argsort(table["position"].to_numpy())
    return (table.take(order[start : start + _BATCH_ROWS]) for start in range(0, len(order), _BATCH_ROWS))
