"""Serves the page, its data and the monitor's Prometheus metrics, from a thread of its own."""

import asyncio
import re
import socket
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from importlib.resources import files
from pathlib import Path
from typing import Any

import msgspec
from aiohttp import web
from aiohttp.typedefs import Handler
from prometheus_client import CollectorRegistry, Gauge, generate_latest

from detector.errors import DriftgateError, InputError
from detector.incidents.grouping import Group
from detector.kafka.cluster import Names
from driftgate.monitor import Monitor
from driftgate.verdicts import RunFinder, Verdict, publish_verdict
from driftgate.web import state
from driftgate.web.guard import guard, is_loopback
from driftgate.web.lag import LagWatch

DEFAULT_PORT = 8470
FIGURES = ("f1", "recall", "false_alarm_rate", "all_attack_f1")
_STATIC = Path(__file__).with_name("static")


class _Marking(msgspec.Struct):
    verdict: Verdict


def check_address(host: str, token: str | None) -> None:
    if token is not None and not re.fullmatch(r"[A-Za-z0-9._~-]{16,200}", token):
        raise InputError("--token takes 16 to 200 letters, digits, dots, dashes and underscores")
    if not token and not is_loopback(host):
        raise InputError(f"serving the page on {host} needs --token, or DRIFTGATE_TOKEN")


@contextmanager
def serve_page(
    monitor: Monitor, names: Names, host: str = "127.0.0.1", port: int | None = None, token: str | None = None
) -> Iterator[str]:
    """The page's address, for as long as the context lasts. With no port given, any will do if the usual is taken."""
    check_address(host, token)
    with ExitStack() as stack:
        listener, lag = stack.enter_context(_listen(host, port)), LagWatch(monitor.cluster, names)
        stack.callback(lag.stop)
        app = web.Application(middlewares=[guard(token)], client_max_size=4096)
        app.add_routes(_Routes(monitor, lag).all())
        loop, runner = asyncio.new_event_loop(), web.AppRunner(app, access_log=None, shutdown_timeout=1)
        loop.run_until_complete(runner.setup())
        loop.run_until_complete(web.SockSite(runner, listener).start())
        thread = threading.Thread(target=loop.run_forever, name="page", daemon=True)
        thread.start()
        try:
            yield f"http://{f'[{host}]' if ':' in host else host}:{listener.getsockname()[1]}/"
        finally:
            asyncio.run_coroutine_threadsafe(runner.cleanup(), loop).result()
            loop.call_soon_threadsafe(loop.stop)
            thread.join()
            loop.close()


def _listen(host: str, port: int | None) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        return socket.create_server((host, DEFAULT_PORT if port is None else port), family=family)
    except OSError as error:
        if port is None:
            return _listen(host, 0)
        raise InputError(f"cannot serve the page on {host}:{port}: {error.strerror}") from error


class _Routes:
    def __init__(self, monitor: Monitor, lag: LagWatch) -> None:
        self._monitor, self._lag = monitor, lag

    def all(self) -> list[Any]:
        return [
            web.get("/", _file(_STATIC / "index.html")),
            web.get("/static/plotly.min.js", _file(Path(str(files("plotly") / "package_data/plotly.min.js")))),
            *(web.get(f"/static/{each.name}", _file(each)) for each in _STATIC.iterdir()),
            web.get("/api/state", self._state),
            web.get("/api/incidents/{id}", self._incident),
            web.post("/api/incidents/{id}/verdict", self._mark),
            web.get("/metrics", self._metrics),
        ]

    async def _state(self, request: web.Request) -> web.Response:
        broker = {"broker_connected": self._lag.is_connected, "lag_messages": self._lag.messages}
        return self._json(lambda: state.overview(self._monitor, request.query.get("sensor")) | broker)

    async def _incident(self, request: web.Request) -> web.Response:
        return self._json(lambda: state.incident_with_alerts(self._monitor, self._group(request)))

    async def _mark(self, request: web.Request) -> web.Response:
        monitor = self._monitor
        try:
            verdict = msgspec.json.decode(await request.read(), type=_Marking).verdict
        except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
            raise web.HTTPBadRequest(text='Send {"verdict": "benign"} or {"verdict": "attack"}.\n') from error
        with monitor.lock:
            finder = RunFinder(self._group(request))
        try:
            flows = await asyncio.to_thread(publish_verdict, monitor.cluster, monitor.first, finder, verdict)
        except DriftgateError as error:
            raise web.HTTPServiceUnavailable(text=f"{error}\n") from error
        return web.json_response({"verdict": verdict, "flows": flows})

    async def _metrics(self, request: web.Request) -> web.Response:
        registry = CollectorRegistry()
        gauges = {
            name: Gauge(f"driftgate_{name}", "Of labelled windows", ["worker", "sensor", "track"], registry=registry)
            for name in FIGURES
        }
        with self._monitor.lock:
            for worker, sensors in self._monitor.join.workers.items():
                for sensor, scores in sensors.items():
                    for track, figures in scores.timeline.rolling().items():
                        for name in gauges.keys() - {name for name, value in figures.items() if value is None}:
                            gauges[name].labels(worker, sensor, track).set(figures[name])
        return web.Response(body=generate_latest(registry), content_type="text/plain")

    def _group(self, request: web.Request) -> Group:
        if not (group := self._monitor.grouping.group_of(request.match_info["id"])):
            raise web.HTTPNotFound(text="There is no such incident.\n")
        return group

    def _json(self, make: Callable[[], object]) -> web.Response:
        with self._monitor.lock:
            return web.Response(body=msgspec.json.encode(make()), content_type="application/json")


def _file(path: Path) -> Handler:
    async def send(request: web.Request) -> web.FileResponse:
        return web.FileResponse(path)

    return send
