"""The releases, taken from the repository's history, to run beside today's code."""

import io
import subprocess
import tarfile
from pathlib import Path

ROOT = Path(__file__).parents[1]
FIRST_RELEASE = "02867a2"
SECOND_RELEASE = "8eee7cc"


def unpack_release(folder: Path, commit: str = FIRST_RELEASE) -> Path:
    """`python -m driftgate` in the folder returned runs the release, with the libraries that are installed now."""
    archive = subprocess.run(["git", "archive", commit], cwd=ROOT, capture_output=True, check=True).stdout
    with tarfile.open(fileobj=io.BytesIO(archive)) as files:
        files.extractall(folder, filter="data")
    return folder
