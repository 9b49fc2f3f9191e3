"""What all routes share: the page's files, JSON, and work that must not hold up other requests."""

import asyncio
from collections.abc import Callable, Mapping
from importlib.resources import files
from pathlib import Path
from typing import Any, TypeVar

import msgspec
from aiohttp import web
from aiohttp.typedefs import Handler

from detector.errors import DriftgateError, InputError
from driftgate.views.feature_names import PLAIN_NAMES

Result = TypeVar("Result")
_STATIC = Path(__file__).with_name("static")


def page_routes() -> list[web.RouteDef]:
    return [
        web.get("/", _file(_STATIC / "index.html")),
        web.get("/static/plotly.min.js", _file(Path(str(files("plotly") / "package_data/plotly.min.js")))),
        *(web.get(f"/static/{each.name}", _file(each)) for each in _STATIC.iterdir()),
        web.get("/api/features", _features),
    ]


def as_json(content: object) -> web.Response:
    return web.Response(body=msgspec.json.encode(content), content_type="application/json")


async def aside(work: Callable[..., Result], *arguments: Any) -> Result:
    """For what waits on Kafka or a disk."""
    try:
        return await asyncio.to_thread(work, *arguments)
    except DriftgateError as error:
        raise web.HTTPServiceUnavailable(text=f"{error}\n") from error


def understood(read: Callable[..., Result], *typed: Any) -> Result:
    """For what a user typed."""
    try:
        return read(*typed)
    except InputError as error:
        raise web.HTTPBadRequest(text=f"{error}\n") from error


async def body_of(request: web.Request, kind: type[Result], example: str) -> Result:
    try:
        return msgspec.json.decode(await request.read(), type=kind)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise web.HTTPBadRequest(text=f"Send {example}.\n") from error


def number_in(query: Mapping[str, str], name: str, default: int) -> int:
    text = query.get(name, str(default))
    if not (text.isdecimal() and len(text) < 10):
        raise InputError(f"{name} is a whole number, not {text[:20]!r}")
    return int(text)


async def _features(request: web.Request) -> web.Response:
    return as_json(PLAIN_NAMES)


def _file(path: Path) -> Handler:
    async def send(request: web.Request) -> web.FileResponse:
        return web.FileResponse(path)

    return send
