"""What the monitor answers over HTTP. docs/page.md lists the routes."""

import time
from pathlib import Path

from aiohttp import web
from prometheus_client import CollectorRegistry, Gauge, generate_latest

from detector.models.folder import ModelFolder
from detector.models.history import history_of
from driftgate.triage.monitor import Monitor
from driftgate.web import state
from driftgate.web.answers import as_json, aside, page_routes
from driftgate.web.desk import Desk
from driftgate.web.health import HealthRoutes
from driftgate.web.lag import LagWatch
from driftgate.web.triage_routes import TriageRoutes

FIGURES = ("f1", "recall", "false_alarm_rate", "all_attack_f1")
_STUCK_AFTER_S = 120


class Routes:
    def __init__(self, monitor: Monitor, lag: LagWatch, desk: Desk, models: Path | None, data: Path | None) -> None:
        self._service = HealthRoutes(lag, data)
        self._monitor = monitor
        self._lag = lag
        self._desk = desk
        self._models = models

    def all(self) -> list[web.RouteDef]:
        return [
            *page_routes(),
            *TriageRoutes(self._desk).all(),
            web.get("/api/state", self._state),
            web.get("/api/health", self._service.as_json),
            web.get("/metrics", self._metrics),
            web.get("/healthz", self._health),
        ]

    async def _state(self, request: web.Request) -> web.Response:
        broker = {"broker_connected": self._lag.is_connected, "lag_messages": self._lag.messages}
        versions = await aside(history_of, ModelFolder(self._models)) if self._models else []
        has_list = request.query.get("incidents") != "none"
        with self._monitor.lock:
            overview = state.overview(self._monitor, self._desk, request.query.get("sensor") or None, has_list)
            return as_json(overview | broker | {"versions": versions})

    async def _metrics(self, request: web.Request) -> web.Response:
        registry = CollectorRegistry()
        await self._service.add_metrics(registry)
        gauges = {
            name: Gauge(
                f"driftgate_{name}",
                "Over the latest labelled windows",
                ["worker", "sensor", "track"],
                registry=registry,
            )
            for name in FIGURES
        }
        has_caught_up = self._monitor.has_caught_up
        Gauge("driftgate_monitor_caught_up", "0 while it reads its backlog", registry=registry).set(has_caught_up)
        with self._monitor.lock:
            for worker, sensors in self._monitor.join.workers.items() if has_caught_up else ():
                for sensor, scores in sensors.items():
                    for track, figures in scores.timeline.rolling().items():
                        for name in gauges.keys() - {name for name, value in figures.items() if value is None}:
                            gauges[name].labels(worker, sensor, track).set(figures[name])
        return web.Response(body=generate_latest(registry), content_type="text/plain")

    async def _health(self, request: web.Request) -> web.Response:
        if time.monotonic() > self._monitor.polled_at + _STUCK_AFTER_S:
            raise web.HTTPServiceUnavailable(text="The monitor has stopped reading its topics.\n")
        return web.Response(text="ok\n")
