"""The drift experiment's streams, figures and journal."""

import sys
from dataclasses import replace
from itertools import product

import numpy as np
import pytest

from detector.errors import InputError
from detector.flows.batch import FlowBatch, equal_runs, flow_ids
from detector.flows.labels import BENIGN, LabelledFlows, Labels
from detector.inference.scorer import Scorer
from detector.models.folder import ModelFolder
from detector.pipeline.detector import Detector
from detector.settings import Settings
from producers.altering.drift import Drift
from producers.playlist import Playlist, Selection
from producers.reading.synthetic_clock import parse_days
from tests.support.plugins import install_examples
from tests.support.processes import Process
from training.evaluation.streams import evaluate
from training.experiments import drift
from training.experiments.drift_summary import summarise
from training.experiments.stream_figures import flow_figures, measure
from training.experiments.study import Journal, Study
from training.experiments.traffic import Days, Traffic, build_stream, onset_position, resampled
from training.fitting.corpus import gather
from training.fitting.seen import is_seen


def playlist(week, days):
    return Playlist([week], Selection(parse_days(days), "stream"))


@pytest.fixture(scope="module")
def days(week):
    return Days.of(playlist(week, "mon-wed"), playlist(week, "thu,fri"))


def contents(flows):
    """Generated flows all differ, so their values identify them whatever their ids."""
    return [row.tobytes() for row in flows.flows.values]


def test_stream_0_is_the_recording_and_others_reorder_it_with_each_attack_once(days):
    assert contents(build_stream(days, Traffic(), None, 1, 0)) == contents(days.later)
    draws = [(1, 1), (1, 1), (1, 2), (2, 1)]
    first, again, *others = (build_stream(days, Traffic(), None, *draw) for draw in draws)
    assert contents(first) == contents(again) and all(contents(first) != contents(other) for other in others)
    attacks = [sorted(contents(flows[flows.labels.codes > BENIGN])) for flows in (first, days.later)]
    assert attacks[0] == attacks[1]
    headers = first.flows.headers
    assert len(set(flow_ids(headers["source"], headers["row"]))) == len(first)
    assert (np.diff(headers["time_us"]) >= 0).all()


def test_resampling_repeats_some_benign_stretches_and_keeps_a_flood_in_one_piece():
    flows = FlowBatch.blank("stream", 40 * 512)
    flows.values[:, 0] = np.arange(len(flows))
    codes = np.repeat(np.int32([0, 1, 0]), [10 * 512, 5 * 512, 25 * 512])
    stream = resampled(LabelledFlows(flows, Labels(codes, ("flood",))), np.random.default_rng(0))
    [flood] = [run for run in equal_runs(stream.labels.codes) if stream.labels.codes[run.start]]
    assert stream.flows.values[flood, 0].tolist() == list(range(10 * 512, 15 * 512)) and flood.start != 10 * 512
    assert len(stream) == len(flows) > len(set(stream.flows.values[:, 0]))


def test_onsets_vary_about_the_recorded_one_and_a_change_leaves_the_flows_before_it_alone(days):
    altered = [build_stream(days, Traffic(), Drift("header-bytes", "fri"), 1, number) for number in range(6)]
    recorded, *onsets = map(onset_position, altered)
    assert recorded == 3000 and len(set(onsets)) == 5 and 1400 < min(onsets) < recorded < max(onsets) < 4600
    plain = contents(build_stream(days, Traffic(), None, 1, 1))
    is_same = np.array([ours == theirs for ours, theirs in zip(contents(altered[1]), plain, strict=True)])
    assert is_same.argmin() == onsets[0]


@pytest.mark.parametrize("number", [0, 1])
def test_known_families_are_strewn_evenly_and_no_flow_of_their_stream_was_trained_on(days, number):
    stream = build_stream(days, Traffic(attack_share=0.02, known=True), None, 1, number)
    counts = stream.labels.family_counts()
    assert set(counts) == {"Password guessing", "HTTP flood"} and len(set(counts.values())) == 1
    is_attack = stream.labels.codes > BENIGN
    assert is_attack.mean() == pytest.approx(0.02, abs=0.0003)
    assert all(0.005 < quarter.mean() < 0.04 for quarter in np.array_split(is_attack, 4))
    assert not set(contents(stream)) & set(contents(days.training))
    assert set(contents(stream[is_attack])) <= set(contents(days.held_out))
    gaps_us = np.diff(stream.flows.headers["time_us"])
    assert 0.5 < np.median(gaps_us[is_attack[1:]]) / np.median(gaps_us) < 2


def test_a_family_that_training_never_saw_is_not_called_known(days):
    guessing = days.training.labels.families.index("Password guessing") + 1
    days = replace(days, training=days.training[days.training.labels.codes != guessing])
    assert list(build_stream(days, Traffic(known=True), None, 1, 0).labels.family_counts()) == ["HTTP flood"]


def test_a_model_of_the_experiment_knows_every_file_that_it_was_trained_on(days):
    seen = gather([days.training], "sensor", len(days.training)).seen
    assert is_seen(days.training.flows.headers, seen).all() and not is_seen(days.later.flows.headers, seen).any()


def test_each_kind_of_traffic_has_a_name_of_its_own():
    assert [each.name for each in (Traffic(), Traffic(0.02), Traffic(attack_share=0.02), Traffic(known=True))] == [
        "later days",
        "later days, 2% of attacks kept",
        "later days, strewn at 2%",
        "known families, strewn at 2%",
    ]


