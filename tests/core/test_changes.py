"""A benign change in mid-stream is followed, and an attack is not. All traffic here is generated and then altered."""

import logging
from functools import cache

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from detector.analysers.window.policies import registry as policies
from detector.analysers.window.policies.interface import Policy, StatefulPolicy
from detector.flows.labels import LabelledFlows, Labels
from detector.inference.scorer import Scorer
from detector.models.folder import ModelFolder
from detector.pipeline.detector import Detector
from detector.settings import Settings
from producers.altering.drift import Alteration, Drift
from producers.generated import GUESSING, HTTP_FLOOD, SCAN, UDP_FLOOD
from tests.support.flows import END, assert_same, flagged, in_pieces, stream, traffic

ONSET = 4000


def altered(flows, name="one-direction", **more):
    labelled = LabelledFlows(flows, Labels.unknown(len(flows)))
    return Alteration(Drift(name, str(ONSET), **more), len(flows)).apply(labelled).flows


def turns(output):
    return [event.change for event in output.events if event.change]


@cache
def through_a_change(scorer):
    flows = altered(stream(traffic(14_000), traffic(400, SCAN, 0.9)))
    return flows, Detector(scorer, Settings(twin=True, static=True)).process([flows, END])


def test_a_change_is_announced_once_and_learned_while_the_twin_goes_on_alerting(scorer):
    _, output = through_a_change(scorer)
    assert turns(output) == ["suspected", "accepted"]
    assert flagged(output)[ONSET // 4 : 3480].sum() < 40 and flagged(output)[-80:].all()
    assert flagged(output, "frozen")[-600:-120].mean() > 0.5 and flagged(output, "static")[-600:-120].mean() > 0.5


def test_the_alerts_at_the_onset_end_as_low_once_the_change_is_noticed(scorer):
    alerts = through_a_change(scorer)[1].alerts
    at_onset = [each for each in alerts if ONSET <= each.driftgate.flows.last.row < ONSET + 250]
    last = at_onset[-1]
    assert len(at_onset) > 1 and last.driftgate.evidence["strength"] == at_onset[-2].driftgate.evidence["strength"]
    assert (last.alert.severity, last.driftgate.final) == (3, True) and "a change began" in last.driftgate.title
    assert len({each.alert_id for each in alerts}) == len(alerts)


def test_the_notice_names_the_columns_that_moved(scorer):
    notice = next(event for event in through_a_change(scorer)[1].events if event.change)
    assert notice.cause == "change" and ONSET // 4 < notice.windows < ONSET // 4 + 60
    assert any("bwd" in feature.name and feature.value == 0 < feature.baseline for feature in notice.changed[:5])


@settings(max_examples=4)
@given(steps=st.dictionaries(st.integers(3800, 7000), st.booleans(), min_size=4, max_size=10))
def test_batching_and_restores_around_a_change_alter_nothing(scorer, steps):
    flows, expected = through_a_change(scorer)
    assert_same(in_pieces(scorer, Settings(twin=True, static=True), flows, steps), expected)


def test_a_state_that_comes_back_is_known_at_once(scorer):
    output = Detector(scorer, Settings()).process(
        [altered(stream(traffic(22_000)), shape="recurring", span_flows=6000)]
    )
    assert turns(output) == ["suspected", "accepted", "returned", "returned"] and flagged(output).mean() < 0.03


def test_it_can_be_switched_off(scorer):
    output = Detector(scorer, Settings(follow_changes=False)).process([through_a_change(scorer)[0]])
    assert not turns(output) and flagged(output)[-600:-120].mean() > 0.5


@pytest.mark.parametrize("kind", [HTTP_FLOOD, UDP_FLOOD, SCAN])
def test_a_flood_ten_times_the_stream_is_called_an_attack_and_never_learned(scorer, kind):
    output = Detector(scorer, Settings()).process([stream(traffic(3000), traffic(30_000, kind, 0.9))])
    assert not turns(output) and output.events[-1].cause == "attack" and flagged(output)[-7400:].all()


@pytest.mark.parametrize("delay", [0, 300])
def test_nor_is_one_that_begins_during_a_change(scorer, delay):
    flows = altered(stream(traffic(ONSET + delay), traffic(20_000, UDP_FLOOD, 0.9)))
    assert flagged(Detector(scorer, Settings()).process([flows]))[-4900:].all()


@pytest.mark.parametrize(("model", "least"), [("scorer", 0.8), ("h_net", 0.95)])
@pytest.mark.parametrize("is_changing", [False, True])
def test_an_attack_that_ramps_from_1_to_40_percent_is_flagged_in_the_end(request, model, least, is_changing):
    """Near 40%, set-net flags half of the windows by themselves, and its watch for trickles stands down for a while."""
    scorer = request.getfixturevalue(model)
    flows = stream(traffic(ONSET), traffic(30_000, GUESSING, np.linspace(0.01, 0.4, 30_000)))
    found = flagged(Detector(scorer, Settings()).process([altered(flows) if is_changing else flows]))
    assert found[-500:].mean() > least


class Counting(StatefulPolicy):
    def start(self, scorer):
        return {"windows": 0}

    def step(self, scorer, state, windows):
        state["windows"] += len(windows)
        return scorer.trained_statistics * np.float32([[1], [1 + state["windows"] / 100]])


class Training(Policy):
    def update(self, scorer, evidence):
        next(scorer.checkpoint.network.parameters()).data += 1
        return evidence.statistics


@pytest.fixture
def plugged(monkeypatch):
    known = dict(policies.policies(), counting=Counting(), training=Training())
    monkeypatch.setattr(policies, "policies", lambda: known)


def test_a_plug_ins_own_state_is_in_the_snapshot(scorer, plugged):
    flows = stream(traffic(1500), traffic(300, HTTP_FLOOD))
    expected = Detector(scorer, Settings("counting", twin=True)).process([flows, END])
    assert any((batch.parts["adapted"] != batch.parts["frozen"]).any() for batch in expected.scores)
    assert_same(in_pieces(scorer, Settings("counting", twin=True), flows, {700: True, 1100: True}), expected)


def test_a_plug_in_that_trains_the_checkpoint_is_told_that_this_does_nothing(trained, plugged, caplog):
    with caplog.at_level(logging.WARNING):
        Detector(Scorer(ModelFolder(trained).load(), "cpu"), Settings("training")).process([stream(traffic(200))])
    assert "subclass StatefulPolicy" in caplog.text
