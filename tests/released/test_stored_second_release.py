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
@pytest.mark.parametrize("scenario", SCENARIOS)
def test_a_snapshot_goes_on_with_the_releases_alerts(resumed, scenario, way):
    released = stored_json(f"{scenario}/later-alerts")
    alerts = resumed[scenario][way]
    assert released and [each["alert_id"] for each in alerts] == [each["alert_id"] for each in released]
    # Another processor rounds the network's sums otherwise.
    assert not differences(without_window_severity(released), alerts, tolerance=0.02)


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