def test_a_share_or_an_onset_that_cannot_be_is_refused(days):
    with pytest.raises(InputError, match="--attack-share"):
        Traffic(attack_share=0.6)
    with pytest.raises(InputError, match="no flow comes at or after"):
        build_stream(days, Traffic(), Drift("sampling", "1000000"), 1, 1)


def test_flow_recall_keeps_within_the_stated_rate_and_a_tiny_family_stays_out_of_the_mean():
    benign = np.append(np.zeros(96), [2, 2, 2, 3])  # ties: flagging the 2s would be 4%
    scores = np.concatenate([benign, np.tile([2, 2.5], 5), np.tile([0, 0, 0, 9], 5), [9]])
    labels = Labels(np.repeat([0, 1, 2, 3], [100, 10, 20, 1]), ("a", "b", "tiny"))
    figures = flow_figures(scores, labels, 0.02)
    assert [each["recall"] for each in figures["families"].values()] == [0.5, 0.25, 1]
    assert figures["flow_recall"] == 0.375
    assert figures["own_flow_recall"] == 0.625 and figures["own_flow_false_alarm_rate"] == 0.04


def test_the_bench_counts_as_evaluate_does(week, trained, days):
    scorer = Scorer(ModelFolder(trained).load())
    ours = measure(scorer, Settings(), days.later)
    theirs = evaluate(playlist(week, "thu,fri"), {"": Detector(scorer, Settings())})[""].results()["adapted"]
    assert ours["f1"] == theirs["windows"]["f1"] > 0.5
    assert ours["own_flow_false_alarm_rate"] == theirs["flows"]["false_alarm_rate"]
    assert {name: each["own_recall"] for name, each in ours["families"].items()} == {
        name: each["recall"] for name, each in theirs["families"].items()
    }


def test_the_worst_run_is_the_lowest_recall_and_the_highest_false_alarm_rate():
    case = {"traffic": "later days", "change": "sampling", "model": "default"}
    runs = [
        case
        | {"seed": seed, "f1": f1, "false_alarm_rate": 1 - f1, "flows_to_recover": delay}
        | {"families": {"scan": {"flows": 20, "recall": f1}}}
        for seed, f1, delay in ((1, 1.0, 10), (1, 0.5, None), (2, 0.75, 10), (2, 0.75, 10))
    ]
    [row] = summarise(runs, "default")
    assert (row["f1"], row["f1_worst"], row["false_alarm_rate_worst"]) == (0.75, 0.5, 0.5)
    assert row["f1_interval"] == 0  # over seeds, whose means agree
    assert row["flows_to_recover"] is None and row["families"]["scan"]["recall_worst"] == 0.5


@pytest.mark.parametrize("edited", ["my_plug_in/helper.py", "our_package/__init__.py"])
def test_a_run_is_served_again_until_any_code_that_it_depends_on_changes(tmp_path, monkeypatch, edited):
    files = {
        "my_plug_in/__init__.py": "",
        "my_plug_in/helper.py": "",
        "our_package/__init__.py": "",
        "my_plug_in-1.dist-info/METADATA": "Name: my-plug-in\nVersion: 1\n",
        "my_plug_in-1.dist-info/entry_points.txt": "[driftgate.policies]\nmine = my_plug_in:Mine\n",
    }
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)
    monkeypatch.setattr(sys, "path", [str(tmp_path), *sys.path])
    monkeypatch.setattr("training.experiments.code_digest._OWN_PACKAGES", ["our_package"])

    def served(answer, **settings):
        journal = Journal(Study(tmp_path / "out"), {}, lambda share, news: None, settings)
        [run] = journal.complete("test", [{"seed": 1}], lambda seed, progress: {"answer": answer})
        return run["answer"], journal.keeping("models")

    first = served("first")
    assert served("second") == first and served("other", network="cnn")[0] == "other"
    (tmp_path / edited).write_text("RATE = 2\n")
    answer, models = served("third")
    assert answer == "third" and models != first[1]


def test_every_plug_in_has_a_row_even_under_a_name_that_is_taken(monkeypatch):
    ours = drift.rows()
    monkeypatch.setattr(drift, "policies", lambda: ["off", "mine", "static"])
    monkeypatch.setattr(drift, "methods", lambda: ["adaptive", "mine", "retrained"])
    rows = drift.rows()
    assert {name: row.settings.adaptation for name, row in rows.items() if row != ours.get(name)} == {
        "mine": "mine",
        "mine+following": "mine",
        "policy:static": "static",
        "static+following": "static",
        "method:mine": "mine",
        "method:retrained": "retrained",
    }


def test_the_manuals_methods_and_change_run_in_the_experiment_and_again_after_an_edit(week, tmp_path):
    environment = install_examples(tmp_path)

    def recalls():
        flags = "--model", "neighbours,river-trees", "--drift", "vpn", "--seeds", 1, "--epochs", 1, "--json"
        run = Process(tmp_path, "experiment", "drift", week, *flags, "--out", tmp_path / "out", environment=environment)
        [record] = run.wait().records()
        return {(row["model"], row["change"]): row["own_flow_recall"] for row in record["summary"]}

    first = recalls()
    assert set(first) == set(product(("neighbours", "river-trees"), ("unaltered", "vpn"))) and all(first.values())
    with (tmp_path / "my_detector.py").open("a") as source:
        source.write("\nRiverTrees.score = lambda self, windows: np.zeros(len(windows))\n")
    assert recalls() == first | {("river-trees", "unaltered"): 0, ("river-trees", "vpn"): 0}
