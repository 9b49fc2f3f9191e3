"""Scans and background noise, each beside a benign near miss. All traffic is generated."""

import numpy as np
import pytest

from detector.flows.batch import UDP
from detector.flows.outcomes import Outcome
from tests.support.attacks import connections
from tests.support.rules import DAY, HOST, HOUR, PEER, SERVER, alerts, every, found, hosts, log_of, severity

DEAD = Outcome.UNANSWERED
HIGH_PORTS = 20_000 + 7 * np.arange(2000)


def probes(targets, port=445, host=HOST, gap_s=1, after_s=0, outcome=DEAD, **more):
    count = np.size(port) if isinstance(targets, str) else len(targets)
    return connections(every(gap_s, count, after_s), host, targets, port, outcome, **more)


def outside(count):
    return hosts(count, "198.18")


def icmp(flows, kind):
    flows.headers["icmp_type"] = kind
    return flows


def sharing(port, clients=4, is_served=True):
    """Hosts that each fail at a few of their peers, and get content from one."""
    failing = [probes(hosts(3, "10.0.3"), port, client) for client in hosts(clients)]
    served = [probes(["10.0.3.99"], port, client, outcome=Outcome.COMPLETED, received=9e4) for client in hosts(4)]
    return failing + served * is_served


CASES = {
    "24 hosts": ([probes(hosts(24))], None),
    "25 hosts": ([probes(hosts(25))], "medium"),
    "ten hosts, again and again": ([probes(hosts(10) * 9)], None),
    "25 ports": ([probes(SERVER, HIGH_PORTS[:25])], "medium"),
    "1,000 hosts": ([probes(hosts(1000, "10.5"))], "high"),
    "a slow scan": ([probes(hosts(30), gap_s=HOUR / 2)], "medium"),
    "a few failures each day": ([probes(hosts(30), gap_s=2 * HOUR)], None),
    "a service in use, some of whose servers are down": (
        [probes(hosts(80), outcome=np.tile([DEAD, Outcome.COMPLETED], 40))],
        None,
    ),
    "monitoring by SNMP": ([probes(hosts(100), 161, protocol=UDP)], "low"),
    "SNMP beyond a /24": ([probes(hosts(300, "10.5"), 161, protocol=UDP)], "medium"),
    "pings": ([icmp(probes(hosts(30), -1, protocol=1), 8)], "low"),
    "ICMP errors": ([icmp(probes(hosts(30), -1, protocol=1), 3)], None),
    "ICMPv6 errors": ([icmp(probes(hosts(30), -1, protocol=58), 1)], None),
    "40 web servers in an outage": ([probes(outside(40), 443)], None),
    "60 of them": ([probes(outside(60), 443)], "low"),
    "60 web servers at home": ([probes(hosts(60), 443)], "medium"),
    "mail servers": ([probes(outside(60), 25)], "medium"),
    "one high port outside": ([probes(outside(60), 5555)], "medium"),
    "many ports of one host outside": ([probes(PEER, HIGH_PORTS[:300])], "medium"),
    "NAT traversal": ([probes(PEER, HIGH_PORTS[:60], protocol=UDP)], None),
    "low UDP ports": ([probes(SERVER, 1 + np.arange(60), protocol=UDP)], "low"),
    "file sharing": ([probes(outside(300), HIGH_PORTS[:300])], None),
    "file sharing over UDP at home": ([probes(hosts(60), HIGH_PORTS[:60], protocol=UDP)], None),
    "30 scattered probes at home": ([probes(hosts(30), HIGH_PORTS[:30])], None),
    "300 of them": ([probes(hosts(300, "10.5"), HIGH_PORTS[:300])], "medium"),
    "scattered low ports outside": ([probes(outside(60), 500 + np.arange(60))], "medium"),
    "a few failures on the web, and a few more at home": (
        [probes(outside(40), 443), probes(hosts(20), HIGH_PORTS[:20])],
        None,
    ),
    "updates from peers": ([*sharing(7680), probes(hosts(40), 7680, after_s=2 * HOUR)], None),
    "updates from peers, all at once": ([*sharing(7680), probes(hosts(40), 7680, after_s=9)], None),
    "that port swept": ([*sharing(7680), probes(hosts(600, "10.5"), 7680, after_s=2 * HOUR)], "medium"),
    "a database that many use": ([*sharing(3306, clients=1), probes(hosts(40), 3306, after_s=2 * HOUR)], "medium"),
    "a worm that nothing serves": (
        [*sharing(7680, is_served=False), probes(hosts(40), 7680, after_s=2 * HOUR)],
        "medium",
    ),
    "a worm on SMB": ([*sharing(445), probes(hosts(40), 445, after_s=2 * HOUR)], "medium"),
    "a worm on RDP": ([*sharing(3389), probes(hosts(40), 3389, after_s=2 * HOUR)], "medium"),
    "a worm on the printers' port": ([*sharing(631), probes(hosts(40), 631, after_s=2 * HOUR)], "medium"),
    "an outsider's 150 probes": ([probes(hosts(150), host=PEER)], None),
    "an outsider's 2,000": ([probes(hosts(2000, "10.5"), host=PEER)], "low"),
}


