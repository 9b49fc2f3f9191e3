"""Methods and their parts can be replaced, and no track alters another. All traffic here is generated."""

from dataclasses import replace
from functools import cache
from typing import ClassVar

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from detector.analysers.window.methods import registry
from detector.analysers.window.policies import registry as policies
from detector.errors import InputError
from detector.flows.labels import LabelBatch, LabelledFlows, Labels
from detector.inference.scorer import Scorer
from detector.models.folder import ModelFolder
from detector.pipeline.detector import Detector
from detector.settings import Settings
from driftgate.plugins import Baseline, ChangeTest, Method, Policy, Threshold
from producers.altering.drift import Alteration, Drift
from producers.generated import SCAN
from tests.support.flows import END, assert_same, flagged, in_pieces, stream, traffic


class RunningMean(Method):
    def __init__(self, setup):
        super().__init__(setup)
        self.mean = np.zeros(len(setup.benign.features))

    def score(self, windows):
        return np.abs(windows.means - self.mean).mean(axis=1) / 0.5

    def learn(self, windows):
        self.mean = 0.9 * self.mean + 0.1 * windows.means.mean(axis=0)

    def save(self):
        return {"mean@so far": self.mean}

    def load(self, stored):
        self.mean = stored["mean@so far"]


class Furthest(Baseline):
    def fit(self, benign):
        self.centre = benign.means.mean(axis=0)

    def score(self, windows):
        return 1e-6 * np.abs(windows.means - self.centre).max(axis=1)


class Median(Threshold):
    def choose(self, benign_scores, budget):
        return np.median(benign_scores)


class NoReplies(ChangeTest):
    def differs(self, before, recent):
        column = before.features.index("pkt_count_bwd")
        return before.values[..., column].any() != recent.values[..., column].any()


class Never(ChangeTest):
    def differs(self, before, recent):
        return False


class Vandal(Method):
    def score(self, windows):
        self.setup.scorer.checkpoint.reference.mean[:] = 9
        self.setup.scorer.trained_statistics[:] = 9
        return np.zeros(len(windows))


class VandalPolicy(Policy):
    def update(self, scorer, evidence):
        scorer.checkpoint.reference.mean[:] = 9
        evidence.statistics[0] += 0.01
        return evidence.statistics


class Given(Method):
    give: ClassVar = None

    def score(self, windows):
        return type(self).give(windows)


@pytest.fixture(autouse=True)
def plugged(monkeypatch):
    kinds = RunningMean, Furthest, Median, NoReplies, Never, Vandal, Given
    installed = registry.methods() | {kind.__name__.lower(): registry._as_method(kind) for kind in kinds}
    monkeypatch.setattr(registry, "methods", lambda: installed)
    with_vandal = policies.policies() | {"vandal": VandalPolicy()}
    monkeypatch.setattr(policies, "policies", lambda: with_vandal)


@cache
def through_a_change():
    flows = stream(traffic(6000), traffic(300, SCAN, 0.9))
    labelled = LabelledFlows(flows, Labels.unknown(len(flows)))
    return Alteration(Drift("one-direction", "2500"), len(flows)).apply(labelled).flows


def tracks_of(scorer, chosen, shadow=None):
    flows = through_a_change()
    detector = Detector(scorer, chosen, shadow=shadow)
    output = detector.process([flows[:10]])
    benign = Labels(np.zeros(4000, int), ())
    detector.add_labels(LabelBatch("lab", flows.headers["source"][:4000], flows.headers["row"][:4000], benign))
    output.extend(detector.process([flows[10:], END]))
    return {name: np.concatenate([each.scores[name] for each in output.scores]) for name in output.scores[0].scores}


@cache
def other_model(trained):
    return Scorer(ModelFolder(trained).load(2), "cpu")


@settings(max_examples=6)
@example(method="adaptive", adapt="anchored", follow=True, feedback=False, tracks={"twin", "static", "shadow"})
@example(method="vandal", adapt="anchored", follow=True, feedback=False, tracks={"twin"})
@example(method="adaptive", adapt="vandal", follow=False, feedback=True, tracks={"twin", "shadow"})
@given(
    method=st.sampled_from(["adaptive", "runningmean", "furthest"]),
    adapt=st.sampled_from(["anchored", "off", "batch", "ema"]),
    follow=st.booleans(),
    feedback=st.booleans(),
    tracks=st.sets(st.sampled_from(["twin", "static", "shadow"]), min_size=1),
)
def test_adding_or_removing_a_track_changes_no_other(scorer, trained, method, adapt, follow, feedback, tracks):
    alone = Settings(adapt, follow_changes=follow, feedback=feedback, method=method)
    frozen = Settings("off", feedback=feedback)
    expected = {"adapted": tracks_of(scorer, alone)["adapted"]}
    if "twin" in tracks:
        by_itself = tracks_of(scorer, replace(frozen, twin=True))
        expected |= {"classifier": by_itself["classifier"], "frozen": by_itself["frozen"]}
    if "static" in tracks:
        expected["static"] = tracks_of(scorer, replace(frozen, static=True))["static"]
    shadow = other_model(trained) if "shadow" in tracks else None
    if shadow:
        # Labels teach a track that raises alerts from other windows, so with them a shadow is not as if it served.
        by_itself = tracks_of(scorer, alone, shadow)["shadow"] if feedback else tracks_of(shadow, alone)["adapted"]
        expected["shadow"] = by_itself
    together = tracks_of(scorer, replace(alone, twin="twin" in tracks, static="static" in tracks), shadow)
    assert together.keys() == expected.keys()
    assert [name for name in expected if not np.array_equal(together[name], expected[name])] == []


