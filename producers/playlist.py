"""Which flows play, in which order, as which sensors. Every command that takes PATHs reads them through this."""

import copy
import heapq
import logging
import zlib
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal, TypeVar

import numpy as np

from detector.errors import InputError
from detector.flows.addresses import distinct, format_addresses
from detector.flows.batch import Mark, check_sensor, weekdays_of
from detector.flows.labels import UNKNOWN, LabelledFlows
from detector.names.batch import NameBatch
from producers.altering.drift import Drift, altered
from producers.altering.thinning import Thinning
from producers.data_sets import PathOrTable, data_sets_in
from producers.names.files import NameFile, NameSet
from producers.names.merging import interleaved
from producers.parts import Part
from producers.reading.data_set import DataSet
from producers.reading.flow_file import FlowFile
from producers.reading.frames import NamedTable
from producers.reading.mapping import ReadOptions
from producers.reading.paired import paired
from producers.reading.report import NOT_A_FLOW
from producers.reading.sources import Source
from producers.reading.synthetic_clock import EPOCH_US, STEP_US, WEEKDAYS, weekday_in

log = logging.getLogger(__name__)

Played = LabelledFlows | Mark
PlayedOrNames = Played | NameBatch
Item = TypeVar("Item", bound=PlayedOrNames)
MOST_SHARDS = 1024


@dataclass(frozen=True)
class Selection:
    days: frozenset[int] | None = None
    sensor: str | None = None
    """Play everything as this one sensor, data set after data set."""
    shards: int = 1
    shard_by: Literal["src", "dst"] = "src"
    read: ReadOptions = field(default_factory=ReadOptions)
    drift: Drift | None = None
    """A benign change to lay over each sensor's flows."""
    part: Part | None = None
    """Of each sensor's flows on the chosen days."""
    thinning: Thinning | None = None
    """It comes after `part` and before `drift`, so an onset counts the flows that play."""

    def __post_init__(self) -> None:
        if self.sensor is not None:
            check_sensor(self.sensor)
        if self.drift and self.shards > 1:
            raise InputError("--drift marks one onset for each sensor, so it does not go with --shards")
        if not 1 <= self.shards <= MOST_SHARDS:
            raise InputError(f"--shards takes 1 to {MOST_SHARDS}, not {self.shards}")

    def may_include(self, source: Source | NamedTable) -> bool:
        """By the day in its name."""
        return self.days is None or weekday_in(source.name) in (None, *self.days)

    def sharded(self, item: Item) -> list[Item]:
        """Flows or name records divided by host among their sensor's shards, or a mark for each shard."""
        if self.shards == 1:
            return [item]
        records: Any = item.flows if isinstance(item, LabelledFlows) else item
        names = [check_sensor(f"{records.sensor}-{shard}") for shard in range(self.shards)]
        if isinstance(item, Mark):
            return [replace(records, sensor=name) for name in names]
        headers = records.headers
        # A record that is yet to be paired goes with its reply, by the side that looks like the client or the server.
        is_reply = (headers["is_one_way"] > 0) & (headers["src_port"] < headers["dst_port"])
        is_by_source = is_reply != (self.shard_by == "src")
        hosts, places = distinct(np.where(is_by_source, headers["src_ip"], headers["dst_ip"]))
        shards = np.array([zlib.crc32(host) % self.shards for host in format_addresses(hosts).tolist()])[places]
        whole: Any = item
        return [whole[shards == shard].of_sensor(names[shard]) for shard in np.unique(shards)]


