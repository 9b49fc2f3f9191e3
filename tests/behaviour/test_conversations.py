"""Long connections, uploads and lateral movement, each beside benign near misses. All traffic is generated."""

import numpy as np
import pytest

from detector.flows.batch import UDP
from detector.flows.outcomes import Outcome
from tests.support import names
from tests.support.attacks import connections
from tests.support.rules import DAY, HOST, HOUR, PEER, SERVER, alerts, every, found, hosts, severity, watched

UNRELATED = [f"198.18.{number}.7" for number in range(40)]


def users(count, peer=PEER, port=443, **more):
    return connections(every(1, count), hosts(count), peer, port, **more)


def stays(hours, count=1, gap_s=0, host=HOST, peer=PEER, port=4444, **more):
    return connections(every(gap_s, count), host, peer, port, duration_s=hours * HOUR, **more)


def sends(megabytes, count=1, peer=PEER, after_s=HOUR, received=9000):
    sent = megabytes * 10**6 // count
    return connections(every(10, count, after_s), HOST, peer, 443, sent=sent, received=received)


def reaches(targets, port=445, host=HOST, after_s=0, **more):
    return connections(every(10, len(targets), after_s), host, targets, port, **more)


LONG = {
    "seven hours": ([stays(7)], None),
    "eight, on an odd port": ([stays(8)], "medium"),
    "a day, on an everyday port": ([stays(24, port=443)], "low"),
    "a VPN": ([stays(24, protocol=UDP)], None),
    "never answered": ([stays(24, outcome=Outcome.UNANSWERED)], None),
    "a common peer": ([stays(24), users(12), watched()], None),
    "our own server": ([stays(24, peer=SERVER)], None),
    "seven stretches of three hours": ([stays(3, 7, 3 * HOUR)], "medium"),
    "five of them": ([stays(3, 5, 3 * HOUR)], None),
    "seven side by side": ([stays(3, 7, 1)], None),
    "sixty of half an hour": ([stays(0.5, 60, 2000)], None),
}
UPLOADS = {
    "200 MB": ([sends(200)], None),
    "300 MB": ([sends(300)], "low"),
    "1.1 GB": ([sends(1100)], "medium"),
    "in small parts": ([sends(1100, 2000)], "medium"),
    "a video call": ([sends(1100, received=10**9)], None),
    "to our own server": ([sends(5000, peer=SERVER)], None),
    "to a peer that it knows": ([sends(0, after_s=0), sends(1100, after_s=DAY)], "low"),
    "much more to that peer": ([sends(0, after_s=0), sends(4000, after_s=DAY)], "medium"),
    "to a common peer": ([users(12), watched(), sends(2000)], "low"),
    "2 GB over neighbours": ([sends(2000, 40, hosts(40, "203.0.113"))], "medium"),
    "2 GB over unrelated peers": ([sends(2000, 40, UNRELATED)], "medium"),
    "calls with unrelated peers": ([sends(2000, 40, UNRELATED, received=2.5e7)], None),
}
LATERAL = {
    "three new hosts": ([reaches(hosts(3))], None),
    "four": ([reaches(hosts(4))], "medium"),
    "one host on four ports": ([reaches([SERVER] * 4, np.array([22, 135, 445, 3389]))], None),
    "one host, five times": ([reaches([SERVER] * 5)], "low"),
    "four hosts, each by another client": ([reaches(hosts(4), host=hosts(4, "10.0.9"))], None),
    "web servers": ([reaches(hosts(9), 443)], None),
    "not TCP": ([reaches(hosts(9), protocol=UDP)], None),
    "refused": ([reaches(hosts(9), outcome=Outcome.REFUSED)], None),
    "handshakes alone": ([reaches(hosts(9), sent=20, received=40)], None),
    "hosts outside": ([reaches(UNRELATED[:9], 22)], None),
    "private hosts that are not ours": ([reaches(hosts(9, "192.168.1"))], "medium"),
    "from outside": ([reaches(hosts(9), host=PEER)], None),
    "a file server": ([users(3, SERVER, 445), reaches([SERVER] * 5)], None),
    "a domain controller": ([users(1, SERVER, 88), reaches([SERVER] * 5)], None),
    "hosts whose pages it knows": ([reaches(hosts(4), 80), reaches(hosts(4), after_s=DAY)], "medium"),
    "hosts that it met one by one": (
        [
            *(reaches([each], after_s=day * DAY) for day, each in enumerate(hosts(4))),
            reaches(hosts(4), after_s=5 * DAY),
        ],
        None,
    ),
}
CASES = {"long-connection": LONG, "upload": UPLOADS, "lateral": LATERAL}


@pytest.mark.parametrize(("kind", "name"), [(kind, name) for kind, own in CASES.items() for name in own])
def test_severity_follows_the_evidence(kind, name):
    parts, expected = CASES[kind][name]
    assert severity(kind, *parts, home="10.0.0.0/8") == expected


def test_all_of_a_hundred_long_connections_that_end_together_are_reported():
    assert len(found("long-connection", stays(9, 100, 1, hosts(100), hosts(100, "198.18")))) == 100


@pytest.mark.parametrize(("port", "expected"), [(6697, [3]), (443, [3])])
def test_a_long_connection_by_name_is_only_listed(port, expected):
    events = [names.dns(0, "chat.example.org", names.PEER), names.conn(1, port=port, duration=9 * HOUR)]
    assert [each.alert.severity for each in names.findings(events, "long-connection")] == expected


@pytest.mark.parametrize("flow", [stays(9), sends(1100, after_s=0)], ids=["long connection", "upload"])
def test_one_telling_flow_is_reported_within_ten_minutes_on_a_quiet_sensor(flow):
    ended_s = int(flow.column("flow_duration")[0] / 1e6)
    assert len(alerts(flow, connections(every(100, 9, ended_s + 1), SERVER, "192.0.2.1", 443), ends=False)) == 1


def test_a_spread_upload_is_one_finding_and_then_a_habit():
    nights = [sends(12_000, 40, hosts(40, "203.0.113"), after_s=day * DAY) for day in range(3)]
    [alert] = found("upload", *nights)
    assert "sent 12.0 GB to 40 addresses" in alert.driftgate.title and alert.driftgate.flows.count == 40


def test_an_upload_is_told_of_its_own_peer_though_a_little_went_to_a_neighbour():
    [alert] = found("upload", sends(2000, 4), sends(20, 1, "203.0.113.10"))
    assert f"sent 2.0 GB to {PEER}:443" in alert.driftgate.title


def test_a_lateral_title_counts_the_other_new_hosts():
    assert found("lateral", reaches([SERVER] * 5))[0].driftgate.title.endswith("for the first time, with 5 connections")
    assert "one of 4 new hosts" in found("lateral", reaches(hosts(4)))[0].driftgate.title
