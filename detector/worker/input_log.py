"""Tells, in the log and the metrics, what became of messages that did not simply give flows."""

import logging
import time
from collections import Counter

from detector import health
from detector.flows.batch import FlowBatch
from detector.names.batch import NameBatch, SensorRecord
from detector.pipeline.detector import MOST_SENSORS
from detector.wire.envelope import Decoded, Envelope
from detector.worker.metrics import Metrics
from detector.worker.stream_checks import DirectionCheck, OrderCheck

log = logging.getLogger(__name__)

_TELL_EVERY_S = 1.0


class InputLog:
    def __init__(self, metrics: Metrics, is_partition_a_sensor: bool) -> None:
        self._orders: dict[str, OrderCheck] = {}
        self._directions = DirectionCheck() if is_partition_a_sensor else None
        self._metrics = metrics
        self._has_said_or_seen_flows = False
        self._arrived = Counter[str]()
        """Flows by sensor, since health was last told."""
        self._told_at = 0.0

    def tell(self, decoded: Decoded, first: Envelope) -> None:
        """Of one committed batch, and its first message."""
        metrics = self._metrics
        flows = sum(len(each) for each in decoded.records if isinstance(each, FlowBatch))
        metrics.flows.inc(flows)
        metrics.batch_flows.observe(flows)
        metrics.ignored.inc(decoded.ignored)
        metrics.rejects.inc(len(decoded.rejects))
        for envelope, reason in decoded.rejects[:1]:
            count = len(decoded.rejects)
            first_reject = f"the first at offset {envelope.offset}: {reason}. It begins {envelope.excerpt()}"
            health.rejected(count, f"rejected {count} messages, {first_reject}")
        has_names = any(isinstance(each, NameBatch) for each in decoded.records)
        if decoded.ignored and not (flows or has_names) and not self._has_said_or_seen_flows:
            log.warning("messages have come, and so far none is a flow; the first begins %s", first.excerpt())
        self._has_said_or_seen_flows |= bool(flows or decoded.ignored)
        for record in decoded.records:
            self._check(record)

    def tell_arrivals(self) -> None:
        if time.monotonic() < self._told_at + _TELL_EVERY_S:
            return
        for sensor, flows in self._arrived.items():
            if flows:
                self._metrics.saw_flows_of(sensor)
            health.send(health.Signal("flows", sensor, count=flows))
        self._arrived.clear()
        self._told_at = time.monotonic()

    def _check(self, record: SensorRecord) -> None:
        if isinstance(record, NameBatch):
            self._arrived[record.sensor] += 0  # a sensor may give names alone
            return
        if not isinstance(record, FlowBatch):
            if record.kind != "tick":
                self._orders.pop(record.sensor, None)
            if record.kind == "end":
                self._arrived.pop(record.sensor, None)
                health.send(health.Signal("ended", record.sensor))
            return
        self._arrived[record.sensor] += len(record)
        if record.sensor not in self._orders and len(self._orders) >= MOST_SENSORS:
            del self._orders[next(iter(self._orders))]
        if self._orders.setdefault(record.sensor, OrderCheck()).finds_disorder(record):
            log.warning(
                "%s: flows come too far out of time order, so beacons may be missed and replies not paired; "
                "send them oldest first, or give their files to `hunt` or `replay`, which sort them",
                record.sensor,
            )
        if self._directions and self._directions.finds_them_apart(record):
            self._directions = None
            log.warning(
                "the two directions of a conversation come on different partitions, and cannot be paired; "
                "give goflow2 -transport.kafka.hashing, or use a topic with one partition"
            )
