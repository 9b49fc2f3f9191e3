"""What `doctor` checks. A check returns what it found, or raises an error that names the remedy."""

import os
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from detector.errors import BrokerError, InputError, NoFlowsError, UnrelatedFileError
from detector.indicators.lists import Indicators
from detector.kafka.cluster import Names
from detector.kafka.topics import MOST_MESSAGE_BYTES, partitions_of, setting_of
from detector.models.folder import ModelFolder
from detector.suppression.rules import Rules
from driftgate.api import read_options
from driftgate.brokers.apache import check_installed
from driftgate.brokers.connection import Connection, connection_to
from driftgate.delivery.destinations import is_url
from driftgate.delivery.receivers import receivers_of
from driftgate.service.config import Config, Source
from producers.following.finding import is_one_log, logs_at
from producers.reading.collection import collected
from producers.reading.mapping import ReadOptions

_KINDS = ("flows", "labels", "alerts", "scores", "drift", "rejects", "state", "incidents")
RELOADED = ("rules", "indicators")
"""A worker goes on with the last good ones."""


class Caution(Exception):
    """It works, but something deserves a look."""


@dataclass(frozen=True)
class Check:
    subject: str
    find: Callable[[], str]

    def run(self) -> tuple[bool, str]:
        """Whether there is nothing to look at, and what it found."""
        try:
            return True, self.find()
        except Caution as caution:
            return False, str(caution)


def of_files(config: Config) -> Iterator[Check]:
    """All that can be checked before anything runs."""
    for source in config.sources:
        yield Check("source", partial(_source, config, source))
    if rules := config.rules:
        yield Check("rules", lambda: f"{len(Rules.read(config.path(rules)).each)} in {config.path(rules)}")
    for path in map(config.path, config.indicators):
        yield Check("indicators", partial(_indicators, path))
    if urls := config.notifications.urls:
        yield Check("notifications", lambda: ", ".join(receiver.name for receiver in receivers_of(urls)))
    for export in config.export:
        if not is_url(export.to):
            yield Check("export", partial(_appendable, config.path(export.to)))
    yield Check("data", partial(_writable, config.path(config.data)))
    if config.kafka.is_local:
        yield Check("local Kafka", _local_kafka)


def refuse_faults(config: Config, but: Collection[str] = ()) -> None:
    """`but` names the subjects that the service can go on without, and tell its receivers of."""
    for check in of_files(config):
        if check.subject not in but:
            check.run()


def of_broker(kafka: Connection, names: Names, is_started_by_up: bool) -> Iterator[Check]:
    yield Check("broker", partial(_broker, kafka, is_started_by_up))
    if "id" in vars(kafka.cluster):  # it has answered
        yield Check("topics", partial(_topics, kafka, names))


def of_model(models: Path, device: str, is_needed: bool) -> Iterator[Check]:
    yield Check("model", partial(_model, ModelFolder(models), is_needed))
    yield Check("device", partial(_device, device))


def connection_of(config: Config, servers: str | None) -> Connection:
    properties = config.kafka.properties_file
    return connection_to(servers, config.kafka.prefix, config.path(properties) if properties else None)


def _source(config: Config, source: Source) -> str:
    path = config.path(source.path)
    options = read_options(config.path(source.columns) if source.columns else None)
    if is_one_log(str(path)):
        return _log(path, options)
    if not (logs := list(map(Path, logs_at(str(path))))):
        raise Caution(f"{path} has no log to follow yet, such as conn.log or eve.json. One is waited for")
    for log in logs:
        with suppress(UnrelatedFileError, Caution):  # a glob may match other logs, and a new one is empty
            _log(log, options)
    return f"{path} has {', '.join(log.name for log in logs)}"


def _indicators(path: Path) -> str:
    return f"{len(Indicators.read([path])):,} in {path}"


