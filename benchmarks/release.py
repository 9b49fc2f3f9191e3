"""The first release, taken from the repository's history, to run beside today's code."""

import io
import subprocess
import tarfile
from pathlib import Path

ROOT = Path(__file__).parents[1]
FIRST_RELEASE = "02867a2"


def unpack_release(folder: Path) -> Path:
    """`python -m driftgate` in the folder returned runs the release, with the libraries that are installed now."""
    archive = subprocess.run(["git", "archive", FIRST_RELEASE], cwd=ROOT, capture_output=True, check=True).stdout
    with tarfile.open(fileobj=io.BytesIO(archive)) as files:
        files.extractall(folder, filter="data")
    return folder
