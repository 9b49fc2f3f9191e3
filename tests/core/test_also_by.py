"""Windows cut by several keys at once. The traffic is generated."""

import json
from dataclasses import replace
from functools import cache

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from detector.errors import InputError
from detector.inference.scorer import Scorer
from detector.models.folder import ModelFolder
from detector.pipeline.detector import Detector
from detector.settings import Settings
from driftgate.offline import ranked, register_of
from driftgate.service.config import read_config
from driftgate.service.parts import parts_of
from producers.generated import BENIGN, HTTP_FLOOD, SCAN, generate_day
from tests.support.flows import END, assert_same, in_pieces, scores_of, sent_by, stream, traffic, with_odd_times

BOTH = ("src", "dst")
FLOWS = stream(traffic(500), traffic(400, HTTP_FLOOD, 0.9), traffic(300, seed=1), traffic(200, SCAN, 0.9))
TIED = stream(FLOWS, step_us=5_000_000)
TIED.headers["time_us"] -= TIED.headers["time_us"] % 60_000_000  # as in a log that gives only minutes
STREAMS = {"tied": TIED, "odd": with_odd_times(stream(FLOWS, step_us=20_000_000), seed=1)}


def processed(scorer, flows, **chosen):
    return Detector(scorer, Settings(**chosen)).process([flows, END])


@cache
def at_once(scorer, times, policy):
    return processed(scorer, STREAMS[times], adapt=policy, also_by=BOTH)


def test_an_attack_that_is_little_of_a_sensor_but_all_of_one_source_is_alerted_only_by_source(scorer):
    """Each of its flows is an ordinary one. What gives it away is that the host sends nothing else."""
    [ssh] = (kind for kind in BENIGN if kind.port == 22)
    flows = stream(traffic(6000, replace(ssh, source="10.0.0.99"), 0.03))

    def incidents(**chosen):
        return ranked(register_of(processed(scorer, flows, **chosen).alerts))

    assert not incidents()
    [incident] = incidents(also_by=["src"])
    assert incident.attacker == "10.0.0.99" and incident.flows > 0.9 * sent_by(flows, "10.0.0.99").sum()


@pytest.mark.parametrize("times", STREAMS)
@pytest.mark.parametrize("policy", ["anchored", "batch"])
@settings(max_examples=4)
@given(steps=st.dictionaries(st.integers(2, len(FLOWS)), st.booleans(), min_size=8, max_size=20))
def test_batching_and_restores_change_nothing(scorer, times, policy, steps):
    expected = at_once(scorer, times, policy)
    assert {alert.driftgate.key_type for alert in expected.alerts} == {"sensor", *BOTH}
    assert_same(in_pieces(scorer, Settings(policy, also_by=BOTH), STREAMS[times], steps), expected)


def test_the_main_key_gives_what_it_gave_alone_and_is_not_run_twice(scorer):
    alone = processed(scorer, FLOWS, twin=True)
    together = processed(scorer, FLOWS, twin=True, also_by=("sensor", *BOTH, "src"))
    assert [each for each in together.alerts if each.driftgate.key_type == "sensor"] == alone.alerts
    assert np.array_equal(scores_of(together), scores_of(alone)) and together.events == alone.events
    assert len({each.alert_id for each in together.alerts}) == len(together.alerts)


def test_keys_share_micro_batches(scorer, monkeypatch):
    sizes = []
    score = scorer.score
    monkeypatch.setattr(scorer, "score", lambda jobs: sizes.append(len(jobs)) or score(jobs))
    processed(scorer, FLOWS, also_by=BOTH)
    assert max(sizes) == 3


def test_a_flood_that_every_key_finds_is_one_incident_and_its_flows_count_once(scorer):
    flows = stream(traffic(600), traffic(800, HTTP_FLOOD))
    register = register_of(processed(scorer, flows, also_by=BOTH).alerts)
    [incident] = (each for each in ranked(register) if HTTP_FLOOD.source in each.hosts)
    runs = register.grouping.group_of(incident.incident_id).runs.values()
    assert {(run.details.key_type, run.has_scores) for run in runs} == {
        ("sensor", True),
        ("src", False),
        ("dst", False),
    }
    assert 800 <= incident.flows <= 832


def test_a_host_that_floods_itself_has_a_run_under_each_key(scorer):
    flows = stream(traffic(600), traffic(200, replace(HTTP_FLOOD, source=HTTP_FLOOD.destination)))
    alerts = processed(scorer, flows, key="src", also_by=["dst"]).alerts
    assert len({each.driftgate.run_id for each in alerts if each.driftgate.key == HTTP_FLOOD.destination}) == 2


def test_a_swap_reaches_every_key(scorer, trained):
    detector = Detector(scorer, Settings(also_by=BOTH))
    output = detector.process([FLOWS[:700]])
    output.extend(detector.swap(Scorer(ModelFolder(trained).load(2), "cpu")))
    output.extend(detector.process([FLOWS[700:], END]))
    versions = [(alert.driftgate.model_version, alert.driftgate.key_type) for alert in output.alerts]
    assert versions == sorted(versions, key=lambda pair: pair[0]) and len(set(versions)) == 6


def test_a_key_can_be_added_to_a_snapshot_or_dropped_from_it(scorer):
    for before, after in (((), BOTH), (BOTH, ())):
        first = Detector(scorer, Settings(also_by=before))
        alerts = first.process([TIED[:660]]).alerts
        second = Detector(scorer, Settings(also_by=after))
        second.restore(first.snapshot())
        alerts += second.process([TIED[660:], END]).alerts
        assert [each for each in alerts if each.driftgate.key_type == "sensor"] == processed(scorer, TIED).alerts
        assert any(each.driftgate.key_type == "src" for each in alerts)


def test_flows_without_addresses_are_told_of_once_and_not_alerted_twice(scorer, caplog):
    flows = stream(FLOWS)
    flows.headers["src_ip"] = b""
    output = in_pieces(scorer, Settings(also_by=["src"]), flows, {300: False, 600: False})
    assert caplog.text.count("lab has flows with no src address") == 1
    assert output.alerts == processed(scorer, flows).alerts


def test_the_flag_and_the_file_take_keys_and_nothing_else(cli, trained, tmp_path):
    generate_day(2, 0, 900).to_pandas().to_csv(day := tmp_path / "day.csv", index=False)
    lines = cli("score", day, "--models", trained, "--also-by", "SRC", "--also-by", "dst").out.splitlines()
    assert {json.loads(line)["driftgate"]["key_type"] for line in lines} == {"sensor", *BOTH}
    assert "takes sensor, src or dst, not 'port'" in cli("score", day, "--models", trained, "--also-by", "port").err

    (path := tmp_path / "driftgate.toml").write_text('sources = "conn.log"\n[model]\nalso-by = "dst"')
    [detect] = (part for part in parts_of(read_config(path), None, 0) if part.name == "detect")
    assert "--also-by=dst" in detect.arguments
    path.write_text('sources = "conn.log"\n[model]\nalso_by = ["port"]')
    with pytest.raises(InputError, match="also_by"):
        read_config(path)
