"""Lets each source keep its sensor's name and its place in the log, whatever else the configuration gains or loses.

A follower's place is stored in Kafka under its path and a key. The keys are kept in the data folder. Where a release
made that folder, they are found by trying each that it could have used.
"""

import socket
import time
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

import msgspec
from confluent_kafka import KafkaError, KafkaException, TopicPartition
from msgspec.structs import replace

from detector.errors import BrokerError, InputError
from detector.kafka.cluster import PATIENCE_S, Cluster, Names
from detector.state.files import write_whole
from driftgate.service.config import Config, Source
from producers.following.delivery import follower_name
from producers.following.finding import logs_at
from producers.following.one_log import Progress

_FILE = "sources.json"
_COORDINATOR_S = 60  # a broker that has just started answers before it has loaded its groups
_NO_COORDINATOR_YET = (
    KafkaError.NOT_COORDINATOR,
    KafkaError.COORDINATOR_NOT_AVAILABLE,
    KafkaError.COORDINATOR_LOAD_IN_PROGRESS,
    KafkaError._WAIT_COORD,
    KafkaError._TIMED_OUT,
)
_LONGEST_NAME = 100


class _Known(msgspec.Struct, frozen=True):
    place_key: str
    sensor: str | None
    """None for one that takes its name from its log's dialect."""


class _Record(msgspec.Struct):
    format_version: int = 1
    sources: dict[str, _Known] = {}
    """By absolute path. Removed ones stay, for the day that they come back."""


@dataclass(frozen=True)
class Settled:
    config: Config
    """Each of its sources has its `place_key`, and its `sensor` unless that is the dialect."""
    sensors: dict[str, str | None]
    """By path, as far as they have names yet."""


def settle(config: Config, cluster: Cluster, names: Names) -> Settled:
    file = config.path(config.data) / _FILE
    record = _read(file)
    before = dict(record.sources)
    paths = {source: str(config.path(source.path).absolute()) for source in config.sources}
    sensors: dict[str, str | None] = {}
    for source, path in paths.items():
        known = record.sources.get(path) or _sharing_a_log(path, record)
        if known := known or _left_by_a_release(source, path, cluster, names):
            record.sources[path] = replace(known, sensor=source.sensor or known.sensor)
            stored = (_progress(log, known.place_key, cluster, names).sensor for log in logs_at(path))
            sensors[path] = record.sources[path].sensor or next(filter(None, stored), None)
    for source, path in paths.items():
        if path not in sensors:
            sensors[path] = source.sensor or _new_name(source, config, set(sensors.values()))
            record.sources[path] = _Known(sensors[path] or socket.gethostname(), sensors[path])
    if record.sources != before:
        write_whole(file, msgspec.json.format(msgspec.json.encode(record)))
    sources = [replace(source, **msgspec.structs.asdict(record.sources[path])) for source, path in paths.items()]
    return Settled(replace(config, sources=sources), sensors)


def _read(file: Path) -> _Record:
    try:
        record = msgspec.json.decode(file.read_bytes(), type=_Record)
    except FileNotFoundError:
        return _Record()
    except msgspec.DecodeError as error:
        raise InputError(f"{file}: {error}; remove it, and the places are looked up in Kafka") from error
    if record.format_version > _Record().format_version:
        raise InputError(f"{file}: has format {record.format_version}; upgrade driftgate")
    return record


def _new_name(source: Source, config: Config, taken: set[str | None]) -> str | None:
    """Two logs of one kind would otherwise be one sensor."""
    if len(config.sources) == 1:
        return None
    stem = Path(source.path).stem
    others = {each.sensor or Path(each.path).stem for each in config.sources if each != source}
    return source.path[-_LONGEST_NAME:] if not stem or stem in taken | others else stem


def _sharing_a_log(path: str, record: _Record) -> _Known | None:
    """As when a sensor's folder takes the place of its conn.log."""
    logs = set(logs_at(path))
    return next((known for other, known in record.sources.items() if logs.intersection(logs_at(other))), None)


def _left_by_a_release(source: Source, path: str, cluster: Cluster, names: Names) -> _Known | None:
    """Where it read the log under two names, the one that it used last."""
    found = []
    for log in logs_at(path):
        for sensor in dict.fromkeys([source.sensor, None, Path(log).stem, source.path[-_LONGEST_NAME:]]):
            known = _Known(sensor or socket.gethostname(), sensor)
            if (progress := _progress(log, known.place_key, cluster, names)).step:
                found.append((progress, known))
    latest = max(found, key=lambda each: (each[0].place.modified_ns, each[0].place.offset), default=None)
    return latest[1] if latest else None


def _progress(path: str, key: str, cluster: Cluster, names: Names) -> Progress:
    """An empty one if there is none, or if the follower may not keep it in Kafka."""
    deadline = time.monotonic() + _COORDINATOR_S
    while True:
        try:
            return _stored_progress(follower_name(names, path, key), cluster, names)
        except KafkaException as error:
            cause = error.args[0]
            if cause.code() == KafkaError.GROUP_AUTHORIZATION_FAILED:
                return Progress()
            if cause.code() not in _NO_COORDINATOR_YET or time.monotonic() > deadline:
                raise BrokerError(f"cannot look up the place in {path}: {cause.str()}") from error
        time.sleep(0.2)


def _stored_progress(follower: str, cluster: Cluster, names: Names) -> Progress:
    with closing(cluster.consumer(follower, isolation_level="read_uncommitted")) as group:
        [stored] = group.committed([TopicPartition(names.shared("flows"), 0)], PATIENCE_S)
    if stored.error:
        raise KafkaException(stored.error)
    return msgspec.json.decode(stored.metadata, type=Progress) if stored.metadata else Progress()
