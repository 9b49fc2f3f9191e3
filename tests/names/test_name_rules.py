"""The rules on lookups, each with its near misses. All traffic here is generated."""

import json
import random
import string

import pytest

import driftgate
from benchmarks.tunnels import ENCODINGS, tunnel
from detector.analysers.finding import HIGH, LOW, MEDIUM
from detector.flows.batch import Mark
from detector.pipeline.detector import Detector
from detector.settings import Settings
from detector.suppression.rules import Rules
from detector.wire.flows import Envelope, decode_flows
from driftgate.offline import ranked, register_of
from tests.support.flows import pieces
from tests.support.names import CLIENT, PEER, RESOLVER, conn, dns, eve, findings, on_topic, ssl, write_logs
from tests.support.sources import START_S

WORDS = "sun river stone market garden light house north paper music green table cloud winter travel money".split()  # noqa: SIM905


def letters(draw, count, alphabet=string.ascii_lowercase):
    return "".join(draw.choices(alphabet, k=count))


def many_names(count=900, domain="far.example", length=24, gap_s=5, seed=0, head="", answer=None, **more):
    draw = random.Random(seed)
    names = (f"{letters(draw, length)}.{head}{domain}" for _ in range(count))
    return [dns(at * gap_s, name, *([answer(at)] if answer else []), **more) for at, name in enumerate(names)]


def severities(events, kind, **settings):
    return [each.alert.severity for each in findings(events, kind, **settings)]


def tunnels(events, **settings):
    return severities(events, "dns-tunnel", **settings)


@pytest.mark.parametrize("encoding", ENCODINGS)
def test_a_lookup_a_minute_for_a_day_is_a_queued_tunnel(encoding):
    [found] = findings(tunnel(encoding, 60, 86_400, START_S, CLIENT, RESOLVER, "carrier.example"), "dns-tunnel")
    details = found.driftgate
    assert found.alert.severity <= MEDIUM and details.names == ["carrier.example"] and found.src_ip == CLIENT
    assert details.evidence["different_names"] == pytest.approx(details.flows.count, rel=0.2) and details.final
    assert details.selector.name == "carrier.example"


def test_a_tunnel_is_graded_by_its_amount_its_length_and_its_type_of_record():
    assert [tunnels(many_names(count)) for count in (60, 200, 900)] == [[], [LOW], [MEDIUM]]
    assert tunnels(many_names(200, qtype=16)) == tunnels(many_names(110, length=60)) == [MEDIUM]
    assert tunnels(many_names(900, length=60, qtype=16)) == [HIGH]
    assert tunnels(many_names(200), tune=["dns-tunnel.characters=2000"]) == [MEDIUM]
    assert not tunnels(many_names(900, gap_s=3000)) and not tunnels(many_names(12, length=63, head="x" * 60 + "."))


NOT_TUNNELS = {
    "a blocklist": many_names(answer=lambda at: "127.0.0.2" if at % 10 == 0 else "", length=12),
    "addresses": many_names(head="4.3.2.1."),
    "a search suffix": many_names(head="com."),
    "a reputation service": many_names(domain="sophosxl.net", qtype=16),
    "our own hosts": many_names(answer=lambda at: f"10.1.{at // 250}.{at % 250}"),
    "a local name and a search suffix": many_names(head="svc.cluster.local."),
    "a reverse zone": many_names(domain="ip6.arpa", length=12, head="8.b.d.0.1.0.0.2."),
    "multicast": many_names(port=5353),
    "an outsider": many_names(client="198.51.100.1"),
    "a few names, often": [dns(at / 20, each["query"]) for at, each in enumerate(many_names(150) * 40)],
    "everyone": [each for host in range(12) for each in many_names(500, client=f"10.0.1.{host}", seed=host)],
}


@pytest.mark.parametrize("case", NOT_TUNNELS)
def test_other_reasons_for_many_names_are_no_tunnel(case):
    assert not tunnels(NOT_TUNNELS[case])


def test_those_reasons_are_no_disguise():
    assert (
        tunnels(many_names(answer=lambda _: "127.0.0.1"))
        == tunnels(many_names(answer=lambda _: "10.0.0.9"))
        == [MEDIUM]
    )
    assert tunnels(many_names(3000, head="com.", length=60, qtype=16)) == [MEDIUM]
    assert tunnels(many_names(domain="corp.local")) == [LOW]
    assert (
        tunnels([each for host in range(3) for each in many_names(client=f"10.0.1.{host}", seed=host)]) == [MEDIUM] * 3
    )


def test_neither_a_reverse_zone_nor_private_answers_nor_a_few_more_hosts_hide_a_tunnel():
    assert tunnels(many_names(domain="8.b.d.0.1.0.0.2.ip6.arpa")) == [MEDIUM]
    assert tunnels(many_names(length=60, answer=lambda at: f"10.1.{at // 250}.{at % 250}")) == [MEDIUM]
    others = [dns(0, "www.example.org", client=f"10.0.2.{host}") for host in range(30)]
    infected = [each for host in range(6) for each in many_names(600, client=f"10.0.1.{host}", seed=host)]
    assert tunnels(others + infected) == [MEDIUM] * 6


