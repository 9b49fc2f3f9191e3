"""Finds a service's data folder. `status` must, also when a faulty edit of the configuration is what it has to tell."""

import re
import tomllib
from contextlib import suppress
from pathlib import Path

from detector.errors import InputError

DEFAULT_DATA = "driftgate-data"


def data_folder_of(config: Path) -> Path:
    try:
        text = config.read_text("utf-8-sig", "replace")
    except FileNotFoundError:
        raise InputError(f"{config}: no such file; name that of `driftgate up` with --config") from None
    written = DEFAULT_DATA
    if line := re.search(r"^\s*[\"']?data[\"']?\s*=(.*)$", text, re.IGNORECASE | re.MULTILINE):
        with suppress(tomllib.TOMLDecodeError):
            written = str(tomllib.loads(f"data={line[1].strip()}")["data"])
    return config.absolute().parent / Path(written).expanduser()
