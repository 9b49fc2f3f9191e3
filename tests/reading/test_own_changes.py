"""A user's own change: it runs as ours do, and reaches nothing but the values of its own stream."""

import json
import subprocess
import sys

import numpy as np
import pytest

from detector.errors import InputError
from detector.flows.addresses import format_addresses
from detector.flows.labels import LabelledFlows
from driftgate.plugins import Change
from producers.altering import drift
from producers.altering.drift import Drift, altered
from tests.support.flows import read
from tests.support.plugins import install_examples


@pytest.fixture(scope="module")
def plain(week):
    return read(week / "generated-thursday.csv")


@pytest.fixture
def lay(monkeypatch, plain):
    def with_members(batches=(plain,), **members):
        monkeypatch.setattr(drift, "changes", lambda: {"own": type("Own", (Change,), members)})
        return LabelledFlows.join(list(altered(batches, Drift("own", 1000), lambda: 0)))

    return with_members


def setting(name, value):
    return lambda self, flows, draw: flows.__setitem__(name, value)


def test_the_manuals_change_runs_from_its_own_package(week, stored_models, tmp_path):
    flags = ["--days", "thu", "--drift", "VPN", "--drift-at", "700", "--drift-shape", "gradual", "--json"]
    environment = install_examples(tmp_path)
    command = [sys.executable, "-m", "driftgate", "evaluate", week, "--models", stored_models, *flags]
    figures = json.loads(subprocess.run(command, env=environment, stdout=subprocess.PIPE, check=True).stdout)
    [own] = figures["recovery"].values()
    assert (own["change"], own["onset_flow"]) == ("vpn", 700)
    assert figures["provenance"]["versions"]["my-detector"] == "1"


def test_a_change_alters_by_name_from_its_onset_and_leaves_its_input_alone(lay, plain):
    before = plain.flows.headers.tobytes(), plain.flows.values.tobytes()

    def alter(self, flows, draw):
        flows["flow_duration"] *= 2
        flows["dst_port"] = 8443
        flows["dst_ip"] = flows["src_ip"]

    changed = lay(alter=alter).flows
    assert (plain.flows.headers.tobytes(), plain.flows.values.tobytes()) == before
    assert np.array_equal(changed.headers[:1000], plain.flows.headers[:1000])
    assert np.array_equal(changed.column("flow_duration")[1000:], 2 * plain.flows.column("flow_duration")[1000:])
    assert set(changed.headers["dst_port"][1000:]) == {8443}
    assert np.array_equal(changed.headers["dst_ip"][1000:], plain.flows.headers["src_ip"][1000:])


@pytest.mark.parametrize("value", [np.inf, -1e300, np.nan])
def test_what_is_measured_stays_finite_and_what_is_not_stays_absent(lay, plain, value):
    def alter(self, flows, draw):
        flows["flow_duration"] = value
        flows["idle_max"] = 5

    changed = lay(alter=alter).flows
    assert np.isfinite(changed.column("flow_duration")).all() and np.isnan(changed.column("idle_max")).all()


def test_a_flow_without_addresses_or_ports_gains_none(lay, plain):
    bare = plain[np.arange(len(plain))]
    bare.flows.headers["dst_ip"] = b""
    bare.flows.headers["dst_port"] = -1
    assert set(lay([bare], alter=setting("dst_port", 80)).flows.headers["dst_port"]) == {-1}
    assert set(format_addresses(lay([bare], alter=setting("dst_ip", "10.0.0.1")).flows.headers["dst_ip"])) == {b""}


@pytest.mark.parametrize("share", [0.3, 1])
def test_added_flows_are_benign_have_ids_of_their_own_and_are_allowed_for(lay, plain, share):
    changed = lay(added_share=share, add=setting("protocol", 99))
    added = changed[changed.flows.headers["protocol"] == 99]
    assert len(added) == pytest.approx(2000 * share, rel=0.1) and not added.labels.codes.any()
    assert len(set(changed.flows.headers[["source", "row"]].tolist())) == len(changed) == len(plain) + len(added)
    assert len(added) <= Drift("own").most_added(2000) <= 2000


@pytest.mark.parametrize(
    ("members", "cause"),
    [
        ({"alter": setting("time_us", 0)}, "own failed: there is no feature 'time_us'"),
        ({"alter": setting("dst_port", 65_536)}, "0 to 65535"),
        ({"alter": setting("protocol", -1)}, "0 to 255"),
        ({"alter": setting("flow_duration", [1, 2])}, "own failed: ValueError"),
        ({"added_share": 2}, "added_share from 0 to 1"),
    ],
)
def test_a_faulty_change_is_named(lay, members, cause):
    with pytest.raises(InputError, match=cause):
        lay(**members)


def test_a_seed_draws_the_same_however_a_long_stream_is_batched(lay, plain, monkeypatch):
    monkeypatch.setattr(drift, "_BLOCK_FLOWS", 700)

    def alter(self, flows, draw):
        flows["flow_duration"] = draw.random(len(flows))

    pieces = [plain[start : start + 333] for start in range(0, len(plain), 333)]
    assert lay(pieces, alter=alter).flows.values.tobytes() == lay(alter=alter).flows.values.tobytes()
