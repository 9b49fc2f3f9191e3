import json
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
import torch

import driftgate
from detector.models.folder import ModelFolder
from detector.settings import Settings
from detector.worker.model_watcher import ModelWatcher
from producers.playlist import Playlist, Selection
from training.fitting.corpus import gather, labelled, split


@pytest.mark.parametrize("key", ["sensor", "src", "dst"])
def test_validation_shares_no_flow_with_training_and_holds_both_classes(week, key):
    playlist = Playlist([week], Selection(frozenset({0, 1, 2})))
    training, validation = split(labelled(gather(playlist, key, playlist.rows)), seed=0)
    assert not np.intersect1d(training.windows, validation.windows).size
    assert set(training.targets()) == set(validation.targets()) == {False, True}


def test_the_same_seed_gives_the_same_weights_and_another_does_not(week, trained, tmp_path):
    driftgate.train(week, tmp_path, days="mon-wed", epochs=3, seed=1)
    again, first, second = (
        path.read_bytes() for folder in (tmp_path, trained) for path in sorted(folder.glob("v*/weights.*"))
    )
    assert again == first != second


def test_fine_tuning_starts_from_the_parent_and_keeps_its_scaler(week, models, trained, cli):
    assert cli("train", week, "--days", "wed,thu", "--models", models, "--from", models, "--epochs", 1).out == "2\n"
    parent, child, stranger = ModelFolder(models).load(1), ModelFolder(models).load(2), ModelFolder(trained).load(2)
    weights = [each.network.encoder.weight for each in (parent, child, stranger)]
    assert 0 < torch.dist(weights[0], weights[1]) < torch.dist(weights[0], weights[2]) / 5
    assert child.manifest.scaler == parent.manifest.scaler
    assert child.manifest.training["parent_sha256"] == parent.manifest.weights_sha256


@pytest.mark.parametrize(
    ("change", "flags", "cause"),
    [
        (lambda flows: flows[flows.label == "benign"], [], "one class"),
        (lambda flows: flows.drop(columns="label"), [], "no labels"),
        (lambda flows: flows[1190:1250], [], "too few flows"),
        (lambda flows: flows, ["--days", "funday"], "unknown day"),
        (lambda flows: flows, ["--days", "sun"], "no flows fall on sun"),
        (lambda flows: flows.drop(columns="src_ip"), ["--key", "src"], "needs addresses"),
        (lambda flows: flows, ["--model", "resnet"], "unknown network"),
        (lambda flows: flows, ["--model", "tad-ids", "--features", "slots"], "78 columns"),
        (lambda flows: flows, ["--device", "cuda:99"], "not available"),
        (lambda flows: flows[:100], ["--baseline"], "too few flows"),
    ],
)
def test_unfit_training_data_gets_a_clear_error_and_publishes_nothing(change, flags, cause, week, tmp_path, cli):
    change(pd.read_csv(week / "generated-wednesday.csv")).to_csv(tmp_path / "flows.csv", index=False)
    assert cause in cli("train", tmp_path / "flows.csv", "--models", tmp_path / "m", *flags).refusal()
    assert not ModelFolder(tmp_path / "m").versions()


def test_trainers_that_publish_at_once_take_different_versions(scorer, tmp_path):
    with ThreadPoolExecutor(4) as threads:
        assert sorted(threads.map(ModelFolder(tmp_path).publish, [scorer.checkpoint] * 8)) == list(range(1, 9))