def _log(path: Path, options: ReadOptions) -> str:
    if not path.exists():
        raise Caution(f"{path} does not exist yet. It is waited for; check the path, and that the sensor runs")
    if not os.access(path, os.R_OK):
        raise InputError(f"{path}: cannot be read by this user; add the user to the sensor's group")
    try:
        files = collected(path, options, lambda _: True, reads_names=True)
    except InputError as error:
        if isinstance(error, NoFlowsError) or path.stat().st_size < 4096:
            raise Caution(f"{error}. If it is still new, that passes") from error
        raise
    return f"{path} is {files.flows[0].dialect.name if files.flows else 'a log of names'}"


def _writable(folder: Path) -> str:
    existing = next(each for each in (folder, *folder.parents) if each.exists())
    if not os.access(existing, os.W_OK):
        raise InputError(
            f"{existing}: cannot be written by this user; change its owner, or set `data` to another folder"
        )
    return str(folder)


def _appendable(file: Path) -> str:
    if not file.parent.exists():
        raise Caution(f"there is no folder {file.parent}; records wait until you make it")
    if file.is_dir() or not os.access(file if file.exists() else file.parent, os.W_OK):
        raise Caution(f"{file} cannot be written by this user; records wait until it can")
    return str(file)


def _local_kafka() -> str:
    check_installed()
    return "Java is installed"


def _broker(kafka: Connection, is_started_by_up: bool) -> str:
    cluster = kafka.cluster
    if cluster.properties.get("sasl.mechanism", cluster.properties.get("sasl.mechanisms", "")).upper() == "GSSAPI":
        raise InputError("confluent-kafka's wheels have no Kerberos; log in with SCRAM or a certificate")
    try:
        has_transactions = cluster.traits.has_transactions
    except BrokerError as error:
        if is_started_by_up:
            raise Caution(f"none runs at {cluster.bootstrap_servers} now. `driftgate up` starts it") from error
        raise
    if not has_transactions:
        raise Caution(f"{cluster.bootstrap_servers} is the embedded broker, which keeps nothing; use `broker --apache`")
    return f"{cluster.bootstrap_servers} answers"


def _topics(kafka: Connection, names: Names) -> str:
    cluster = kafka.cluster
    if not cluster.traits.manages_topics:
        return "made when first used"
    if names.reads_foreign_topic and not partitions_of(cluster, names.flows_topic):
        raise BrokerError(f"there is no topic {names.flows_topic}, or it may not be read; check its name and the ACLs")
    topics = {names.shared(kind) if kind in ("flows", "labels") else names.own(kind): kind for kind in _KINDS}
    existing = {topic: kind for topic, kind in topics.items() if partitions_of(cluster, topic)}
    existing.pop(names.flows_topic if names.reads_foreign_topic else "", None)
    try:
        for topic, kind in existing.items():
            policy = "compact" if kind == "state" else "delete"
            if setting_of(cluster, topic, "cleanup.policy") != policy:
                raise BrokerError(f"{topic} would lose records; {_altering(topic, f'cleanup.policy={policy}')}")
        if (flows := names.shared("flows")) in existing and int(
            setting_of(cluster, flows, "max.message.bytes")
        ) < 8 << 20:
            raise Caution(
                f"{flows} refuses large messages; {_altering(flows, f'max.message.bytes={MOST_MESSAGE_BYTES}')}"
            )
    except PermissionError as error:
        raise Caution(f"{error}; grant DescribeConfigs") from error
    return f"{len(existing)} of {len(topics)} exist, and are sound. The rest are made when first needed"


def _altering(topic: str, setting: str) -> str:
    return f"run kafka-configs.sh --alter --topic {topic} --add-config {setting}"


def _model(folder: ModelFolder, is_needed: bool) -> str:
    if not (folder.versions() or is_needed):
        return f"none in {folder.path} yet, so the behaviour analysers run alone"
    checkpoint = folder.load()
    if checkpoint.version != (best := folder.candidates()[0]):
        raise Caution(f"version {best} is unsound, so {checkpoint.version} serves; `driftgate models list` says why")
    return (
        f"{checkpoint.manifest.network} version {checkpoint.version} serves, with windows by {checkpoint.manifest.key}"
    )


def _device(name: str) -> str:
    from detector.inference.self_test import self_test  # imports PyTorch

    return "\n".join(self_test(name))
