"""Tells, in the log and the metrics, what became of messages that did not simply give flows."""

import logging

from detector.flows.batch import FlowBatch
from detector.wire.envelope import Decoded, Envelope
from detector.worker.metrics import Metrics

log = logging.getLogger(__name__)


class InputLog:
    def __init__(self, metrics: Metrics) -> None:
        self._metrics = metrics
        self._has_said_or_seen_flows = False

    def tell(self, decoded: Decoded, first: Envelope) -> None:
        """Of one committed batch, and its first message."""
        metrics = self._metrics
        flows = sum(len(each) for each in decoded.records if isinstance(each, FlowBatch))
        metrics.flows.inc(flows)
        metrics.batch_flows.observe(flows)
        metrics.ignored.inc(decoded.ignored)
        metrics.rejects.inc(len(decoded.rejects))
        for envelope, reason in decoded.rejects[:1]:
            log.warning(
                "rejected %d messages, the first at offset %d: %s. It begins %s",
                *(len(decoded.rejects), envelope.offset, reason, envelope.excerpt()),
            )
        if decoded.ignored and not flows and not self._has_said_or_seen_flows:
            log.warning("messages have come, and so far none is a flow; the first begins %s", first.excerpt())
        self._has_said_or_seen_flows |= bool(flows or decoded.ignored)