@pytest.mark.parametrize("record", [conn, ssl])
def test_a_content_networks_names_are_connected_to(record):
    lookups = many_names(answer=lambda at: f"198.18.{at // 250}.{at % 250}")

    def visit(number, lookup):
        at_s = lookup["ts"] - START_S + 1
        named = [lookup["query"]] if record is ssl else []
        return record(at_s, *named, uid=f"C{number}", server=lookup["answers"][0])

    visits = [visit(*each) for each in enumerate(lookups)]
    assert not tunnels(lookups + visits) and tunnels(lookups + visits[::100]) == [MEDIUM]


def test_a_tunnel_needs_no_domain_and_keeps_to_its_tenant():
    draw = random.Random(0)
    direct = [dns(at, f"dnscat.{letters(draw, 40, '0123456789abcdef')}", server=PEER, qtype=16) for at in range(300)]
    [found] = findings(direct, "dns-tunnel")
    assert f"in no domain, from {PEER}" in found.driftgate.title and not found.driftgate.names
    assert found.driftgate.selector.name is None
    assert findings(many_names(domain="me.duckdns.org"), "dns-tunnel")[0].driftgate.names == ["me.duckdns.org"]


def random_domains(count, rcode=0, suffix="com", gap_s=2, length=None, seed=0, **more):
    draw = random.Random(seed)
    names = (f"{letters(draw, length or draw.randrange(8, 20))}.{suffix}" for _ in range(count))
    return [dns(at * gap_s, name, rcode=rcode, **more) for at, name in enumerate(names)]


def worded_domains(count, rcode=0, gap_s=2):
    draw = random.Random(1)
    return [
        dns(at * gap_s, f"{''.join(draw.sample(WORDS, 3))}.{draw.choice(['com', 'net'])}", rcode=rcode)
        for at in range(count)
    ]


def dgas(events, **settings):
    return severities(events, "dga", **settings)


def test_generated_domains_are_graded_and_need_not_be_missing_or_oddly_spelled():
    assert [dgas(random_domains(count)) for count in (10, 30, 100)] == [[], [LOW], [MEDIUM]]
    assert dgas(random_domains(22, rcode=3)) == dgas(worded_domains(100, rcode=3)) == [MEDIUM]
    assert dgas(random_domains(60)) == [LOW] and dgas(random_domains(60, length=12)) == [MEDIUM]
    assert dgas(random_domains(30), tune=["dga.domains=10"]) == [MEDIUM]
    [found] = findings(worded_domains(600, gap_s=130) + random_domains(100, rcode=3, gap_s=600), "dga")
    assert (
        found.alert.severity == MEDIUM
        and len(found.driftgate.names) == 5
        and found.driftgate.evidence["missing"] == 100
    )
    assert not any(word in name for name in found.driftgate.names for word in WORDS)


NOT_GENERATED = {
    "browsing, with a few odd and dead ones": worded_domains(1500)
    + random_domains(150, gap_s=20)
    + random_domains(20, 3, gap_s=150, seed=1),
    "a cloud's tenants": random_domains(200, suffix="cloudfront.net", length=14),
    "a browser's probes": random_domains(200, 3, "lan")
    + [each | {"query": each["query"][:-4]} for each in random_domains(200, 3)],
    "the same few again": [dns(at * 60, each["query"], rcode=3) for at, each in enumerate(random_domains(4) * 400)],
    "short names": random_domains(300, length=4)[::10] + worded_domains(10),
    "one a day": random_domains(60, 3, gap_s=80_000),
}


@pytest.mark.parametrize("case", NOT_GENERATED)
def test_other_new_domains_are_not_generated(case):
    assert not dgas(NOT_GENERATED[case])


def test_generated_domains_show_in_handshakes_too():
    assert dgas([ssl(at, each["query"]) for at, each in enumerate(random_domains(100))]) == [MEDIUM]


def test_missing_tenants_of_dynamic_dns_are_generated_and_suricatas_answers_tell_so():
    events = []
    for at, lookup in enumerate(random_domains(40, suffix="duckdns.org")):
        for kind in ("query", "answer"):
            inner = {"type": kind, "rrname": lookup["query"], "rrtype": "A", "rcode": "NXDOMAIN"}
            events.append(eve(at, "dns", inner, (CLIENT, 5000), (RESOLVER, 53)))
    [found] = findings(events, "dga")
    assert found.driftgate.evidence == {"new_domains": 40, "oddly_spelled": pytest.approx(38, abs=2), "missing": 40}


