import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from detector.errors import InputError
from producers.playlist import Playlist
from training.experiments.flow_sets import load_flow_sets
from training.experiments.leakage import check_leakage
from training.experiments.partitions import make_fold, make_pool
from training.experiments.statistics import best_threshold, f1_interval, paired_tests
from training.fitting.scaling import fit_scaler


@pytest.fixture(scope="module")
def two_sets(week, tmp_path_factory):
    """Generated days, the second pair in UNSW-NB15's columns."""
    folder = tmp_path_factory.mktemp("sets")
    early, late = (
        pd.concat(pd.read_csv(week / f"generated-{day}.csv") for day in days)
        for days in (("tuesday", "wednesday"), ("thursday", "friday"))
    )
    pd.concat([early, early[:500]]).to_csv(folder / "first.csv", index=False)
    names = {"pkt_count_fwd": "spkts", "pkt_count_bwd": "dpkts", "byte_count_fwd": "sbytes", "label": "label"}
    late[list(names)].rename(columns=names).assign(dur=late.flow_duration / 1e6, sttl=1).to_csv(
        folder / "second.csv", index=False
    )
    return sorted(folder.iterdir())


@pytest.fixture(scope="module")
def fold(two_sets):
    return make_fold(make_pool(load_flow_sets(Playlist(two_sets)), 0, None))


def test_a_fold_is_balanced_passes_its_checks_and_overlaps_only_in_training(fold):
    assert (fold.pool.codes > 0).mean() == 0.5 and check_leakage(fold)["shared_flows"] == 0
    assert (
        len(fold.test.flow_rows()) == fold.test.windows.size
        and len(fold.training.flow_rows()) < fold.training.windows.size / 7
    )


def with_values(fold, change):
    change(values := fold.pool.values.copy())
    scaler = fit_scaler(values, fold.training.flow_rows(), "robust", fold.scaler.features)
    return replace(fold, pool=replace(fold.pool, values=values), scaler=scaler)


def test_each_kind_of_leak_stops_a_run(fold):
    def copy_a_flow(values):
        values[fold.test.windows[0, 0]] = values[fold.training.windows[0, 0]]

    def blank_attacks(values):
        values[fold.pool.codes > 0, 1] = np.nan

    leaks = {
        "scaler": replace(
            fold, scaler=fit_scaler(fold.pool.values, fold.test.flow_rows(), "robust", fold.scaler.features)
        ),
        "span two": replace(fold, validation=replace(fold.validation, windows=fold.validation.windows - 5)),
        "in two partitions": with_values(fold, copy_a_flow),
        "gives its label away": with_values(fold, blank_attacks),
    }
    for finding, leaky in leaks.items():
        with pytest.raises(InputError, match=finding):
            check_leakage(leaky)


def test_statistics_match_values_worked_out_by_hand():
    targets = np.array([False, False, True, False, True, True])
    assert best_threshold(targets, np.arange(6) / 10) == 0.2
    low, high = f1_interval(np.repeat([True, False], 500), np.tile([True, False], 500), seed=0)
    assert 0.45 < low < 0.48 and 0.52 < high < 0.55
    scores = {"a": [0, 0, 0], "b": [1, 2, 3], "c": [1, -1, 0]}
    runs = [{"model": model, "seed": seed, "f1": f1} for model, own in scores.items() for seed, f1 in enumerate(own)]
    # t = 2 / (1 / sqrt 3) on two degrees of freedom, where p = 1 - t / sqrt(t^2 + 2); there are two tests.
    assert paired_tests(runs, "a") == pytest.approx({"b": 2 * (1 - (12 / 14) ** 0.5), "c": 1})


