"""`up` gives its report on a socket in the data folder. That works when the disk is full and Kafka is down."""

import os
import socket
import socketserver
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import msgspec

from detector.errors import InputError
from driftgate.health.report import Check, Report

_SOCKET = "up.sock"
_LONGEST_ADDRESS = 100  # bytes. Linux allows 107, and macOS 103
_PATIENCE_S = 6


@contextmanager
def answering(data: Path, report: Callable[[], Report]) -> Iterator[None]:
    """The caller holds the folder's lock, so a socket that is there already is a dead one's."""

    class Handler(socketserver.BaseRequestHandler):
        def handle(self) -> None:
            self.request.settimeout(_PATIENCE_S)
            with suppress(OSError):
                self.request.sendall(msgspec.json.encode(report()))

    (data / _SOCKET).unlink(missing_ok=True)
    with _address_in(data) as address:
        server = socketserver.UnixStreamServer(address, Handler)
    with server:
        threading.Thread(target=server.serve_forever, name="status", daemon=True).start()
        try:
            yield
        finally:
            server.shutdown()


def ask(data: Path) -> Report:
    """A service that gives no answer is a fault like any other."""
    try:
        with _address_in(data) as address, socket.socket(socket.AF_UNIX) as connection:
            connection.settimeout(_PATIENCE_S)
            connection.connect(address)
            with connection.makefile("rb") as answer:
                return msgspec.json.decode(answer.read(), type=Report)
    except PermissionError:
        raise InputError(f"{data}: cannot be read by this user; ask as the user that runs `driftgate up`") from None
    except (FileNotFoundError, ConnectionRefusedError):
        cause = f"`driftgate up` is not running on {data}"
    except (OSError, msgspec.DecodeError) as error:
        cause = f"`driftgate up` does not answer: {error}"
    return Report.of([Check("part", "up", "fault", cause)])


@contextmanager
def _address_in(folder: Path) -> Iterator[str]:
    if len(bytes(folder / _SOCKET)) <= _LONGEST_ADDRESS:
        yield str(folder / _SOCKET)
        return
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        yield f"/proc/self/fd/{descriptor}/{_SOCKET}"
    finally:
        os.close(descriptor)
