"""A worker's Prometheus metrics and probes. Over the whole group, flows consumed = scored + waiting + suppressed."""

import logging
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from prometheus_client import CONTENT_TYPE_LATEST, CollectorRegistry, Counter, Gauge, Histogram, generate_latest

from detector.errors import InputError
from detector.health import Signal
from detector.pipeline.output import Output

log = logging.getLogger(__name__)

_STUCK_AFTER_S = 300
_MOST_SENSOR_SERIES = 1000


class Metrics:
    def __init__(self) -> None:
        self.registry = CollectorRegistry()
        self.is_ready, self.beat_at = False, time.monotonic()
        self._sensors: set[str] = set()
        own = {"namespace": "driftgate", "registry": self.registry}

        def counter(name: str, text: str, *labels: str) -> Counter:
            return Counter(name, text, labels, **own)  # type: ignore[arg-type]

        def gauge(name: str, text: str, *labels: str) -> Gauge:
            return Gauge(name, text, labels, **own)  # type: ignore[arg-type]

        def histogram(name: str, text: str, buckets: list[float]) -> Histogram:
            return Histogram(name, text, buckets=buckets, **own)  # type: ignore[arg-type]

        self.flows = counter("flows_consumed", "Flows decoded and committed")
        self.scored = counter("flows_scored", "Flows that a scored window holds")
        self.suppressed = counter("flows_suppressed", "Flows that a suppression rule left out", "rule")
        self.ignored = counter("ignored_messages", "A sensor's events that are no flows")
        self.windows = counter("windows", "Windows scored")
        self.alerts = counter("alerts", "Alerts committed")
        self.rejects = counter("rejected_messages", "Messages sent to the rejects topic")
        self.aborts = counter("aborted_commits", "Commits that failed and were redone")
        self.waiting = gauge("flows_waiting", "Flows in a window that is still open")
        self.lag = gauge("lag_messages", "Messages on owned partitions not yet committed")
        self.partitions = gauge("partitions", "Partitions owned")
        self.model_version = gauge("model_version", "The version that serves")
        self.restore_seconds = gauge("restore_seconds", "What the last restore of partitions took")
        self.refused_models = gauge("refused_models", "Checkpoints refused since the start")
        self.drift = gauge("drift_distance", "From the training traffic; above 1 is unfamiliar", "sensor")
        self.last_flow = gauge("last_flow_timestamp_seconds", "When a flow was last committed", "sensor")
        self.troubled = gauge("troubled", "1 while it has a warning or a fault, which the log tells", "subject")
        self.batch_flows = histogram("batch_flows", "Flows in a micro-batch", [4.0**power for power in range(10)])
        self.latency = histogram(
            "latency_seconds",
            "From the writing of a batch's oldest message to its commit",
            [0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10, 60, 600],
        )

    def count(self, output: Output) -> None:
        self.alerts.inc(len(output.alerts))
        self.windows.inc(sum(map(len, output.scores)))
        self.scored.inc(sum(int(batch.spans["fresh"].sum()) for batch in output.scores))
        for reason, flows in output.suppressed.items():
            self.suppressed.labels(reason).inc(flows)
        for event in output.events:
            if self._has_series(event.sensor):
                self.drift.labels(event.sensor).set(event.distance)

    def saw_flows_of(self, sensor: str) -> None:
        if self._has_series(sensor):
            self.last_flow.labels(sensor).set_to_current_time()

    def hear(self, signal: Signal) -> None:
        if signal.kind == "state":
            self.troubled.labels(signal.subject).set(signal.status in ("warning", "fault"))

    def _has_series(self, sensor: str) -> bool:
        if len(self._sensors) < _MOST_SENSOR_SERIES:
            self._sensors.add(sensor)
        return sensor in self._sensors

    def value(self, name: str) -> int:
        return int(self.registry.get_sample_value(f"driftgate_{name}") or 0)

    def suppressed_by_rule(self) -> dict[str, int]:
        samples = (sample for family in self.suppressed.collect() for sample in family.samples)
        return {each.labels["rule"]: int(each.value) for each in samples if each.name.endswith("_total")}

    def serve(self, host: str, port: int) -> int:
        """Serve /metrics, /healthz and /readyz until the process ends. Returns the port."""
        metrics = self

        class Handler(BaseHTTPRequestHandler):
            def do_GET(self) -> None:
                probes = {"/healthz": time.monotonic() < metrics.beat_at + _STUCK_AFTER_S, "/readyz": metrics.is_ready}
                status = (
                    200 if self.path == "/metrics" or probes.get(self.path) else 503 if self.path in probes else 404
                )
                self.send_response(status)
                self.send_header("Content-Type", CONTENT_TYPE_LATEST)
                self.end_headers()
                self.wfile.write(generate_latest(metrics.registry) if self.path == "/metrics" else b"%d\n" % status)

            def log_message(self, format: str, *args: object) -> None:
                """Probes would fill the log."""

        try:
            server = ThreadingHTTPServer((host, port), Handler)
        except OSError as error:
            raise InputError(f"cannot serve metrics on {host}:{port}: {error.strerror}") from error
        threading.Thread(target=server.serve_forever, name="metrics", daemon=True).start()
        return server.server_port
