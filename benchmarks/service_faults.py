"""Faults that would leave `up` blind or unheard, one after another, under a steady generated Zeek log.

A scan comes during each. A receiver must hear of the fault and the recovery, and `status` must name the cause. In the
end each flow came once, and each scan is one incident that was notified and exported once, or was said to be lost.
"""

import json
import os
import re
import shutil
import signal
import subprocess
import sys
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from typing import Any

from aiosmtpd.controller import Controller
from confluent_kafka import TopicPartition

import driftgate
from benchmarks.service_rig import Hook, Service, flows_in
from driftgate.brokers.apache import free_port

_OUR_SCANNER = "10.0.9.5"
_RULES = f'[[rule]]\nreason = "our own scanner"\nsrc = "{_OUR_SCANNER}"\n'
_BUDGET_BYTES = 500_000_000


class Mail:
    def __init__(self) -> None:
        self.unknown: set[str] = set()
        self.taken: list[tuple[str, str]] = []

    async def handle_RCPT(self, _server: Any, _session: Any, envelope: Any, address: str, _options: Any) -> str:
        if address in self.unknown:
            return "550 no such user"
        envelope.rcpt_tos.append(address)
        return "250 OK"

    async def handle_DATA(self, _server: Any, _session: Any, envelope: Any) -> str:
        self.taken += [(address, envelope.content.decode()) for address in envelope.rcpt_tos]
        return "250 OK"


class Site:
    """The service, its sensor and its receivers, and the account of all that was written."""

    def __init__(self, folder: Path, stack: ExitStack, more_settings: str, outage_s: float) -> None:
        self.folder = folder
        self.outage_s = outage_s
        self.hook = Hook(stack)
        self.pager = Hook(stack)
        self.siem = Hook(stack)
        self.mail = Mail()
        self.is_sensing = True
        self.scanners: list[str] = []
        self.written: set[str] = set()
        self.lost: set[str] = set()
        """The scanners whose flows were dropped unread."""
        self.published: dict[tuple[int, int], list[tuple[str, str]]] = {}
        self._uids = count()
        self._writing = threading.Lock()
        self.has_own_disk = mount_small_disk(folder / "driftgate-data", stack)
        (server := Controller(self.mail, "127.0.0.1", free_port())).start()
        stack.callback(server.stop)
        mail = f"mailto://127.0.0.1:{server.port}?from=ids@example.org&to=soc@example.org,gone@example.org"
        self.settings = f"""
            sources = ["conn.log"]
            rules = "rules.toml"
            data_budget = "{_BUDGET_BYTES // 10**6}MB"
            notifications.urls = ["{self.hook.url}", "{self.pager.url}", "{mail}"]
            export = ["{self.siem.url}"]
            {more_settings}
        """
        (folder / "rules.toml").write_text(_RULES)
        ending = threading.Event()
        threading.Thread(target=self._sense, args=[ending], daemon=True).start()
        stack.callback(ending.set)
        self.service = Service(folder, self.settings, stack)
        self.service.wait(lambda: "its last flow" in str(self.service.health()) and self.is_calm())

    def is_calm(self) -> bool:
        return not any(check.is_bad for check in self.service.health().checks)

    def due_scanners(self) -> set[str]:
        return set(self.scanners) - self.lost

    def scan(self, source: str = "", log: str = "conn.log") -> str:
        if not source:
            self.scanners.append(source := f"10.0.8.{len(self.scanners) + 1}")
        target = source.replace("10.0.", "10.1.")
        self._write(log, [(source, target, port, "REJ") for port in range(1, 401)])
        return source

    def signal_worker(self, number: int) -> None:
        os.kill(self.service.starts("detect")[-1], number)

    @contextmanager
    def restarted(self) -> Iterator[None]:
        """Kills the parts that read rules and models. None may then end of itself."""
        since = len(self.service.said())
        for part in ("detect", "monitor", "retrain"):
            for process in self.service.starts(part)[-1:]:
                os.kill(process, signal.SIGKILL)
        yield
        if ended := re.search(r".* ended with status \d", self.service.said()[since:]):
            raise RuntimeError(f"{ended[0]}:\n{self.service.said()[since:]}")

    def note_published(self) -> None:
        for message in self.service.messages("flows"):
            flows = [(batch.sensor, uid.decode()) for batch in flows_in(message) for uid in batch.headers["uid"]]
            self.published[message.partition() or 0, message.offset() or 0] = flows

    def has_published_all(self) -> bool:
        written = set(self.written)
        self.note_published()
        return written <= {uid for flows in self.published.values() for _, uid in flows}

    def mismatches(self) -> list[str]:
        flows = [flow for flows in self.published.values() for flow in flows]
        incidents = {name: each for name, each in self.service.incidents().items() if "scan" in each["kinds"]}
        uids = Counter(uid for _, uid in flows)
        expected = Counter(self.due_scanners())

        def scanners(ids: list[str]) -> Counter[str]:
            return Counter(incidents[name]["attacker"] for name in ids if name in incidents)

        def openings(hook: Hook) -> list[str]:
            told = (each["message"] for each in hook.messages if not each["title"].startswith("driftgate, now"))
            return re.findall(r"incident=(\w+)", "\n".join(told))

        exported = Counter(record["event_id"] for record in self.siem.messages)
        mails = Counter(re.sub(r"(Date|Message-ID): .*", "", f"{to} {text}") for to, text in self.mail.taken)
        holds = {
            f"each flow came, as {sorted(self.written - uids.keys())[:9]} did not": self.written <= uids.keys(),
            "no flow came twice": max(uids.values()) == 1,
            "the first sensor kept its name": {sensor for sensor, _ in flows} <= {"zeek", "branch"},
            "each scan is one incident": scanners(list(incidents)) == expected,
            "each was notified once": scanners(openings(self.hook)) == scanners(openings(self.pager)) == expected,
            "each was mailed": all(any(f"{each} made" in mail for mail in mails) for each in expected),
            "no mail came twice": max(mails.values(), default=1) == 1,
            "each record was exported once": list(exported.values()) == [1] * self._records(),
        }
        return [what for what, is_so in holds.items() if not is_so]

    def _records(self) -> int:
        return len(self.service.messages("alerts")) + len(self.service.messages("incidents"))

    def _sense(self, ending: threading.Event) -> None:
        while not ending.wait(1):
            for log in ("conn.log", "branch.log") if self.is_sensing else ():
                if log == "conn.log" or (self.folder / log).exists():
                    self._write(log, [(f"10.0.0.{host}", "10.0.1.2", 443, "SF") for host in range(10, 15)])

    def _write(self, log: str, flows: list[tuple[str, str, int, str]]) -> None:
        with self._writing, (self.folder / log).open("a") as file:
            for source, target, port, state in flows:
                number = next(self._uids)
                ends = {
                    "id.orig_h": source,
                    "id.orig_p": 1024 + number % 60_000,
                    "id.resp_h": target,
                    "id.resp_p": port,
                }
                sizes = {"orig_pkts": 1, "resp_pkts": 1} if state == "REJ" else {"orig_bytes": 500, "resp_bytes": 900}
                flow = {"ts": time.time(), "uid": f"C{number}", "proto": "tcp", "conn_state": state} | ends | sizes
                print(json.dumps(flow), file=file)
                self.written.add(f"C{number}")