class Playlist:
    def __init__(self, paths: Sequence[PathOrTable], selection: Selection | None = None, names: bool = False) -> None:
        """With `names`, `stream` also gives name records, and a sensor may have nothing else."""
        self.selection = selection or Selection()
        self._data_sets: dict[str, list[DataSet]] = defaultdict(list)
        name_files: dict[str, list[NameFile]] = defaultdict(list)
        for name, files in data_sets_in(paths, self.selection, names).items():
            self._data_sets[self.selection.sensor or name] += [DataSet(files.flows)] if files.flows else []
            name_files[self.selection.sensor or name] += files.names
        self._names = {sensor: NameSet(files) for sensor, files in name_files.items() if files}
        self.sensors: dict[str, list[FlowFile]] = {
            sensor: [file for each in data_sets for file in each.files] for sensor, data_sets in self._data_sets.items()
        }
        if not self.sensors:
            raise self._no_such_days()
        if self.selection.shards > 1:
            self.require(self.selection.shard_by, "--shards")
        if self.selection.part and self.selection.part.goes_by("time_us"):
            self._require_clock()
        if self.selection.thinning:
            self._require_labels()

    def only(self, sensors: Iterable[str]) -> "Playlist":
        chosen = copy.copy(self)
        chosen.sensors = {sensor: self.sensors[sensor] for sensor in sensors}
        return chosen

    def altered(self, drift: Drift | None) -> "Playlist":
        return self._with(replace(self.selection, drift=drift))

    def thinned(self, share: float | None, seed: int = 0) -> "Playlist":
        """With only this share of the files' attack flows, or with all for None. Flows keep their ids."""
        if share is None:
            return self._with(replace(self.selection, thinning=None))
        thinning = Thinning(share, seed)
        self._require_labels()
        return self._with(replace(self.selection, thinning=thinning))

    def _with(self, selection: Selection) -> "Playlist":
        chosen = copy.copy(self)
        chosen.selection = selection
        return chosen

    def _require_clock(self) -> None:
        for file in self.files:
            if not file.has_clock:
                raise InputError(f"--part by time needs a clock, and {file.path} has none; give shares, such as 0-60%")

    def _require_labels(self) -> None:
        """It reads as far as the first label, so that the refusal comes before any result."""
        has_flows = False
        for batch in self._all_records():
            has_flows = True
            if (batch.labels.codes != UNKNOWN).any():
                return
        if has_flows:
            raise InputError(f"--keep-attacks needs labels to tell attacks by, and {self.files[0].path} has none")

    def require(self, key: str | None, flag: str) -> None:
        """Refuse to cut by an address that none of the files gives."""
        if (
            key in ("src", "dst")
            and not self._names
            and not any(f"{key}_ip" in file.header_fields for file in self.files)
        ):
            raise InputError(f"{flag} needs addresses, and {self.files[0].path} has none")

    @property
    def files(self) -> list[FlowFile]:
        return [file for files in self.sensors.values() for file in files]

    @property
    def rows(self) -> int:
        """At least the number of flows that will play."""
        drift = self.selection.drift
        rows = sum(each.rows for sensor in self.sensors for each in self._data_sets[sensor])
        return rows + drift.most_added(rows) if drift else rows

    @property
    def name_records(self) -> int:
        return sum(len(self._names[sensor]) for sensor in self.sensors if sensor in self._names)

    def play_with_names(self, sensor: str) -> Iterator[PlayedOrNames]:
        """As `play`, with the name records ahead of the flows that they name."""
        if sensor not in self._names:
            yield from self.play(sensor)
            return
        yield Mark(sensor, "start")
        flows = (item for item in self.play(sensor) if isinstance(item, LabelledFlows))
        yield from interleaved(flows, self._name_batches(sensor))
        for file in self._names[sensor].files:
            file.warn_of_skipped_rows()
        yield Mark(sensor, "end")

    def _name_batches(self, sensor: str) -> Iterator[NameBatch]:
        batches: Iterable[NameBatch] = self._names[sensor].batches(sensor)
        if (days := self.selection.days) is not None:
            batches = (each[np.isin(weekdays_of(each.times_us), list(days))] for each in batches)
        if part := self.selection.part:
            played = self._batches(sensor) if not part.goes_by("time_us") else ()
            spans_us = [(each.flows.headers["time_us"].min(), each.flows.ends_us().max()) for each in played]
            batches = part.of_names(batches, len(self._names[sensor]), spans_us)
        return filter(len, batches)

    def play(self, sensor: str) -> Iterator[Played]:
        """One sensor's whole stream, from its start mark to its end mark, not yet divided into shards."""
        yield Mark(sensor, "start")
        if drift := self.selection.drift:
            yield from altered(self._batches(sensor), drift, lambda: sum(map(len, self._batches(sensor))))
        else:
            yield from self._batches(sensor)
        with_names = self._paths_with_names(sensor)
        for file in self.sensors[sensor]:
            if file.path in with_names:  # its other events are no fault
                file.report.skipped.pop(NOT_A_FLOW, None)
            file.warn_of_skipped_rows()
        yield Mark(sensor, "end")

    def _paths_with_names(self, sensor: str) -> set[str]:
        names = self._names.get(sensor)
        return {file.path for file in names.files} if names else set()

    def _batches(self, sensor: str) -> Iterator[LabelledFlows]:
        batches = paired(self._records(sensor))
        if part := self.selection.part:
            batches = part.of(batches, lambda: sum(map(len, paired(self._records(sensor)))))
        if thinning := self.selection.thinning:
            batches = map(thinning.apply, batches)
        return (batch.of_sensor(sensor) for batch in batches if len(batch))

    def _all_records(self) -> Iterator[LabelledFlows]:
        return (batch for sensor in self.sensors for batch in self._records(sensor))

    def _records(self, sensor: str) -> Iterator[LabelledFlows]:
        after_us = EPOCH_US
        starts_seen = Counter[int]()
        for data_set in self._data_sets[sensor]:
            for batch, is_day_named in data_set.batches(after_us, starts_seen):
                after_us = int(batch.flows.headers["time_us"][-1]) + STEP_US
                if len(batch := batch if is_day_named else self._on_chosen_days(batch)):
                    yield batch
        empty = {file.path: error for each in self._data_sets[sensor] for file, error in each.empty.items()}
        with_names = self._paths_with_names(sensor)
        if empty and not with_names and sum(len(each.empty) for each in self._data_sets[sensor]) == len(self.files):
            raise next(iter(empty.values()))
        for path, refusal in empty.items():
            if path not in with_names:
                log.warning("passed over %s", refusal)

    def __iter__(self) -> Iterator[Played]:
        """All sensors at once, taking turns by batch."""
        return self._in_turns(map(self.play, self.sensors))

    def stream(self) -> Iterator[PlayedOrNames]:
        """The same with the name records."""
        return self._in_turns(map(self.play_with_names, self.sensors))

    def _in_turns(self, streams: Iterable[Iterator[Item]]) -> Iterator[Item]:
        return self.checked(item for _, item in heapq.merge(*map(enumerate, streams), key=lambda pair: pair[0]))

    def checked(self, played: Iterable[Item]) -> Iterator[Item]:
        """`played` in shards, and an error at its end if the choice of flows left nothing."""
        any_flows = False
        for item in played:
            any_flows |= not isinstance(item, Mark)
            yield from self.selection.sharded(item)
        if not any_flows:
            raise self._nothing_left()

    def _on_chosen_days(self, batch: LabelledFlows) -> LabelledFlows:
        if self.selection.days is None:
            return batch
        weekdays = weekdays_of(batch.flows.headers["time_us"])
        return batch[np.isin(weekdays, list(self.selection.days))]

    def _nothing_left(self) -> InputError:
        if not (self.files or self.name_records):
            [file, *_] = next(iter(self._names.values())).files
            return InputError(f"{file.path}: holds no flows and no name records")
        if not (self.name_records and self.selection.part) and not any(self._all_records()):
            return self._no_such_days()
        if part := self.selection.part:
            return InputError(f"no flows are left in --part {part.text}; `driftgate inspect` shows each file's times")
        return InputError("--keep-attacks left no flows, since all are attacks; keep a larger share")

    def _no_such_days(self) -> InputError:
        days = ",".join(WEEKDAYS[day][:3] for day in sorted(self.selection.days or ()))
        return InputError(f"no flows fall on {days}; --days goes by the day in a file's name, or else by its clock")
