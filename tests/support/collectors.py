"""Real collectors and exporters, on loopback."""

import shutil
import socket
import subprocess
from contextlib import contextmanager

import psutil

from tests.conftest import unavailable
from tests.support.processes import until


def program(name):
    return shutil.which(name) or unavailable(f"{name} is not on the PATH")


def free_udp_port():
    with socket.socket(type=socket.SOCK_DGRAM) as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


@contextmanager
def listening(command, port):
    """Until the block ends. The collector is then asked to stop, so that it writes what it holds."""
    process = subprocess.Popen(list(map(str, command)), stderr=subprocess.DEVNULL)
    try:
        until(lambda: any(each.laddr.port == port for each in psutil.Process(process.pid).net_connections("udp")))
        yield
    finally:
        process.terminate()
        process.wait(30)


def goflow2(port, *flags, scheme="netflow"):
    address = f"{scheme}://127.0.0.1:{port}?workers=1"  # a second one can decode data before its template
    return listening([program("goflow2"), "-listen", address, "-addr", "", *flags], port)


def export(capture, port, version):
    command = [program("softflowd"), "-r", capture.name, "-n", f"127.0.0.1:{port}", "-v", str(version), "-d", "-a"]
    command += ["-A", "milli", "-c", "none", "-p", "none"]
    subprocess.run(command, cwd=capture.parent, check=True, capture_output=True, timeout=60)