def test_temporal_shows_what_a_random_split_hides(week, tmp_path, cli):
    [record] = cli(
        "experiment", "temporal", week, "--quick", "--model", "random-forest,tad-ids", "--out", tmp_path, "--json"
    ).records()
    random, by_day = record["summary"][:2]
    assert random["f1"] > 0.95 > 0.6 > by_day["f1"] and by_day["oracle_f1"] >= by_day["f1"]
    page = (tmp_path / "temporal.html").read_text()
    assert page.count("<svg") == 4 and "published oracle" in page and "<script" not in page and " src=" not in page
    assert json.loads((tmp_path / "temporal.json").read_text()) == record and record["seeds"] == [42, 123]


def test_bridge_resumes_shares_runs_with_ablation_and_reruns_when_the_recipe_changes(two_sets, tmp_path, cli):
    def run(experiment, *flags):
        [record] = cli("experiment", experiment, *two_sets, "--quick", "--out", tmp_path, "--json", *flags).records()
        return record["runs"], {path: path.stat().st_mtime_ns for path in (tmp_path / "runs").iterdir()}

    first, files = run("bridge", "--model", "h-net,xgboost")
    (interrupted := min(files)).unlink()
    again, after = run("bridge", "--model", "h-net,xgboost")
    assert [path for path in files if files[path] != after[path]] == [interrupted]
    assert [each["f1"] for each in again] == [each["f1"] for each in first] and first[0]["parameters"] == 71_454
    assert run("ablation", "--model", "h-net")[1] == after
    assert len(run("ablation", "--model", "h-net", "--epochs", 1)[1]) == len(after) + 2


def test_lodo_gives_each_stage_with_an_interval_and_a_row_for_the_pipeline(two_sets, tmp_path, cli):
    flags = "--quick", "--seeds", 1, "--epochs", 1, "--model", "cnn,kitsune,driftgate", "--out", tmp_path, "--json"
    [record] = cli("experiment", "lodo", *two_sets, *flags).records()
    cnn, kitsune, own = record["runs"][:3]
    assert cnn["adapted_auc"] != cnn["zero_shot_auc"] and kitsune["adapted_auc"] == kitsune["zero_shot_auc"]
    assert cnn["calibrated_interval"][0] <= cnn["calibrated_f1"] <= cnn["calibrated_interval"][1]
    assert cnn["ranking"] == ("restored" if cnn["adapted_auc"] > 0.5 else "inverted")
    assert own["all_attack_f1"] == cnn["all_attack_f1"] and len(record["in_order"]) == 2
    assert "none to adapt" in (tmp_path / "lodo.html").read_text()


def test_an_experiment_refuses_what_it_cannot_do(two_sets, week, tmp_path, cli):
    for arguments, cause in (
        (["lodo", week], "at least two"),
        (["bridge", week / "generated-monday.csv"], "one class"),
        (["bridge", week, "--model", "tad-ids"], "read windows"),
        (["temporal", two_sets[1]], "cannot be split by day"),
        (["temporal", week, "--train-days", "mon"], "too few flows on mon"),
    ):
        assert cause in cli("experiment", *arguments, "--out", tmp_path).refusal()


def test_the_drift_experiment_sets_methods_and_peers_side_by_side_in_every_format(week, tmp_path, cli):
    methods = "--model", "default,static,tent,retrained,half-space-trees,kitnet"
    flags = "--drift", "one-direction", "--seeds", "1,2", "--epochs", 2, "--out", tmp_path, "--json"
    [record] = cli("experiment", "drift", week, *methods, *flags).records()
    rows = {row["model"]: row for row in record["summary"] if row["change"] == "one-direction"}
    assert len(rows) == 6 and rows["default"]["false_alarm_rate"] < rows["static"]["false_alarm_rate"] / 4
    assert rows["default"]["flows_to_report"] and rows["static"]["p"] > 0 and rows["tent"]["f1_interval"] is not None
    assert (tmp_path / "drift-one-direction.pdf").read_bytes().startswith(b"%PDF")
    assert "<svg" in (tmp_path / "drift.html").read_text() and "kitnet &" in (tmp_path / "drift.tex").read_text()
    assert len((tmp_path / "drift.csv").read_text().splitlines()) == 1 + 6 + 5
