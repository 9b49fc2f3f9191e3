"""A real `up` in a folder, and a webhook on loopback that it tells."""

import json
import re
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from contextlib import ExitStack
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any

from confluent_kafka import Message

from detector.flows.batch import FlowBatch
from detector.kafka.cluster import Cluster, Names
from detector.kafka.reader import Reader
from detector.wire.flows import Envelope, decode_flows
from driftgate.health.asking import ask
from driftgate.health.report import Report

PATIENCE_S = 300


class Hook:
    """It takes only requests that bring its query."""

    def __init__(self, stack: ExitStack) -> None:
        self.messages: list[dict] = []
        self.is_up = True
        hook = self

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self) -> None:
                message = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
                status = 503 if not hook.is_up else 200 if self.path == "/hook?token=abc" else 401
                if status == 200:
                    hook.messages.append(message)
                self.send_response(status)
                self.end_headers()

            def log_message(self, format: str, *args: object) -> None:
                """It would fill the output."""

        server = stack.enter_context(ThreadingHTTPServer(("127.0.0.1", 0), Handler))
        threading.Thread(target=server.serve_forever, daemon=True).start()
        stack.callback(server.shutdown)
        self.url = f"http://127.0.0.1:{server.server_port}/hook?token=abc"

    def text(self, since: int = 0) -> str:
        """Of the notifications from that one on."""
        return "\n".join(message["message"] for message in self.messages[since:])


class Service:
    def __init__(self, folder: Path, settings: str, stack: ExitStack, code: Path | None = None) -> None:
        """`code` is the folder of a release, to run in place of today's."""
        self.config = folder / "driftgate.toml"
        self.data = folder / "driftgate-data"
        self._said = folder / f"up-{time.time_ns()}.txt"
        self.configure(settings)
        output = stack.enter_context(self._said.open("wb"))
        command = [sys.executable, "-m", "driftgate", "up", "--config", str(self.config)]
        self.process = subprocess.Popen(command, cwd=code, stderr=output)
        stack.callback(self.stop)
        self.cluster = Cluster(self.wait(lambda: re.search(r"Apache Kafka as process \d+, at (\S+)", self.said()))[1])

    def configure(self, settings: str) -> None:
        self.config.write_text(f"kafka.port = 0\npage.port = 0\n{settings}")

    def stop(self) -> None:
        self.process.terminate()
        self.process.wait()

    def said(self) -> str:
        return self._said.read_text()

    def health(self) -> Report:
        return ask(self.data)

    def wait(self, condition: Callable[[], Any]) -> Any:
        deadline = time.monotonic() + PATIENCE_S
        while not (found := condition()):
            if time.monotonic() > deadline or self.process.poll() is not None:
                troubles = [check for check in self.health().checks if check.status != "ok"]
                raise RuntimeError(f"waited in vain:\n{self.said()[-6000:]}\n{troubles}")
            time.sleep(0.5)
        return found

    def starts(self, part: str) -> list[int]:
        return [int(each) for each in re.findall(rf"started {part} as process (\d+)", self.said())]

    def messages(self, kind: str) -> list[Message]:
        with Reader(Cluster(self.cluster.bootstrap_servers), Names(), [Names().own(kind)], from_start=True) as reader:
            return list(reader.backlog_messages())

    def records(self, kind: str) -> list[dict]:
        return [json.loads(message.value() or b"") for message in self.messages(kind)]

    def incidents(self) -> dict[str, dict]:
        latest = {each["incident_id"]: each for each in self.records("incidents")}
        return {name: each for name, each in latest.items() if each["status"] != "merged"}


def flows_in(message: Message) -> list[FlowBatch]:
    return [record for record in decode_flows([Envelope.of(message)]).records if isinstance(record, FlowBatch)]
