"""Only a better model serves."""

import logging
import shutil

import numpy as np
import pandas as pd
import pytest

import driftgate
from detector.errors import CheckpointError
from detector.flows.labels import BENIGN, UNKNOWN, LabelledFlows, Labels
from detector.incidents.register import Register
from detector.inference.scorer import Scorer
from detector.models.folder import ModelFolder
from detector.models.sample import Sample
from detector.pipeline.detector import Detector
from detector.settings import Settings
from detector.worker.model_watcher import ModelWatcher
from producers import generated
from tests.support.flows import flagged, read, stream, traffic
from tests.support.processes import until
from training.fitting.baseline import BaselinePlan
from training.fitting.trainer import TrainingPlan
from training.retraining.candidate import Recent, renew_baseline, retrain
from training.retraining.gate import judge
from training.retraining.trial import Trial


def gate(cli, models, version, *flows):
    [verdict] = cli("models", "gate", version, *flows, "--models", models, "--json").records()
    return verdict


def serving(cli, models):
    return next(
        row["version"]
        for row in cli("models", "list", "--models", models, "--json").records()
        if row["status"] == "serving"
    )


def test_a_better_model_is_held_until_the_gate_promotes_it_and_the_list_says_why(cli, week, models):
    flags = "--days", "thu", "--models", models, "--epochs", 4
    assert cli("train", week, *flags, "--from", models, "--hold", "--hold-out").out == "2\n"
    assert serving(cli, models) == 1
    verdict = gate(cli, models, 2, week, "--days", "thu,fri")
    assert verdict["promoted"] and any("bare classifier finds" in reason for reason in verdict["reasons"])
    assert verdict["figures"]["recall"]["HTTP flood of earlier days"]["classifier"]["challenger"] > 0.95
    assert verdict["figures"]["flows"] == pytest.approx(3750, abs=130)
    row = cli("models", "list", "--models", models, "--json").records()[1]
    assert (row["status"], row["parent"], row["fate"], row["reasons"]) == ("serving", 1, "promoted", verdict["reasons"])
    assert "generated-thursday.csv" in cli("models", "list", "--models", models).out


def test_a_model_trained_on_inverted_labels_is_refused_and_no_rollback_reaches_it(cli, week, models, tmp_path):
    day = pd.read_csv(week / "generated-wednesday.csv")
    day.assign(label=np.where(day.label == "benign", "attack", "benign")).to_csv(tmp_path / "inverted.csv", index=False)
    cli("train", tmp_path / "inverted.csv", "--models", models, "--hold", "--epochs", 2)
    verdict = gate(cli, models, 2, week, "--days", "thu")
    assert not verdict["promoted"] and verdict["outcome"] == "refused" and "of benign flows" in verdict["reasons"][0]
    shutil.copytree(models / "v000001", models / "v000003")
    assert "version 1 serves" in cli("models", "rollback", "--models", models).err


@pytest.fixture(scope="module")
def inverted(week, tmp_path_factory):
    folder = tmp_path_factory.mktemp("inverted")
    day = pd.read_csv(week / "generated-wednesday.csv")
    day.assign(label=np.where(day.label == "benign", "attack", "benign")).to_csv(folder / "inverted.csv", index=False)
    driftgate.train(folder / "inverted.csv", folder / "models", epochs=2)
    return ModelFolder(folder / "models").load()


@pytest.mark.parametrize("workers", [(), ("--adapt", "off"), ("--key", "src")])
def test_a_sound_model_replaces_one_that_was_trained_on_inverted_labels(cli, week, scorer, inverted, tmp_path, workers):
    folder = ModelFolder(tmp_path / "models")
    folder.publish(inverted)
    folder.publish(scorer.checkpoint, hold=True)
    verdict = gate(cli, folder.path, 2, week, "--days", "thu,fri", *workers)
    assert verdict["figures"]["alarms"]["classifier"]["serving"] > 0.9
    assert verdict["promoted"], "\n".join(verdict["reasons"]) + str(verdict["figures"]["alarms"])


