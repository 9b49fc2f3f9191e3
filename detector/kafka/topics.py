"""Creates topics as they must be, checks those that exist, and clears a prefix."""

import logging
import re
import time
from collections.abc import Mapping

from confluent_kafka import KafkaError, KafkaException
from confluent_kafka.admin import ConfigResource, NewTopic

from detector.errors import BrokerError
from detector.kafka.cluster import PATIENCE_S, Cluster, Names

log = logging.getLogger(__name__)

DEFAULT_PARTITIONS = 8
_DAY_MS = 86_400_000
_KEPT_DAYS = {
    "flows": 7,
    "labels": 7,
    "scores": 7,
    "drift": 30,
    "metrics": 7,
    "rejects": 30,
    "alerts": 90,
    "incidents": 90,
}
MOST_MESSAGE_BYTES = (8 << 20) + (64 << 10)
"""The 8 MiB that a message may have, and room for its batch's own header. The broker's default is 1 MiB."""
_CONFIGS: dict[str, dict[str, str]] = {
    **{kind: {"cleanup.policy": "delete", "retention.ms": str(days * _DAY_MS)} for kind, days in _KEPT_DAYS.items()},
    "state": {"cleanup.policy": "compact", "segment.bytes": str(64 << 20), "segment.ms": str(_DAY_MS // 24)},
}
_CONFIGS |= {kind: _CONFIGS[kind] | {"max.message.bytes": str(MOST_MESSAGE_BYTES)} for kind in ("flows", "labels")}
_OPTIONAL = ("segment.bytes", "segment.ms", "max.message.bytes")
"""Managed services may refuse these. driftgate is right without them."""
_REFUSED_SETTING = (KafkaError.POLICY_VIOLATION, KafkaError.INVALID_CONFIG, KafkaError.INVALID_REQUEST)


def partitions_of(cluster: Cluster, topic: str) -> int:
    """0 if there is no such topic."""
    try:
        # Asking for a topic by name may create it, with the broker's defaults.
        found = cluster.admin.list_topics(None if cluster.traits.manages_topics else topic, PATIENCE_S).topics.get(
            topic
        )
    except KafkaException as error:
        raise BrokerError(f"cannot look up {topic}: {error.args[0].str()}") from error
    return len(found.partitions) if found and not found.error else 0


def ensure_topics(cluster: Cluster, names: Names, kinds: list[str], partitions: int = DEFAULT_PARTITIONS) -> None:
    """New topics take the partitions of the flows topic, if there is one."""
    partitions = partitions_of(cluster, names.shared("flows")) or partitions
    for kind in kinds:
        topic = names.shared(kind) if kind in ("flows", "labels", "metrics") else names.own(kind)
        if kind == "flows" and names.reads_foreign_topic:
            if not partitions_of(cluster, topic):
                raise BrokerError(f"there is no topic {topic}, or it may not be read; check --flows-topic and the ACLs")
        elif not partitions_of(cluster, topic):
            _create(cluster, topic, partitions, _CONFIGS[kind])
        elif cluster.traits.manages_topics:
            _check(cluster, topic, _CONFIGS[kind]["cleanup.policy"])


def reset(cluster: Cluster, prefix: str, workers: list[str]) -> list[str]:
    """Delete the prefix's topics and groups, and those of these named workers. Returns what was deleted."""
    if not cluster.traits.manages_topics:
        raise BrokerError("the embedded broker cannot delete topics; restart it, or use another --prefix")
    everyone = [Names(prefix, worker) for worker in ("", *workers)]
    existing = cluster.admin.list_topics(timeout=PATIENCE_S).topics
    topics = [topic for names in everyone for kind in _CONFIGS if (topic := names.own(kind)) in existing]
    groups = [names.group for names in everyone] + _passing_groups(cluster, everyone)
    deleted = []
    for delete, targets in ((cluster.admin.delete_consumer_groups, groups), (cluster.admin.delete_topics, topics)):
        for name, outcome in delete(targets).items() if targets else ():
            if not (failure := outcome.exception()):
                deleted.append(name)
            elif failure.args[0].code() == KafkaError.NON_EMPTY_GROUP:
                raise BrokerError(f"the group {name} still has workers; stop them first")
            elif failure.args[0].code() != KafkaError.GROUP_ID_NOT_FOUND:
                raise BrokerError(f"cannot delete {name}: {failure.args[0].str()}")
    return deleted


def setting_of(cluster: Cluster, topic: str, name: str) -> str:
    [outcome] = cluster.admin.describe_configs([ConfigResource(ConfigResource.Type.TOPIC, topic)]).values()
    if failure := outcome.exception():
        raise PermissionError(f"cannot check the settings of {topic}: {failure.args[0].str()}")
    return outcome.result()[name].value


def _passing_groups(cluster: Cluster, everyone: list[Names]) -> list[str]:
    """Those of followers, and those that the incidents app makes at each start."""
    starts = "|".join(re.escape(names.own(kind)) for names in everyone for kind in ("follow", "incidents"))
    listed = cluster.admin.list_consumer_groups(request_timeout=PATIENCE_S).result().valid
    return [each.group_id for each in listed if re.fullmatch(rf"({starts})\.[0-9a-f]{{12,16}}", each.group_id)]


def _create(cluster: Cluster, topic: str, partitions: int, config: Mapping[str, str]) -> None:
    asked = NewTopic(topic, partitions, config=dict(config))
    failure = cluster.admin.create_topics([asked], request_timeout=3 * PATIENCE_S)[topic].exception()
    if failure and failure.args[0].code() in _REFUSED_SETTING and (optional := config.keys() & _OPTIONAL):
        log.warning("making %s without %s, which Kafka refused", topic, " and ".join(sorted(optional)))
        return _create(cluster, topic, partitions, {name: config[name] for name in config.keys() - optional})
    if failure and failure.args[0].code() != KafkaError.TOPIC_ALREADY_EXISTS:
        raise BrokerError(f"the topic {topic} is missing and cannot be created: {failure.args[0].str()}")
    deadline = time.monotonic() + PATIENCE_S
    while not partitions_of(cluster, topic):
        if time.monotonic() > deadline:
            raise BrokerError(f"the topic {topic} was created, but cannot be seen; check the ACLs")
        time.sleep(0.05)


def _check(cluster: Cluster, topic: str, policy: str) -> None:
    try:
        found = setting_of(cluster, topic, "cleanup.policy")
    except PermissionError as error:
        log.warning("%s", error)
        return
    if found != policy:
        raise BrokerError(f"the topic {topic} has cleanup.policy={found} and would lose records; set it to {policy}")
