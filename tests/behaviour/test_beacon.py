"""Each of the beacon rule's signals, beside a benign near miss. All traffic is generated."""

import numpy as np
import pytest

from detector.flows.batch import UDP
from detector.flows.outcomes import Outcome
from tests.support import names
from tests.support.attacks import connections, hunted
from tests.support.rules import DAY, HOST, HOUR, PEER, SERVER, every, found, hosts, log_of, points, severity, watched

DEAD = Outcome.UNANSWERED
RANDOM = np.random.default_rng(0).exponential(60, 400).cumsum()
SCATTERED = np.random.default_rng(0).lognormal(8, 1.5, 400).round()
UNRELATED = [f"198.18.{number}.7" for number in range(8)]


def calls(count=150, gap_s=60, host=HOST, peer=PEER, port=443, after_s=0, **more):
    return connections(every(gap_s, count, after_s), host, peer, port, **more)


def drawn(servers, count):
    return np.random.default_rng(0).choice(servers, count).tolist()


def users(count, peer=PEER):
    return connections(every(1, count), hosts(count), peer, 443)


def spoken(flows, service):
    flows.headers["service"] = service
    return flows


CASES = {
    "30 calls": ([calls(30)], None),
    "50 calls": ([calls(50)], "low"),
    "150 calls": ([calls()], "medium"),
    "every two seconds": ([calls(gap_s=2)], "medium"),
    "every six hours": ([calls(gap_s=6 * HOUR)], "medium"),
    "office hours, over a weekend": ([calls(50, after_s=day * DAY) for day in (0, 1, 4)], "medium"),
    "the same, weeks apart": ([calls(50, after_s=day * DAY) for day in (0, 7, 14)], "low"),
    "random gaps": ([connections(RANDOM, HOST, PEER, 443)], "low"),
    "random gaps, a few each day": ([connections(RANDOM[:25] + day * DAY, HOST, PEER, 443) for day in range(6)], None),
    "random gaps, listed on the first day": (
        [connections(RANDOM[:200], HOST, PEER, 443), calls(900, after_s=DAY)],
        "medium",
    ),
    "random gaps to a dead server": ([connections(RANDOM, HOST, PEER, 443, DEAD)], "medium"),
    "unanswered UDP at random": ([connections(RANDOM, HOST, PEER, 443, DEAD, protocol=UDP)], "low"),
    "half unanswered, on an odd port": (
        [connections(RANDOM, HOST, PEER, 7001, np.where(RANDOM % 2 < 1, DEAD, Outcome.COMPLETED))],
        "medium",
    ),
    "sizes that differ": ([calls(sent=SCATTERED[:150], received=SCATTERED[150:300])], "low"),
    "three connections at a time": ([calls(after_s=0.1 * each) for each in range(2)] + [calls(after_s=0.3)], "low"),
    "each logged twice": ([calls(), calls()], "medium"),
    "connections held open": ([calls(gap_s=300, duration_s=240)], "low"),
    "a stream": ([calls(received=4e6)], None),
    "70 calls on an odd port": ([calls(70, port=8008)], "medium"),
    "70 calls on an everyday one": ([calls(70)], "low"),
    "a peer of two other hosts": ([calls(), users(2), watched()], "medium"),
    "a peer that five call alike": ([*(calls(host=each) for each in hosts(5)), watched()], "medium"),
    "a peer that twelve call alike": ([*(calls(host=each) for each in hosts(12)), watched()], None),
    "a peer that four others just use": ([calls(), users(4), watched()], "low"),
    "a peer of twelve": ([calls(), users(12), watched()], None),
    "a peer of all four hosts": ([calls(), users(3)], None),
    "a peer of one host on many ports": ([calls(), connections(every(1, 12), HOST, PEER, every(1, 12, 20))], "medium"),
    "a network that many use": ([calls(), users(12, "203.0.113.200"), watched()], "low"),
    "time": ([calls(1000, port=123, protocol=UDP, sent=48)], None),
    "large packets on the time port": ([calls(port=123, protocol=UDP, sent=1300)], "medium"),
    "pings": ([calls(port=-1, protocol=1, sent=64)], None),
    "small packets on another port": ([calls(protocol=UDP, sent=48)], "medium"),
    "a public resolver": ([calls(1000, peer="8.8.8.8", port=53, protocol=UDP, sent=40)], None),
    "our resolver": ([calls(3000, 10, peer=SERVER, port=53, protocol=UDP, sent=40)], None),
    "port 53 of an unknown server": ([calls(3000, 2, port=53, protocol=UDP, sent=40)], "medium"),
    "the same by a resolver": (
        [calls(3000, 2, port=53, protocol=UDP, sent=40), calls(8, 1, peer=UNRELATED, port=53, protocol=UDP)],
        None,
    ),
    "mail": ([calls(port=993)], "low"),
    "our own server, for hours": ([calls(300, peer=SERVER, port=8080)], "low"),
    "our own server, briefly": ([calls(300, 5, peer=SERVER, port=8080)], None),
    "our own server, which many use": ([calls(300, peer=SERVER), users(12, SERVER)], None),
    "from outside, at a server that many use": ([calls(300, host=PEER, peer=SERVER), users(12, SERVER)], "low"),
    "from outside, unanswered": ([calls(300, host=PEER, peer=SERVER, outcome=DEAD)], None),
    "logins at our own server": ([calls(300, peer=SERVER, port=22)], None),
    "logins outside": ([calls(port=22)], "medium"),
    "a proxy that hides the peer": ([calls(300, peer=SERVER, port=3128), users(12, SERVER)], "low"),
    "a dead server, briefly": ([calls(gap_s=5, outcome=DEAD)], "medium"),
    "two dead servers, briefly": ([calls(gap_s=5, peer=each, outcome=DEAD) for each in UNRELATED[:2]], "low"),
    "two dead servers, for hours": ([calls(peer=each, outcome=DEAD) for each in UNRELATED[:2]], "medium"),
    "a live server, during an outage": (
        [calls(gap_s=5), *(calls(gap_s=5, peer=each, outcome=DEAD) for each in UNRELATED[:2])],
        "medium",
    ),
    "a printer left at home": ([calls(peer="192.168.1.9", outcome=DEAD)], "low"),
    "many servers, each once": ([calls(peer=hosts(150, "203.0.113"))], None),
    "many servers, each twice": ([calls(peer=np.repeat(hosts(75, "203.0.113"), 2))], None),
    "common servers in turn": (
        [calls(peer=drawn(UNRELATED, 150)), *(users(12, each) for each in UNRELATED), watched()],
        None,
    ),
    "unrelated servers at random times": ([connections(RANDOM, HOST, drawn(UNRELATED, 400), 443)], None),
}


