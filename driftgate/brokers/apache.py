"""Apache Kafka as one process on loopback, with jars that Maven fetches once."""

import hashlib
import logging
import os
import shutil
import socket
import subprocess
import sysconfig
import tempfile
import time
import uuid
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from detector.errors import BrokerError
from detector.kafka.cluster import Cluster
from detector.kafka.traits import APACHE
from driftgate.brokers.children import bound_to_parent

log = logging.getLogger(__name__)

_POMS = (
    Path(__file__).parents[2] / "deploy/kafka/pom.xml",
    Path(sysconfig.get_path("data"), "share/driftgate/pom.xml"),
)
_START_S = 120
FULL_BYTES = 16_000_000
"""With less room than this, Kafka stops within moments."""
_LONGEST_LOG_BYTES = 2_000_000
_SETTINGS = {
    "process.roles": "broker,controller",
    "node.id": "1",
    "controller.listener.names": "CONTROLLER",
    "listener.security.protocol.map": "PLAINTEXT:PLAINTEXT,CONTROLLER:PLAINTEXT,SASL_SSL:SASL_SSL",
    "offsets.topic.replication.factor": "1",
    "offsets.topic.num.partitions": "2",
    "transaction.state.log.replication.factor": "1",
    "transaction.state.log.min.isr": "1",
    "transaction.state.log.num.partitions": "2",
    "transaction.abort.timed.out.transaction.cleanup.interval.ms": "1000",
    "group.initial.rebalance.delay.ms": "0",
    "num.partitions": "8",
    # Records that are dropped leave the disk within seconds, which the budget of `up` relies on.
    "log.initial.task.delay.ms": "1000",
    "log.retention.check.interval.ms": "2000",
    "log.segment.delete.delay.ms": "500",
    "log.cleaner.backoff.ms": "5000",
    "log.roll.hours": "24",
    "log.index.size.max.bytes": str(256 << 10),  # enough for 64 MiB. Each open segment has two, of this length
    # Kafka's own records would grow to a gigabyte.
    "metadata.log.segment.bytes": str(8 << 20),
    "metadata.max.retention.bytes": str(8 << 20),
    "offsets.retention.minutes": str(90 * 24 * 60),  # offsets lead to the snapshots, so they must outlast a long stop
}


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