@pytest.mark.parametrize(("kind", "lookups"), [("dns-tunnel", many_names()), ("dga", random_domains(200))])
def test_a_resolver_is_blamed_only_when_its_clients_are_not_seen(kind, lookups):
    upstream = [each | {"id.orig_h": RESOLVER, "id.resp_h": "9.9.9.9", "ts": each["ts"] + 0.01} for each in lookups]
    assert [each.src_ip for each in findings(lookups + upstream, kind)] == [CLIENT]
    assert [each.src_ip for each in findings(upstream, kind)] == [RESOLVER]


def test_batching_and_restores_change_no_alert():
    events = many_names(gap_s=20) + random_domains(200, gap_s=70) + [conn(at * 100) for at in range(150)]
    records = [*on_topic(sorted(events, key=lambda each: each["ts"])), Mark("lab", "end")]
    expected = Detector(None, Settings(behaviour=True)).process(records).alerts
    detector = Detector(None, Settings(behaviour=True))
    alerts = []
    for number, record in enumerate(records):
        for part in [record] if isinstance(record, Mark) else pieces(record, [2]):
            alerts += detector.process([part]).alerts
        if number % 40 == 0:
            stored = detector.snapshot()
            (detector := Detector(None, Settings(behaviour=True))).restore(stored)
    assert alerts == expected and {each.driftgate.kind for each in alerts} >= {"dga", "dns-tunnel"}


@pytest.mark.parametrize(
    ("rule", "kinds"),
    [
        ('name = "other.example"', {"beacon", "dns-tunnel"}),
        ('name = "ar.example"', {"beacon", "dns-tunnel"}),
        ('name = "*.FAR[.]example"', {"beacon"}),
        ('domain = ["far.example", "push.example"]', set()),
        ('name = "push.example"\nkind = "beacon"', {"dns-tunnel"}),
        ('name = "far.example"\nkind = "beacon"', {"beacon", "dns-tunnel"}),
        ('name = "!push.example"', {"beacon"}),
        (f'dst = "{RESOLVER}"', {"beacon"}),
    ],
)
def test_a_rule_on_a_domain_silences_what_lies_under_it(tmp_path, rule, kinds):
    calls = [(at * 60, f"C{at}", CLIENT, f"198.{at % 100}.0.1") for at in range(400)]
    handshakes = [ssl(at_s, "a.push.example", *rest) for at_s, *rest in calls]
    logs = write_logs(
        tmp_path / "logs", conn=[conn(*each, service="ssl") for each in calls], ssl=handshakes, dns=many_names()
    )
    (tmp_path / "rules.toml").write_text(f'[[rule]]\nreason = "ours"\n{rule}\n')
    incidents = driftgate.hunt(logs, suppress=tmp_path / "rules.toml")
    assert {kind for each in incidents for kind in each["kinds"]} == kinds
    assert ("a.push.example" in [name for each in incidents for name in each["names"]]) == ("beacon" in kinds)


@pytest.mark.parametrize("word", ["", "*", "https://a.example/x", "a.*.example", "two words"])
def test_a_rule_refuses_what_is_no_domain(word):
    with pytest.raises(ValueError, match="is no domain"):
        _ = Rules(f'[[rule]]\nreason = "x"\nname = "{word}"').each


def test_no_record_that_a_topic_takes_stops_the_detector(tmp_path):
    (tmp_path / "list").write_text("a.example\n10.0.0.0/8\n")
    draw = random.Random(0)
    choices = {
        "event": ["dns", "answer", "tls", "http", "alert"],
        "time_us": [0, 1, 4_102_444_800_000_000, *range(START_S * 10**6, (START_S + 9000) * 10**6, 10**8)],
        "src_ip": [None, CLIENT, "a-host", "::", "8.8.8.8"],
        "dst_ip": [None, RESOLVER, "a-host", PEER],
        "dst_port": [None, 53, 443, 2**31 - 1],
        "name": [None, "", ".", "..a", "a..example", "x.a.example", "é" * 400, "1.2.3.4", "::1", "a.b.", "%", "-.com"],
        "text": [None, PEER, "::,99"],
        "severity": [0, 1, 255],
        "is_early": [0, 1],
    }
    records = [{key: draw.choice(values) for key, values in choices.items()} for _ in range(3000)]
    values = (json.dumps({"sensor": "lab", "name_records": records[at : at + 100]}) for at in range(0, 3000, 100))
    decoded = decode_flows(Envelope(value.encode(), offset=at) for at, value in enumerate(values))
    detector = Detector(None, Settings(behaviour=True, indicators=tmp_path / "list"))
    alerts = detector.process(decoded.records).alerts
    detector.restore(detector.snapshot())
    alerts += detector.process([*on_topic([conn(0), conn(1)]), Mark("lab", "end")]).alerts
    assert not decoded.rejects and ranked(register_of(alerts))


def test_a_mail_servers_senders_may_not_exist_but_may_not_be_random():
    assert severities(worded_domains(200, rcode=3), "dga") == [MEDIUM]
    assert not severities([each | {"qtype": 15} for each in worded_domains(200, rcode=3)], "dga")
    assert severities(random_domains(200, rcode=3, qtype=15), "dga")[0] <= MEDIUM
