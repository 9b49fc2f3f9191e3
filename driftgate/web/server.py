"""Serves the page, its data and the monitor's Prometheus metrics, from a thread of its own."""

import asyncio
import re
import socket
import threading
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

from aiohttp import web

from detector.errors import InputError
from detector.flows.home import Home
from driftgate.triage.incident_flows import Topics
from driftgate.triage.monitor import Monitor
from driftgate.triage.rule_book import RuleBook
from driftgate.triage.sources import source_of
from driftgate.triage.verdicts import Verdicts
from driftgate.web.desk import Desk
from driftgate.web.guard import guard, is_loopback
from driftgate.web.lag import LagWatch
from driftgate.web.routes import Routes

DEFAULT_PORT = 8470
_MOST_REQUEST_BYTES = 1 << 20  # a verdict names the runs that were seen
_WITH_PORT = re.compile(r"(?P<host>\[.+\]|[^:]+):(?P<port>[0-9]{1,9})")


@dataclass(frozen=True)
class Address:
    host: str = "127.0.0.1"
    port: int | None = None
    """With none, any will do if the usual one is taken."""
    token: str | None = None

    @classmethod
    def of(cls, listen: str, port: int | None, token: str | None) -> "Address":
        """`listen` may end in a port."""
        if found := _WITH_PORT.fullmatch(listen):
            listen = found["host"].strip("[]")
            if int(found["port"]) > 65535 or port not in (None, int(found["port"])):
                raise InputError(
                    "--listen takes ADDRESS or ADDRESS:PORT, with a port up to 65535 and no other in --port"
                )
            port = int(found["port"])
        check_address(listen, token)
        return cls(listen, port, token)


def check_address(host: str, token: str | None) -> None:
    if _WITH_PORT.fullmatch(host):
        raise InputError(f"listen takes an address alone, not {host!r}; the port has a key of its own")
    if token is not None and not re.fullmatch(r"[A-Za-z0-9._~-]{16,200}", token):
        raise InputError("--token takes 16 to 200 letters, digits, dots, dashes and underscores")
    if not token and not is_loopback(host):
        raise InputError(f"serving the page on {host} needs --token, or DRIFTGATE_TOKEN")


@contextmanager
def serve_page(
    monitor: Monitor,
    topics: Topics,
    address: Address,
    models: Path | None = None,
    service_data: Path | None = None,
    rules: Path | None = None,
    home: Sequence[str] = (),
) -> Iterator[str]:
    """The page's address, for as long as the context lasts."""
    publish = Verdicts(topics).publish
    book = RuleBook(rules) if rules else None
    desk = Desk(monitor.lock, monitor.register, monitor.marks, source_of(topics), publish, book, Home(home), True)
    with ExitStack() as stack:
        lag = LagWatch(monitor.cluster, topics.names)
        stack.callback(lag.stop)
        yield stack.enter_context(serving(Routes(monitor, lag, desk, models, service_data).all(), address))


@contextmanager
def serving(routes: list[web.RouteDef], address: Address) -> Iterator[str]:
    host = address.host
    with _listen(host, address.port) as listener:
        app = web.Application(middlewares=[guard(address.token)], client_max_size=_MOST_REQUEST_BYTES)
        app.add_routes(routes)
        runner = web.AppRunner(app, access_log=None, shutdown_timeout=1)
        loop = asyncio.new_event_loop()
        thread = threading.Thread(target=loop.run_forever, name="page", daemon=True)
        thread.start()
        try:
            asyncio.run_coroutine_threadsafe(runner.setup(), loop).result()
            asyncio.run_coroutine_threadsafe(web.SockSite(runner, listener).start(), loop).result()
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
