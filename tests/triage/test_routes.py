"""An analyst's questions and decisions, over HTTP."""

import threading
import tomllib
from datetime import UTC, datetime, timedelta
from urllib.error import HTTPError
from urllib.request import Request

import numpy as np
import pytest

from detector.flows.outcomes import Outcome
from detector.names.batch import NO_SUCH_NAME
from detector.suppression.rules import Rules
from driftgate.offline import register_of
from driftgate.triage import involvement
from driftgate.triage.samples import flows_in_brief, why_missing
from driftgate.triage.searching import Hosts
from driftgate.triage.sources import Scan
from tests.support import attacks
from tests.support.desks import alerts_on, expire, laid, lookups, recorded
from tests.support.processes import fetch, until

HOST = "10.0.7.5"
OWN_RULES = '# ours\n[[rule]]\nreason = "backups"\nport = 873 # nightly'


def parts(served, host):
    """For each incident that is not ruled out, how sure it is."""

    def settled():
        doubts = [each["doubt"] for each in served.get("incidents", host=host)["incidents"]]
        return "checking" not in doubts and [doubts]

    return until(settled)[0]


def test_a_host_that_an_incident_does_not_list_is_found_in_its_flows_and_only_a_bystander_is_cleared(serve):
    served = serve(laid(attacks.scan(HOST, gap_s=1), attacks.connections([50], HOST, "10.0.7.250", 445)))
    assert "10.0.7.150" not in served.get(f"incidents/{served.ids()[0]}")["listed"]
    assert [parts(served, each) for each in ("10.0.7.150", HOST, "10.0.7.250", "10.9.9.9")] == [[None], [None], [], []]
    assert served.get("incidents", host="10.0.7.ll5").startswith("400 ")


@pytest.mark.parametrize("from_history", [True, False])
def test_a_host_that_a_scan_reaches_after_its_last_alert_is_not_cleared(tmp_path, monkeypatch, from_history):
    flows = laid(attacks.scan(HOST, gap_s=0.1), attacks.connections([50], HOST, "10.0.7.250", 445))
    [*_, latest] = (each for each in alerts_on(flows) if not each.driftgate.final)
    assert latest.driftgate.flows.count < 140
    [group] = register_of([latest]).grouping.groups
    come = [flows[:160]]
    source = recorded(tmp_path, *come) if from_history else Scan("the topic", lambda _: [(0, come)])
    asked = involvement.Involvement(source)

    def found(*numbers):
        return [asked.of(Hosts(f"10.0.7.{number}"), [group]).get(group.id) for number in numbers]

    assert found(20, 150, 190) == ["yes", "later", None]
    come.append(flows[160:])
    recorded(tmp_path, come[-1])
    monkeypatch.setattr(involvement, "_FOLLOW_EVERY_S", 0)
    assert found(190, 250) == ["later", None]


def test_a_name_that_only_an_incidents_flows_have_finds_it(serve):
    flows = laid(attacks.beacon(HOST))
    served = serve(lookups(HOST, {"c2.example.org": "203.0.113.9"}), flows, alerts=alerts_on(flows))
    assert [parts(served, each) for each in ("example.org", "example.net")] == [[None], []]


def test_an_incident_is_listed_while_its_flows_are_still_being_read(serve, monkeypatch):
    served = serve(laid(attacks.scan(HOST, gap_s=1)))
    may_read = threading.Event()
    real = involvement.picked_by
    monkeypatch.setattr(involvement, "picked_by", lambda *given: may_read.wait() and real(*given))
    assert [each["doubt"] for each in served.get("incidents", host="10.9.9.9")["incidents"]] == ["checking"]
    may_read.set()
    assert parts(served, "10.9.9.9") == []


def test_an_incident_whose_flows_have_expired_says_so_and_clears_nobody(serve):
    served = serve(laid(attacks.scan(HOST, gap_s=1), attacks.beacon("10.0.8.8")))
    [scan] = served.ids(kind="scan")
    before = served.get(f"incidents/{scan}/flows")
    assert (before["found"], before["all_pairs"], before["expired"], before["caution"]) == (200, 200, False, None)
    expire(served.history)
    after = served.get(f"incidents/{scan}/flows")
    assert after["expired"] and after["caution"].startswith("Its flows have expired from the history")
    assert served.get(f"incidents/{scan}/flows.csv").startswith("410 Its flows have expired")
    assert parts(served, "10.0.7.150") == ["unknown"] and parts(served, "10.0.8.8") == [None, "unknown"]


def test_an_incident_that_has_lost_its_first_flows_shows_the_rest_and_says_so(serve):
    flows = laid(attacks.beacon(HOST))
    served = serve(flows[100:], alerts=alerts_on(flows))
    brief = served.get(f"incidents/{served.ids()[0]}/flows")
    assert brief["found"] == 200 and brief["caution"].startswith("Some of its flows have expired")


