"""Records that are not yet connections: generated models of what users reported, and a real router's exports."""

import shutil
import subprocess
import sys

import pytest

import driftgate
from driftgate.triage.flow_table import flow_rows
from tests.conftest import unavailable
from tests.support.attacks import hunted
from tests.support.flows import read

THREE_ATTACKS = [("beacon", 2, "10.1.0.11"), ("guessing", 2, "10.1.0.13"), ("scan", 2, "10.1.0.12")]
PARTLY_SEEN = "a missing reply is no failure"
SITUATIONS = {
    "reflection": ([("flood", 1, "10.1.0.20 got 9,000 flows")], ""),
    "low-source-port": ([], ""),
    "aws-nat": ([("beacon", 2, "10.1.0.11 connected")], ""),
    "udp-tunnel": ([], ""),
    "connection-pool": ([], ""),
    "azure-long": ([("long-connection", 2, "for 24 h")], ""),
    "aws-ten-minutes": (THREE_ATTACKS[1:], "hides the rhythm of beacons"),
    "both-ends": ([("lateral", 3, "with 72 connections")], ""),
    "sflow-flood": ([("flood", 1, "17,997,824 packets")], PARTLY_SEEN),
    "gcp-sampled": ([], PARTLY_SEEN),
    "half-seen": ([], PARTLY_SEEN),
    "rotating-beacon": ([("beacon", 2, "8 addresses")], ""),
    "three-infected": ([("beacon", 2, "it is new")] * 3, ""),
    "spread-upload": ([("upload", 2, "8.0 GB")], ""),
    "carpet": ([("flood", 1, "10.1.7.0/24")], ""),
    "changing-address": ([("beacon", 2, "in 8 h")] * 5, ""),
    "slow-beacon": ([("beacon", 2, "every 60 min")], ""),
    "dns-tunnel": ([("beacon", 2, "203.0.113.53:53")], ""),
    "proxy-beacon": ([("beacon", 3, "that is a proxy")], "hides their peers"),
    "many-scanners": ([("scan", 1, "10.1.0.12"), *[("scan", 3, "300 failed")] * 260], ""),
    "database-clients": ([], ""),
    "ssh-polling": ([("guessing", "lateral", 3, "10.1.0.8")], ""),
    "update-peers": ([], ""),
    "right-already/behind-nat": ([("beacon", 3, "10.1.0.3")], ""),
    "right-already/nightly-backup": ([("upload", 2, "5.0 GB")], ""),
    "right-already/resolver-ntp-probes": ([("beacon", 3, "10.1.0.200")], ""),
    **{f"right-already/control-{form}": (THREE_ATTACKS, "") for form in ("zeek", "aws", "gcp", "azure")},
    **{f"right-already/{name}": (THREE_ATTACKS, "") for name in ("span-twice", "aws-by-interface")},
    **{f"right-already/{name}": ([], "") for name in ("wrapped-duration", "wrapped-duration-nfdump")},
}


def generated(samples, name, folder):
    subprocess.run([sys.executable, "-B", samples / f"situations/{name}.py", folder / "flows"], check=True)
    return read(folder / "flows").flows


@pytest.mark.parametrize("name", SITUATIONS)
def test_a_situation_gives_its_right_incidents_and_warning(samples, tmp_path, caplog, name):
    expected, warning = SITUATIONS[name]
    incidents = sorted(hunted(generated(samples, name, tmp_path))[0], key=lambda each: each.kinds)
    assert [(*each.kinds, each.severity) for each in incidents] == [each[:-1] for each in expected]
    assert all(words in each.title for each, (*_, words) in zip(incidents, expected, strict=True))
    assert warning in caplog.text if warning else "sensor lab" not in caplog.text


def test_probes_from_a_low_port_are_the_outsiders_refused_attempts(samples, tmp_path):
    refused = [row for row in flow_rows(generated(samples, "low-source-port", tmp_path)) if row["outcome"] == "refused"]
    assert [(row["src_port"], row["dst_ip"]) for row in refused] == [(22, "10.1.0.20")] * 40


def test_shuffled_batches_give_each_connection_once(samples, tmp_path):
    outcomes = [row["outcome"] for row in flow_rows(generated(samples, "shuffled-batches", tmp_path))]
    assert (len(outcomes), outcomes.count("unanswered")) == (2831, 120)


def test_counts_are_neither_doubled_nor_added_up_nor_left_as_samples(samples):
    def rows(name):
        return list(flow_rows(read(samples / "situations" / name).flows))

    assert sum(row["bytes_out"] for row in rows("ecs-running-totals.json")) == 90_000_000
    assert [rows("aws-transit-gateway.log")[0][name] for name in ("bytes_out", "bytes_in")] == [1160, 4312]
    sampled = rows("ecs-sampled-netflow.json")
    assert sampled[0]["bytes_out"] == 1_160_000 and "unanswered" not in [row["outcome"] for row in sampled]


def test_an_office_behind_nat_has_no_scanner(samples, cli):
    if not shutil.which("nfdump"):
        unavailable("nfdump is not on the PATH")
    folder = samples / "range/office-netflow"
    incidents = driftgate.hunt(folder, home=["private", "217.15.20.194/32"])
    assert {kind for each in incidents for kind in each["kinds"]} == {"beacon"}
    assert [":2022 " in each["title"] for each in incidents if each["severity"] < 3] == [True]
    [found] = cli("inspect", folder, "--json").records()
    assert found["connections"]["translated"] > 4500 and found["connections"]["partly_seen"] < 300