@pytest.mark.parametrize("chosen", [Settings(method="vandal"), Settings("vandal")])
def test_a_plugin_that_writes_to_the_checkpoint_changes_no_later_run(scorer, chosen):
    before = tracks_of(scorer, Settings())["adapted"]
    tracks_of(scorer, chosen)
    assert np.array_equal(tracks_of(scorer, Settings())["adapted"], before)


@pytest.mark.parametrize("method", ["runningmean", "furthest", "median", "noreplies"])
def test_batching_and_restores_alter_nothing_for_a_plugin(scorer, method):
    chosen = Settings(method=method)
    expected = Detector(scorer, chosen).process([through_a_change(), END])
    steps = {700: True, 2600: True, 2903: True, 3400: False, 5000: True, 6100: True}
    assert_same(in_pieces(scorer, chosen, through_a_change(), steps), expected)
    assert {alert.driftgate.adaptation for alert in expected.alerts} == {method}


def test_a_baseline_on_any_scale_is_fitted_again_after_a_change_and_still_finds_a_scan(scorer):
    output = Detector(scorer, Settings(method="furthest", threshold=0.999999)).process([through_a_change(), END])
    assert flagged(output)[:600].mean() < 0.05 and flagged(output)[1200:1480].mean() < 0.1
    assert flagged(output)[-50:].all()
    stuck = Detector(scorer, Settings(method="furthest", threshold=0.999999, follow_changes=False))
    assert flagged(stuck.process([through_a_change()]))[1200:1480].mean() > 0.9


def test_a_baseline_learns_from_the_sensor_when_the_checkpoint_kept_no_sample(scorer):
    bare = Scorer(replace(scorer.checkpoint, sample=b""), "cpu")
    flows = stream(traffic(3000), traffic(300, SCAN, 0.9))
    output = Detector(bare, Settings(method="furthest", threshold=0.999999)).process([flows, END])
    assert flagged(output)[300:700].mean() < 0.1 and flagged(output)[-50:].all()
    assert output.events[-1].state == "unfamiliar"


def test_a_threshold_of_ones_own_decides_how_much_is_flagged(scorer):
    flows = stream(traffic(3000))
    assert flagged(Detector(scorer, Settings(method="median")).process([flows]))[200:].mean() > 0.4


@pytest.mark.parametrize(("method", "turns"), [("noreplies", ["suspected", "accepted"]), ("never", [])])
def test_a_change_test_of_ones_own_decides_what_is_followed(scorer, method, turns):
    output = Detector(scorer, Settings(method=method)).process([through_a_change()])
    assert [event.change for event in output.events if event.change] == turns


def test_a_method_can_score_single_flows(scorer, monkeypatch):
    monkeypatch.setattr(Given, "give", lambda windows: 2.0 * (windows.headers["row"] == 100))
    output = Detector(scorer, Settings(method="given")).process([stream(traffic(200)), END])
    scores = np.concatenate([batch.scores["adapted"] for batch in output.scores])
    assert (scores > 1).sum() == flagged(output).sum() == 8
    assert output.alerts[0].driftgate.reason == "novelty" and output.alerts[0].driftgate.classifier is None


@pytest.mark.parametrize(
    ("give", "fault"),
    [(lambda windows: np.full(len(windows), np.nan), "gave NaN"), (lambda windows: windows.means.T[0, 1:], "shape")],
)
def test_scores_that_would_read_as_all_clear_are_refused(scorer, monkeypatch, give, fault):
    monkeypatch.setattr(Given, "give", give)
    with pytest.raises(InputError, match=f"the method given must score .*{fault}"):
        Detector(scorer, Settings(method="given")).process([stream(traffic(200))])


def test_an_unknown_method_is_refused_before_the_first_flow(scorer):
    with pytest.raises(InputError, match="--method takes adaptive"):
        Detector(scorer, Settings(method="nothing"))
