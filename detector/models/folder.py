"""The model folder: numbered versions that never change once published, and the choice of the one to serve."""

import errno
import logging
import os
import re
import shutil
import uuid
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

import msgspec

from detector.errors import CheckpointError

if TYPE_CHECKING:
    from detector.models.checkpoint import Checkpoint

log = logging.getLogger(__name__)

Loaded = TypeVar("Loaded")
_PIN = "serving.json"


class _Pin(msgspec.Struct):
    version: int
    newest: int
    """The newest version when the pin was set. A later one ends the pin."""
    format_version: int = 1


class ModelFolder:
    def __init__(self, path: str | Path) -> None:
        self.path = Path(path)

    def path_of(self, version: int) -> Path:
        return self.path / f"v{version:06d}"

    def versions(self) -> list[int]:
        names = (each.name for each in self.path.glob("v*"))
        return sorted(int(name[1:]) for name in names if re.fullmatch(r"v[0-9]{6}", name))

    def candidates(self) -> list[int]:
        """The versions that may serve, best first: new ones, then the promoted one and those before it."""
        versions = self.versions()[::-1]
        try:
            pin = msgspec.json.decode((self.path / _PIN).read_bytes(), type=_Pin)
        except (FileNotFoundError, NotADirectoryError):
            return versions
        except (OSError, msgspec.DecodeError) as error:
            raise CheckpointError(f"{self.path / _PIN}: {error}; run `driftgate models promote` to mend it") from error
        return [version for version in versions if version > pin.newest or version <= pin.version]

    def load(self, version: int | None = None) -> "Checkpoint":
        """That version, or else the best candidate that loads."""
        from detector.models.checkpoint import load_checkpoint  # imports torch

        if version is not None:
            if version not in self.versions():
                raise CheckpointError(f"{self.path}: has no version {version}")
            return load_checkpoint(self.path_of(version), version)
        return self.first_sound(self.load)

    def first_sound(self, load: Callable[[int], Loaded]) -> Loaded:
        """What `load` makes of the best candidate that it does not refuse."""
        refusals: list[CheckpointError] = []
        for candidate in self.candidates():
            try:
                loaded = load(candidate)
            except CheckpointError as error:
                refusals.append(error)
                continue
            for refusal in refusals:
                log.warning("refused %s", refusal)
            return loaded
        if refusals:
            raise refusals[0]
        raise CheckpointError(f"{self.path}: holds no model; make one with `driftgate train PATH --models {self.path}`")

    def publish(self, checkpoint: "Checkpoint") -> int:
        """Readers see the whole version or none of it, and two trainers never take one number."""
        from detector.models.checkpoint import save_checkpoint

        draft = self.path / f".draft-{uuid.uuid4().hex}"
        draft.mkdir(parents=True)
        try:
            save_checkpoint(checkpoint, draft)
            for file in draft.iterdir():
                with file.open("rb+") as written:
                    os.fsync(written.fileno())
            while True:
                version = max(self.versions(), default=0) + 1
                try:
                    draft.rename(self.path_of(version))
                    return version
                except OSError as error:
                    if error.errno not in (errno.EEXIST, errno.ENOTEMPTY):
                        raise
        finally:
            shutil.rmtree(draft, ignore_errors=True)

    def promote(self, version: int) -> None:
        """Serve `version` until a newer one is published."""
        self.load(version)
        draft = self.path / f".draft-{uuid.uuid4().hex}"
        draft.write_bytes(msgspec.json.encode(_Pin(version, max(self.versions()))))
        draft.replace(self.path / _PIN)

    def rollback(self) -> int:
        """Promote the latest sound version before the one that serves."""
        serving = self.load().version
        for version in reversed([each for each in self.versions() if each < serving]):
            try:
                self.promote(version)
                return version
            except CheckpointError as error:
                log.warning("passed over %s", error)
        raise CheckpointError(f"{self.path}: no sound version comes before {serving}")
