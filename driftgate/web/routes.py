"""What the monitor answers over HTTP. docs/page.md lists the routes."""

import asyncio
import time
from collections.abc import Callable
from importlib.resources import files
from pathlib import Path
from typing import Any, TypeVar

import msgspec
from aiohttp import web
from aiohttp.typedefs import Handler
from prometheus_client import CollectorRegistry, Gauge, generate_latest

from detector.errors import DriftgateError, InputError
from detector.incidents.grouping import Group
from detector.incidents.marks import Verdict
from detector.incidents.runs import Run
from detector.models.folder import ModelFolder
from detector.models.history import history_of
from driftgate.triage.flow_table import FLOW_COLUMNS, csv_lines, flow_rows
from driftgate.triage.incident_flows import Topics
from driftgate.triage.monitor import Monitor
from driftgate.triage.verdicts import publish_verdict
from driftgate.views.feature_names import PLAIN_NAMES
from driftgate.web import incident, queue, state
from driftgate.web.health import HealthRoutes
from driftgate.web.lag import LagWatch

Result = TypeVar("Result")
FIGURES = ("f1", "recall", "false_alarm_rate", "all_attack_f1")
_STATIC = Path(__file__).with_name("static")
_STUCK_AFTER_S = 120
_MOST_EXPORTED_FLOWS = 200_000


class _Marking(msgspec.Struct):
    verdict: Verdict
    seen: dict[str, int] | None = None
    """The update of each run that the analyst was shown. Without it, the verdict is on the incident as it is now."""


class Routes:
    def __init__(self, monitor: Monitor, lag: LagWatch, topics: Topics, models: Path | None, data: Path | None) -> None:
        self._service = HealthRoutes(lag, data)
        self._monitor = monitor
        self._lag = lag
        self._topics = topics
        self._models = models

    def all(self) -> list[Any]:
        return [
            web.get("/", _file(_STATIC / "index.html")),
            web.get("/static/plotly.min.js", _file(Path(str(files("plotly") / "package_data/plotly.min.js")))),
            *(web.get(f"/static/{each.name}", _file(each)) for each in _STATIC.iterdir()),
            web.get("/api/state", self._state),
            web.get("/api/features", self._features),
            web.get("/api/incidents", self._queue),
            web.get("/api/incidents/{id}", self._incident),
            web.get("/api/incidents/{id}/flows", self._flows),
            web.get("/api/incidents/{id}/findings.csv", self._findings_csv),
            web.get("/api/incidents/{id}/flows.csv", self._flows_csv),
            web.post("/api/incidents/{id}/verdict", self._mark),
            web.get("/api/health", self._service.as_json),
            web.get("/metrics", self._metrics),
            web.get("/healthz", self._health),
        ]

    async def _state(self, request: web.Request) -> web.Response:
        broker = {"broker_connected": self._lag.is_connected, "lag_messages": self._lag.messages}
        versions = await _aside(history_of, ModelFolder(self._models)) if self._models else []
        has_list = request.query.get("incidents") != "none"
        sensor = request.query.get("sensor")
        return self._json(lambda: state.overview(self._monitor, sensor, has_list) | broker | {"versions": versions})

    async def _features(self, request: web.Request) -> web.Response:
        return web.json_response(PLAIN_NAMES)

    async def _queue(self, request: web.Request) -> web.Response:
        try:
            return self._json(lambda: queue.page_of(self._monitor, queue.Search.of(request.query)))
        except InputError as error:
            raise web.HTTPBadRequest(text=f"{error}\n") from error

    async def _incident(self, request: web.Request) -> web.Response:
        return self._json(lambda: incident.in_full(self._monitor, self._group(request)))

    async def _flows(self, request: web.Request) -> web.Response:
        with self._monitor.lock:
            group = self._group(request)
        runs = list(group.runs.values())
        return web.json_response(await _aside(incident.flows_and_timeline, self._topics, runs, group.summary.hosts))

    async def _findings_csv(self, request: web.Request) -> web.Response:
        rows = map(incident.finding_row, self._runs(request))
        return web.Response(text="".join(csv_lines(incident.FINDING_COLUMNS, rows)), content_type="text/csv")

    async def _flows_csv(self, request: web.Request) -> web.Response:
        runs = self._runs(request)
        if max(run.details.flows.count for run in runs) > _MOST_EXPORTED_FLOWS:
            raise web.HTTPBadRequest(
                text=f"That is over {_MOST_EXPORTED_FLOWS:,} flows; use `driftgate flows ID --csv`.\n"
            )
        rows = (row for _, flows in self._topics.flows_of(runs) for row in flow_rows(flows))
        return web.Response(text=await _aside("".join, csv_lines(FLOW_COLUMNS, rows)), content_type="text/csv")

    async def _mark(self, request: web.Request) -> web.Response:
        try:
            marking = msgspec.json.decode(await request.read(), type=_Marking)
        except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
            raise web.HTTPBadRequest(text='Send {"verdict": "benign"}, or "attack", or "clear".\n') from error
        with self._monitor.lock:
            group = self._group(request)
            runs = self._as_seen(marking.seen) if marking.seen else list(group.runs.values())
        flows = await _aside(publish_verdict, self._topics, group.id, runs, marking.verdict)
        return web.json_response({"verdict": marking.verdict, "flows": flows})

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
        has_caught_up = self._monitor.reader.has_caught_up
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

    def _group(self, request: web.Request) -> Group:
        if not (group := self._monitor.register.grouping.group_of(request.match_info["id"])):
            raise web.HTTPNotFound(text="There is no such incident. The monitor keeps them for a week.\n")
        return group

    def _runs(self, request: web.Request) -> list[Run]:
        with self._monitor.lock:
            return list(self._group(request).runs.values())

    def _as_seen(self, updates: dict[str, int]) -> list[Run]:
        known = self._monitor.register.grouping.runs
        runs = [known[name].as_of(update) if name in known else None for name, update in updates.items()]
        if None in runs:
            raise web.HTTPConflict(text="The incident has changed too much since it was shown; look again.\n")
        return [run for run in runs if run]

    def _json(self, make: Callable[[], object]) -> web.Response:
        with self._monitor.lock:
            return web.Response(body=msgspec.json.encode(make()), content_type="application/json")


async def _aside(work: Callable[..., Result], *arguments: Any) -> Result:
    """For what waits on Kafka or a disk."""
    try:
        return await asyncio.to_thread(work, *arguments)
    except DriftgateError as error:
        raise web.HTTPServiceUnavailable(text=f"{error}\n") from error


def _file(path: Path) -> Handler:
    async def send(request: web.Request) -> web.FileResponse:
        return web.FileResponse(path)

    return send
