"""Snapshots: sections, their upgrades, and what opens after the vocabulary has grown."""

import gzip
import json
import shutil
import subprocess
import sys

import pytest

from benchmarks.release import ROOT
from detector.errors import MessageError
from detector.inference.scorer import Scorer
from detector.models.folder import ModelFolder
from detector.pipeline.detector import Detector
from detector.pipeline.snapshot import Snapshot
from detector.settings import Settings
from detector.state.sections import Section
from detector.wire.flows import Envelope, decode_flows
from tests.support.flows import END, plain, read, stream, traffic

MIDSTREAM = ROOT / "tests/stored/format-1-midstream"
RELEASED_ALERTS = json.loads((MIDSTREAM / "later-alerts.json").read_bytes())
WITH_A_NEW_FEATURE = """
import gzip, json, sys
from pathlib import Path
from detector.flows.batch import Mark
from detector.flows.vocabulary import FEATURES
from detector.settings import Settings
from detector.wire.flows import Envelope, decode_flows
from driftgate.offline import load_detector
from producers.playlist import Playlist

models, later, day, *snapshots = map(Path, sys.argv[1:])
assert "hop_count" in FEATURES
found = {"source": list(Playlist([day]))[1].flows.headers["source"][0].decode()}
for snapshot in snapshots:
    detector = load_detector(models, Settings(), "cpu")
    detector.restore(snapshot.read_bytes())
    records = decode_flows([Envelope(gzip.decompress(later.read_bytes()))]).records
    found[snapshot.name] = [alert.alert_id for alert in detector.process([*records, Mark("lab", "end")]).alerts]
print(json.dumps(found))
"""


@pytest.fixture
def resumed(stored_models):
    detector = Detector(Scorer(ModelFolder(stored_models).load(), "cpu"), Settings())
    detector.restore((MIDSTREAM / "snapshot.bin").read_bytes())
    return detector


def test_the_releases_open_run_goes_on_with_its_ids_and_counts(resumed):
    records = decode_flows([Envelope(gzip.decompress((MIDSTREAM / "later-flows.arrow.gz").read_bytes()))]).records
    alerts = plain(resumed.process([*records, END]).alerts)
    assert [(each["alert_id"], each["driftgate"]["flows"]) for each in alerts] == [
        (each["alert_id"], each["driftgate"]["flows"]) for each in RELEASED_ALERTS
    ]


def test_with_a_feature_added_old_snapshots_open_and_no_id_changes(resumed, stored_models, week, tmp_path):
    for package in ("detector", "producers", "training", "driftgate"):
        shutil.copytree(ROOT / package, tmp_path / package)
    vocabulary = tmp_path / "detector/flows/vocabulary.py"
    vocabulary.write_text(vocabulary.read_text().replace("= SLOTS + EXTRAS", '= SLOTS + ("hop_count",) + EXTRAS'))
    (tmp_path / "today.bin").write_bytes(resumed.snapshot())
    day = week / "generated-monday.csv"
    arguments = stored_models, MIDSTREAM / "later-flows.arrow.gz", day, MIDSTREAM / "snapshot.bin", "today.bin"
    done = subprocess.run([sys.executable, "-c", WITH_A_NEW_FEATURE, *arguments], cwd=tmp_path, capture_output=True)
    assert done.returncode == 0, done.stderr.decode()
    ids = [alert["alert_id"] for alert in RELEASED_ALERTS]
    source = read(day).flows.headers["source"][0].decode()
    assert json.loads(done.stdout) == {"source": source, "snapshot.bin": ids, "today.bin": ids}


def test_a_section_is_upgraded_step_by_step_and_a_newer_one_is_refused():
    first = Section("hosts")
    second = Section("hosts", [lambda old: {"seen": [old["seen"]]}])
    third = Section("hosts", [*second.upgrades, lambda old: old | {"count": len(old["seen"])}])
    assert third.decode(first.encode({"seen": "a"})) == {"seen": ["a"], "count": 1}
    assert third.decode(second.encode({"seen": ["a", "b"]})) == {"seen": ["a", "b"], "count": 2}
    with pytest.raises(MessageError, match=r"hosts has version 3.*upgrade"):
        second.decode(third.encode({}))


def test_a_few_more_flows_change_only_the_small_sections_of_their_own_sensor(scorer):
    flows = stream(traffic(4000))
    detector = Detector(scorer, Settings())
    detector.process([flows[:3990], type(flows)("idle", flows.headers, flows.values)])
    before = detector.save().sections
    detector.process([flows[3990:]])
    changed = {name for name, body in detector.save().sections.items() if before[name] != body}
    own = {
        "clock",
        "connections",
        "window.method.watches",
        "window.open",
        "window.progress",
        "window.blocks",
    }
    changed.discard("window.method.trickles@lab")  # which is small, and changes only while flows are flagged
    assert changed == {"detector@", *(f"{name}@lab" for name in own)}


def test_sections_of_an_analyser_that_does_not_run_are_kept(scorer):
    detector = Detector(scorer, Settings())
    detector.process([stream(traffic(1000))])
    without_model = Detector(None, Settings())
    without_model.restore(detector.snapshot())
    assert without_model.save() == detector.save()


def test_a_section_of_the_wrong_shape_is_refused_by_name(resumed):
    broken = dict(resumed.save().sections) | {"window.runs@lab": Section("window.runs").encode({"open": 3})}
    with pytest.raises(MessageError, match="snapshot is truncated or corrupt"):
        resumed.load(Snapshot(broken))
