"""The bookmark: what leads from a partition's committed offset to its snapshot.

It is the metadata of that offset, so the two commit together. A snapshot may be older than the offset: the input
between them is scored again, silently, which rebuilds the same state.
"""

from contextlib import suppress

import msgspec
from confluent_kafka import ConsumerGroupTopicPartitions, KafkaException

from detector.errors import BrokerError, MessageError
from detector.kafka.cluster import PATIENCE_S, Cluster, Names

FORMAT = 2


class Bookmark(msgspec.Struct, frozen=True, kw_only=True):
    """The first four fields after the version locate the index of sections, or in format 1 the whole snapshot."""

    format_version: int = FORMAT
    snapshot: str
    partition: int
    """Of the state topic, as is the offset of the first chunk."""
    offset: int
    chunks: int
    input_offset: int
    """The first message that the snapshot does not include."""
    labels_offset: int
    model_version: int

    @classmethod
    def parse(cls, metadata: str) -> "Bookmark":
        try:
            bookmark = msgspec.json.decode(metadata, type=cls)
        except msgspec.DecodeError as error:
            raise MessageError(f"the group's offsets were not committed by driftgate: {error}") from error
        if not 1 <= bookmark.format_version <= FORMAT:
            raise MessageError(
                f"state of format {bookmark.format_version}, and this driftgate reads {FORMAT}; upgrade it"
            )
        return bookmark

    def text(self) -> str:
        return msgspec.json.encode(self).decode()


def versions_in_use(cluster: Cluster, names: Names) -> set[int]:
    """The models that snapshots were taken with, in every group of workers that may be seen on the cluster."""
    if not cluster.traits.manages_topics:
        raise BrokerError("the embedded broker cannot list its groups; stop its workers, and add --offline")
    versions = set()
    try:
        listed = cluster.admin.list_consumer_groups(request_timeout=PATIENCE_S).result().valid
        for group in {names.group, *(each.group_id for each in listed if each.group_id.endswith(".detect"))}:
            asked = cluster.admin.list_consumer_group_offsets([ConsumerGroupTopicPartitions(group)])
            for place in asked[group].result(PATIENCE_S).topic_partitions or ():
                with suppress(MessageError):  # another program's group
                    versions.add(Bookmark.parse(place.metadata or "").model_version)
    except (KafkaException, TimeoutError) as error:
        raise BrokerError(f"cannot read the workers' offsets: {error}") from error
    return versions