@pytest.mark.parametrize(
    ("serving_alarms", "new_alarms", "serving_attack", "new_attack", "outcome"),
    [
        (1000, 0, 1.5, 1.5, "promoted"),  # the serving one found the attack only by flagging everything
        (500, 0, 1.5, 0.0, "promoted"),
        (500, 0, 9.0, 0.0, "refused"),  # it is noisy, but would still find the attack if it were quiet
        (501, 0, 9.0, 0.0, "promoted"),  # it flags most flows, so nobody learns of the attack from it
        (4, 0, 1.5, 0.0, "refused"),  # within the budget, its recall is its own
        (0, 0, 0.9, 0.0, "held"),  # what it scores under its threshold, it has not found
        (0, 9, 0.0, 1.5, "held"),  # the challenger cannot buy recall with false alarms either
        (0, 9, 0.0, 9.0, "promoted"),
    ],
)
def test_recall_is_compared_at_equal_false_alarms(
    scorer, monkeypatch, serving_alarms, new_alarms, serving_attack, new_attack, outcome
):
    """Each version gives 2 to so many of 1,000 benign flows, and one score to all of an attack's."""
    labelled = LabelledFlows(stream(traffic(1200)), Labels((np.arange(1200) >= 1000).astype(np.int32), ("attack",)))
    challenger = Scorer(scorer.checkpoint, "cpu")

    def trial_of(model, streams, workers):
        alarms, attack = (new_alarms, new_attack) if model is challenger else (serving_alarms, serving_attack)
        scores = np.append(2.0 * (np.arange(1000) < alarms), np.full(200, attack))
        tracks = dict.fromkeys(("adapted", "classifier", "static"), scores)
        return Trial(streams, labelled.labels, tracks, labelled.labels.codes == BENIGN, Register())

    monkeypatch.setattr(Trial, "of", trial_of)
    assert judge(challenger, scorer, [labelled], Sample.empty()).outcome == outcome


def test_a_trial_counts_the_windows_that_alert_and_not_the_flows_that_stand_out(scorer):
    flows = stream(traffic(2000), traffic(1000, generated.SCAN, 0.6))
    trial = Trial.of(scorer, [LabelledFlows(flows, Labels.unknown(len(flows)))])
    of_windows = flagged(Detector(scorer, Settings()).process([flows]))
    assert of_windows.any() and np.array_equal(trial.flagged["adapted"][32:], np.repeat(of_windows[1:], 4))


def test_unlabelled_flows_beside_a_labelled_attack_set_no_threshold():
    codes = np.full(400, UNKNOWN, np.int32)
    codes[[0, 10]] = 1, BENIGN
    labelled = LabelledFlows(stream(traffic(400)), Labels(codes, ("attack",)))
    trial = Trial([labelled], labelled.labels, {"adapted": np.arange(400)}, np.arange(400) < 300, Register())
    assert trial.benign_scores("adapted").tolist() == [10, *range(65, 300)]


def test_the_gate_runs_both_versions_as_the_workers_would(cli, week, models):
    cli("train", week, "--days", "mon", "--baseline", "--key", "src", "--models", models, "--hold", "--epochs", 1)
    flows = read(week, "thu")

    def alarms(*flags):
        shutil.copytree(models, copy := models.with_name("-".join(("copy", *flags))))
        return gate(cli, copy, 2, week, "--days", "thu", *flags)["figures"]["alarms"]["adapted"]

    def expected(**settings):
        return {
            name: Trial.of(Scorer(ModelFolder(models).load(version)), [flows], Settings(**settings)).alarm_share(
                "adapted"
            )
            for name, version in (("serving", 1), ("challenger", 2))
        }

    wide = alarms("--false-alarm-budget", "0.1")  # at the default, neither raises a false alarm by any key
    assert wide == expected(key="sensor", false_alarm_budget=0.1) != expected(false_alarm_budget=0.1)
    chosen = alarms("--key", "dst", "--adapt", "off", "--false-alarm-budget", "0.1")
    assert chosen == expected(key="dst", adapt="off", false_alarm_budget=0.1) != expected(key="dst", adapt="off")


@pytest.mark.parametrize(
    ("attack_goes_on", "reason"), [(True, "no longer finds"), (False, "may have learned an attack")]
)
def test_a_baseline_from_a_day_that_is_two_fifths_attack_is_refused_with_no_labels(
    cli, tmp_path, monkeypatch, attack_goes_on, reason
):
    for day in range(3):
        monkeypatch.setitem(
            generated._ATTACKS,
            day,
            [("flood", generated.HTTP_FLOOD, 0.3, 0.75)] * (day == 1 or (day == 2 and attack_goes_on)),
        )
        generated.generate_day(day, 0, 4000).drop(["label"]).to_pandas().to_csv(tmp_path / f"{day}.csv", index=False)
    models = tmp_path / "models"
    for day in (0, 1):
        flags = "--baseline", "--key", "sensor", "--epochs", 2, *["--hold"] * day
        cli("train", tmp_path / f"{day}.csv", "--models", models, *flags)
    verdict = gate(cli, models, 2, tmp_path / "2.csv")
    assert verdict["outcome"] == "refused" and reason in " ".join(verdict["reasons"]) and serving(cli, models) == 1


