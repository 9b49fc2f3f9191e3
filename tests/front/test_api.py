"""The Python API: tables in place of files, a model's scores, and what a result records."""

import json
import tomllib

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import driftgate
from benchmarks.release import ROOT
from detector.models.folder import ModelFolder
from driftgate import feeding


@pytest.fixture(scope="module")
def day(week):
    return week / "generated-thursday.csv"


@pytest.fixture
def frame(day):
    return pd.read_csv(day)


def digests(figures):
    return figures.provenance["data"]["sensors"]


def test_a_table_in_any_form_gives_the_files_figures_and_digest(day, frame, stored_models):
    expected = driftgate.evaluate(day, stored_models)
    mixed = frame.astype({"flow_duration": object, "label": "category"})
    mixed.loc[5, "flow_duration"] = str(mixed.loc[5, "flow_duration"])
    timed = frame.assign(timestamp=pd.to_datetime(frame.timestamp)).set_index("timestamp")
    for table in (frame, pa.table(frame), [frame], mixed, timed):
        figures = driftgate.evaluate(table, stored_models)
        assert figures == expected and digests(figures) == digests(expected)


def test_a_seed_alters_a_table_as_it_does_the_file_however_that_is_batched(day, frame, stored_models):
    chopped = pa.Table.from_batches(pa.table(frame).to_batches(700))
    chosen = {"drift": {"name": "sampling", "onset": 500, "shape": "gradual", "span_flows": 900}, "keep_attacks": 0.5}
    rows = driftgate.window_scores(chopped, stored_models, **chosen)
    assert rows.equals(driftgate.window_scores(day, stored_models, **chosen))
    assert (rows.position - rows.flows_since_onset == 500).all()


def test_a_list_of_tables_trains_hunts_and_scores_as_the_files_do(week, stored_models, tmp_path):
    frames = [pd.read_csv(path) for path in sorted(week.glob("*.csv"))]
    assert driftgate.hunt(frames, days="thu,fri") == driftgate.hunt(week, days="thu,fri") != []
    assert list(driftgate.score(frames, stored_models, days="fri")) == list(
        driftgate.score(week, stored_models, days="fri")
    )
    for given in (week, frames):
        driftgate.train(given, tmp_path, days="wed", epochs=1)
        driftgate.train_baseline(given, tmp_path, days="mon", epochs=1)
    weights = [ModelFolder(tmp_path).load(version).manifest.weights_sha256 for version in (1, 2, 3, 4)]
    assert weights[:2] == weights[2:]


def test_a_tables_name_gives_its_day_as_a_files_does(frame, stored_models, tmp_path):
    bare = frame.drop(columns="timestamp")
    bare.to_csv(tmp_path / "friday.csv", index=False)
    expected = driftgate.evaluate(tmp_path / "friday.csv", stored_models)
    named = driftgate.evaluate({"monday": bare[:900], "friday": bare}, stored_models, days="fri")
    assert named == expected and digests(named) == digests(expected)


def test_tables_without_a_clock_play_in_the_order_given(frame, stored_models):
    bare = frame.drop(columns="timestamp")
    pieces = [bare[start : start + 250] for start in range(0, 3000, 250)]
    labels = driftgate.window_scores(pieces, stored_models).attack_flows
    assert labels.equals(driftgate.window_scores(bare, stored_models).attack_flows)


def test_own_column_names_serve_training_and_feeding(frame, tmp_path):
    names = {"time": "At", "src_ip": "From", "flow_duration": "Took", "pkt_count_fwd": "Out", "byte_count_fwd": "Sent"}
    own = frame.rename(columns={"timestamp": "time"})[list(names)].rename(columns=names)
    lines = [
        "[columns]",
        *(f'{ours} = "{theirs}"' for ours, theirs in names.items()),
        "[units]",
        'flow_duration = "us"',
    ]
    (columns := tmp_path / "own.toml").write_text("\n".join(lines))
    driftgate.train_baseline(own, tmp_path / "models", columns=columns, key="sensor", epochs=2)
    model = driftgate.load(tmp_path / "models", columns=columns)
    model.feed(own)
    assert len(model.window_scores()) > 700


@pytest.mark.parametrize(
    ("given", "more", "cause"),
    [
        (7, {}, "not this int"),
        (None, {"drift": {"name": "sampling", "onset": 0.5}}, "a share such as 50%"),
        (None, {"drift": {"name": "sampling", "onset": -1}}, "a number of flows"),
        (None, {"drift": {"name": "sampling", "at": 5}}, "any of onset"),
        (None, {"drift": {"name": "sampling", "span_flows": 0}}, "1 or more flows"),
        (None, {"keep_attacks": "some"}, "takes a share"),
    ],
)
def test_what_cannot_be_played_is_refused(day, stored_models, given, more, cause):
    with pytest.raises(driftgate.InputError, match=cause):
        driftgate.evaluate(given or day, stored_models, **more)


