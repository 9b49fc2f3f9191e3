"""A program written against either release keeps working."""

import json
import os
import re
import subprocess
import sys

import pytest

from benchmarks.release import ROOT
from tests.released.stored import STORED, install_plugins
from tests.support.superset import differences, without_window_severity

RELEASES = {"first": "release", "second": "second_release"}
SOME_OF_THE_SURFACE = {
    "first": {
        "driftgate detect --batch-ms = 20",
        "driftgate detect --precision takes plain",
        "GET /api/state",
        "driftgate.load(models at 0)",
    },
    "second": {
        "driftgate.hunt(paths at 0)",
        "detector.adaptation.policies.StatefulPolicy.step(windows at 3)",
        "detector.analysers.finding.Finding(reach_s = 1800)",
        "detector.inference.scorer.Scorer.tuner",
        "toml retraining every = 7d",
    },
}
WITH_PLUGINS = """
import json, sys
import driftgate

week, models, own_models = sys.argv[1:]
driftgate.train(week, own_models, days="tue", model="max-net", epochs=1)
print(json.dumps({
    "own network": len(list(driftgate.score(week, own_models, days="thu", adapt="halfway"))) > 0,
    **{
        policy: list(driftgate.score(week, models, days="thu", adapt=policy, behaviour=True))
        for policy in ("halfway", "my-tent")
    },
}))
"""


def printed(script, *arguments, **options):
    done = subprocess.run([sys.executable, "-c", script, *arguments], capture_output=True, text=True, **options)
    assert done.returncode == 0 and "passed over" not in done.stderr, done.stderr
    return json.loads(done.stdout)


def examples_of(release):
    return re.findall(r"```python\n(.*?)```", (release / "docs/python.md").read_text(), re.DOTALL)


@pytest.mark.parametrize("which", RELEASES)
def test_every_released_flag_default_route_import_and_configuration_key_is_still_there(which, request):
    script = (ROOT / "tests/support/surface.py").read_text()
    folder = request.getfixturevalue(RELEASES[which])
    released = printed(script, which, cwd=folder)
    today = printed(script, which, cwd=ROOT)
    imports = re.findall(r"^from (detector\S+) import (.*)", "".join(examples_of(folder)), re.MULTILINE)
    documented = {f"{module}.{name}" for module, names in imports for name in names.split(", ")}
    assert SOME_OF_THE_SURFACE[which] | documented <= set(released["offered"])
    assert not set(released["offered"]) - set(today["offered"])
    for path, names in released["required"].items():
        assert set(today["required"].get(path, ())) <= set(names), path


def test_the_releases_plug_ins_give_the_alerts_that_they_gave_there(release, second_release, week, tmp_path):
    """The manual also offers its `tent.py` as a whole example, so a copy of that is one of them."""
    stored = (STORED / "my_detector.py.txt").read_text()
    assert all(example in stored for folder in (release, second_release) for example in examples_of(folder)[1:])
    tent = (second_release / "detector/adaptation/published/tent.py").read_text()
    (tmp_path / "my_tent.py").write_text(f"{tent}\nTENT = Tent()\n")
    entry_points = install_plugins(tmp_path) / "my_detector-1.dist-info/entry_points.txt"
    entry_points.write_text(entry_points.read_text().replace("halfway =", "my-tent = my_tent:TENT\nhalfway ="))
    environment = os.environ | {"PYTHONPATH": str(tmp_path)}
    released, today = (
        printed(WITH_PLUGINS, week, STORED / "models", tmp_path / folder.name, cwd=folder, env=environment)
        for folder in (second_release, ROOT)
    )
    assert released["own network"] and released["halfway"] != released["my-tent"]
    assert {"first-ssh", "unusual"} <= {alert["driftgate"]["kind"] for alert in released["halfway"]}
    assert today["own network"]
    for policy in ("halfway", "my-tent"):
        runs = [{alert["driftgate"]["run_id"] for alert in each[policy]} for each in (released, today)]
        assert runs[0] == runs[1]
        # Our own rules grade their evidence, and so may update a run at other moments.
        then, now = (
            [alert for alert in each[policy] if alert["driftgate"]["kind"] in ("first-ssh", "unusual")]
            for each in (released, today)
        )
        assert not differences(without_window_severity(then), now, tolerance=1e-3)


@pytest.mark.parametrize(("package", "status"), [("detector", 1), ("training", 0)])
def test_a_users_module_that_hides_a_package_is_named(tmp_path, package, status):
    (tmp_path / f"{package}.py").write_text("")
    done = subprocess.run([sys.executable, "-c", "import driftgate"], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == status
    assert f"{package}.py hides driftgate's own package `{package}`; rename it" in done.stderr.splitlines()[-1]