def test_an_incident_with_too_many_hosts_to_remember_clears_nobody(serve, monkeypatch):
    monkeypatch.setattr(involvement, "_MOST_HOSTS", 50)
    served = serve(laid(attacks.scan(HOST, gap_s=600)))
    assert parts(served, "10.0.7.199") == ["unknown"]


def test_the_same_date_as_since_and_until_is_that_day_and_the_start_of_an_id_will_do(serve):
    served = serve(laid(*(attacks.upload(f"10.0.9.{number}") for number in range(1, 18))))
    ids = served.ids(since="2024-01-01", until="2024-01-01")
    assert len(ids) == 17 and not served.ids(until="2023-12-31") and served.ids(since="2024-01-01 10:05:00\u00a0UTC")
    assert served.get(f"incidents/{ids[0][:8].upper()}")["linked_id"] == ids[0]
    initials = [each[0] for each in ids]
    assert served.get(f"incidents/{max(initials, key=initials.count)}").startswith("400 Several")
    assert served.get("incidents/none").startswith("404 ")


def test_an_impossible_host_header_is_a_bad_request(serve):
    with pytest.raises(HTTPError) as refusal:
        fetch(Request(serve(laid(attacks.upload(HOST))).address, headers={"Host": "x:99999999"}))
    assert refusal.value.code == 400


def test_a_view_gives_names_both_ways_and_orders_and_cuts_its_peers(serve):
    answers = {"push.example.org": "203.0.113.9", "dead.example.org": ""}
    late = attacks.connections([90_000], HOST, "198.51.100.1", 22, sent=10**6)
    served = serve(lookups(HOST, answers), laid(attacks.connections([0, 9, 99], HOST, "203.0.113.9", 443), late))
    host = served.get("host", of=HOST)
    assert [(each["address"], each["names"]) for each in host["peers"]] == [
        ("203.0.113.9", ["push.example.org"]),
        ("198.51.100.1", []),
    ]
    assert ({each["name"] for each in host["asked_for"]}, host["names"]) == (set(answers), [])
    assert (host["timeline"]["step_s"], sum(host["timeline"]["flows"]), host["bytes_sent"]) == (3600, 4, 1_001_800)
    for order in ("bytes", "newest"):
        cut = served.get("host", of=HOST, order=order, most=1)
        assert ([each["address"] for each in cut["peers"]], cut["counts"]["peers"]) == (["198.51.100.1"], 2)
    peer = served.get("host", of="203.0.113.9")
    assert (peer["names"], peer["peers"][0]["names"]) == (["push.example.org"], [])
    domain = served.get("host", of="example.org")
    assert (domain["addresses"], domain["flows"], domain["asked_by"][0]["records"]) == (["203.0.113.9"], 3, 2)
    assert served.get("host", of="dead.example.org")["first_seen"] and not served.get("host", of="::2")["first_seen"]
    assert len(served.get("host/flows", of=HOST, peer="198.51.100.1")["flows"]) == 1
    assert served.get("host/flows.csv", of=HOST).count("push.example.org") == 3


def test_a_peer_is_marked_as_in_a_finding_only_for_the_host_that_the_finding_is_about(serve):
    served = serve(laid(attacks.beacon(HOST), attacks.connections([5], "10.0.7.6", "203.0.113.9", 443)))
    marked = [served.get("host", of=each)["peers"][0]["is_in_finding"] for each in (HOST, "10.0.7.6")]
    assert marked == [True, False]


def test_the_offer_covers_what_was_marked_benign_and_no_later_finding(serve):
    flows = laid(attacks.beacon(HOST), attacks.port_scan(HOST))
    alerts = alerts_on(flows)
    served = serve(flows, alerts=[each for each in alerts if each.driftgate.kind == "beacon"])
    incident = f"incidents/{served.ids()[0]}"
    assert not served.get(incident)["offered"] and served.post(f"{incident}/rules").startswith("409 No rule")
    served.post(f"{incident}/verdict", verdict="benign", note="our\x1b agent\n")
    for alert in alerts:
        served.register.add_alert(alert, 0)
    full = served.get(incident)
    assert (full["review"], full["note"], [each["kind"] for each in full["offered"]]) == (
        "grown",
        "our agent",
        ["beacon"],
    )
    assert "--suppress FILE" in served.post(f"{incident}/rules")
    served.post(f"{incident}/verdict", verdict="attack")
    assert not served.get(incident)["offered"]
    assert served.post(f"{incident}/verdict", verdict="benign", note="x" * 501).startswith("400 a note has at most")