def fed(model, frames):
    windows, flows = [], []
    for frame in [*frames, None]:
        model.finish() if frame is None else model.feed(frame)
        windows.append(model.window_scores())
        flows.append(model.flow_scores())
    return pd.concat(windows, ignore_index=True), pd.concat(flows, ignore_index=True)


@pytest.mark.parametrize("key", ["sensor", "src"])
def test_a_models_scores_are_those_that_evaluate_counts(day, frame, stored_models, key):
    pieces = [frame[:5], frame[5:5], frame[5:1200], frame[1200:]]
    windows, flows = fed(driftgate.load(stored_models, key=key), pieces)
    expected = driftgate.window_scores(day, stored_models, key=key)
    pd.testing.assert_frame_equal(windows, expected[windows.columns], atol=1e-4)
    assert flows.row.is_unique and "label" not in windows
    recalls = (flows.adapted_score > 1).groupby(frame.label[flows.row].to_numpy()).mean()
    families = driftgate.evaluate(day, stored_models, key=key)["adapted"]["families"]
    assert {name: each["recall"] for name, each in families.items()} == pytest.approx(dict(recalls[list(families)]))


def test_a_flows_row_is_its_place_in_the_tables_although_rows_are_skipped(frame, stored_models):
    spoiled = frame.astype({"flow_duration": object})
    spoiled.loc[[10, 1500], "flow_duration"] = "oops"
    _, flows = fed(driftgate.load(stored_models), [spoiled[:1000], spoiled[1000:]])
    assert not {10, 1500} & set(flows.row) and len(flows) > 2990
    assert (pd.to_datetime(frame.timestamp[flows.row], utc=True).to_numpy() == flows.time.to_numpy()).all()


def test_a_model_forgets_old_rows_but_none_that_is_still_waiting(frame, stored_models, monkeypatch):
    monkeypatch.setattr(feeding, "_REMEMBERED_FLOWS", 200)
    model = driftgate.load(stored_models)
    _, flows = fed(model, [frame[start : start + 101] for start in range(0, 3000, 101)])
    assert flows.row.tolist() == list(range(3000))
    [sensor] = model._sensors.values()
    assert sensor.fed_rows(np.array([0, 2999])).tolist() == [-1, 2999]


def test_a_result_records_where_it_came_from_and_its_keys_are_still_tracks(day, frame, stored_models, cli):
    figures = driftgate.evaluate(day, stored_models, adapt="ema", part="0-50%", keep_attacks=0.5)
    assert all("windows" in each for each in figures.values())
    flags = "--adapt", "ema", "--part", "0-50%", "--keep-attacks", "0.5", "--json"
    [printed] = cli("evaluate", day, "--models", stored_models, *flags).records()
    record = figures.provenance
    assert printed == json.loads(json.dumps(figures | {"provenance": record}))
    assert (record["settings"]["adapt"], record["selection"]["part"]) == ("ema", "0-50%")
    assert record["selection"]["thinning"] == {"share": 0.5, "seed": 0}
    assert record["versions"]["driftgate"] == driftgate.__version__
    assert record["model"]["weights_sha256"] == ModelFolder(stored_models).load().manifest.weights_sha256


@pytest.mark.parametrize(("column", "value"), [("flow_duration", 7), ("dst_port", 7), ("label", "Other")])
def test_one_changed_cell_changes_the_digest(frame, stored_models, column, value):
    before = digests(driftgate.evaluate(frame[:400], stored_models))
    frame.loc[399, column] = value
    assert digests(driftgate.evaluate(frame[:400], stored_models)) != before


def test_evaluating_on_training_flows_warns_with_their_share(day, tmp_path, cli):
    driftgate.train_baseline(day, tmp_path, part="0-60%", key="sensor", has_network=False)
    done = cli("evaluate", day, "--models", tmp_path, "--compare", "off", "--json")
    assert done.err.count("too good") == 1 and "60% of these flows (1,800 of 3,000)" in done.err
    assert done.records()[0]["provenance"]["model"]["trained_on_share"] == 0.6
    assert "too good" not in cli("evaluate", day, "--models", tmp_path, "--part", "60-100%").err


def test_there_is_one_version(cli):
    version = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["version"]
    assert driftgate.__version__ == cli("--version").out.strip() == version
    assert f"\nversion: {version}\n" in (ROOT / "CITATION.cff").read_text()
