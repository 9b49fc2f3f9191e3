"""The behaviour analysers, on generated attacks among generated office traffic."""

import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from detector.analysers.behaviour.engine import case_rule, habits
from detector.analysers.behaviour.engine.table_rule import TableRule
from detector.analysers.registry import behaviour_analysers
from detector.flows.batch import UDP, FlowBatch
from detector.flows.outcomes import Outcome
from detector.incidents.runs import microseconds
from detector.pipeline import sensor
from detector.pipeline.detector import Detector
from detector.settings import Settings
from detector.suppression.rules import Rules
from producers.generated import BEACON, GUESSING, SCAN, SLOW_SCAN, write_week
from tests.support import attacks
from tests.support.attacks import connections, hunted, laid_over, queue_of
from tests.support.flows import END, in_pieces, stream, traffic, with_odd_times

HOST = "10.0.7.5"
OFFICE = stream(traffic(4000), step_us=14_000_000)
ATTACKS = {
    "steady beacon": (
        "beacon",
        attacks.beacon(HOST),
        "203.0.113.9:443 300 times in 5 h, about every 60 s; no other host",
    ),
    "jittered beacon": ("beacon", attacks.beacon(HOST, 0.5), "300 times in 5 h"),
    "dead server": ("beacon", attacks.dead_beacon(HOST), "tried in vain to reach 203.0.113.9:50 400 times"),
    "slow scan": ("scan", attacks.scan(HOST), "200 failed attempts in 13 h to reach 200 hosts on port 445"),
    "port scan": ("scan", attacks.port_scan(HOST), "to reach 10.0.1.8 on 500 ports"),
    "guessing": ("guessing", attacks.guessing(HOST), "198.18.0.1 made 300 short SSH connections"),
    "spread guessing": ("guessing", attacks.guessing(HOST, 150), "150 hosts made 300 short SSH connections"),
    "spoofed flood": ("flood", attacks.flood(HOST), "got 10,000 flows in 50 s from over 4,096 hosts on port 80"),
    "upload": ("upload", attacks.upload(HOST), "sent 5.0 GB to 203.0.113.77:443"),
    "long connection": ("long-connection", attacks.long_connection(HOST), "203.0.113.88:4444 for 9 h"),
    "lateral": ("lateral", attacks.lateral(HOST), "one of 20 new hosts"),
}


def test_office_traffic_gives_nothing():
    assert hunted(OFFICE)[0] == []


@pytest.mark.parametrize("name", ATTACKS)
def test_each_attack_is_one_queued_incident_that_says_what_happened(name):
    kind, attack, words = ATTACKS[name]
    incidents, register = hunted(laid_over(OFFICE, attack))
    [incident] = queue_of(incidents)
    assert incident.kinds == [kind] and HOST in incident.hosts and words in incident.title
    assert (incident.flows, "flows" in incident.estimated) == (len(attack), False)
    signature = register.grouping.runs[incident.incident_id].latest.alert
    assert 9_100_011 <= signature.signature_id <= 9_100_017 and signature.metadata["mitre_technique_id"][0][0] == "T"


@pytest.mark.parametrize("analyser", behaviour_analysers())
@settings(max_examples=6)
@given(steps=st.dictionaries(st.integers(2, 4000), st.booleans(), min_size=3, max_size=10), seed=st.integers(0, 99))
@example(steps={1073: True, 1358: True, 329: True, 209: True, 321: True, 610: True, 3389: False}, seed=90)
def test_any_batching_and_restores_give_the_same_findings(analyser, steps, seed):
    chosen = [ATTACKS[name][1] for name in ("jittered beacon", "port scan", "guessing", "upload", "lateral")]
    flows = with_odd_times(laid_over(OFFICE[:2000], *chosen, attacks.flood("10.0.7.9", 1000)), seed, faults=4)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(sensor, "behaviour_analysers", lambda: {analyser: behaviour_analysers()[analyser]})
        expected = Detector(None, Settings(behaviour=True)).process([flows, END]).alerts
        found = in_pieces(None, Settings(behaviour=True), flows, steps).alerts
    assert len({alert.driftgate.kind for alert in expected}) >= 4
    assert sorted(found, key=lambda alert: alert.alert_id) == sorted(expected, key=lambda alert: alert.alert_id)


