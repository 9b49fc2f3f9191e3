"""Floods, beside busy servers. All traffic is generated."""

import numpy as np
import pytest

from detector.flows.batch import UDP
from detector.flows.outcomes import ACK, Outcome
from tests.support.attacks import connections, hunted
from tests.support.exporters import records
from tests.support.rules import HOST, HOUR, PEER, SERVER, every, found, hosts, log_of, severity, watched
from tests.support.sources import goflow2

DEAD = Outcome.UNANSWERED
SCATTERED = np.random.default_rng(0).lognormal(8, 1.5, 70_000).round()
LATER = 2 * HOUR


def load(count, seconds, sources=HOST, victim=SERVER, port=80, after_s=0, **more):
    sources, victim = (each if isinstance(each, str) else np.resize(each, count) for each in (sources, victim))
    return connections(every(seconds / count, count, after_s), sources, victim, port, **more)


def outside(count=500):
    return hosts(count, "198.18")


def heavy(flows, packets):
    flows.column("pkt_count_fwd")[:] = packets
    return flows


def carpet(count, sources=500, victims=250, seconds=50):
    return load(count, seconds, outside(sources), hosts(victims, "10.0.1"), 9999, outcome=DEAD, protocol=UDP)


CASES = {
    "250 failures in a minute": ([load(250, 50, outside(), outcome=DEAD)], None),
    "400": ([load(400, 50, outside(), outcome=DEAD)], "low"),
    "1,200": ([load(1200, 50, outside(), outcome=DEAD)], "medium"),
    "1,200 in ten minutes": ([load(1200, 600, outside(), outcome=DEAD)], None),
    "on many ports, from many": ([load(1200, 50, outside(), port=1 + np.arange(1200), outcome=DEAD)], "medium"),
    "on many ports, from one, which is a scan": ([load(1200, 50, port=1 + np.arange(1200), outcome=DEAD)], None),
    "few flows of many packets": ([heavy(load(50, 50, outside(), outcome=DEAD), 500_000)], "high"),
    "answered flows of as many": ([heavy(load(50, 50, outside()), 500_000)], None),
    "answered, with no habit yet": ([load(2000, 50, outside())], None),
    "answered, and far more": ([load(11_000, 50, outside())], "high"),
    "answered, at a quiet server": ([watched(), load(1500, 500, outside(), after_s=LATER)], "medium"),
    "the same at a server outside": ([watched(), load(1500, 500, victim=PEER, after_s=LATER)], None),
    "the same at a server that is used to it": (
        [load(400, 500, outside()), watched(), load(1500, 500, outside(), after_s=LATER)],
        None,
    ),
    "logins, which are guessing": ([watched(), load(1500, 500, outside(), port=22, after_s=LATER)], None),
    "a resolver's clients": ([load(20_000, 100, hosts(200), port=53, protocol=UDP)], None),
    "a few of whom it fails": (
        [load(20_000, 100, hosts(200), port=53, outcome=np.where(np.arange(20_000) % 20, Outcome.COMPLETED, DEAD))],
        None,
    ),
    "a resolver that answers nobody": ([load(2000, 50, hosts(200), port=53, outcome=DEAD)], "medium"),
    "a resolver that only takes": ([load(11_000, 50, hosts(200), port=53, received=0)], "high"),
    "a resolver's outsiders, all answered alike": ([load(11_000, 50, outside(), port=53)], "high"),
    "a proxy's first client": ([watched(), load(1500, 500, port=3128, after_s=LATER)], None),
    "that client, hundreds of times over": ([watched(), load(65_000, 400, port=3128, after_s=LATER)], "medium"),
    "our clients, with replies that differ": (
        [watched(), load(1500, 500, after_s=LATER, received=SCATTERED[:1500])],
        None,
    ),
    "one of ours, with one reply": ([watched(), load(1500, 500, after_s=LATER)], "medium"),
    "outsiders, with replies that differ": (
        [watched(), load(1500, 500, outside(), after_s=LATER, received=SCATTERED[:1500])],
        "medium",
    ),
    "the internet's noise on a whole network": ([carpet(3700)], None),
    "a sweep of a network": ([carpet(15_000, sources=2)], None),
    "thousands of packets in each of a few hundred flows": ([heavy(carpet(500, victims=60), 3000)], "medium"),
    "the same as streams from a few senders": ([heavy(carpet(500, sources=5, victims=60), 3000)], None),
    "before a quiet sensor's first round": (
        [load(30, 1500, victim=PEER), load(1500, 200, outside(), after_s=1500)],
        "medium",
    ),
    "the same at a server that was busy by then": (
        [load(400, 500, outside()), load(1500, 200, outside(), after_s=1500)],
        None,
    ),
    "a few packets for each of ten hosts": ([carpet(1000, victims=10)], None),
}