@pytest.mark.parametrize("name", CASES)
def test_severity_follows_the_evidence(name):
    parts, expected = CASES[name]
    assert severity("scan", *parts) == expected


def test_file_sharing_that_meets_one_port_often_does_not_grow_into_a_large_scan():
    [alert] = found("scan", probes(outside(25), 6881), probes(outside(2000), HIGH_PORTS, after_s=30))
    assert alert.alert.severity == 2 and alert.driftgate.peak == 3


def test_a_scan_is_reported_at_once_and_ends_without_another_flow():
    quiet = connections([3 * HOUR + each for each in range(9)], SERVER, PEER, 443)
    first, *_, last = alerts(probes(hosts(60)), quiet, ends=False)
    assert (first.driftgate.flows.count, last.driftgate.flows.count, last.driftgate.final) == (25, 60, True)


def test_low_scans_cannot_use_up_the_room_of_a_serious_one(caplog, monkeypatch):
    monkeypatch.setattr("detector.analysers.behaviour.engine.case_rule._ROOM", {4: 1, 3: 2, 2: 3, 1: 4})
    outsiders = [probes(hosts(250), host=each) for each in outside(4)]
    scans = found("scan", *outsiders, probes(hosts(1000, "10.5"), gap_s=0.1, after_s=300))
    assert [each.alert.severity for each in scans] == [1, 3, 3] and "scan findings had to wait" in caplog.text


def knocks(count, after_s=0, gap_s=60):
    return connections(every(gap_s, count, after_s), outside(count), SERVER, 23, DEAD)


def noise(*parts, **settings):
    return sorted(each.driftgate.flows.count for each in found("background", *parts, **settings))


def test_noise_is_one_finding_for_each_day_that_has_enough():
    assert noise(knocks(60), knocks(49, DAY), knocks(70, 2 * DAY)) == [60, 70]
    assert noise(connections(every(60, 60), outside(60), SERVER, 80), probes(hosts(20) * 3)) == []


def test_noise_is_told_during_the_day_and_ends_with_it():
    later = connections(every(1, 9, DAY + HOUR), HOST, PEER, 443)
    told = [(each.driftgate.flows.count, each.driftgate.final) for each in alerts(knocks(400), later, ends=False)]
    assert (
        told[0][0] < 120 and told[-1] == (400, True) and [final for _, final in told].count(True) == 1 < len(told) - 1
    )


@pytest.mark.parametrize("gap_s", [1, 200, 400], ids=["fast", "over hours", "found on the next day"])
def test_an_outside_scanners_flows_are_in_its_finding_and_not_in_the_noise(gap_s):
    parts = [knocks(100), probes(SERVER, 1000 + np.arange(250), PEER, gap_s, after_s=4 * HOUR)]
    [scan] = found("scan", *parts)
    [rest] = found("background", *parts)
    assert (scan.driftgate.flows.count, rest.driftgate.flows.count) == (250, 100)
    assert rest.driftgate.selector.holds(log_of(*parts)).sum() == 100


def test_a_scanner_alone_leaves_no_noise_and_one_that_gives_up_is_noise():
    assert noise(probes(SERVER, 1000 + np.arange(250), PEER, 60)) == []
    assert noise(probes(SERVER, 1000 + np.arange(150), PEER, 60)) == [150]


def test_noise_that_turns_out_to_be_scans_is_taken_back():
    scanners = [probes(SERVER, 1000 + np.arange(210), each, 200) for each in outside(3)]
    [alert] = found("background", *scanners)
    assert alert.driftgate.flows.count == 0 and "none beside" in alert.driftgate.title


def test_a_days_noise_is_counted_whole_in_bounded_room(monkeypatch):
    monkeypatch.setattr("detector.analysers.behaviour.rules.background._MOST_UNCOUNTED", 40)
    assert noise(knocks(300)) == [300]