@pytest.mark.parametrize("name", CASES)
def test_severity_follows_the_evidence(name):
    parts, expected = CASES[name]
    assert severity("beacon", *parts, home="10.0.0.0/8") == expected


@pytest.mark.parametrize(
    "servers",
    [drawn(hosts(8, "203.0.113"), 200), hosts(8, "203.0.113") * 25, drawn(UNRELATED, 200), np.repeat(UNRELATED, 25)],
    ids=["neighbours at random", "neighbours in turn", "unrelated at random", "one after another"],
)
def test_a_beacon_over_eight_addresses_is_one_finding_that_selects_just_its_flows(servers):
    bystanders = [calls(5, peer="192.0.2.9", sent=90_000), calls(5, port=80)]
    [alert] = found("beacon", calls(200, peer=servers), *bystanders)
    details = alert.driftgate
    assert alert.alert.severity == 2 and "connected to 8 addresses, such as" in details.title
    assert details.flows.count == details.selector.holds(log_of(calls(200, peer=servers), *bystanders)).sum() == 200
    assert (details.totals.destinations.distinct, points(alert, "several peers")) == (8, -0.3)


def test_neighbours_count_together_though_sizes_differ():
    sizes = np.tile([500, 520, 1030, 1010], 50)
    assert severity("beacon", calls(200, peer=drawn(hosts(8, "203.0.113"), 200), sent=sizes)) == "medium"


