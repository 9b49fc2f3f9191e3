"""What the second release stored opens whole, and goes on as it did there. The traffic is generated."""

import json
import os
import shutil
import subprocess
import sys
import threading
import tomllib

import msgspec
import numpy as np
import pytest

from benchmarks.release import ROOT
from detector.incidents.changes import Changes
from detector.measurement.join import LabelJoin
from detector.measurement.scoreboard import results
from detector.models.folder import ModelFolder
from detector.models.history import history_of
from detector.models.sample import Sample
from detector.wire.labels import decode_labels
from detector.wire.scores import decode_scores
from driftgate.service.config import read_config
from producers.following.steps import Progress, steps
from producers.playlist import Selection
from tests.released.stored import SCENARIOS, STORED, install_plugins, stored_json, stored_state, stored_topic
from tests.support.superset import differences, without_window_severity


@pytest.fixture(scope="module")
def resumed(tmp_path_factory):
    """In a process of its own, since plug-ins are looked for only once."""
    path = os.pathsep.join(map(str, [ROOT, install_plugins(tmp_path_factory.mktemp("plugins"))]))
    command = [sys.executable, "-m", "tests.released.stored"]
    done = subprocess.run(command, env=os.environ | {"PYTHONPATH": path}, capture_output=True, text=True)
    assert done.returncode == 0 and "passed over" not in done.stderr, done.stderr
    return json.loads(done.stdout)


@pytest.mark.parametrize("way", ["at once", "saved again"])
@pytest.mark.parametrize("scenario", [each for each in SCENARIOS if each != "one-way"])
def test_a_snapshot_goes_on_with_the_releases_alerts(resumed, scenario, way):
    released = [each for each in stored_json(f"{scenario}/later-alerts") if not is_by_a_rule(each)]
    alerts = [each for each in resumed[scenario][way] if not is_by_a_rule(each)]
    assert released and [each["alert_id"] for each in alerts] == [each["alert_id"] for each in released]
    # Another processor rounds the network's sums otherwise.
    assert not differences(without_window_severity(released), alerts, tolerance=0.02)


@pytest.mark.parametrize("way", ["at once", "saved again"])
@pytest.mark.parametrize("scenario", ["every-analyser", "one-way"])
def test_each_behaviour_finding_goes_on_as_the_same_run_to_the_same_end(resumed, scenario, way):
    """Evidence is now graded, so scores differ, and so may the moments of the updates."""
    earlier = {each["alert_id"] for each in stored_json(f"{scenario}/earlier-alerts")}
    assert earlier.isdisjoint(each["alert_id"] for each in resumed[scenario][way])
    released = last_of_each_run(stored_json(f"{scenario}/later-alerts"))
    today = last_of_each_run(resumed[scenario][way])
    assert released and released.keys() <= today.keys()
    for run_id, alert in released.items():
        if alert["driftgate"]["title"].startswith("Background"):  # it no longer counts the flood's flows too
            assert today[run_id]["driftgate"]["flows"]["count"] == 1600
            continue
        del alert["alert_id"]
        for name in ("score", "peak", "update", "reach_s"):
            del alert["driftgate"][name]
        for name in alert["driftgate"]["evidence"].keys() & {"steady_share", "ten_minute_slots"}:
            assert today[run_id]["driftgate"]["evidence"][name] == pytest.approx(
                alert["driftgate"]["evidence"].pop(name), rel=0.05
            )
        assert not differences(alert, today[run_id])


def is_by_a_rule(alert):
    return alert["driftgate"]["kind"] not in ("unusual", "first-ssh")


def last_of_each_run(alerts):
    return {each["driftgate"]["run_id"]: each for each in alerts if is_by_a_rule(each)}


def test_the_model_folder_keeps_each_versions_fate_and_serves_the_pinned_one():
    folder = ModelFolder(STORED / "models")
    served, refused = history_of(folder, is_thorough=True)
    fate = json.loads((STORED / "models/v000002/fate.json").read_bytes())
    assert (served["network"], served["status"], folder.load().version) == ("h-net", "serving", 1)
    assert (refused["status"], refused["fate"], refused["reasons"]) == ("held", "refused", fate["reasons"])


def test_a_versions_sample_opens_with_its_labels():
    supervised, baseline = (Sample.read(STORED / "models" / version) for version in ("v000001", "v000002"))
    assert len(supervised.held_out) > 100 and supervised.trained.labels.families
    assert len(baseline.trained) == 1200 and not baseline.trained.labels.codes.any()
    assert np.nanmax(supervised.trained.flows.values) > 0


def test_the_saved_incidents_are_those_that_its_topics_give():
    restored = Changes()
    restored.load(stored_state("incidents")["content"])
    rebuilt = Changes()
    now_ms = stored_state("notified")["content"]["since_ms"] + 3_600_000  # when the release ran
    for kind in ("alerts", "drift", "incidents"):
        for message in stored_topic(kind):
            rebuilt.take(kind, message["value"], now_ms)
    published = {each["key"].decode(): json.loads(each["value"]) for each in stored_topic("incidents")}
    for changes in (restored, rebuilt):
        incidents = {each.incident_id: msgspec.to_builtins(each) for each in changes.register.incidents(now_ms)}
        assert incidents.keys() == published.keys()
        assert not differences(published, json.loads(json.dumps(incidents)))
        assert not changes.due(now_ms)


def test_its_scores_and_labels_give_its_monitors_figures():
    join = LabelJoin()
    for message in stored_topic("scores"):
        join.add_scores(decode_scores(message["value"]))
    for message in stored_topic("labels"):
        join.add_labels(decode_labels(message["value"], message["key"]))
    assert not differences(stored_json("saved/monitor"), results(join.workers[""]))


def test_a_follower_reads_on_from_its_place_with_the_same_ids(tmp_path):
    log = shutil.copy(STORED / "follower/conn.log", tmp_path)
    progress = msgspec.json.decode((STORED / "follower/place.json").read_bytes(), type=Progress)
    [batch], _ = next(step for step in steps(log, Selection(), threading.Event(), progress) if step[0])
    headers = batch.flows.headers
    assert headers["row"].tolist() == list(range(70, 100)) and headers["src_port"].tolist() == list(range(40070, 40100))
    assert (batch.flows.sensor, set(headers["source"].tolist())) == ("lab", {progress.source.encode()})


def test_every_key_of_its_configuration_is_read():
    written = tomllib.loads((STORED / "driftgate.toml").read_text())
    written["sources"][0] = {"path": written["sources"][0]}
    assert not differences(written, json.loads(msgspec.json.encode(read_config(STORED / "driftgate.toml"))))
