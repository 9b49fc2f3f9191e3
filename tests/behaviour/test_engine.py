"""What the engine does for every rule: plug-ins, settings, rounds, limits and adding up. All traffic is generated."""

import json
import subprocess
import sys

import pytest

from detector.analysers.behaviour.engine import analyser, reports
from detector.analysers.behaviour.engine.table_rule import TableRule
from detector.analysers.registry import check_tuning, rule_classes
from detector.errors import InputError
from detector.flows.outcomes import Outcome
from detector.pipeline.detector import Detector
from detector.settings import Settings
from detector.suppression.rules import Rules
from driftgate.service.config import read_config
from driftgate.service.parts import parts_of
from tests.support import attacks, names
from tests.support.attacks import connections, hunted
from tests.support.flows import END
from tests.support.plugins import install_examples
from tests.support.rules import DAY, HOST, HOUR, PEER, SERVER, alerts, every, found, hosts, log_of, severity


def calls(count=150, gap_s=60, peer=PEER, port=443, after_s=0):
    return connections(every(gap_s, count, after_s), HOST, peer, port)


def stays(hours, peer="198.18.0.1", port=443):
    return connections([0], HOST, peer, port, duration_s=hours * HOUR)


def test_every_rule_has_a_signature_and_a_line_for_the_page():
    rules = [rule for name, rule in rule_classes().items() if name != "background"]
    assert len({rule.signature.number for rule in rules}) == len(rules) and all(rule.advice for rule in rules)


def test_the_manuals_plug_in_rule_and_analyser_are_suppressed_tuned_and_signed_like_our_own(tmp_path):
    environment = install_examples(tmp_path)
    flows = [names.conn(each, f"C{each}", port=port) for each in range(12) for port in (22, 6667)]
    names.write_logs(tmp_path / "logs", conn=flows)
    (tmp_path / "rules.toml").write_text('[[rule]]\nreason = "known"\nkind = ["irc", "first-ssh"]')
    script = """
import json, driftgate
from detector.analysers.registry import rule_of
runs = [{}, {"suppress": "rules.toml"}, {"tune": "irc.connections=50"}]
kinds = [sorted(kind for each in driftgate.hunt("logs", **run) for kind in each["kinds"]) for run in runs]
print(json.dumps([*kinds, rule_of("irc").signature.number]))
"""
    done = subprocess.run([sys.executable, "-c", script], env=environment, cwd=tmp_path, capture_output=True, text=True)
    assert json.loads(done.stdout or "0") == [["first-ssh", "irc"], [], ["first-ssh"], 9_300_001], done.stderr


@pytest.mark.parametrize(
    ("kind", "flows", "change", "before", "after"),
    [
        ("beacon", calls(50), "beacon.calls=50", "low", "medium"),
        ("beacon", calls(), "Beacon.Points = -2", "medium", "low"),
        ("beacon", calls(), "beacon.enabled=false", "medium", None),
        ("long-connection", stays(3), "long_connection.hours=2", None, "low"),
        ("upload", attacks.upload(HOST), "upload.megabytes=9000", "medium", None),
        ("lateral", attacks.lateral(HOST)[:9], "lateral.hosts=3", None, "medium"),
        ("scan", attacks.scan(HOST, 1, 10), "scan.targets=10", None, "medium"),
        ("guessing", attacks.guessing(HOST)[:25], "guessing.attempts=5", "low", "medium"),
        ("flood", attacks.flood(HOST, 250), "flood.failures=100", None, "low"),
    ],
)
def test_a_setting_moves_its_rule(kind, flows, change, before, after):
    assert (severity(kind, flows), severity(kind, flows, tune=change)) == (before, after)


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ("bacon.calls=9", "no behaviour rule; write one of background, beacon"),
        ("beacon.cals=9", "it has calls, enabled, points"),
        ("beacon.calls=0", "takes a number from 0.15 to 150000"),
        ("beacon.calls=nan", "takes a number"),
        ("beacon.points=7", "from -6 to 6"),
        ("beacon.enabled=2", "true or false"),
    ],
)
def test_a_wrong_setting_is_refused_with_its_remedy(change, words):
    with pytest.raises(InputError, match=words):
        check_tuning([change])


