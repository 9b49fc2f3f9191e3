"""Results depend on the flows alone: not on batching, on a restore, or on other sensors."""

import json
from dataclasses import replace
from functools import cache
from pathlib import Path

import jsonschema
import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from detector.analysers.window.policies.registry import policies
from detector.flows.batch import Mark
from detector.flows.vocabulary import COLUMN
from detector.inference.scorer import Scorer
from detector.models.folder import ModelFolder
from detector.pipeline import detector as core
from detector.pipeline.detector import Detector
from detector.settings import Settings
from producers.generated import HTTP_FLOOD, SCAN
from tests.support.flows import (
    END,
    assert_same,
    flagged,
    in_pieces,
    pieces,
    plain,
    scores_of,
    stream,
    traffic,
    with_odd_times,
)

FLOWS = stream(
    traffic(500), traffic(400, HTTP_FLOOD, 0.9), traffic(500, drift=1), traffic(200, SCAN, 0.9), step_us=20_000_000
)


@cache
def at_once(scorer, chosen):
    return Detector(scorer, chosen).process([FLOWS, END])


STEPS = st.dictionaries(st.integers(2, len(FLOWS)), st.booleans(), min_size=3, max_size=12)


@pytest.mark.parametrize("key", ["sensor", "src"])
@pytest.mark.parametrize("policy", policies())
@settings(max_examples=4)
@given(steps=STEPS)
def test_any_batching_with_ticks_and_restores_gives_the_same_alerts(scorer, policy, key, steps):
    chosen = Settings(policy, key, twin=True)
    assert_same(in_pieces(scorer, chosen, FLOWS, steps, with_ticks=True), at_once(scorer, chosen))


@pytest.mark.parametrize("key", ["sensor", "src"])
@settings(max_examples=12, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(steps=STEPS, seed=st.integers(0, 1000))
def test_nor_does_batching_matter_with_odd_times_long_blocks_and_eviction(scorer, tune, key, steps, seed):
    tune(longest_block=8, longest_busy_block=64, busy_block_us=3600_000_000)
    tune(most_held_flows=200, evict_every_flows=64, most_open_runs=2)
    flows = with_odd_times(FLOWS, seed)
    expected = Detector(scorer, Settings(key=key)).process([flows, END])
    assert max(map(len, expected.scores)) > 8 and sum(each.spans["fresh"].sum() for each in expected.scores) == 1600
    assert_same(in_pieces(scorer, Settings(key=key), flows, steps, with_ticks=False), expected)


def test_another_sensors_absurd_flows_change_nothing(scorer):
    other = replace(FLOWS, sensor="other", values=FLOWS.values * 1e20)
    cuts = range(0, len(FLOWS), 300)
    mixed = [each for pair in zip(pieces(other, cuts), pieces(FLOWS, cuts), strict=True) for each in pair]
    alerts = Detector(scorer, Settings()).process([*mixed, END]).alerts
    assert [each for each in alerts if each.driftgate.sensor == "lab"] == at_once(scorer, Settings()).alerts


def test_the_twin_is_the_pipeline_with_adaptation_off(scorer):
    twin = at_once(scorer, Settings("ema", twin=True))
    frozen = np.concatenate([batch.scores["frozen"] for batch in twin.scores])
    assert np.array_equal(frozen, scores_of(at_once(scorer, Settings("off"))))
    assert not np.array_equal(frozen, scores_of(twin))


def test_replaying_again_starts_the_sensor_afresh(scorer):
    detector = Detector(scorer, Settings())
    first, second = (detector.process([Mark("lab", "start"), FLOWS, END]).alerts for _ in range(2))
    assert first == second == at_once(scorer, Settings()).alerts


def test_a_swap_keeps_open_windows_and_changes_the_version_once(scorer, trained):
    detector = Detector(scorer, Settings())
    output = detector.process([FLOWS[:701]])
    output.extend(detector.swap(Scorer(ModelFolder(trained).load(2), "cpu")))
    output.extend(detector.process([FLOWS[701:], END]))
    versions = [alert.driftgate.model_version for alert in output.alerts]
    assert versions == sorted(versions) and set(versions) == {1, 2}
    assert len(flagged(output)) == len(flagged(at_once(scorer, Settings())))


def test_sensors_past_the_limit_are_finished_and_lose_no_flow(scorer, monkeypatch):
    monkeypatch.setattr(core, "MOST_SENSORS", 3)
    detector = Detector(scorer, Settings())
    output = detector.process([replace(FLOWS[:5], sensor=str(number)) for number in range(10)])
    assert detector.sensors == ["7", "8", "9"] and detector.flows_waiting == 15
    assert sum(batch.spans["fresh"].sum() for batch in output.scores) == 35


def test_a_flood_alerts_at_once_then_at_growing_intervals_and_explains_itself(scorer):
    output = Detector(scorer, Settings()).process([stream(traffic(600), traffic(2000, HTTP_FLOOD)), END])
    run = [each for each in output.alerts if each.driftgate.run_id == output.alerts[-1].driftgate.run_id]
    assert [each.driftgate.windows for each in run[:-1]] == [1, 4, 16, 64, 256] and run[-1].driftgate.final
    assert 600 < run[0].driftgate.flows.last.row < 632 and run[-1].driftgate.flows.count >= 2000
    assert (run[3].src_ip, run[3].dest_ip, run[3].dest_port, run[3].alert.severity) == (
        "203.0.113.9",
        "10.0.1.8",
        80,
        2,
    )
    assert [each.alert.severity for each in run[:3]] == [3, 3, 3] and run[-1].alert.severity == 1
    assert len(run[3].driftgate.features) == 5 and all(abs(each.deviations) > 3 for each in run[3].driftgate.features)
    for feature in run[3].driftgate.features:
        real = np.median(traffic(500, HTTP_FLOOD).values[:, COLUMN[feature.name]])
        assert feature.value == pytest.approx(real, rel=0.25, abs=0.1) != feature.baseline


def test_alerts_hold_to_their_published_schema(scorer):
    schema = json.loads((Path(__file__).parents[2] / "docs/alert.schema.json").read_text())
    nameless = FLOWS[np.arange(len(FLOWS))]
    nameless.headers["src_ip"] = nameless.headers["dst_ip"] = b""
    alerts = (
        at_once(scorer, Settings(key="src")).alerts
        + Detector(scorer, Settings(novelty=False)).process([nameless]).alerts
    )
    for alert in plain(alerts):
        jsonschema.validate(alert, schema)
        assert set(alert) == set(schema["properties"])
        assert set(alert["driftgate"]) == set(schema["$defs"]["Details"]["properties"])
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate(alert | {"dest_port": "80"}, schema)


def test_a_shadow_scores_as_its_model_would_and_changes_no_alert(scorer, trained):
    challenger = Scorer(ModelFolder(trained).load(2), "cpu")
    detector = Detector(scorer, Settings(), shadow=challenger)
    output = detector.process([FLOWS[:700]])
    stored = detector.snapshot()
    (detector := Detector(scorer, Settings(), shadow=challenger)).restore(stored)
    output.extend(detector.process([FLOWS[700:], END]))
    assert output.alerts == at_once(scorer, Settings()).alerts
    shadow = np.concatenate([batch.scores["shadow"] for batch in output.scores])
    assert np.array_equal(shadow, scores_of(at_once(challenger, Settings())))
