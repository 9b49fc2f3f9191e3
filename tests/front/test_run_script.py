"""`./run` chooses PyTorch's build. The installers are scripts that note how they were called."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
HAS_DRIVER = Path("/proc/driver/nvidia/version").exists() or shutil.which("nvidia-smi")


def script(path, body):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"#!/bin/sh\n{body}\n")
    path.chmod(0o755)


def builds_tried(folder, has_index=True, **environment):
    for name in ("run", "pyproject.toml"):
        shutil.copy(ROOT / name, folder)
    for name in ("pip", "python", "driftgate"):
        script(folder / ".venv/bin" / name, "true")
    script(folder / "bin/uname", "echo Linux")
    backend = 'build=$(echo "$*" | sed -n "s/.*--torch-backend \\([^ ]*\\).*/\\1/p")'
    outcome = "true" if has_index else '[ -z "$build" ]'
    script(folder / ".venv/bin/uv", f'{backend}; echo "${{build:-usual}}" >> {folder}/tried; {outcome}')
    path = f"{folder}/bin:{os.environ['PATH']}"
    subprocess.run([folder / "run", "--version"], env={"PATH": path, **environment}, check=True)
    return (folder / "tried").read_text().split()


@pytest.mark.skipif(HAS_DRIVER, reason="this machine has an NVIDIA driver")
@pytest.mark.parametrize(("has_index", "tried"), [(True, ["cpu"]), (False, ["cpu", "usual"])])
def test_without_a_driver_the_cpu_build_is_tried_first(tmp_path, has_index, tried):
    assert builds_tried(tmp_path, has_index) == tried


def test_with_a_driver_the_usual_build_is_taken(tmp_path):
    script(tmp_path / "bin/nvidia-smi", "true")
    assert builds_tried(tmp_path) == ["usual"]


def test_a_build_can_be_named(tmp_path):
    assert builds_tried(tmp_path, TORCH="cu126") == ["cu126"]
