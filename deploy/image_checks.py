"""What `check-image` runs inside the image, as its user: `hunt`, the demo and `up`."""

import json
import os
import shutil
import subprocess
import time
from pathlib import Path

LOG = Path("/data/logs/conn.log")
CONFIG = Path("/data/driftgate.toml")
EXPORTED = Path("/data/siem.json")
SETTINGS = f"""
sources = ["{LOG}"]
kafka.port = 0
page.port = 0
export = [{{ to = "{EXPORTED}" }}]
"""
PATIENCE_S = 600


def driftgate(*arguments: str) -> str:
    return subprocess.run(["driftgate", *arguments], check=True, stdout=subprocess.PIPE, text=True).stdout


def expect(holds: object, what: str) -> None:
    print("ok:" if holds else "FAILED:", what, flush=True)
    if not holds:
        raise SystemExit(1)


def write_a_generated_scan() -> None:
    LOG.parent.mkdir()
    with LOG.open("w") as log:
        for port in range(1, 501):
            ends = {"id.orig_h": "10.0.0.66", "id.orig_p": 40000, "id.resp_h": "10.0.0.8", "id.resp_p": port}
            refused = {"proto": "tcp", "conn_state": "REJ", "orig_pkts": 1, "resp_pkts": 1}
            print(json.dumps({"ts": time.time(), "uid": f"C{port}"} | ends | refused), file=log)


def up_exports_the_scan_and_is_healthy() -> bool:
    deadline = time.monotonic() + PATIENCE_S
    while time.monotonic() < deadline:
        time.sleep(3)
        if EXPORTED.exists() and '"event_type":"incident"' in EXPORTED.read_text():
            return subprocess.run(["driftgate", "status", "--config", CONFIG]).returncode == 0
    return False


def main() -> None:
    expect(os.getuid() != 0 and not shutil.which("mvn"), "it runs without root, and holds no Maven")
    write_a_generated_scan()
    expect('"scan"' in driftgate("hunt", str(LOG.parent), "--json"), "hunt finds a scan, with no model")
    expect("F1" in driftgate("demo", "--exit", "--no-browser"), "the demo runs to its figures")
    CONFIG.write_text(SETTINGS)
    with subprocess.Popen(["driftgate", "up", "--config", CONFIG]) as up:
        try:
            expect(up_exports_the_scan_and_is_healthy(), "up exports the scan, and status finds no fault")
        finally:
            up.terminate()
    expect(up.returncode == 0, "up stops on SIGTERM")


if __name__ == "__main__":
    main()