def test_state_stays_bounded_among_endless_strangers(monkeypatch):
    for module, limit in ((case_rule, "POOLED"), (habits, "PAIRS"), (habits, "PEERS")):
        monkeypatch.setattr(module, f"_MOST_{limit}", 2000)
    monkeypatch.setattr(TableRule, "most_rows", 2000)
    detector = Detector(None, Settings(behaviour=True))
    sizes = []
    for hour in range(12):
        hosts = [f"10.{hour}.{number >> 8}.{number & 255}" for number in range(3000)]
        peers = [f"44.{hour}.{number >> 8}.{number & 255}" for number in range(3000)]
        outcomes = np.tile([Outcome.COMPLETED, Outcome.UNANSWERED], 1500)
        detector.process(
            [
                laid_over(
                    FlowBatch.blank("lab"),
                    connections(np.arange(3000), hosts, peers, 22, outcomes),
                    after_s=3600 * hour,
                )
            ]
        )
        sizes.append(sum(map(len, detector.save().sections.values())))
    assert max(sizes[6:]) < 1.3 * max(sizes[:3])


def test_two_kinds_on_one_host_add_up_and_the_budget_keeps_the_rest_as_low(tmp_path):
    flows = laid_over(
        OFFICE, attacks.beacon(HOST), attacks.port_scan(HOST), attacks.upload("10.0.7.6"), attacks.guessing("10.0.7.7")
    )
    incidents, register = hunted(flows)
    assert [(each.severity, len(each.kinds)) for each in incidents] == [(1, 2), (2, 1), (2, 1)]
    register.budget = 2
    assert [(each.severity, each.held_back) for each in attacks.ranked(register)] == [(1, False), (2, False), (3, True)]


def test_a_spoofed_flood_is_named_within_a_minute_and_gives_few_alerts_with_a_model_too(scorer):
    flows = laid_over(OFFICE, attacks.flood(HOST, seconds=120))
    alerts = Detector(scorer, Settings(key="src", behaviour=True)).process([flows, END]).alerts
    first = next(alert.driftgate for alert in alerts if alert.driftgate.kind == "flood")
    assert microseconds(first.raised) - microseconds(first.flows.start) < 60e6
    assert len([alert for alert in alerts if alert.dest_ip == HOST]) < 200


def test_a_window_alert_joins_the_finding_on_its_flows_and_adds_no_count(scorer):
    flows = stream(traffic(3000), traffic(600, SCAN), traffic(500, seed=1))
    [incident] = queue_of(
        attacks.ranked(
            attacks.register_of(Detector(scorer, Settings(key="src", behaviour=True)).process([flows, END]).alerts)
        )
    )
    assert (incident.kinds, incident.hosts[0], incident.flows) == (["scan", "unusual"], SCAN.source, 600)


def test_a_window_alert_names_the_host_that_made_it_unusual_not_the_commonest_pair(scorer):
    flows = stream(traffic(3000), traffic(400, SCAN, 0.4))
    is_benign = flows.headers["dst_ip"] != attacks.addresses_of([SCAN.destination])
    flows.headers["src_ip"][is_benign], flows.headers["dst_ip"][is_benign] = attacks.addresses_of(
        ["10.0.0.9", "10.0.0.1"]
    )
    alerts = [
        each
        for each in Detector(scorer, Settings()).process([flows, END]).alerts
        if each.driftgate.flows.last.row > 3000
    ]
    assert alerts and {alert.src_ip for alert in alerts} == {SCAN.source}
    assert not any("10.0.0.9" in alert.driftgate.title for alert in alerts)


def test_the_internets_noise_is_one_low_incident_and_with_chatter_reaches_no_window(scorer):
    knocks = connections(
        np.arange(400) * 90, [f"45.0.{n >> 8}.{n & 255}" for n in range(400)], HOST, 23, Outcome.UNANSWERED
    )
    chatter = connections(np.arange(900) * 30, HOST, "239.255.255.250", 1900, Outcome.UNANSWERED, protocol=UDP)
    flows = laid_over(OFFICE, knocks, chatter)
    [noise] = hunted(flows)[0]
    assert noise.severity == 3 and noise.title.startswith("Background noise: 400 failed attempts")
    scores = Detector(scorer, Settings(home="10.0.0.0/8")).process([flows, END]).scores
    assert sum(batch.spans["fresh"].sum() for batch in scores) == len(OFFICE)


