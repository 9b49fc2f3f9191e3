"""The releases themselves, from the repository's history, beside today's code."""

import json

import pytest

import driftgate
from detector.wire.flows import encode_mark
from tests.support.flows import END, messages, pieces, read
from tests.support.processes import Process, until


def ids(alerts):
    return [alert["alert_id"] for alert in alerts]


@pytest.mark.parametrize("stop_signal", [9, 15])
def test_a_worker_takes_over_from_the_release_in_the_middle_of_a_run(apache, release, week, stored_models, stop_signal):
    """After a kill, the snapshot is older than the offset. After a clean stop, it holds the open run."""
    parts = pieces(read(week, "thu").flows, [100, 1950])
    old = apache.worker(stored_models, cwd=release)
    for part in parts[:2]:
        apache.send(messages(part))
        until(lambda part=part: old.metric("flows_consumed_total") > part.headers["row"][-1])
    old.stop(stop_signal)
    before = apache.read("alerts")
    assert "totals" not in before[-1]["driftgate"] and not before[-1]["driftgate"]["final"]

    apache.send([*messages(parts[2]), encode_mark(END)])
    apache.run("detect", "--models", stored_models, "--until-idle", 1)
    flags = "--days", "thu", "--sensor", "lab", "--models", stored_models
    undisturbed = Process(apache.folder, "score", week, *flags, cwd=release).wait().records()
    alerts = apache.read("alerts")
    assert ids(alerts) == ids(undisturbed) and apache.flows_scored() == 3000
    assert alerts[len(before)]["driftgate"]["run_id"] == before[-1]["driftgate"]["run_id"]
    assert [each["driftgate"]["flows"] for each in alerts] == [each["driftgate"]["flows"] for each in undisturbed]


def test_the_releases_checkpoint_gives_its_alert_ids_on_real_later_days(apache, release, samples, tmp_path):
    days = samples / "cicids2017"
    models = "--models", tmp_path / "models"
    assert Process(tmp_path, "train", days, "--days", "mon-wed", *models, cwd=release).wait().status == 0
    released = ids(Process(tmp_path, "score", days, "--days", "thu,fri", *models, cwd=release).wait().records())
    assert len(released) > 50 and ids(driftgate.score(days, models[1], days="thu,fri")) == released
    apache.run("replay", days, "--days", "thu,fri", "--speed", "max")
    apache.run("detect", *models, "--until-idle", 1)
    assert ids(apache.read("alerts")) == released


def test_the_releases_read_todays_alerts_scores_and_labels(apache, release, second_release, week, stored_models):
    apache.run("replay", week, "--days", "thu", "--speed", "max", "--drift", "one-direction")
    apache.run("detect", "--models", stored_models, "--key", "src", "--until-idle", 1)
    for folder in (release, second_release):
        old = apache.start("monitor", "--json", "--until-idle", 1, "--port", 0, cwd=folder).wait()
        assert "passed over" not in old.err and json.loads(old.out)["adapted"]["flows"]["count"] == 3000