def test_promote_and_rollback_pass_over_a_corrupt_version_and_a_new_one_serves(models, scorer, cli):
    def statuses():
        return [row["status"] for row in cli("models", "list", "--models", models, "--json").records()]

    for _ in range(2):
        ModelFolder(models).publish(scorer.checkpoint)
    (models / "v000002/weights.safetensors").write_bytes(b"")
    assert statuses() == ["ready", "refused", "serving"]
    assert "truncated" in cli("models", "promote", 2, "--models", models).refusal()
    assert cli("models", "rollback", "--models", models).status == 0 and statuses()[0] == "serving"
    ModelFolder(models).publish(scorer.checkpoint)
    assert statuses() == ["ready", "refused", "ready", "serving"]


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"format_version": 3}, "upgrade"),
        ({"window": 16}, "not 32"),
        ({"network": "cnn"}, "not those of"),
        ({"network": "this"}, "unknown network"),
    ],
)
def test_an_unfit_checkpoint_is_refused_and_imports_nothing(models, change, cause):
    (path := models / "v000001/manifest.json").write_text(json.dumps(json.loads(path.read_text()) | change))
    with pytest.raises(driftgate.CheckpointError, match=cause):
        driftgate.load(models)
    assert "this" not in sys.modules


def test_a_baseline_ignores_labels_sets_attacks_aside_and_alerts_on_them(week, tmp_path, cli):
    flows = pd.concat([pd.read_csv(week / f"generated-{day}.csv") for day in ("monday", "thursday")])
    flows = flows[(flows.label == "benign") & (flows.timestamp < "2024-01-02") | (flows.label == "Port scan")][:3150]
    for name, frame in (("with", flows), ("without", flows.drop(columns="label"))):
        frame.to_csv(tmp_path / f"{name}.csv", index=False)
        assert (
            cli("train", tmp_path / f"{name}.csv", "--baseline", "--epochs", 3, "--models", tmp_path / "m").status == 0
        )
    first, second = ModelFolder(tmp_path / "m").load(1).manifest, ModelFolder(tmp_path / "m").load(2).manifest
    assert first.weights_sha256 == second.weights_sha256 and first.key == "src" and first.training["set_aside"] >= 30
    result = driftgate.evaluate(week, tmp_path / "m", days="tue")["adapted"]
    alerts = list(driftgate.score(week, tmp_path / "m", days="thu"))
    assert result["windows"]["false_alarm_rate"] < 0.02 and "203.0.113.66" in {each["src_ip"] for each in alerts}
    assert first.network == "set-net" and {each["driftgate"]["family"] for each in alerts} == {None}


def test_a_baseline_with_no_network_alerts_by_novelty_alone(week, tmp_path, cli):
    assert cli("train", week, "--days", "mon", "--baseline", "--model", "none", "--models", tmp_path).status == 0
    alerts = driftgate.score(week, tmp_path, days="thu")
    assert {(each["driftgate"]["reason"], each["driftgate"]["classifier"]) for each in alerts} == {("novelty", None)}


@pytest.mark.parametrize(
    ("flags", "network"),
    [(["--scaler", "robust"], "h-net"), (["--recipe", "mixed"], "h-net"), (["--features", "slots"], "set-net")],
)
def test_the_releases_flags_train_a_network_that_can_take_them(week, tmp_path, cli, flags, network):
    assert cli("train", week, "--days", "wed", "--epochs", 1, "--models", tmp_path, *flags).status == 0
    assert ModelFolder(tmp_path).load().manifest.network == network
    assert driftgate.evaluate(week, tmp_path, days="thu")["adapted"]["windows"]["recall"] > 0.9


def test_a_released_checkpoint_is_fine_tuned_as_the_network_that_it_is(week, stored_models, tmp_path, cli):
    assert cli("train", week, "--days", "wed", "--epochs", 1, "--from", stored_models, "--models", tmp_path).status == 0
    assert ModelFolder(tmp_path).load().manifest.network == ModelFolder(stored_models).load().manifest.network


def test_a_version_that_loads_but_cannot_score_does_not_stop_a_start(models):
    checkpoint = ModelFolder(models).load()
    next(iter(checkpoint.network.norm_layers().values())).running_var.fill_(-1)
    ModelFolder(models).publish(checkpoint)
    assert (
        ModelWatcher(ModelFolder(models), "cpu", Settings()).scorer.checkpoint.version
        == driftgate.load(models).version
        == 1
    )