class ApacheKafka:
    def __init__(self, folder: Path, port: int = 0, settings: Mapping[str, str] | None = None) -> None:
        """Topics are kept in `folder`, and outlive a stop."""
        self._java = [_program("java"), "-Xmx1g", "-XX:+UseSerialGC", "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn"]
        self._java += ["-cp", str(_jars() / "*")]
        self.address, controller = f"127.0.0.1:{port or free_port()}", f"127.0.0.1:{free_port()}"
        folder.mkdir(parents=True, exist_ok=True)
        self._config, self._log, self._data = folder / "server.properties", folder / "server.log", folder / "data"
        own = {
            "listeners": f"PLAINTEXT://{self.address},CONTROLLER://{controller}",
            "controller.quorum.voters": f"1@{controller}",
            "log.dirs": self._data.resolve().as_posix(),
        }
        extra = dict(settings or {})
        own["listeners"] = ",".join(filter(None, (own["listeners"], extra.pop("listeners", ""))))
        self._settings = _SETTINGS | own | extra
        self._process: subprocess.Popen | None = None
        self._log_from = 0
        """Where the latest start's lines begin."""

    def start(self) -> None:
        if self._is_disk_full():
            raise self.failure("cannot start")
        self._config.write_text("".join(f"{name}={value}\n" for name, value in self._settings.items()))
        with self._log.open("ab") as output:
            self._log_from = output.tell()
            if not (self._data / "meta.properties").exists():
                format_storage = [
                    "kafka.tools.StorageTool",
                    "format",
                    "-t",
                    uuid.uuid4().hex[:22],
                    "-c",
                    str(self._config),
                ]
                if subprocess.run([*self._java, *format_storage], stdout=output, stderr=output).returncode:
                    raise self.failure("did not start")
            self._process = subprocess.Popen(
                bound_to_parent([*self._java, "kafka.Kafka", str(self._config)]),
                stdout=output,
                stderr=output,
                start_new_session=True,  # so that Ctrl-C lets its clients finish first
            )
        deadline = time.monotonic() + _START_S
        while self.is_running and time.monotonic() < deadline:
            try:
                if Cluster(self.address).traits is APACHE:
                    return
            except BrokerError:
                continue
        self.stop()
        raise self.failure("did not start")

    @property
    def is_running(self) -> bool:
        return self._process is not None and self._process.poll() is None

    @property
    def process_id(self) -> int:
        return self._process.pid if self._process else 0

    def stop(self) -> None:
        if self._process:
            self._process.terminate()
            try:
                self._process.wait(30)
            except subprocess.TimeoutExpired:
                self._process.kill()
                self._process.wait()

    def trim_log(self) -> None:
        with suppress(OSError):
            if self._log.stat().st_size > _LONGEST_LOG_BYTES:
                os.truncate(self._log, 0)
                self._log_from = 0

    def failure(self, what: str) -> BrokerError:
        """Why it `what`, such as "has stopped"."""
        return BrokerError(f"Apache Kafka {what}: {self._cause()}")

    def _cause(self) -> str:
        said = self._log.read_bytes()[self._log_from :].decode(errors="replace") if self._log.exists() else ""
        if self._is_disk_full() or "No space left on device" in said:
            return f"the disk of {self._log.parent} is full; make room there"
        if "UnsupportedClassVersionError" in said:
            return "it needs Java 17 or later"
        if self._process and (self._process.returncode or 0) < 0:
            return f"it was ended by signal {-self._process.returncode}"
        causes = [line for line in said.splitlines() if "Exception" in line or "Error" in line]
        return causes[-1][:300] if causes else f"it gave no reason in {self._log}"

    def _is_disk_full(self) -> bool:
        return shutil.disk_usage(self._log.parent).free < FULL_BYTES


@contextmanager
def apache_broker(
    folder: Path | None = None, port: int = 0, settings: Mapping[str, str] | None = None
) -> Iterator[ApacheKafka]:
    with ExitStack() as stack:
        kafka = ApacheKafka(
            folder or Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="driftgate-"))), port, settings
        )
        stack.callback(kafka.stop)
        kafka.start()
        yield kafka


def check_installed() -> None:
    _program("java")
    if not _jar_folder().exists():
        _program("mvn")


def _program(name: str) -> str:
    if not (path := shutil.which(name)):
        raise BrokerError(
            f"a local Apache Kafka needs Java 17 and Maven, and `{name}` is not on the PATH. Install them, as with "
            "`apt install default-jre-headless maven` or `brew install maven`, or name a Kafka of your own"
        )
    return path


def _pom() -> Path:
    return next(each for each in _POMS if each.exists())


def _jar_folder() -> Path:
    if (installed := _pom().with_name("jars")).exists():  # as in the image
        return installed
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "driftgate")
    return cache / f"kafka-{hashlib.sha256(_pom().read_bytes()).hexdigest()[:12]}"


def _jars() -> Path:
    jars = _jar_folder()
    cache = jars.parent
    if not jars.exists():
        log.info("fetching Apache Kafka with Maven into %s", jars)
        cache.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=cache) as draft:
            shutil.copy(_pom(), draft)
            fetch = [
                _program("mvn"),
                "-q",
                "-B",
                "dependency:copy-dependencies",
                "-DincludeScope=runtime",
                "-DoutputDirectory=jars",
            ]
            done = subprocess.run(fetch, cwd=draft, capture_output=True, text=True)
            if done.returncode:
                raise BrokerError(
                    f"Maven could not fetch Apache Kafka: {(done.stdout + done.stderr).strip().splitlines()[0][:300]}"
                )
            if not jars.exists():
                Path(draft, "jars").rename(jars)
    return jars