def mount_small_disk(folder: Path, stack: ExitStack) -> bool:
    """That takes root."""
    folder.mkdir()
    if subprocess.run(["mount", "-t", "tmpfs", "-o", "size=700m", "tmpfs", folder], capture_output=True).returncode:
        return False
    stack.callback(lambda: subprocess.run(["umount", "--lazy", folder]))
    return True


Trouble = Iterator[dict[str, str]]
"""Yields, while the fault lasts, each subject that must turn bad, with a pattern for its cause."""


@contextmanager
def stopped_sensor(site: Site) -> Trouble:
    site.is_sensing = False
    yield {"sensor zeek": "no flow for"}
    site.scan()
    site.is_sensing = True


@contextmanager
def faulty_rules(site: Site) -> Trouble:
    (site.folder / "rules.toml").write_text(_RULES + "prot = 22\n")
    with site.restarted():
        site.scan(_OUR_SCANNER)
        scanner = site.scan()
        yield {"rules": "old suppression rules stay.*prot"}
        site.service.wait(lambda: f"{scanner} made" in site.hook.text())
    (site.folder / "rules.toml").write_text(_RULES)


@contextmanager
def frozen_worker(site: Site) -> Trouble:
    site.signal_worker(signal.SIGSTOP)
    site.scan()
    yield {"detect": "no sign of life", "lag of detect": "flows have waited"}
    site.signal_worker(signal.SIGCONT)


@contextmanager
def dropped_flows(site: Site) -> Trouble:
    site.signal_worker(signal.SIGSTOP)
    site.lost.add(site.scan())
    site.service.wait(site.has_published_all)
    noted = dict(sorted(site.published))  # by partition, the last offset whose flows are in the account
    ends = [TopicPartition("driftgate.flows", partition, offset + 1) for partition, offset in noted.items()]
    for dropped in site.service.cluster.admin.delete_records(ends).values():  # as retention does
        dropped.result()
    site.signal_worker(signal.SIGKILL)
    yield {"lost records": r"dropped offsets \d+ to \d+"}
    site.scan()


@contextmanager
def faulty_edit_then_second_source(site: Site) -> Trouble:
    edited = site.settings.replace('["conn.log"]', '["conn.log", "branch.log"]')
    site.service.configure(edited.replace('branch.log"]', 'branch.log"'))
    site.scan()
    yield {"configuration": r"not in force.*line \d"}
    site.scan(log="branch.log")
    site.service.configure(edited)


