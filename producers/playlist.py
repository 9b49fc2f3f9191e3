"""Which flows play, in which order, as which sensors. Every command that takes PATHs reads them through this."""

import copy
import heapq
import logging
import zlib
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal

import numpy as np

from detector.errors import InputError
from detector.flows.addresses import distinct, format_addresses
from detector.flows.batch import Mark, check_sensor, weekdays_of
from detector.flows.labels import UNKNOWN, LabelledFlows
from producers.altering.drift import Drift, altered
from producers.altering.thinning import Thinning
from producers.parts import Part
from producers.reading.collection import files_in, interim_logs
from producers.reading.copies import copies_among
from producers.reading.data_set import DataSet
from producers.reading.flow_file import FlowFile
from producers.reading.frames import NamedTable
from producers.reading.mapping import ReadOptions
from producers.reading.paired import paired
from producers.reading.sources import Source
from producers.reading.synthetic_clock import EPOCH_US, STEP_US, WEEKDAYS, weekday_in

log = logging.getLogger(__name__)

Played = LabelledFlows | Mark
PathOrTable = str | Path | NamedTable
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

    def sharded(self, item: Played) -> list[Played]:
        """Flows divided by host among their sensor's shards, or a mark for each shard."""
        if self.shards == 1:
            return [item]
        sensor = item.sensor if isinstance(item, Mark) else item.flows.sensor
        names = [check_sensor(f"{sensor}-{shard}") for shard in range(self.shards)]
        if isinstance(item, Mark):
            return [replace(item, sensor=name) for name in names]
        headers = item.flows.headers
        # A record that is yet to be paired goes with its reply, by the side that looks like the client or the server.
        is_reply = (headers["is_one_way"] > 0) & (headers["src_port"] < headers["dst_port"])
        is_by_source = is_reply != (self.shard_by == "src")
        hosts, places = distinct(np.where(is_by_source, headers["src_ip"], headers["dst_ip"]))
        shards = np.array([zlib.crc32(host) % self.shards for host in format_addresses(hosts).tolist()])[places]
        parts = {names[shard]: item[shards == shard] for shard in np.unique(shards)}
        return [part.of_sensor(name) for name, part in parts.items()]


class Playlist:
    def __init__(self, paths: Sequence[PathOrTable], selection: Selection | None = None) -> None:
        self.selection = selection or Selection()
        self._data_sets: dict[str, list[DataSet]] = defaultdict(list)
        for name, files in _data_sets(paths, self.selection).items():
            self._data_sets[self.selection.sensor or name].append(DataSet(files))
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
        if key in ("src", "dst") and not any(f"{key}_ip" in file.header_fields for file in self.files):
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

    def play(self, sensor: str) -> Iterator[Played]:
        """One sensor's whole stream, from its start mark to its end mark, not yet divided into shards."""
        yield Mark(sensor, "start")
        if drift := self.selection.drift:
            yield from altered(self._batches(sensor), drift, lambda: sum(map(len, self._batches(sensor))))
        else:
            yield from self._batches(sensor)
        for file in self.sensors[sensor]:
            file.warn_of_skipped_rows()
        yield Mark(sensor, "end")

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
        empty = [error for data_set in self._data_sets[sensor] for error in data_set.empty.values()]
        if len(empty) == len(self.files):
            raise empty[0]
        for refusal in empty:
            log.warning("passed over %s", refusal)

    def __iter__(self) -> Iterator[Played]:
        """All sensors at once, taking turns by batch."""
        numbered = (enumerate(self.play(sensor)) for sensor in self.sensors)
        return self.checked(item for _, item in heapq.merge(*numbered, key=lambda pair: pair[0]))

    def checked(self, played: Iterable[Played]) -> Iterator[Played]:
        """`played` in shards, and an error at its end if the choice of flows left nothing."""
        any_flows = False
        for item in played:
            any_flows |= isinstance(item, LabelledFlows)
            yield from self.selection.sharded(item)
        if not any_flows:
            raise self._nothing_left()

    def _on_chosen_days(self, batch: LabelledFlows) -> LabelledFlows:
        if self.selection.days is None:
            return batch
        weekdays = weekdays_of(batch.flows.headers["time_us"])
        return batch[np.isin(weekdays, list(self.selection.days))]

    def _nothing_left(self) -> InputError:
        if not any(self._all_records()):
            return self._no_such_days()
        if part := self.selection.part:
            return InputError(f"no flows are left in --part {part.text}; `driftgate inspect` shows each file's times")
        return InputError("--keep-attacks left no flows, since all are attacks; keep a larger share")

    def _no_such_days(self) -> InputError:
        days = ",".join(WEEKDAYS[day][:3] for day in sorted(self.selection.days or ()))
        return InputError(f"no flows fall on {days}; --days goes by the day in a file's name, or else by its clock")


def _data_sets(paths: Sequence[PathOrTable], selection: Selection) -> dict[str, list[FlowFile]]:
    """Files of one dialect are one data set, unless they came from different folders or archives.

    Under one `--sensor`, each PATH is a data set of its own, so that they play in the order given.
    """
    if not paths:
        raise InputError("no PATH was given")
    by_path = [_files_of(path, selection) for path in paths]
    every_file = [file for files in by_path for file in files]
    # An experiment may come back to a data set under one --sensor, to change the network and change it back.
    copies = copies_among([file for file in every_file if file.is_log or not selection.sensor])
    for copied, original in copies.items():
        log.warning("passed over %s: it repeats %s", copied.path, original.path)
    passed_over = {*interim_logs(every_file), *copies}
    groups: dict[tuple[str, str], list[FlowFile]] = defaultdict(list)
    for number, (path, files) in enumerate(zip(paths, by_path, strict=True)):
        is_collection = len(files) > 1 or (not isinstance(path, NamedTable) and Path(path).is_dir())
        origin = str(number) if selection.sensor else str(path) if is_collection else ""
        for file in files:
            if selection.days is not None and not file.has_day:
                log.warning("%s: left out by --days, since it has no clock and no day in its name", file.path)
            elif file not in passed_over:
                groups[file.dialect.name, origin].append(file)
    data_sets, taken = {}, Counter[str]()
    for (dialect, _), files in groups.items():
        taken[dialect] += 1
        data_sets[dialect if taken[dialect] == 1 else f"{dialect}.{taken[dialect]}"] = files
    return data_sets


def _files_of(path: PathOrTable, selection: Selection) -> list[FlowFile]:
    if isinstance(path, NamedTable):
        return [path.file(selection.read)] if selection.may_include(path) else []
    return files_in(path, selection.read, selection.may_include)
