"""Real sensors' logs, with nothing given but the home network."""

import json
import shutil
from collections import Counter
from functools import cache

import numpy as np
import pytest

import driftgate
from benchmarks.beacon_family import Log
from benchmarks.beacons import outcomes_on
from detector.flows.addresses import addresses_of, format_addresses
from detector.flows.batch import DAY_US, iso_time
from detector.incidents.finder import FlowFinder
from detector.inference.scorer import Scorer
from detector.models.folder import ModelFolder
from detector.pipeline.detector import Detector
from detector.settings import Settings
from driftgate.offline import ranked, register_of
from tests.conftest import unavailable
from tests.support import attacks
from tests.support.attacks import hunted, laid_over, queue_of
from tests.support.flows import END, read
from training.fitting.baseline import BaselinePlan, train_baseline

DESKTOP = "147.32.83.165"
flows_in = cache(read)
BENIGN = ("desktop-42", "desktop-43", "hue", "m57-office", "rita-proxy-lan", "office-netflow", "popular-names")
HOSTILE = (
    *("merlin-2", "hakai", "njrat", "torii-20", "nmap", "apt29-1", "server", "campus-6", "trickbot-week"),
    *("hancitor-2021", "ssload-2024", "sme11-rat", "zeus-22d", "ssh-guess-1", "rita-proxy-beacon", "tunnel-slow"),
)


def located(samples, name):
    folder = samples / ("networks" if (samples / "networks" / name).exists() else "range")
    return folder / name, json.loads((folder / "truth.json").read_text())[name]


def network(samples, name):
    path, truth = located(samples, name)
    return flows_in(path), truth


@cache
def incidents_of(samples, name):
    path, truth = located(samples, name)
    if name == "office-netflow" and not shutil.which("nfdump"):
        unavailable("nfdump is not on the PATH")
    return driftgate.hunt(path, home=truth.get("home", ()))


@pytest.mark.parametrize("name", HOSTILE)
def test_every_known_finding_is_in_an_incident_with_its_kind_and_hosts(samples, name):
    for finding in located(samples, name)[1]["findings"]:
        hosts = {finding[side] for side in ("src", "dst") if side in finding}
        assert any(
            finding["kind"] in each["kinds"]
            and hosts <= set(each["hosts"])
            and any(known.endswith(finding.get("name", "")) for known in [*each["names"], ""])
            and (each["severity"] < 3 or not finding["queue"])
            for each in incidents_of(samples, name)
        ), finding


def test_all_benign_logs_together_put_at_most_two_incidents_in_the_queue(samples):
    queued = [each["title"] for name in BENIGN for each in incidents_of(samples, name) if each["severity"] < 3]
    assert len(queued) <= 2, queued


def test_an_infected_host_is_one_incident_that_names_its_controller(samples):
    assert sorted(each["attacker"] for each in incidents_of(samples, "trickbot-week")) == ["172.16.9.233", "172.16.9.5"]
    assert "173.194." not in incidents_of(samples, "zeus-22d")[0]["title"], "that is Google"


def test_the_campus_has_its_bot_first_and_exact_counts(samples):
    labelled, truth = network(samples, "campus-6")
    incidents, register = hunted(labelled.flows, home=truth["home"])
    assert incidents[0].hosts[0] == "147.32.84.165" and len(queue_of(incidents)) <= 20
    assert_recounted(incidents, register, labelled.flows)


def test_merlins_beacon_stays_in_the_queue_when_it_is_copied_onto_two_more_hosts(samples):
    flows = network(samples, "merlin-2")[0].flows
    copies = [flows[flows.headers["dst_ip"] == addresses_of(["24.199.110.233"])] for _ in range(2)]
    for copy, host in zip(copies, ("192.168.2.201", "192.168.2.202"), strict=True):
        copy.headers["src_ip"] = addresses_of([host])
        copy.headers["time_us"] -= copy.headers["time_us"].min()
    assert len(queue_of(hunted(laid_over(flows, *copies, after_s=0))[0])) == 3


def test_most_generated_beacons_are_found_on_a_log_that_the_fitting_never_saw(samples):
    outcomes = outcomes_on(Log.read(samples, "range/m57-office"), seed=3, rounds=4, counts=[50] * 5 + [150] * 5)
    assert np.mean([each.severity <= (2 if each.implant.calls == 150 else 3) for each in outcomes]) >= 0.85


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
