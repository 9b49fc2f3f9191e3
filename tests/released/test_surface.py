"""A program written against the first release keeps working."""

import json
import subprocess
import sys

import pytest

from benchmarks.release import ROOT


def surface(folder):
    command = [sys.executable, "-c", (ROOT / "tests/support/surface.py").read_text()]
    return set(json.loads(subprocess.run(command, cwd=folder, stdout=subprocess.PIPE, check=True).stdout))


def test_every_released_flag_default_route_and_import_is_still_there(release):
    released = surface(release)
    assert {"driftgate detect --batch-ms = 20", "GET /api/state", "driftgate.load.(models at 0)"} <= released
    assert "driftgate detect --precision takes plain" in released
    assert not released - surface(ROOT)


@pytest.mark.parametrize(("package", "status"), [("detector", 1), ("training", 0)])
def test_a_users_module_that_hides_a_package_is_named(tmp_path, package, status):
    (tmp_path / f"{package}.py").write_text("")
    done = subprocess.run([sys.executable, "-c", "import driftgate"], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == status
    assert f"{package}.py hides driftgate's own package `{package}`; rename it" in done.stderr.splitlines()[-1]
