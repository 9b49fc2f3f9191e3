"""Benign changes laid over a replay, and the figures that measure who follows them."""

import numpy as np
import pandas as pd
import pytest

import driftgate
from detector.flows.labels import LabelledFlows
from detector.flows.vocabulary import COLUMN
from detector.measurement.recovery import recovery
from detector.wire.flows import encode_arrow
from producers.altering.drift import CHANGES, Drift
from producers.playlist import Playlist, Selection
from tests.support.flows import read


def played(path, *drift, **more):
    playlist = Playlist([path], Selection(sensor="lab", drift=Drift(*drift, **more)))
    return LabelledFlows.join([each for each in playlist if isinstance(each, LabelledFlows)])


def differs(one, other):
    return ~np.isclose(one.flows.values, other.flows.values, equal_nan=True).all(axis=1)


@pytest.fixture(scope="module")
def day(week):
    return week / "generated-thursday.csv"


@pytest.mark.parametrize("name", [name for name in CHANGES if name != "new-service"])
def test_a_change_alters_attacks_too_from_its_onset_and_by_its_seed(day, name):
    plain = read(day)
    changed = played(day, name, "500")
    is_altered = differs(plain, changed)
    assert not is_altered[:500].any() and is_altered[plain.labels.codes > 0].any() and is_altered[500:].mean() > 0.05
    assert changed.onset.row == 500 and np.array_equal(changed.labels.codes, plain.labels.codes)
    assert not differs(changed, played(day, name, "500")).any() and (changed.flows.values[:, :4] >= 0).all()


def test_a_new_service_adds_benign_flows_on_one_new_port(day):
    plain = read(day)
    changed = played(day, "new-service", "50%")
    is_new = changed.flows.headers["source"] == b"new-service"
    assert is_new.sum() > 100 and not is_new[:1500].any() and not changed.labels.codes[is_new].any()
    assert len(set(changed.flows.headers["dst_port"][is_new])) == 1 and not differs(plain, changed[~is_new]).any()


@pytest.mark.parametrize(
    ("shape", "shares"), [("sudden", [1, 1, 1]), ("gradual", [0.5, 1, 1]), ("recurring", [1, 0, 1])]
)
def test_shapes(day, shape, shares):
    is_altered = differs(read(day), played(day, "header-bytes", "0", shape, 1000))
    assert is_altered.reshape(3, 1000).mean(axis=1) == pytest.approx(shares, abs=0.06)


def test_the_onset_is_in_nothing_that_a_scorer_reads(day):
    """Before a gradual change touches any flow, the flows are the unaltered ones to the byte."""
    changed = played(day, "one-direction", "500", "gradual", 10**12)
    assert changed.onset and encode_arrow(changed.flows) == encode_arrow(read(day).flows)


@pytest.mark.parametrize(
    ("flags", "cause"),
    [(["--drift", "fog"], "unknown change"), (["--drift", "sampling", "--drift-at", "9999999"], "nothing was altered")],
)
def test_a_change_that_cannot_be_laid_is_refused(day, trained, cli, flags, cause):
    assert cause in cli("score", day, "--models", trained, *flags).refusal()


def test_paths_under_one_sensor_play_in_the_order_given(week):
    paths = [week / f"generated-{name}.csv" for name in ("tuesday", "monday", "tuesday")]
    playlist = Playlist(paths, Selection(sensor="lab"))
    flows = LabelledFlows.join([each for each in playlist if isinstance(each, LabelledFlows)]).flows
    assert (flows.headers["time_us"][::3000] // 86_400_000_000 % 7).tolist() == [5, 4, 5]
    assert len(set(flows.headers["source"])) == 3 and flows.values[0, COLUMN["flow_duration"]] > 0


def test_recovery_is_counted_from_the_onset_to_the_first_calm_stretch():
    labels = np.array(["attack"] * 10 + ["benign"] * 100 + ["attack"] * 10 + ["benign"] * 600 + ["attack"] * 10)
    scores = np.repeat([2, 2, 0, 0, 2, 0], [10, 100, 10, 600, 5, 5])
    rows = pd.DataFrame({"label": labels, "flows_since_onset": 4 * (np.arange(len(labels)) - 10)})
    figures = recovery(rows, scores, budget=0.005)
    assert (figures["flows_to_recover"], figures["false_alarms_until_recovered"]) == (4 * 98, 98)
    assert (figures["recall_before"], figures["recall_during"], figures["recall_after"]) == (1, None, 0.25)


def test_the_file_and_the_api_give_the_window_rows_behind_the_figures(week, trained, tmp_path, cli):
    flags = "--days", "thu,fri", "--models", trained, "--drift", "one-direction", "--json"
    [figures] = cli("evaluate", week, *flags, "--scores", tmp_path / "s.parquet").records()
    rows = pd.read_parquet(tmp_path / "s.parquet")
    assert rows.equals(driftgate.window_scores(week, trained, days="thu,fri", drift="one-direction"))
    assert {"time", "key", "label", "adapted_classifier", "frozen_novelty", "classifier_score"} <= set(rows)
    assert (rows.adapted_score[rows.label == "attack"] > 1).mean() == figures["adapted"]["windows"]["recall"]
    [own] = figures["recovery"].values()
    assert own["onset_flow"] == 3000 and 0 < own["flows_to_report"] < 400
