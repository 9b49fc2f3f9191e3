"""Who may see the page and mark incidents."""

import hmac
import ipaddress

from aiohttp import web
from aiohttp.typedefs import Handler, Middleware

_COOKIE = "driftgate_token"
_HEADERS = {
    # Plotly sets styles inline. Scripts come from this server alone.
    "Content-Security-Policy": (
        "default-src 'self'; style-src 'self' 'unsafe-inline'; img-src 'self' data:; frame-ancestors 'none'"
    ),
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    "Cache-Control": "no-cache",
}


def is_loopback(host: str | None) -> bool:
    try:
        return host == "localhost" or ipaddress.ip_address(host or "").is_loopback
    except ValueError:
        return False


def guard(token: str | None) -> Middleware:
    def is_token(given: str) -> bool:
        return hmac.compare_digest(given.encode(errors="replace"), (token or "").encode())

    @web.middleware
    async def guarded(request: web.Request, handler: Handler) -> web.StreamResponse:
        if request.path == "/healthz":
            return web.Response(text="ok\n")
        if not token and not is_loopback(request.url.host):  # another site's name, pointed at this machine
            raise web.HTTPForbidden(text="Open this page as localhost, or start the monitor with --token.\n")
        if token and request.path == "/" and is_token(request.query.get("token", "")):
            welcome = web.Response(text='<meta http-equiv="refresh" content="0; url=./">', content_type="text/html")
            welcome.set_cookie(_COOKIE, token, httponly=True, samesite="Strict")
            return welcome
        shown = request.headers.get("Authorization", "").removeprefix("Bearer "), request.cookies.get(_COOKIE, "")
        if token and not any(map(is_token, shown)):
            raise web.HTTPUnauthorized(text="This page needs its token: open /?token=TOKEN once.\n")
        # Another site can send JSON only after a preflight, which is never granted.
        is_foreign = request.headers.get("Origin", f"//{request.host}").partition("//")[2] != request.host
        if request.method == "POST" and (request.content_type != "application/json" or is_foreign):
            raise web.HTTPForbidden(text="Feedback is taken only as JSON, from this page.\n")
        response = await handler(request)
        response.headers.update(_HEADERS)
        return response

    return guarded
