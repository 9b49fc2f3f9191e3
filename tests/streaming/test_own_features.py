"""A user's own features, from training to a worker's alerts."""

import json
from dataclasses import replace

import numpy as np
import pytest

import driftgate
from detector.inference.scorer import Scorer
from detector.models.folder import ModelFolder
from detector.models.sample import Sample
from detector.pipeline.detector import Detector
from detector.settings import Settings
from detector.wire.flows import encode_json, encode_mark
from tests.support.flows import END, assert_same, flagged, in_pieces, messages, pieces, read, scores_of
from tests.support.own_features import ANONYMOUS, TWO_EXTRA, anonymous, attacks_in, columns, columns_file, office
from tests.support.processes import Process, until
from training.fitting.trainer import TrainingPlan
from training.retraining.candidate import Recent, retrain


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    """Two days, and three models: with both own features, with none, and with one."""
    folder = tmp_path_factory.mktemp("own")
    office(4000, seed=0).to_csv(folder / "earlier.csv", index=False)
    office(3000, seed=1).to_csv(folder / "later.csv", index=False)
    for text in (TWO_EXTRA, "", '[features]\nttl = "TTL"'):
        driftgate.train(folder / "earlier.csv", folder / "models", columns=columns_file(folder, text), epochs=4)
    ModelFolder(folder / "models").promote(1)
    columns_file(folder, TWO_EXTRA)
    return folder


@pytest.fixture(scope="module")
def later(lab):
    return read(lab / "later.csv", columns=columns(lab, TWO_EXTRA))


def scorer_of(lab, version):
    return Scorer(ModelFolder(lab / "models").load(version), "cpu")


def run(scorer, flows, **settings):
    return Detector(scorer, Settings(**settings)).process([flows, END])


def recall(output):
    is_attack = attacks_in(3000)[np.arange(len(flagged(output))) * 4 + 16]
    return flagged(output)[is_attack].mean()


def test_network_and_baseline_learn_an_attack_that_only_an_own_feature_shows(lab, later):
    output = run(scorer_of(lab, 1), later.flows)
    assert recall(output) > 0.9 and flagged(output)[:150].mean() < 0.05
    assert recall(run(scorer_of(lab, 2), later.flows)) < 0.2
    evidence = next(each.driftgate for each in output.alerts if each.driftgate.reason == "classifier+novelty")
    assert (evidence.features[0].name, evidence.features[0].unit) == ("entropy", "")
    assert evidence.features[0].baseline == pytest.approx(3, abs=0.1)


@pytest.mark.parametrize("policy", [Settings().adapt, "tent"])
def test_batching_and_snapshots_change_nothing_though_own_features_come_and_go(lab, later, policy):
    flows = later.flows[np.arange(3000)]
    flows.column("entropy")[:300] = np.nan
    flows.column("ttl")[2000:] = np.nan
    steps = {100: True, 290: True, 310: True, 850: False, 1900: True, 2500: True}
    scorer = scorer_of(lab, 1)
    assert_same(in_pieces(scorer, Settings(policy), flows, steps), run(scorer, flows, adapt=policy))


def test_own_features_that_a_model_does_not_read_change_nothing(lab, later):
    for version, kept in ((2, ()), (3, ("ttl",))):
        scorer = scorer_of(lab, version)
        assert np.array_equal(scores_of(run(scorer, later.flows)), scores_of(run(scorer, later.flows.with_own(kept))))


def test_a_model_that_is_swapped_in_or_shadows_finds_its_own_features(lab, later):
    early, late = pieces(later.flows, [1400])
    detector = Detector(scorer_of(lab, 3), Settings(), shadow=scorer_of(lab, 1))
    shadowed = detector.process([early])
    assert flagged(shadowed, "shadow")[205:235].all() and not flagged(shadowed)[205:235].all()
    detector.swap(scorer_of(lab, 1))
    output = detector.process([late, END])
    assert flagged(output)[-30:].all() and flagged(output)[:80].mean() < 0.1
    assert output.events[-1].missing_slots == []


def test_a_stream_that_lacks_a_trained_own_feature_is_reported(lab, later):
    assert run(scorer_of(lab, 1), later.flows.with_own(("ttl",))).events[-1].missing_slots == ["entropy"]


def test_retraining_keeps_own_features_that_only_the_sample_has(lab, later):
    earlier = Sample.read(lab / "models/v000001")
    tunnels = earlier.trained.labels.codes > 0
    assert np.median(earlier.trained.flows.column("entropy")[tunnels]) == pytest.approx(7.5, abs=0.1)
    quiet = replace(later, flows=later.flows.with_own(("ttl",)))[:700]
    plan = TrainingPlan(epochs=1, parent=lab / "models/v000001")
    candidate = retrain([Recent.of([quiet])], earlier, ["stream"], plan, holds_out=False)
    assert candidate.manifest.baseline_scaler.own == ("entropy", "ttl")
    assert recall(run(Scorer(candidate, "cpu"), later.flows)) > 0.9


def test_only_a_checkpoint_with_own_features_is_one_that_a_release_refuses(lab, release, tmp_path):
    """With a network that the release has."""
    for text in (TWO_EXTRA, ""):
        chosen = columns_file(tmp_path, text)
        driftgate.train(lab / "earlier.csv", tmp_path / "models", columns=chosen, model="h-net", epochs=1)
    assert '"own"' not in (tmp_path / "models/v000002/manifest.json").read_text()
    flags = "score", lab / "later.csv", "--models", tmp_path / "models", "--model-version"
    assert "upgrade driftgate" in Process(lab, *flags, 1, cwd=release).wait().refusal()
    assert Process(lab, *flags, 2, cwd=release).wait().status == 0


def test_a_table_of_own_columns_alone_trains_and_is_evaluated(tmp_path, week, cli):
    flags = "--columns", columns_file(tmp_path, f"features = {ANONYMOUS}"), "--models", tmp_path / "models"
    for seed, name in enumerate(("earlier.csv", "later.csv")):
        anonymous(4000, seed).to_csv(tmp_path / name, index=False)
    assert cli("train", tmp_path / "earlier.csv", *flags, "--epochs", 4).status == 0
    figures = json.loads(cli("evaluate", tmp_path / "later.csv", *flags, "--json").out)
    assert figures["adapted"]["windows"]["f1"] > 0.9 and figures["classifier"]["windows"]["f1"] > 0.9
    unrelated = run(Scorer(ModelFolder(tmp_path / "models").load(), "cpu"), read(week, "mon").flows)
    assert len(unrelated.events[-1].missing_slots) == 20 and not unrelated.alerts


def test_a_worker_gives_the_alerts_of_score_through_a_kill_in_arrow_and_json(apache, lab, later, cli):
    models = lab / "models"
    first, second, rest = pieces(later.flows, [100, 1900])
    worker = apache.worker(models)
    for part, values in ((first, messages(first)), (second, encode_json(second))):
        apache.send(values)
        until(lambda part=part: worker.metric("flows_consumed_total") > part.headers["row"][-1])
    worker.stop(9)
    apache.send([*messages(rest), encode_mark(END)])
    apache.run("detect", "--models", models, "--until-idle", 0.5)
    flags = lab / "later.csv", "--columns", lab / "columns.toml", "--sensor", "lab"
    expected = cli("score", *flags, "--models", models).records()
    assert expected and apache.read("alerts") == expected
