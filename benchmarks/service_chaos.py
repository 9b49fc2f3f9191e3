"""Runs `up` twice on one generated Zeek log: undisturbed, and with every part killed, a rotation and Kafka away.

It fails unless the flows, alerts and incidents are the same, and every incident in the queue reached the webhook.
"""

import argparse
import json
import os
import re
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any

import pandas as pd

from detector.flows.batch import FlowBatch
from detector.kafka.cluster import Cluster, Names
from detector.kafka.reader import Reader
from detector.wire.flows import Envelope, decode_flows
from producers.generated import generate_day

PARTS = ("follow", "detect", "incidents", "monitor", "notify", "retrain", "Apache Kafka")
_PATIENCE_S = 240


@dataclass
class Outcome:
    flows: list[tuple]
    alerts: list[dict]
    incidents: dict[str, dict]
    notified: set[str]


def zeek_lines() -> list[str]:
    """Thursday, which has four attacks to name, and then a quiet Monday of the next week, by which they have ended."""
    days = pd.concat(generate_day(day, 0, 3000).to_pandas() for day in (3, 7))
    names = {"src_ip": "id.orig_h", "src_port": "id.orig_p", "dst_ip": "id.resp_h", "dst_port": "id.resp_p"}
    names |= {"pkt_count_fwd": "orig_pkts", "pkt_count_bwd": "resp_pkts"}
    names |= {"byte_count_fwd": "orig_bytes", "byte_count_bwd": "resp_bytes"}
    log = days[list(names)].rename(columns=names)
    log["ts"] = (days.timestamp - pd.Timestamp(0, tz="UTC")).dt.total_seconds()
    log["duration"] = days.flow_duration / 1e6
    log["proto"] = days.protocol.map({6: "tcp", 17: "udp"})
    log["conn_state"] = ["SF" if each else "S0" for each in days.byte_count_bwd > 0]
    return [json.dumps(record) + "\n" for record in log.to_dict("records")]


class Service:
    def __init__(self, folder: Path, stack: ExitStack) -> None:
        self.log = folder / "conn.log"
        self.log.touch()
        self.notified: set[str] = set()
        self._said = folder / "up.txt"
        hook = self._webhook(stack)
        settings = f'sources = "conn.log"\n[kafka]\nport = 0\n[page]\nport = 0\n[notifications]\nurls = "{hook}"\n'
        (folder / "driftgate.toml").write_text(settings)
        output = stack.enter_context(self._said.open("wb"))
        self.process = subprocess.Popen([sys.executable, "-m", "driftgate", "up"], cwd=folder, stderr=output)
        stack.callback(self.process.wait)
        stack.callback(self.process.terminate)
        self.address = self.wait(lambda: re.search(r"Apache Kafka as process \d+, at (\S+)", self.said()))[1]

    def said(self) -> str:
        return self._said.read_text()

    def wait(self, condition: Callable[[], Any]) -> Any:
        deadline = time.monotonic() + _PATIENCE_S
        while not (found := condition()):
            if time.monotonic() > deadline or self.process.poll() is not None:
                raise RuntimeError(f"waited in vain:\n{self.said()[-6000:]}")
            time.sleep(0.3)
        return found

    def starts(self, part: str) -> list[int]:
        return [int(each) for each in re.findall(rf"started {part} as process (\d+)", self.said())]

    def append(self, lines: list[str]) -> None:
        with self.log.open("a") as file:
            file.writelines(lines)

    def outcome(self) -> Outcome:
        flows = [
            header
            for record in decode_flows([Envelope(value) for value in self._values("flows")]).records
            if isinstance(record, FlowBatch)
            for header in record.headers[["source", "row", "time_us"]].tolist()
        ]
        latest = {each["incident_id"]: each for each in map(json.loads, self._values("incidents"))}
        incidents = {name: each for name, each in latest.items() if each["status"] != "merged"}
        return Outcome(flows, [json.loads(each) for each in self._values("alerts")], incidents, set(self.notified))

    def _values(self, kind: str) -> list[bytes]:
        with Reader(Cluster(self.address), Names(), [Names().own(kind)], from_start=True) as reader:
            return [message.value() or b"" for message in reader.backlog_messages()]

    def _webhook(self, stack: ExitStack) -> str:
        notified = self.notified

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self) -> None:
                notified.update(
                    re.findall(r"incident=(\w+)", self.rfile.read(int(self.headers["Content-Length"])).decode())
                )
                self.send_response(200)
                self.end_headers()

            def log_message(self, format: str, *args: object) -> None:
                """It would fill the output."""

        server = stack.enter_context(ThreadingHTTPServer(("127.0.0.1", 0), Handler))
        threading.Thread(target=server.serve_forever, daemon=True).start()
        stack.callback(server.shutdown)
        return f"json://127.0.0.1:{server.server_port}/"


def run(folder: Path, outage_s: float | None) -> Outcome:
    """With no `outage_s`, nothing is disturbed."""
    lines = zeek_lines()
    size = len(lines) // (len(PARTS) + 5)  # the disturbances all fall on Thursday, or just after it
    folder.mkdir()
    with ExitStack() as stack:
        service = Service(folder, stack)
        service.append(lines[:size])
        service.wait(lambda: "detect: reading" in service.said() and service.outcome().flows)
        for number, part in enumerate(PARTS, 1):
            piece = lines[number * size : (number + 1) * size]
            started = service.starts(part)
            service.append(piece[: size // 3])
            if outage_s is not None:
                time.sleep(0.15)  # so that the kill meets work in progress
                if part == "Apache Kafka":
                    service.process.send_signal(signal.SIGSTOP)  # or it would start Kafka again at once
                os.kill(started[-1], signal.SIGKILL)
            service.append(piece[size // 3 : size // 2])
            if part == "follow":
                service.log.rename(folder / "conn.log.1")
            service.append(piece[size // 2 :])
            if outage_s is not None:
                time.sleep(outage_s * (part == "Apache Kafka"))
                service.process.send_signal(signal.SIGCONT)
                service.wait(lambda part=part, started=started: service.starts(part) != started)  # type: ignore[misc]
        service.append(lines[(len(PARTS) + 1) * size :])
        service.wait(lambda: _is_complete(service.outcome(), len(lines)))
        return service.outcome()


def _is_complete(outcome: Outcome, flows: int) -> bool:
    queue = {name for name, incident in outcome.incidents.items() if incident["severity"] < 3}
    finals = {each["driftgate"]["run_id"] for each in outcome.alerts if each["driftgate"]["final"]}
    counted = sum(incident["alerts"] for incident in outcome.incidents.values())
    has_ended = len(finals) == len({each["driftgate"]["run_id"] for each in outcome.alerts}) >= 4
    return len(outcome.flows) >= flows and has_ended and counted >= len(outcome.alerts) and queue <= outcome.notified


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--outage", type=float, default=300, help="seconds for which Kafka is away")
    with tempfile.TemporaryDirectory(prefix="driftgate-") as scratch:
        calm = run(Path(scratch, "calm"), None)
        disturbed = run(Path(scratch, "disturbed"), parser.parse_args().outage)
    for name in ("flows", "alerts", "incidents", "notified"):
        is_same = getattr(calm, name) == getattr(disturbed, name)
        print(f"{name}: {len(getattr(calm, name)):,} undisturbed, and {'the same' if is_same else 'OTHERS'} disturbed")
    sys.exit(calm != disturbed)


if __name__ == "__main__":
    main()
