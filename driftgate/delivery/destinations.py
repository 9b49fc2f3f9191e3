"""Where exported records go: a file, syslog or a webhook."""

import base64
import errno
import http.client
import math
import os
import re
import select
import socket
import ssl
from collections.abc import Mapping
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Protocol
from urllib.error import HTTPError, URLError
from urllib.parse import SplitResult, unquote, urlsplit
from urllib.request import HTTPRedirectHandler, Request, build_opener

from detector.errors import InputError
from driftgate.delivery.retrying import REFUSED_TRIES, REFUSING_STATUSES, NotTakenError

_PATIENCE_S = 15
_SYSLOG_PORTS = {"syslog": 514, "syslog+udp": 514, "syslog+tcp": 514, "syslog+tls": 6514}
_LOCAL_0 = 16  # syslog's facility
_SYSLOG_SEVERITIES = {1: 3, 2: 4, 3: 5}  # error, warning and notice


class Destination(Protocol):
    kind: str
    address: str
    """Without secrets, so that a new token keeps the old place."""

    def send(self, record: bytes, severity: int) -> None:
        """One line of JSON. Raises `NotTakenError`."""


def is_url(written: str) -> bool:
    return "://" in written


def destination_of(written: str, headers: Mapping[str, str]) -> Destination:
    if not is_url(written):
        return File(Path(written).absolute())
    with suppress(ValueError):
        url = urlsplit(written)
        is_sound = url.hostname and url.port != 0 and re.fullmatch(r"[!-~]+", written)
        if is_sound and url.scheme in ("http", "https"):
            return Webhook(url, headers)
        if is_sound and url.scheme in _SYSLOG_PORTS:
            return Syslog(url)
    raise InputError("export goes to a file's path, http(s)://HOST/PATH, or syslog://HOST, syslog+tcp:// or +tls://")


class File:
    """It is opened for each record, so logrotate may move it at any time."""

    kind = "file"

    def __init__(self, path: Path) -> None:
        self.address = str(path)
        self._path = path

    def send(self, record: bytes, severity: int) -> None:
        line = record + b"\n"
        try:
            with self._path.open("a+b", buffering=0) as file:
                size = file.seek(0, os.SEEK_END)
                tail = os.pread(file.fileno(), len(line), max(size - len(line), 0))
                if tail == line:  # written just before a kill
                    return
                if tail and not tail.endswith(b"\n"):  # a crash cut the last line short
                    line = b"\n" + line
                if file.write(line) < len(line):
                    file.truncate(size)
                    raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
                os.fsync(file.fileno())
        except OSError as error:
            raise NotTakenError(f"{self._path}: {error.strerror}") from error


class Syslog:
    """RFC 5424. Over TCP a line is a message, and over TLS each has its length before it, as RFC 5425 asks."""

    kind = "syslog"

    def __init__(self, url: SplitResult) -> None:
        self._scheme = url.scheme
        self._host = url.hostname or ""
        self._port = url.port or _SYSLOG_PORTS[url.scheme]
        self.address = f"{url.scheme}://{self._host}:{self._port}"
        self._socket: socket.socket | None = None

    def send(self, record: bytes, severity: int) -> None:
        priority = 8 * _LOCAL_0 + _SYSLOG_SEVERITIES.get(severity, 3)
        now = datetime.now(UTC).isoformat(timespec="milliseconds")
        message = f"<{priority}>1 {now} {socket.gethostname()} driftgate - - - ".encode() + record
        if self._scheme == "syslog+tls":
            message = b"%d %b" % (len(message), message)
        elif self._scheme == "syslog+tcp":
            message += b"\n"
        try:
            if self._socket and _has_hung_up(self._socket):  # a write would seem to succeed
                self._close()
            self._socket = self._socket or self._connect()
            self._socket.sendall(message)
        except OSError as error:
            self._close()
            raise NotTakenError(str(error), 1 if error.errno == errno.EMSGSIZE else math.inf) from error

    def _connect(self) -> socket.socket:
        if self._scheme in ("syslog", "syslog+udp"):
            family, kind, _, _, address = socket.getaddrinfo(self._host, self._port, type=socket.SOCK_DGRAM)[0]
            datagrams = socket.socket(family, kind)
            datagrams.connect(address)
            return datagrams
        stream = socket.create_connection((self._host, self._port), _PATIENCE_S)
        if self._scheme == "syslog+tls":
            return ssl.create_default_context().wrap_socket(stream, server_hostname=self._host)
        return stream

    def _close(self) -> None:
        if self._socket:
            self._socket.close()
        self._socket = None


def _has_hung_up(connection: socket.socket) -> bool:
    """A syslog server says nothing, so all there is to read is its leaving, or TLS's own records."""
    if not select.select([connection], [], [], 0)[0]:
        return False
    connection.setblocking(False)
    try:
        return not connection.recv(4096)
    except ssl.SSLWantReadError:
        return False
    except ConnectionResetError:
        return True
    finally:
        connection.settimeout(_PATIENCE_S)


class Webhook:
    kind = "webhook"

    def __init__(self, url: SplitResult, headers: Mapping[str, str]) -> None:
        host = url.netloc.rpartition("@")[2]
        self.address = f"{url.scheme}://{host}{url.path}"
        self._url = url._replace(netloc=host).geturl()
        self._headers = {"Content-Type": "application/json", "User-Agent": "driftgate"}
        if url.username:
            login = unquote(f"{url.username}:{url.password or ''}")
            self._headers["Authorization"] = f"Basic {base64.b64encode(login.encode()).decode()}"
        if not all(re.fullmatch(r"[\w-]+:[ -~]*", f"{name}:{value}", re.ASCII) for name, value in headers.items()):
            raise InputError("a header is written Name: value, in plain ASCII")
        self._headers |= headers

    def send(self, record: bytes, severity: int) -> None:
        try:
            build_opener(_NoRedirects).open(Request(self._url, record, self._headers), timeout=_PATIENCE_S).close()
        except HTTPError as error:
            tries = REFUSED_TRIES if error.code in REFUSING_STATUSES else math.inf
            raise NotTakenError(f"it answered {error.code} {http.client.responses.get(error.code)}", tries) from None
        except (OSError, http.client.HTTPException) as error:
            raise NotTakenError(str(error.reason if isinstance(error, URLError) else error)) from None


class _NoRedirects(HTTPRedirectHandler):
    """urllib would follow with a GET, which drops the record and reports success."""

    def redirect_request(self, *_: object) -> None:
        return None
