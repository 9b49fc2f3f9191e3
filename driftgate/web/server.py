"""Serves the page, its data and the monitor's Prometheus metrics, from a thread of its own."""

import asyncio
import re
import socket
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from aiohttp import web

from detector.errors import InputError
from driftgate.triage.incident_flows import Topics
from driftgate.triage.monitor import Monitor
from driftgate.web.guard import guard, is_loopback
from driftgate.web.lag import LagWatch
from driftgate.web.routes import Routes

DEFAULT_PORT = 8470
_MOST_REQUEST_BYTES = 1 << 20  # a verdict names the runs that were seen


def check_address(host: str, token: str | None) -> None:
    if token is not None and not re.fullmatch(r"[A-Za-z0-9._~-]{16,200}", token):
        raise InputError("--token takes 16 to 200 letters, digits, dots, dashes and underscores")
    if not token and not is_loopback(host):
        raise InputError(f"serving the page on {host} needs --token, or DRIFTGATE_TOKEN")


@contextmanager
def serve_page(
    monitor: Monitor,
    topics: Topics,
    host: str = "127.0.0.1",
    port: int | None = None,
    token: str | None = None,
    models: Path | None = None,
    service_data: Path | None = None,
) -> Iterator[str]:
    """The page's address, for as long as the context lasts. With no port given, any will do if the usual is taken."""
    check_address(host, token)
    with ExitStack() as stack:
        listener = stack.enter_context(_listen(host, port))
        lag = LagWatch(monitor.cluster, topics.names)
        stack.callback(lag.stop)
        app = web.Application(middlewares=[guard(token)], client_max_size=_MOST_REQUEST_BYTES)
        app.add_routes(Routes(monitor, lag, topics, models, service_data).all())
        loop = asyncio.new_event_loop()
        runner = web.AppRunner(app, access_log=None, shutdown_timeout=1)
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