@pytest.mark.parametrize("name", CASES)
def test_severity_follows_the_evidence(name):
    parts, expected = CASES[name]
    assert severity("flood", *parts) == expected


@pytest.mark.parametrize(
    "flows",
    [carpet(15_000), heavy(carpet(2500), 18_000), heavy(carpet(2500, sources=5), 18_000), heavy(carpet(2500), 90_000)],
    ids=["single packets", "long flows", "few sources", "enough for each host"],
)
def test_a_flood_over_a_network_is_one_incident_and_no_noise(flows):
    [incident] = [each for each in hunted(log_of(flows))[0] if each.severity < 3 or "Background" in each.title]
    assert (incident.severity, incident.hosts[0], incident.flows) == (1, "10.0.1.0/24", len(flows))


def test_a_flood_of_few_flows_is_told_by_its_packets():
    [alert] = found("flood", heavy(load(50, 50, PEER, outcome=DEAD), 500_000))
    assert alert.driftgate.title.endswith("on port 80, with about 25,000,000 packets")


def test_a_flood_at_one_host_is_not_laid_on_its_network():
    [alert] = found("flood", load(5000, 50, outside(), outcome=DEAD), carpet(300))
    assert alert.driftgate.key == SERVER


def test_a_case_holds_only_its_source_and_port_and_says_what_is_usual():
    bystanders = [load(20, 50, "10.0.2.2", after_s=LATER), load(20, 50, port=443, after_s=LATER)]
    [alert] = found("flood", load(30, 500), watched(), load(1200, 50, after_s=LATER, outcome=DEAD), *bystanders)
    expected = f"{SERVER} got 1,200 flows in 50 s from {HOST} on port 80; usually it gets at most 30 in 10 min"
    assert alert.driftgate.title == expected


@pytest.mark.parametrize(
    "earlier",
    [load(2000, 500, outside()), load(1000, 500, port=1 + np.arange(1000), outcome=DEAD), load(1000, 500, port=22)],
    ids=["a flood", "a scan", "guessing"],
)
def test_an_attack_does_not_become_its_victims_habit(earlier):
    earlier.headers["time_us"] += 3600 * 10**6
    floods = found("flood", watched(0.5), earlier, load(1500, 500, outside(), after_s=3 * HOUR))
    assert 1500 in [each.driftgate.flows.count for each in floods]


def test_a_quiet_sensor_learns_each_ten_minutes_load_apart():
    [alert] = found("flood", load(360, HOUR), load(1500, 500, outside(), after_s=LATER))
    assert alert.driftgate.title.endswith("at most 60 in 10 min")


@pytest.mark.parametrize(("size", "victim", "expected"), [(64, SERVER, 1), (1400, SERVER, 0), (64, PEER, 0)])
def test_sampled_lone_acks_at_one_of_our_hosts_are_a_flood(size, victim, expected):
    lines = (goflow2(each, 40000, victim, 443, 1, size, tcp_flags=ACK, sampling_rate=2048) for each in outside(1500))
    assert sum("flood" in each.kinds for each in hunted(records(*lines))[0]) == expected


def udp_samples(sources, rate, victims=(SERVER,), port=40000):
    lines = (
        goflow2(source, port, victims[at % len(victims)], 50000 + at, 1, 1200, proto="UDP", sampling_rate=rate)
        for at, source in enumerate(sources)
    )
    return sum("flood" in each.kinds for each in hunted(records(*lines))[0])


def test_sparse_samples_are_a_flood_by_the_packets_that_they_stand_for():
    assert udp_samples(outside(120), 16_384) == 1
    assert udp_samples(outside(120), 2048) == udp_samples(outside(6) * 20, 16_384) == 0


@pytest.mark.parametrize(("port", "expected"), [(443, 0), (123, 1)])
def test_an_offices_sampled_quic_downloads_are_no_flood(port, expected):
    assert udp_samples(outside(300), 2048, hosts(50, "10.0.1"), port) == expected