@contextmanager
def full_disk(site: Site) -> Trouble:
    filler = site.service.data / "filler"
    lines = site.service.said().count("\n")
    with suppress(OSError), filler.open("wb", buffering=0) as file:
        while True:
            file.write(bytes(1 << 20))
    site.scan()
    yield {"disk": "is full", "Kafka": "disk of .* is full"}
    time.sleep(min(site.outage_s, 90))
    if (said := site.service.said().count("\n") - lines) > 300 or "Java" in site.service.said():
        raise RuntimeError(f"a full disk gave {said} lines, or was blamed on Java")
    filler.unlink()


@contextmanager
def spent_budget(site: Site) -> Trouble:
    (filler := site.service.data / "filler").write_bytes(bytes(_BUDGET_BYTES))
    site.scan()
    yield {"data folder": "filler .* raise data_budget"}
    filler.unlink()


@contextmanager
def bad_address(site: Site) -> Trouble:
    site.mail.unknown.add("gone@example.org")
    site.scan()
    yield {"receiver 3 (E-Mail)": "gone.*550"}
    later = site.scan()
    site.service.wait(lambda: any(f"{later} made" in text for _, text in site.mail.taken))
    site.mail.unknown.clear()
    site.scan()


@contextmanager
def dead_webhooks(site: Site) -> Trouble:
    site.pager.is_up = site.siem.is_up = False
    back_at = time.monotonic() + site.outage_s
    site.scan()
    export = site.service.wait(lambda: re.search(r"the export to webhook \w+", str(site.service.health())))[0]
    yield {"receiver 2 (JSON)": "503", export: "503"}
    while (left_s := back_at - time.monotonic()) > 0:
        site.scan()
        time.sleep(min(left_s, site.outage_s / 10))
    site.pager.is_up = site.siem.is_up = True


@contextmanager
def corrupt_checkpoint(site: Site) -> Trouble:
    driftgate.train_baseline(site.folder / "conn.log", site.folder / "sound", has_network=False)
    version = shutil.copytree(site.folder / "sound/v000001", site.folder / "corrupt")
    sound = {file.name: file.read_bytes() for file in version.glob("*.safetensors")}
    for name, content in sound.items():
        (version / name).write_bytes(content[:-100])
    shutil.copytree(version, served := site.service.data / "models/v000001")
    with site.restarted():
        scanner = site.scan()
        yield {"model": "behaviour rules run alone"}
        site.service.wait(lambda: f"{scanner} made" in site.hook.text())
    for name, content in sound.items():
        (served / name).write_bytes(content)


Fault = Callable[[Site], AbstractContextManager[dict[str, str]]]
FAULTS: dict[str, Fault] = {
    fault.__name__.replace("_", "-"): fault
    for fault in (
        *(stopped_sensor, faulty_rules, frozen_worker, dropped_flows, faulty_edit_then_second_source),
        *(full_disk, spent_budget, bad_address, dead_webhooks, corrupt_checkpoint),
    )
}


@dataclass(frozen=True)
class Heard:
    fault: str
    after_s: float
    recovery_after_s: float
    status: str


def suffer(site: Site, name: str) -> Heard:
    """Each wait ends in an error after five minutes."""
    service = site.service
    since = len(site.hook.messages)
    with FAULTS[name](site) as causes:
        began = time.monotonic()
        patterns = [rf"{re.escape(subject)}\W+.*{cause}" for subject, cause in causes.items()]
        service.wait(lambda: all(re.search(f"(fault|warning), {each}", site.hook.text(since)) for each in patterns))
        after_s = time.monotonic() - began
        command = [sys.executable, "-m", "driftgate", "status", "--config", str(service.config)]
        status = subprocess.run(command, capture_output=True, text=True)
        named = [re.search(rf"^(fault|warning) +{each}.*", status.stdout, re.MULTILINE) for each in patterns]
        if not all(named) or status.returncode != bool(re.search("^fault", status.stdout, re.MULTILINE)):
            raise RuntimeError(f"status exits {status.returncode}, and does not name {causes}:\n{status.stdout}")
    began = time.monotonic()
    service.wait(lambda: all(f"recovered, {subject}:" in site.hook.text(since) for subject in causes))
    heard = Heard(name, after_s, time.monotonic() - began, "\n".join(each[0] for each in named if each))
    service.wait(lambda: site.is_calm() and all(f"{each} made" in site.hook.text() for each in site.due_scanners()))
    return heard


def run_faults(folder: Path, names: list[str], outage_s: float, more_settings: str = "") -> Iterator[Heard]:
    """Raises if the account at the end is wrong."""
    folder.mkdir()
    with ExitStack() as stack:
        site = Site(folder, stack, more_settings, outage_s)
        for name in names:
            if name == "full-disk" and not site.has_own_disk:
                raise PermissionError("full-disk mounts a small file system, which takes root; choose others by --only")
            yield suffer(site, name)
        site.is_sensing = False
        with suppress(RuntimeError):
            site.service.wait(site.has_published_all)
            site.service.wait(lambda: not site.mismatches())
        if wrong := site.mismatches():
            raise RuntimeError(f"it is not so that {'; '.join(wrong)}")
