"""Who may see the page and mark incidents."""

import hashlib
import hmac
import html
import ipaddress
from urllib.parse import urlencode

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
    # Cookies ignore the port, so two monitors on one host need two names.
    cookie = f"{_COOKIE}_{hashlib.sha256((token or '').encode()).hexdigest()[:8]}"

    def is_token(given: str) -> bool:
        return hmac.compare_digest(given.encode(errors="replace"), (token or "").encode())

    @web.middleware
    async def guarded(request: web.Request, handler: Handler) -> web.StreamResponse:
        if request.path == "/healthz":
            return await handler(request)
        host = _host_of(request)
        if not token and not is_loopback(host):  # another site's name, pointed at this machine
            raise web.HTTPForbidden(text="Open this page as localhost, or start the monitor with --token.\n")
        if token and request.path == "/" and is_token(request.query.get("token", "")):
            view = html.escape(urlencode([pair for pair in request.query.items() if pair[0] != "token"]))
            refresh = f'<meta http-equiv="refresh" content="0; url=./{view and "?"}{view}">'
            welcome = web.Response(text=refresh, content_type="text/html")
            is_secure = request.headers.get("X-Forwarded-Proto") == "https"
            welcome.set_cookie(cookie, token, httponly=True, samesite="Strict", secure=is_secure or None)
            return welcome
        shown = [request.headers.get("Authorization", "").removeprefix("Bearer ")]
        shown += [request.cookies.get(name, "") for name in (cookie, _COOKIE)]
        if token and not any(map(is_token, shown)):
            raise web.HTTPUnauthorized(text="This page needs its token: open /?token=TOKEN once.\n")
        # Another site can send JSON only after a preflight, which is never granted.
        if request.method == "POST" and (request.content_type != "application/json" or _is_foreign(request)):
            raise web.HTTPForbidden(text="Feedback is taken only as JSON, from this page.\n")
        response = await handler(request)
        response.headers.update(_HEADERS)
        return response

    return guarded


def _host_of(request: web.Request) -> str | None:
    try:
        return request.url.host
    except ValueError:
        raise web.HTTPBadRequest(text="The Host header is no host and port.\n") from None


def _is_foreign(request: web.Request) -> bool:
    """Behind a proxy the Host header may be the monitor's own, but no page can make a browser say same-origin."""
    if request.headers.get("Sec-Fetch-Site") == "same-origin":
        return False
    return request.headers.get("Origin", f"//{request.host}").partition("//")[2] != request.host