def test_unrelated_servers_count_together_though_single_calls_differ():
    sizes = np.random.default_rng(0).integers(450, 950, 400)
    assert severity("beacon", calls(400, peer=drawn(UNRELATED, 400), sent=sizes)) == "medium"


@pytest.mark.parametrize(
    ("port", "clients", "is_told"), [(3128, 1, True), (8080, 3, True), (8080, 1, False), (80, 3, False)]
)
def test_a_proxy_that_hides_the_peers_is_said_to(caplog, port, clients, is_told):
    found("beacon", calls(300, host=hosts(clients) * (300 // clients), peer=SERVER, port=port))
    assert ("hides their peers" in caplog.text) == is_told


def test_a_host_that_moves_from_server_to_server_for_days_is_one_incident_led_by_the_most_suspect():
    parts = [calls(peer=peer, after_s=number * 20 * HOUR) for number, peer in enumerate(UNRELATED[:4])]
    [incident] = hunted(log_of(*parts, calls(100, peer=PEER, port=449, after_s=2 * DAY)))[0]
    assert f"{PEER}:449" in incident.title and set(incident.hosts) == {HOST, PEER, *UNRELATED[:4]}


def test_hosts_that_begin_a_new_habit_together_are_worse_than_one_but_a_rollout_is_not():
    def infected(count, after_s=2 * DAY):
        return found("beacon", watched(), *(calls(host=each, after_s=after_s) for each in hosts(count, "10.0.9")))

    [one] = infected(1)
    assert points(one, "new to this network") > 0 == points(one, "together") and "it is new" in one.driftgate.title
    for count in (3, 10):
        assert [each.alert.severity for each in infected(count)] == [2] * count
    assert infected(3)[-1].driftgate.peak > one.driftgate.peak + 1
    assert infected(35) == []
    assert [(each.alert.severity, points(each, "together")) for each in infected(3, after_s=0)] == [(2, 0)] * 3


def test_a_host_that_changes_its_address_each_day_is_no_crowd():
    days = [calls(host=host, after_s=day * DAY) for day, host in enumerate(hosts(12))]
    assert [each.alert.severity for each in found("beacon", *days)] == [2] * 12


def test_no_tls_on_443_counts_only_where_the_sensor_tells_tls():
    def against(service, port=443, others=b"ssl"):
        [alert] = found("beacon", spoken(calls(port=port), service), spoken(users(1, "192.0.2.1"), others))
        return points(alert, "not TLS")

    assert against(b"http") > 0
    assert against(b"ssl") == against(b"http", port=80) == against(b"", others=b"") == 0


@pytest.mark.parametrize(
    ("flows", "title"),
    [
        (calls(), f"connected to {PEER}:443 150 times in 2 h, about every 60 s; no other host uses it"),
        (
            calls(outcome=DEAD),
            f"tried in vain to reach {PEER}:443 150 times in 2 h, about every 60 s; no other host uses it",
        ),
        (connections(RANDOM, HOST, PEER, 443), "h, sending about 600 bytes each time; no other host uses it"),
        (connections(RANDOM, HOST, PEER, 443, DEAD), " h; no other host uses it"),
        (connections(RANDOM, HOST, PEER, 7001, sent=SCATTERED), " h; no other host uses it"),
        (
            log_of(*(calls(port=7001, after_s=each / 10) for each in range(3))),
            "in bursts about every 60 s; no other host uses it",
        ),
        (calls(300, host=PEER, peer=SERVER), "300 times in 5 h, about every 60 s"),
        (calls(300, peer=SERVER), "about every 60 s; no other host uses it"),
        (calls(300, peer=SERVER, port=3128), "about every 60 s; that is a proxy, which hides the peer"),
    ],
)
def test_the_title_says_what_is_regular(flows, title):
    assert found("beacon", flows)[0].driftgate.title.endswith(title)


def visits(name, count=150, client=names.CLIENT, servers=(names.PEER,), after_s=0):
    events = []
    for number in range(count):
        ends = {"uid": f"C{client}{name[:6]}{number}", "client": client, "server": servers[number % len(servers)]}
        at_s = after_s + 60 * number
        events += [names.ssl(at_s, name.format(number), **ends), names.conn(at_s, service="ssl", **ends)]
    return events


def beacons(events):
    return names.findings(events, "beacon")


def test_a_name_is_one_peer_at_any_address():
    [alert] = beacons(visits("c2.example.org", servers=UNRELATED))
    assert (alert.alert.severity, alert.driftgate.names, alert.driftgate.selector.name) == (
        2,
        *[["c2.example.org"], "c2.example.org"],
    )
    assert "c2.example.org at 198.18.0.7:443 and 7 others, 150 times" in alert.driftgate.title
    others = [visits("c2.example.org", 1, client, [f"192.0.2.{client[7:]}"]) for client in hosts(12)]
    assert beacons(sum(others, visits("c2.example.org", servers=UNRELATED))) == []


def test_a_new_address_for_each_call_hides_nothing():
    [alert] = beacons(visits("c2.example.org", servers=[f"198.18.{number}.1" for number in range(150)]))
    assert (alert.alert.severity, alert.driftgate.flows.count) == (2, 150)


def test_a_rare_name_is_rare_at_an_address_that_everyone_uses():
    others = [visits("www.example.com", 1, client) for client in hosts(12)]
    assert [each.alert.severity for each in beacons(sum(others, visits("c2.example.org")))] == [2]


def test_a_new_name_for_each_call_hides_nothing():
    [alert] = beacons(visits("n{}.example.org"))
    assert alert.alert.severity == 2 and "150 names, such as" in alert.driftgate.title
    assert alert.driftgate.selector.name == "example.org"


def test_a_web_sites_polling_is_only_listed():
    site = [visits(f"{word}.example.org", 1, servers=[f"198.19.{number}.1"]) for number, word in enumerate("abcdefgh")]
    assert [each.alert.severity for each in beacons(sum(site, visits("scores.example.org", after_s=9)))] == [3]


def test_a_peer_that_was_never_looked_up_is_more_suspect():
    lookups = [names.dns(600 * number, f"site{number}.example.com", "192.0.2.1") for number in range(9)]
    flows = [names.conn(1 + 60 * number, f"C{number}") for number in range(80)]
    assert [each.alert.severity for each in beacons(lookups + flows)] == [2]
    assert [each.alert.severity for each in beacons([names.dns(0, "a.example.org", names.PEER), *lookups, *flows])] == [
        3
    ]


def test_names_are_not_new_because_their_log_is():
    [alert] = beacons([names.conn(0, "C", server="192.0.2.1"), *visits("c2.example.org", after_s=2 * DAY)])
    assert points(alert, "new to this network") == 0


@pytest.mark.parametrize("has_flow", [True, False])
def test_requests_inside_one_connection_are_calls(has_flow):
    requests = [names.http(20 * number, "c2.example.org") for number in range(150)]
    [alert] = beacons(requests + [names.conn(0, port=80, service="http", duration=3000)] * has_flow)
    assert alert.alert.severity == 2 and "sent 150 requests to c2.example.org" in alert.driftgate.title
    assert alert.driftgate.flows.count == (1 if has_flow else 150)


def test_requests_from_outside_are_no_calls_of_ours():
    assert beacons([names.http(60 * each, "www.example.org", client=PEER, server=SERVER) for each in range(300)]) == []


def test_a_beacon_is_found_through_a_proxy():
    events = []
    for number in range(150):
        ends = {"uid": f"C{number}", "server": SERVER}
        events.append(names.http(60 * number, "c2.example.org", method="CONNECT", uri="c2.example.org:443", **ends))
        events.append(names.conn(60 * number, port=80, service="http", local_resp=True, **ends))
    [alert] = beacons(events)
    assert alert.alert.severity == 2 and f"c2.example.org through {SERVER}:80 150 times" in alert.driftgate.title
    for client in hosts(12):
        ends = {"uid": f"C{client}", "server": SERVER, "client": client}
        events.append(names.http(1, "c2.example.org", method="CONNECT", uri="c2.example.org:443", **ends))
        events.append(names.conn(1, port=80, service="http", local_resp=True, **ends))
    assert beacons(events) == [], "a name that all use is common behind a proxy too"


def test_one_name_asked_without_end_is_a_beacon_unless_of_a_resolver():
    def asked(server, count=3000, **more):
        return [names.dns(5 * number, "time.example.org", server=server, **more) for number in range(count)]

    [alert] = beacons(asked(PEER))
    assert alert.alert.severity == 2 and "looked up time.example.org at" in alert.driftgate.title
    others = [names.dns(number, f"site{number}.example.com", server=PEER) for number in range(8)]
    assert beacons(asked(PEER, 400) + others) == beacons(asked("224.0.0.251", 400, port=5353)) == []
    assert [each.alert.severity for each in beacons(asked("8.8.8.8", 400, qtype=16))] == [2]


@pytest.mark.parametrize(("level", "expected"), [(1, 2), (3, 3)])
def test_a_signature_on_the_same_host_is_evidence_and_is_shown(level, expected):
    matched = {"signature": "ET MALWARE Example", "signature_id": 1, "severity": level}
    flows = [names.eve_flow(60 * number, flow_id=number + 1, src_port=40001 + number) for number in range(50)]
    [alert] = beacons([names.eve(0, "alert", matched), *flows])
    assert alert.alert.severity == expected and alert.driftgate.title.endswith("on this host: ET MALWARE Example")
    [alert] = beacons([names.eve(0, "alert", matched, client=("10.0.0.99", 1)), *flows])
    assert alert.alert.severity == 3 and "signature" not in alert.driftgate.title


def test_a_common_name_excuses_only_an_address_that_it_has():
    def everyone(*answers):
        events = [names.dns(1, "www.example.com", *answers)]
        for number in range(12):
            events += visits("www.example.com", 1, f"10.0.1.{number}", ["192.0.2.1"])
        return events

    calls = visits("www.example.com", after_s=10)
    [alert] = beacons(everyone("192.0.2.1") + calls)
    assert alert.alert.severity == 2 and alert.driftgate.title.endswith("no lookup of it gave this address")
    assert beacons(everyone("192.0.2.1", "203.0.113.200") + calls) == []
    assert beacons(everyone("192.0.2.1") + visits("www.example.com", servers=["192.0.2.1"], after_s=10)) == []
    assert beacons(everyone() + calls) == [], "without answers, nothing speaks against the name"


def test_a_name_that_many_hosts_call_alike_needs_no_answer():
    events = [names.dns(0, "other.example.org", "192.0.2.1")]
    for number in range(11):
        events += visits("push.example.com", client=f"10.0.1.{number}", servers=[f"198.18.{number}.1"])
    assert beacons(events) == []


def test_an_answer_counts_though_it_came_before_any_flow_had_its_name():
    events = [names.dns(0, "www.example.com", names.PEER), names.conn(1, server="192.0.2.9")]
    for number in range(12):
        events += visits("www.example.com", 1, f"10.0.1.{number}", ["192.0.2.1"], after_s=7200)
    assert beacons(events + visits("www.example.com", after_s=7200)) == []
