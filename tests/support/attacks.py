"""Generated attacks, as a sensor such as Zeek would log them, to lay over other traffic."""

from dataclasses import replace

import numpy as np

from detector.flows.addresses import addresses_of
from detector.flows.batch import TCP, FlowBatch
from detector.flows.outcomes import Outcome
from detector.pipeline.detector import Detector
from detector.settings import Settings
from driftgate.offline import alerts_of, for_hunting, ranked, register_of
from tests.support.flows import END, START_US


def connections(
    seconds, src, dst, port, outcome=Outcome.COMPLETED, sent=600, received=900, duration_s=0.5, protocol=TCP
):
    """One at each of `seconds`. The other arguments are one value for all, or one for each."""
    count = len(seconds)
    flows = FlowBatch.blank("lab", count)
    headers = flows.headers
    headers["time_us"] = np.asarray(seconds) * 1e6
    for side, hosts in (("src_ip", src), ("dst_ip", dst)):
        headers[side] = addresses_of([hosts] if isinstance(hosts, str) else hosts)
    headers["src_port"] = 30_000 + np.arange(count) % 30_000
    headers["dst_port"], headers["protocol"], headers["outcome"] = port, protocol, outcome
    is_answered = outcome >= Outcome.ANSWERED
    measured = {"byte_count_fwd": sent * is_answered, "byte_count_bwd": received * is_answered}
    measured |= {"pkt_count_fwd": 1 + is_answered * (5 + sent // 1400), "pkt_count_bwd": 5 * is_answered}
    for name, values in (measured | {"flow_duration": duration_s * 1e6}).items():
        flows.column(name)[:] = values
    return flows


def beacon(host, jitter=0.0, count=300, gap_s=60):
    gaps = gap_s * (1 + jitter * np.random.default_rng(0).uniform(-1, 1, count))
    return connections(np.cumsum(gaps), host, "203.0.113.9", 443)


def dead_beacon(host):
    return connections(np.arange(400) * 9, host, "203.0.113.9", 50, Outcome.UNANSWERED)


def scan(host, gap_s=240, count=200):
    targets = [f"{host.rpartition('.')[0]}.{number % 250 + 1}" for number in range(count)]
    return connections(np.arange(count) * gap_s, host, targets, 445, Outcome.UNANSWERED)


def port_scan(host):
    return connections(np.arange(500) / 50, host, "10.0.1.8", np.arange(1, 501), Outcome.REFUSED)


def guessing(host, sources=1):
    clients = [f"198.18.{number % sources // 250}.{number % sources % 250 + 1}" for number in range(300)]
    return connections(np.arange(300) * 5, clients, host, 22, sent=1500, received=2200, duration_s=3)


def flood(host, sources=10_000, seconds=50):
    clients = [f"100.{128 + (number >> 16)}.{number >> 8 & 255}.{number & 255}" for number in range(sources)]
    return connections(np.arange(sources) * seconds / sources, clients, host, 80, Outcome.UNANSWERED, duration_s=0)


def upload(host, peer="203.0.113.77"):
    return connections(np.arange(5) * 400, host, peer, 443, sent=10**9, received=2 * 10**6, duration_s=390)


def long_connection(host):
    return connections([0], host, "203.0.113.88", 4444, duration_s=9 * 3600)


def lateral(host):
    targets = [f"{host.rpartition('.')[0]}.{200 + number // 3}" for number in range(60)]
    return connections(np.arange(60) * 20, host, targets, np.tile([445, 5985], 30), sent=4000, received=6000)


def laid_over(base, *attacks, after_s=3600):
    """Each attack's flows go in where the log has come as far as their end."""
    extra = FlowBatch.join([FlowBatch.blank("lab"), *attacks])
    extra.headers["time_us"] += (int(np.median(base.ends_us()[:9])) if len(base) else START_US) + after_s * 10**6
    reached_us = np.maximum.accumulate(base.ends_us()) if len(base) else base.ends_us()
    flows = FlowBatch.join([base, extra])[np.argsort(np.append(reached_us, extra.ends_us()), kind="stable")]
    flows.headers["source"], flows.headers["row"] = b"laid", np.arange(len(flows))
    return replace(flows, sensor="lab")


def hunted(flows, scorer=None, rules=None, **settings):
    """The incidents, the most serious first, and the register that holds their runs."""
    register = register_of(alerts_of(Detector(scorer, for_hunting(Settings(**settings)), rules), [flows, END]))
    return ranked(register), register


def queue_of(incidents):
    return [each for each in incidents if each.severity < 3]