def test_a_sensor_that_loses_a_direction_is_said_to_and_accuses_nobody(caplog):
    flows = replace(OFFICE, values=OFFICE.values.copy(), headers=OFFICE.headers.copy())
    flows.headers["outcome"] = Outcome.UNKNOWN
    for name in ("pkt_count_bwd", "byte_count_bwd"):
        flows.column(name)[1000:] = 0
    assert hunted(flows)[0] == [] and "sees one direction only" in caplog.text


def test_few_flows_at_home_are_said_to_be(caplog):
    hunted(OFFICE, home="192.0.2.0/24")
    assert "give yours with --home" in caplog.text


def test_a_nightly_backup_becomes_a_habit_that_survives_a_restart():
    detector = Detector(None, Settings(behaviour=True))
    found = []
    for day in range(3):
        night = laid_over(
            FlowBatch.blank("lab"),
            attacks.upload(HOST),
            connections(np.arange(200) * 400, HOST, "10.0.1.2", 53),
            after_s=86_400 * day,
        )
        night.headers["row"] += 1000 * day
        found.append({alert.driftgate.kind for alert in detector.process([night]).alerts})
        stored = detector.snapshot()
        (detector := Detector(None, Settings(behaviour=True))).restore(stored)
    assert found == [{"upload"}, set(), set()]


@pytest.mark.parametrize(
    ("conditions", "kinds"),
    [
        (f'src = "{HOST}"\nkind = "beacon"', ["scan"]),
        (f'src = "{HOST}"\nkind = "!beacon"', ["beacon"]),
        ('direction = "outbound"\nprotocol = "tcp"', ["scan"]),
        (f'src = "{HOST}"\ndst = "!203.0.113.0/24"', ["beacon"]),
        ('protocol = "udp"', ["scan", "beacon"]),
    ],
)
def test_rules_go_by_kind_direction_protocol_and_negation(conditions, kinds):
    flows = laid_over(OFFICE, attacks.beacon(HOST), attacks.port_scan(HOST))
    [incident] = hunted(flows, rules=Rules(f'[[rule]]\nreason = "known"\n{conditions}'))[0]
    assert incident.kinds == kinds


def test_hunt_names_the_generated_weeks_attacks_and_no_bystander_without_pytorch(tmp_path, cli):
    write_week(tmp_path)
    script = f"import sys, driftgate; assert driftgate.hunt({str(tmp_path)!r}) and 'torch' not in sys.modules"
    subprocess.run([sys.executable, "-c", script], check=True)
    incidents = cli("hunt", tmp_path, "--days", "thu", "--json").records()
    named = {(each["kinds"][0], each["attacker"]) for each in incidents}
    assert named == {
        ("beacon", BEACON.source),
        ("scan", SLOW_SCAN.source),
        ("guessing", GUESSING.source),
        ("scan", SCAN.source),
    }
    beacon = next(each for each in incidents if each["kinds"] == ["beacon"])
    assert beacon["title"] in cli("hunt", tmp_path, "--days", "thu").out
    flows = cli("flows", beacon["incident_id"][:8], tmp_path, "--days", "thu", "--json").records()
    assert len(flows) == 80 and {each["dst_ip"] for each in flows} == {BEACON.destination}
    assert len(cli("flows", "--host", "10.0.0.41/32", "--since", "2d", tmp_path, "--csv").out.splitlines()) == 81

    [figures] = cli("evaluate", tmp_path, "--days", "thu", "--json").records()
    assert figures["incidents"]["queue"] == {"incidents": 3, "true": 3, "precision": 1.0}
    assert figures["incidents"]["attacks"]["Beacon"]["kinds"] == ["beacon"]
    assert figures["incidents"]["attacks"]["HTTP flood"] == {"kinds": [], "in_queue": False, "seconds_to_name": None}
    assert 1200 < figures["incidents"]["attacks"]["Beacon"]["seconds_to_name"] < 4200
