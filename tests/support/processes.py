"""Real driftgate processes on a real broker."""

import json
import os
import re
import subprocess
import sys
import time
from dataclasses import dataclass
from urllib.request import ProxyHandler, build_opener

from confluent_kafka import OFFSET_END, TopicPartition

from detector.kafka.cluster import Cluster, Names
from detector.kafka.reader import Reader
from detector.kafka.topics import ensure_topics, partitions_of
from detector.kafka.writer import Writer
from detector.wire.scores import decode_scores

fetch = build_opener(ProxyHandler({})).open


def until(condition, seconds=90):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.1)
    return found


@dataclass
class Done:
    status: int
    out: str
    err: str

    def records(self):
        assert self.status == 0, self.err
        return [json.loads(line) for line in self.out.splitlines()]

    def refusal(self):
        """The one line that a user's mistake must give."""
        errors = [line for line in self.err.splitlines() if line.startswith("error: ")]
        assert self.status and len(errors) == 1 and "Traceback" not in self.err, self.err
        return errors[0]


class Process:
    def __init__(self, folder, *arguments, environment=None, **options):
        self._out, self._err = (folder / f"{arguments[0]}-{time.monotonic_ns()}.{each}" for each in ("out", "err"))
        command = [sys.executable, "-m", "driftgate", *map(str, arguments)]
        environment = os.environ | {"OMP_NUM_THREADS": "1"} | (environment or {})
        with self._out.open("wb") as out, self._err.open("wb") as err:
            self.popen = subprocess.Popen(command, stdout=out, stderr=err, env=environment, **options)

    def printed(self):
        return self._out.read_text()

    def says(self, pattern):
        def found():
            has_ended, log = self.popen.poll() is not None, self._err.read_text()
            assert re.search(pattern, log) or not has_ended, log
            return re.search(pattern, log)

        return until(found)

    def wait(self):
        return Done(self.popen.wait(150), self.printed(), self._err.read_text())

    def stop(self, number=15):
        self.popen.send_signal(number)
        return self.wait()

    def metric(self, name):
        page = fetch(self.says(r"metrics at (\S+)")[1]).read().decode()
        return sum(map(float, re.findall(rf"^driftgate_{name}(?:{{.*}})? (\S+)$", page, re.MULTILINE)))


class Site:
    """A prefix on a broker. Processes that it started end with it."""

    def __init__(self, address, prefix, folder):
        self.cluster, self.names, self.folder = Cluster(address), Names(prefix), folder
        self.flags, self._processes = ["-b", address, "--prefix", prefix], []

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for process in self._processes:
            process.stop(9)

    def start(self, command, *arguments, **options):
        self._processes.append(Process(self.folder, command, *self.flags, *arguments, **options))
        return self._processes[-1]

    def run(self, *arguments, **options):
        done = self.start(*arguments, **options).wait()
        assert done.status == 0, done.err
        return done

    def worker(self, models, *arguments, **options):
        session = ["-Xsession.timeout.ms=3000"] if self.cluster.traits.has_transactions else []
        worker = self.start("detect", "--models", models, "--metrics-port", 0, *session, *arguments, **options)
        worker.says("reading ")
        return worker

    def send(self, values, key="lab", topic=None, **extra):
        if not topic:
            ensure_topics(self.cluster, self.names, ["flows"])
        writer = Writer(self.cluster.producer())
        for value in values:
            writer.send(topic or self.names.shared("flows"), key, value, **extra)
        writer.flush()

    def read(self, kind):
        with Reader(self.cluster, self.names, [self.names.own(kind)], from_start=True) as reader:
            values = [message.value() for messages in reader.backlog() for message in messages]
        return list(map(decode_scores if kind == "scores" else json.loads, values))

    def expire(self, *kinds):
        """Deletes all their records, as retention would."""
        topics = [self.names.own(kind) for kind in kinds]
        ends = [
            TopicPartition(topic, at, OFFSET_END)
            for topic in topics
            for at in range(partitions_of(self.cluster, topic))
        ]
        for deleted in self.cluster.admin.delete_records(ends).values():
            deleted.result()

    def flows_scored(self):
        return sum(int(batch.spans["fresh"].sum()) for batch in self.read("scores"))
