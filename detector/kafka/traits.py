"""All the ways in which librdkafka's embedded broker differs from Apache Kafka."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Traits:
    has_transactions: bool
    """The embedded broker accepts them, but stores no offsets in them, shows aborted records and fences nobody."""
    drops_silently: bool
    """It keeps a partition's last 5 MiB, compacted or not. So writers hold back, and a gap in offsets is a loss."""
    manages_topics: bool
    """It cannot create, describe or delete a topic. One appears when it is first asked for by name."""
    finds_offsets_by_time: bool
    group_settings: Mapping[str, Any]
    fetch_wait_ms: int
    snapshot_every_bytes: int
    """Of input. A restore needs all the input since the snapshot."""


APACHE = Traits(
    has_transactions=True,
    drops_silently=False,
    manages_topics=True,
    finds_offsets_by_time=True,
    group_settings={
        "partition.assignment.strategy": "cooperative-sticky",
        "session.timeout.ms": 10_000,
        "heartbeat.interval.ms": 500,
    },
    fetch_wait_ms=100,
    snapshot_every_bytes=128 << 20,  # a few seconds of scoring
)
EMBEDDED = Traits(
    has_transactions=False,
    drops_silently=True,
    manages_topics=False,
    finds_offsets_by_time=False,
    group_settings={"group.protocol": "consumer"},  # its classic groups take 3 s to join
    fetch_wait_ms=10,  # it does not answer early when a message arrives
    snapshot_every_bytes=1 << 20,
)


def traits_of(cluster_id: str | None) -> Traits:
    return EMBEDDED if (cluster_id or "").startswith("mockCluster") else APACHE
