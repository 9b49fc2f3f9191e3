"""Runs the behaviour rules on a few generated flows, with no other traffic."""

import numpy as np

from detector.flows.batch import FlowBatch
from detector.pipeline.detector import Detector
from detector.settings import Settings
from tests.support.attacks import connections, laid_over
from tests.support.flows import END

HOST = "10.0.7.5"
SERVER = "10.0.1.8"
PEER = "203.0.113.9"
HOUR = 3600
DAY = 24 * HOUR


def log_of(*parts):
    return laid_over(FlowBatch.blank("lab"), *parts, after_s=0)


def alerts(*parts, rules=None, ends=True, **settings):
    detector = Detector(None, Settings(behaviour=True, **settings), rules)
    return detector.process([log_of(*parts), *[END] * ends]).alerts


def found(kind, *parts, **settings):
    """The last alert of each run of that kind, the most serious first. Background noise is the kind `background`."""
    latest = {each.driftgate.run_id: each for each in alerts(*parts, **settings)}.values()
    own = [
        each
        for each in latest
        if kind == ("background" if each.driftgate.key_type == "sensor" else each.driftgate.kind)
    ]
    return sorted(own, key=lambda each: -each.driftgate.peak)


def severity(kind, *parts, **settings):
    """In words, of the most serious finding."""
    own = found(kind, *parts, **settings)
    return ("high", "medium", "low")[min(each.alert.severity for each in own) - 1] if own else None


def points(alert, words):
    """Of the signals whose text has these words."""
    return sum(each.points for each in alert.driftgate.signals if words in each.text)


def every(gap_s, count, after_s=0):
    return after_s + gap_s * np.arange(count)


def hosts(count, network="10.0.8"):
    """From a /24, or on through a /16."""
    if network.count(".") == 2:
        return [f"{network}.{number + 1}" for number in range(count)]
    return [f"{network}.{number // 250}.{number % 250 + 1}" for number in range(count)]


def watched(hours=1, count=40):
    """That many hosts, which show that the sensor has been running, and how large the network is."""
    return connections(np.linspace(0, hours * HOUR, count), hosts(count, "10.0.9"), "192.0.2.1", 443)


def sampled(flows, rate, **context):
    flows.headers["sampling"] = rate
    for name, value in context.items():
        flows.headers[name] = value
    return flows