def test_flows_that_were_trained_on_are_no_evidence_and_an_equal_model_is_no_better(cli, week, models):
    ModelFolder(models).publish(ModelFolder(models).load(1), hold=True)
    assert "not enough evidence: 0 flows" in gate(cli, models, 2, week, "--days", "mon-wed")["reasons"][0]
    assert "not enough evidence that it is better" in gate(cli, models, 2, week, "--days", "thu")["reasons"][0]
    assert serving(cli, models) == 1
    cli("models", "promote", 2, "--models", models)
    assert serving(cli, models) == 2


def test_a_few_labels_of_an_attack_that_never_fills_a_window_are_enough(trained):
    flows = stream(traffic(6000, generated.THEFT, 0.05))
    is_attack = flows.headers["dst_port"] == generated.THEFT.port
    codes = np.where(np.arange(len(flows)) % 10 == 0, is_attack, UNKNOWN).astype(np.int32)
    recent = Recent.of([LabelledFlows(flows, Labels(codes, ("theft",)))])
    scorer = Scorer(retrain([recent], Sample.empty(), [], TrainingPlan(epochs=3), holds_out=False))
    later = stream(traffic(1000, seed=1), traffic(300, generated.THEFT, seed=1))
    flagged = Trial.of(scorer, [LabelledFlows(later, Labels.unknown(len(later)))]).flagged["classifier"]
    assert flagged[:1000].mean() < 0.05 and flagged[1040:].mean() > 0.95


def test_neither_an_incident_nor_a_burst_becomes_normal(week):
    flows = stream(traffic(3000), traffic(3000, generated.HTTP_FLOOD), step_us=10_000_000)
    unlabelled = LabelledFlows(flows, Labels.unknown(len(flows)))
    burst = unlabelled[np.arange(len(flows))]
    burst.flows.headers["time_us"][3000:] = burst.flows.headers["time_us"][3000]
    recents = [Recent.of([unlabelled]), Recent(unlabelled, np.arange(6000) >= 3000), Recent.of([burst])]
    baselines = [renew_baseline([each], "sensor", [], False, BaselinePlan(has_network=False)) for each in recents]
    recalls = [Trial.of(Scorer(each), [unlabelled]).flagged["static"][3100:].mean() for each in baselines]
    assert recalls[0] < 0.1 and min(recalls[1:]) > 0.95


def test_the_sample_is_bounded_and_names_no_host(trained, week):
    sample = Sample.read(trained / "v000001")
    assert set(sample.trained.labels.family_counts()) == {"HTTP flood", "Password guessing"}
    large = Sample(LabelledFlows.join([read(week)] * 3), sample.held_out)
    (folder := trained.parent / "sampled").mkdir()
    (folder / "sample.bin").write_bytes(large.packed())
    kept = Sample.read(folder).trained
    assert (kept.labels.codes == BENIGN).sum() <= 12_000 and max(kept.labels.family_counts().values()) <= 1000
    assert np.char.startswith(kept.flows.headers["src_ip"], b"host-").all()


def test_a_hot_load_says_when_the_key_differs_or_the_folder_was_rebuilt(cli, week, models, trained, caplog):
    cli("train", week, "--days", "mon", "--baseline", "--model", "none", "--models", models.parent / "by-source")
    caplog.set_level("INFO")
    logging.getLogger().addHandler(caplog.handler)  # the command line has put its own in place of all others
    watcher = ModelWatcher(ModelFolder(models), "cpu", Settings())
    watcher.start()
    try:
        shutil.rmtree(models)
        shutil.copytree(trained / "v000002", models / "v000001")
        until(lambda: watcher.scorer.checkpoint.manifest == ModelFolder(trained).load(2).manifest, 20)
        ModelFolder(models).publish(ModelFolder(models.parent / "by-source").load())
        until(lambda: watcher.version == 2, 20)
    finally:
        watcher.stop()
    assert "now holds another model" in caplog.text and "made for windows by src" in caplog.text
    assert "version 2 on cpu, tuned float32" in caplog.text


def test_one_versions_own_folder_can_be_compared_and_a_failed_write_names_its_path(cli, week, trained, tmp_path):
    flags = "--days", "thu", "--models", trained, "--json"
    [figures] = cli("evaluate", week, *flags, "--compare", trained / "v000002").records()
    [second] = cli("evaluate", week, *flags, "--model-version", 2).records()
    assert list(figures["compared"].values()) == [second["adapted"]]
    (tmp_path / "file").touch()
    with pytest.raises(CheckpointError, match="file/models: cannot write"):
        ModelFolder(tmp_path / "file/models").publish(ModelFolder(trained).load())
