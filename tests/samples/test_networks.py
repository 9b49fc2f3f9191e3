"""Real sensors' logs, with nothing given but the home network."""

import json
from collections import Counter
from functools import cache

import numpy as np
import pytest

import driftgate
from detector.flows.addresses import format_addresses
from detector.flows.batch import DAY_US, iso_time
from detector.incidents.finder import FlowFinder
from detector.inference.scorer import Scorer
from detector.models.folder import ModelFolder
from detector.pipeline.detector import Detector
from detector.settings import Settings
from driftgate.offline import ranked, register_of
from tests.support import attacks
from tests.support.attacks import hunted, laid_over, queue_of
from tests.support.flows import END, read
from training.fitting.baseline import BaselinePlan, train_baseline

DESKTOP = "147.32.83.165"
flows_in = cache(read)


def network(samples, name):
    truth = json.loads((samples / "networks/truth.json").read_text())[name]
    return flows_in(samples / "networks" / name), truth


@pytest.mark.parametrize("name", ["merlin-2", "hakai", "njrat", "torii-20", "nmap", "apt29-1", "server", "campus-6"])
def test_every_known_finding_is_in_an_incident_with_its_kind_and_hosts(samples, name):
    labelled, truth = network(samples, name)
    incidents, register = hunted(labelled.flows, home=truth.get("home", ()))
    for finding in truth["findings"]:
        hosts = {finding[side] for side in ("src", "dst") if side in finding}
        holding = [each for each in incidents if finding["kind"] in each.kinds and hosts <= set(each.hosts)]
        assert queue_of(holding) if finding["queue"] else holding, finding
    if name == "campus-6":
        assert "147.32.84.165" in [each.hosts[0] for each in incidents[:3]] and len(queue_of(incidents)) <= 20
        assert_recounted(incidents, register, labelled.flows)


@pytest.mark.parametrize("has_baseline", [False, True])
@pytest.mark.parametrize(
    ("name", "most_queued", "most"), [("desktop-42", 1, 10), ("desktop-43", 1, 10), ("hue", 1, 10), ("server", 5, 50)]
)
def test_a_benign_log_gives_a_short_queue_each_day(samples, name, most_queued, most, has_baseline):
    labelled, truth = network(samples, name)
    home = truth.get("home", ["private"])
    scorer = None
    if has_baseline:
        first_day = labelled[labelled.flows.ends_us() < np.median(labelled.flows.ends_us()[:9]) + DAY_US]
        scorer = Scorer(train_baseline([first_day], len(first_day), "src", [name], BaselinePlan(epochs=2)), "cpu")
    incidents, _ = hunted(labelled.flows, scorer, home=home)
    days = truth.get("benign_host_days", 3)
    assert name == "server" or all(each.severity > 1 for each in incidents)
    assert len(queue_of(incidents)) <= most_queued * days and len(incidents) <= most * days
    assert max(Counter(each.first_seen[:10] for each in incidents).values()) <= most


@pytest.mark.parametrize(
    ("kind", "attack"),
    [
        ("beacon", attacks.beacon(DESKTOP)),
        ("beacon", attacks.beacon(DESKTOP, 0.5)),
        ("scan", attacks.scan(DESKTOP)),
        ("guessing", attacks.guessing(DESKTOP)),
        ("upload", attacks.upload(DESKTOP)),
        ("lateral", attacks.lateral(DESKTOP)),
    ],
)
def test_a_generated_attack_laid_over_a_desktops_day_is_queued_by_itself(samples, kind, attack):
    labelled, truth = network(samples, "desktop-43")
    _, register = hunted(laid_over(labelled.flows, attack), home=truth["home"])
    ends = set(format_addresses(attack.headers["dst_ip"]).tolist())
    own = [run.latest for run in register.grouping.runs.values() if run.latest.dest_ip.encode() in ends]
    assert (kind, 2) in {(alert.driftgate.kind, alert.alert.severity) for alert in own}


def test_the_corrected_days_attacks_get_their_kinds(samples, cli):
    [figures] = cli("evaluate", samples / "cicids2017-corrected", "--json").records()
    kinds = {family: attack["kinds"] for family, attack in figures["incidents"]["attacks"].items()}
    expected = {"Portscan": ["scan"], "DDoS": ["flood"], "FTP-Patator": ["guessing"], "SSH-Patator": ["guessing"]}
    assert expected.items() <= kinds.items()


@pytest.mark.parametrize("behaviour", [False, True])
def test_the_corrected_days_incidents_equal_a_recount(samples, tmp_path, behaviour):
    days = samples / "cicids2017-corrected"
    driftgate.train(days, tmp_path, days="mon-wed", key="src", epochs=1)
    flows = read(days, "thu,fri").flows
    detector = Detector(Scorer(ModelFolder(tmp_path).load()), Settings(behaviour=behaviour))
    register = register_of(detector.process([flows, END]).alerts)
    assert_recounted(ranked(register), register, flows)
    ends = {each.last_seen[:19] for each in ranked(register) if each.attacker == "172.16.0.1"}
    assert max(ends) == "2017-07-07T19:16:10", "the DDoS, and not that host's one benign flow 24 minutes later"


def assert_recounted(incidents, register, flows):
    """What is not said to be an estimate is exact, and an estimate is never too high."""
    exact = 0
    for incident in incidents:
        runs = register.grouping.group_of(incident.incident_id).runs.values()
        headers = FlowFinder(run.details for run in runs).pick(flows).headers
        assert incident.flows <= len(headers) if "flows" in incident.estimated else incident.flows == len(headers)
        assert (incident.first_seen, incident.last_seen) == (
            iso_time(headers["time_us"].min()),
            iso_time(headers["time_us"].max()),
        )
        for name, column in (("sources", "src_ip"), ("destinations", "dst_ip"), ("destination_ports", "dst_port")):
            values = headers[column] if column == "dst_port" else format_addresses(headers[column]).astype(str)
            counts = Counter(value for value in values.tolist() if value != -1)
            shown = getattr(incident, name)
            assert all(each.flows <= counts[each.value] for each in shown)
            if name not in incident.estimated:
                exact += 1
                assert [(each.flows, counts[each.value]) for each in shown] == [
                    (n, n) for _, n in counts.most_common(5)
                ]
    assert exact > len(incidents)
