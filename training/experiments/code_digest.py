"""Digests of the code that a result depends on. An editable install keeps its version number while its code changes."""

import hashlib
from collections.abc import Iterable
from importlib.metadata import entry_points
from importlib.util import find_spec
from pathlib import Path

_OWN_PACKAGES = ("detector", "producers", "training")
_CODE_SUFFIXES = (".py", ".so", ".pyd")


def code_digests() -> dict[str, str]:
    """Ours, and that of each package that brings a plug-in."""
    entries = entry_points()
    groups = [group for group in entries.groups if group.startswith("driftgate.")]
    packages = {entry.module.partition(".")[0] for group in groups for entry in entries.select(group=group)}
    return {"driftgate": _digest(_OWN_PACKAGES)} | {package: _digest([package]) for package in sorted(packages)}


def _digest(packages: Iterable[str]) -> str:
    digest = hashlib.sha256()
    for path in (path for package in packages for path in _files(package)):
        digest.update(path.name.encode() + path.read_bytes())
    return digest.hexdigest()


def _files(package: str) -> list[Path]:
    spec = find_spec(package)
    if spec is None:  # a broken plug-in, which is passed over with a warning when it is loaded
        return []
    folders = spec.submodule_search_locations
    paths = [path for folder in folders for path in Path(folder).rglob("*")] if folders else [Path(spec.origin or "")]
    return sorted(path for path in paths if path.suffix in _CODE_SUFFIXES and path.is_file())