def test_settings_reach_hunt_and_the_services_worker(tmp_path, cli):
    logs = names.write_logs(tmp_path / "logs", conn=[names.conn(60 * each, f"C{each}") for each in range(50)])
    assert [each["severity"] for each in cli("hunt", logs, "--json", "--tune", "beacon.calls=50").records()] == [2]
    (path := tmp_path / "driftgate.toml").write_text(
        'sources = ["conn.log"]\n[behaviour.beacon]\ncalls = 50\nenabled = true'
    )
    [detect] = [each for each in parts_of(read_config(path), None, 1) if each.name == "detect"]
    assert {"--tune=beacon.calls=50", "--tune=beacon.enabled=True"} <= set(detect.arguments)
    path.write_text('sources = ["conn.log"]\n[behaviour.beacon]\ncals = 50')
    with pytest.raises(InputError, match="no setting 'cals'"):
        read_config(path)


@pytest.mark.parametrize(("gap_s", "count", "rounds"), [(1, 3600, 6), (60, 600, 10), (3 * DAY, 10, 10)])
def test_rounds_come_each_ten_minutes_when_busy_each_hour_when_quiet_and_not_in_silence(
    monkeypatch, gap_s, count, rounds
):
    held = []
    monkeypatch.setattr(analyser.Habits, "learn", lambda *_: held.append(1))
    alerts(connections(every(gap_s, count), HOST, hosts(count, "198.18"), 443))
    assert len(held) == rounds


def test_a_beacon_that_pauses_ends_and_goes_on_as_the_same_run():
    told = [each.driftgate for each in alerts(calls(), calls(after_s=DAY))]
    assert len({each.run_id for each in told}) == 1 and [each.update for each in told] == list(range(len(told)))
    assert [each.flows.count for each in told if each.final] == [150, 300]


def test_a_finding_keeps_its_severity_and_the_signals_that_earned_it():
    others = connections(every(1, 30, 3 * HOUR), hosts(30), PEER, 443)
    [alert] = found("beacon", calls(400), others)
    assert alert.alert.severity == 2
    assert sum(each.points for each in alert.driftgate.signals) == pytest.approx(alert.driftgate.peak, abs=0.1)


def test_low_findings_cannot_use_up_the_room_of_serious_ones(monkeypatch, caplog):
    monkeypatch.setattr(reports, "_ROOM", {3: 2, 2: 3, 1: 4})
    parts = [
        *(stays(9, peer) for peer in hosts(5, "198.18")),
        calls(9, 1, SERVER, after_s=10 * HOUR),
        stays(11, PEER, 4444),
    ]
    assert [each.alert.severity for each in found("long-connection", *parts)] == [2, 3, 3]
    assert "3 times, one of the least serious long-connection findings was left out" in caplog.text


def test_a_storm_of_strangers_evicts_strangers_and_is_told(monkeypatch, caplog):
    monkeypatch.setattr(TableRule, "most_rows", 200)
    storm = connections(every(9, 1000), SERVER, hosts(1000, "198.18"), 443)
    assert [each.driftgate.flows.count for each in found("beacon", calls(), storm)] == [150]
    assert "unpromising matters were forgotten by the beacon rule" in caplog.text


def test_a_rule_by_name_and_kind_hides_flows_and_requests():
    events = [names.http(20 * each, "c2.example.org") for each in range(150)]

    def kinds(name):
        rules = Rules(f'[[rule]]\nreason = "known"\nkind = "beacon"\nname = "{name}"')
        told = Detector(None, Settings(behaviour=True), rules).process([*names.on_topic(events), END]).alerts
        return {each.driftgate.kind for each in told}

    assert (kinds("example.org"), kinds("example.com")) == (set(), {"beacon"})


PINGS = connections(every(1, 200), HOST, hosts(200), 161, Outcome.UNANSWERED, protocol=17)
UPLOAD = connections([0], HOST, "198.19.0.1", 443, sent=3 * 10**8)


@pytest.mark.parametrize(
    ("parts", "expected"),
    [
        ([calls(45), stays(9)], 3),
        ([calls(45), stays(9), UPLOAD], 2),
        ([calls(75), PINGS], 2),
        ([calls(75), calls(75, port=80)], 3),
        ([calls(45, after_s=9 * HOUR), stays(9, PEER), connections([0], HOST, PEER, 443, sent=3 * 10**8)], 3),
    ],
    ids=["two weak kinds", "three", "two strong low kinds", "one kind twice", "three views of one service"],
)
def test_evidence_adds_up_across_a_hosts_findings(parts, expected):
    assert [each.severity for each in hunted(log_of(*parts))[0]] == [expected]


def test_within_a_severity_the_incident_with_more_evidence_comes_first():
    busy = connections(every(5, 380), "10.0.7.6", "198.18.0.9", 443)
    assert [each.hosts[0] for each in hunted(log_of(busy, calls(port=8008)))[0]] == [HOST, "10.0.7.6"]
