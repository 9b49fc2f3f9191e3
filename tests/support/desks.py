"""The page on generated flows, served from the test's own process, and what goes with it."""

import json
from contextlib import closing
from urllib.error import HTTPError
from urllib.parse import urlencode
from urllib.request import Request

import numpy as np

from detector.flows.addresses import addresses_of
from detector.flows.batch import UDP
from detector.flows.home import Home
from detector.names.batch import Event, NameBatch
from detector.pipeline.detector import Detector
from detector.settings import Settings
from driftgate.history.reading import History
from driftgate.history.spooling import spooled
from driftgate.history.writing import HistoryWriter, Limits
from driftgate.offline import alerts_of, for_hunting, register_of
from driftgate.triage.sources import Recorded
from driftgate.web.hunted import serve_hunted
from driftgate.web.server import Address
from tests.support import attacks
from tests.support.flows import END, START_US, stream
from tests.support.processes import fetch


def laid(*parts):
    """On an empty sensor, from an hour after `START_US`."""
    return attacks.laid_over(stream(), *parts)


def lookups(client, answers, seconds=3590):
    """`answers` are addresses by name."""
    records = NameBatch.blank("lab", len(answers))
    headers = records.headers
    headers["source"], headers["row"] = b"dns", np.arange(len(answers))
    headers["time_us"] = START_US + seconds * 10**6
    headers["src_ip"], headers["dst_ip"] = addresses_of([client]), addresses_of(["10.0.0.53"])
    headers["dst_port"], headers["protocol"] = 53, UDP
    records.details["event"], records.details["ttl_s"], records.details["reply_code"] = Event.DNS, 86_400, 0
    records.names[:], records.texts[:] = list(answers), list(answers.values())
    return records


def recorded(folder, *records):
    for _ in spooled(records, folder):
        pass
    return Recorded(History(folder))


def alerts_on(*records):
    return list(alerts_of(Detector(None, for_hunting(Settings())), [*records, END]))


def expire(folder):
    with closing(HistoryWriter(folder, Limits(keep_s=0))) as writer:
        writer.expire()


class Served:
    """A test may add alerts to its `register` while it runs."""

    def __init__(self, stack, folder, *records, alerts=None, rules=None):
        self.history = folder / "history"
        self.register = register_of(alerts_on(*records) if alerts is None else alerts)
        source = recorded(self.history, *records)
        self.address = stack.enter_context(
            serve_hunted(self.register, source, {"lab": 1}, Address(port=0), rules, Home())
        )

    def get(self, route, **query):
        return ask(f"{self.address}api/{route}?{urlencode(query)}")

    def post(self, route, **body):
        return ask(f"{self.address}api/{route}", body)

    def ids(self, **query):
        return [each["incident"]["incident_id"] for each in self.get("incidents", **query)["incidents"]]


def ask(address, body=None):
    """The answer, or a refusal's status and words."""
    data = None if body is None else json.dumps(body).encode()
    try:
        with fetch(Request(address, data, {"Content-Type": "application/json"})) as answer:
            return json.load(answer) if "json" in answer.headers["Content-Type"] else answer.read().decode()
    except HTTPError as error:
        return f"{error.code} {error.read().decode()}"