def test_seven_findings_get_seven_rules_and_background_noise_gets_one(serve):
    beacons = [attacks.connections(np.arange(300) * 60, HOST, f"203.0.{110 + each}.9", 443) for each in range(7)]
    outsiders = [f"198.18.{each}.1" for each in range(100)]
    noise = attacks.connections(np.arange(100) * 60, outsiders, "10.0.1.8", np.arange(100) + 9000, Outcome.UNANSWERED)
    flows = laid(*beacons, noise)
    served = serve(flows)
    offers = []
    for name in served.ids():
        served.post(f"incidents/{name}/verdict", verdict="benign")
        offers.append(served.get(f"incidents/{name}")["rules"])
    assert [offer.count("[[rule]]") for offer in offers] == [7, 1]
    assert not attacks.hunted(flows, rules=Rules("\n".join(offers)))[0]


def test_a_finding_that_no_rule_can_name_is_said_to_have_none(serve):
    served = serve(laid(attacks.connections(np.arange(500) / 50, "pc7", "srv1", np.arange(1, 501), Outcome.REFUSED)))
    incident = f"incidents/{served.ids()[0]}"
    served.post(f"{incident}/verdict", verdict="benign")
    full = served.get(incident)
    assert (full["offered"], full["uncovered"]) == ([], [full["incident"]["title"]])


def test_a_rule_is_applied_with_its_note_and_expiry_counted_and_undone_and_the_rest_of_the_file_stays(serve, tmp_path):
    (rules := tmp_path / "rules.toml").write_text(OWN_RULES)
    rules.chmod(0o640)
    flows = laid(attacks.port_scan(HOST), attacks.upload("10.0.9.1"))
    served = serve(flows, rules=rules)
    incident = f"incidents/{served.ids(kind='scan')[0]}"
    note = 'our "scanner"\n[[rule]]\nport = "1-65535" \\ \u00fc'
    served.post(f"{incident}/verdict", verdict="benign", note=note)
    assert served.post(f"{incident}/rules", offered=[{"src": "0.0.0.0/0"}]).startswith("409 The incident has changed")
    assert not served.get(incident)["is_in_force"] and served.post(f"{incident}/rules", days=7)["rules"] == 1
    assert served.get(incident)["is_in_force"] and "in force already" in served.post(f"{incident}/rules", days=9)
    _, added = tomllib.loads(rules.read_text())["rule"]
    assert added["reason"] == note.replace("\n", " ")
    assert added["expires"] == str((datetime.now(UTC) + timedelta(7)).date())
    assert [each.kinds for each in attacks.hunted(flows, rules=Rules.read(rules))[0]] == [["upload"]]

    applied, by_hand = served.get("rules")["entries"]
    assert [served.get(f"rules/{each['id']}/hidden")["flows"] for each in (applied, by_hand)] == [500, 0]
    assert served.post(f"rules/{by_hand['id']}/undo").startswith("404 ")
    assert served.post(f"rules/{applied['id']}/undo") == {"undone": True}
    assert (rules.read_text(), rules.stat().st_mode & 0o777) == (OWN_RULES + "\n", 0o640)


def test_an_expired_rule_can_be_applied_again_and_a_faulty_file_is_left_alone(serve, tmp_path):
    served = serve(laid(attacks.port_scan(HOST)), rules=(rules := tmp_path / "rules.toml"))
    incident = f"incidents/{served.ids()[0]}"
    served.post(f"{incident}/verdict", verdict="benign")
    rules.write_text(served.get(incident)["rules"] + "expires = 2020-01-01\n")
    assert served.post(f"{incident}/rules", days=None) == {"rules": 1, "expires": None}
    assert [each["has_expired"] for each in served.get("rules")["entries"]] == [False, True]
    rules.write_text("[[rule")
    assert served.get(incident)["offered"] and "rules.toml" in served.post(f"{incident}/rules")
    assert rules.read_text() == "[[rule"


@pytest.mark.parametrize("from_history", [True, False])
def test_a_finding_on_lookups_shows_them_and_not_what_else_its_host_did(tmp_path, from_history):
    draw = np.random.default_rng(0)
    records = lookups(HOST, {"".join(draw.choice(list("bcdfgjkqvwxz"), 14)) + ".com": "" for _ in range(300)}, 3600)
    records.headers["time_us"] += np.arange(300) * 10**6
    records.details["reply_code"] = NO_SUCH_NAME
    flows = laid(attacks.connections(np.arange(4) * 99, HOST, "198.51.100.1", 443))
    runs = list(register_of(alerts_on(records, flows)).grouping.runs.values())
    source = recorded(tmp_path, records, flows) if from_history else Scan("a list", lambda _: [(0, [records, flows])])
    brief = flows_in_brief(source, runs, [HOST], 10, 10)
    assert [run.details.kind for run in runs] == ["dga"] and (brief["found"], brief["caution"]) == (0, None)
    assert brief["name_records"]["found"] > 250 and brief["name_records"]["flows"][0]["name"] in records.names
    assert why_missing(source, runs).startswith("It rests on lookups")
