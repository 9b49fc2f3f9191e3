"""The service's health on the page's server: `/api/health`, and the same checks as Prometheus metrics."""

import asyncio
from pathlib import Path

import msgspec
from aiohttp import web
from prometheus_client import CollectorRegistry, Gauge

from driftgate.health.asking import ask
from driftgate.health.report import RANKS, Check, Report
from driftgate.web.lag import LagWatch


class HealthRoutes:
    def __init__(self, lag: LagWatch, service_data: Path | None) -> None:
        """Without the data folder of an `up`, there is only what the monitor sees for itself."""
        self._lag = lag
        self._service_data = service_data

    async def as_json(self, request: web.Request) -> web.Response:
        return web.Response(body=msgspec.json.encode(await self._report()), content_type="application/json")

    async def add_metrics(self, registry: CollectorRegistry) -> None:
        report = await self._report()
        Gauge("driftgate_impaired", "1 while any check is a fault", registry=registry).set(report.impaired)
        labels = ["area", "subject"]
        statuses = Gauge("driftgate_health", "0 is ok, 1 a note, 2 a warning, 3 a fault", labels, registry=registry)
        figures = {
            name: Gauge(f"driftgate_health_{name}", "As in /api/health", labels, registry=registry)
            for name in {name for check in report.checks for name in check.figures}
        }
        for check in report.checks:
            statuses.labels(check.area, check.subject).set(RANKS[check.status])
            for name, value in check.figures.items():
                figures[name].labels(check.area, check.subject).set(value)

    async def _report(self) -> Report:
        if self._service_data:
            return await asyncio.to_thread(ask, self._service_data)
        if self._lag.is_connected:
            broker = Check("part", "Kafka", "ok", "it answers")
        else:
            broker = Check("part", "Kafka", "fault", "it does not answer")
        unwatched = Check("setup", "parts and sensors", "note", "they are not watched, since `up` does not run them")
        return Report.of([broker, unwatched])
