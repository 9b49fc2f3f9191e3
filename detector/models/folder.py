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
from detector.models.fate import Fate, fate_of, record_fate
from detector.models.manifest import MANIFEST
from detector.state.files import write_whole

if TYPE_CHECKING:
    from detector.models.checkpoint import Checkpoint

log = logging.getLogger(__name__)

Loaded = TypeVar("Loaded")
_PIN = "serving.json"
_DRAFT = ".draft-"
_VERSION = r"v[0-9]{6}"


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
        return sorted(int(name[1:]) for name in names if re.fullmatch(_VERSION, name))

    def may_serve(self, version: int) -> bool:
        fate = fate_of(self.path_of(version))
        return fate is None or fate.outcome == "promoted"

    def candidates(self) -> list[int]:
        """The versions that may serve, best first: new ones, then the promoted one and those before it."""
        versions = [version for version in reversed(self.versions()) if self.may_serve(version)]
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
        if held := self.versions():
            raise CheckpointError(f"{self.path}: no version serves; `driftgate models gate {held[-1]}` or promote one")
        raise CheckpointError(f"{self.path}: holds no model; make one with `driftgate train PATH --models {self.path}`")

    def publish(self, checkpoint: "Checkpoint", hold: bool = False) -> int:
        """Readers see the whole version or none of it, and two trainers never take one number.

        With `hold`, it does not serve until it is promoted.
        """
        from detector.models.checkpoint import save_checkpoint

        draft = self.path / f"{_DRAFT}{uuid.uuid4().hex}"
        try:
            draft.mkdir(parents=True)
            save_checkpoint(checkpoint, draft)
            if hold:
                record_fate(draft, Fate(outcome="held"))
            for file in draft.iterdir():
                with file.open("rb+") as written:
                    os.fsync(written.fileno())
            return self._number(draft)
        except OSError as error:
            raise CheckpointError(f"{self.path}: cannot write the new version: {error.strerror}") from error
        finally:
            shutil.rmtree(draft, ignore_errors=True)

    def promote(self, version: int, fate: Fate | None = None) -> None:
        """Serve `version` until a newer one is published."""
        self.load(version)
        if not (fate or self.may_serve(version)):
            fate = Fate(outcome="promoted", reasons=["promoted by hand"])
        try:
            # The pin comes first. Until the fate follows, it still leads to the latest earlier version that may serve.
            write_whole(self.path / _PIN, msgspec.json.encode(_Pin(version, max(self.versions()))))
            if fate:
                record_fate(self.path_of(version), fate)
        except OSError as error:
            raise CheckpointError(f"{self.path}: cannot promote version {version}: {error.strerror}") from error

    def rollback(self) -> int:
        """Promote the latest sound version before the one that serves, passing over those that never did."""
        serving = self.load().version
        for version in reversed([each for each in self.versions() if each < serving and self.may_serve(each)]):
            try:
                self.promote(version)
                return version
            except CheckpointError as error:
                log.warning("passed over %s", error)
        raise CheckpointError(f"{self.path}: no sound version comes before {serving}")

    def remove(self, version: int) -> None:
        """It leaves the numbered versions first, so that no reader sees half of it."""
        shutil.rmtree(self.path_of(version).rename(self.path / f"{_DRAFT}{uuid.uuid4().hex}"))

    def _number(self, draft: Path) -> int:
        while True:
            version = max(self.versions(), default=0) + 1
            try:
                draft.rename(self.path_of(version))
                return version
            except OSError as error:
                if error.errno not in (errno.EEXIST, errno.ENOTEMPTY):
                    raise


def checkpoint_at(path: Path) -> tuple[ModelFolder, int | None]:
    """A model folder, or one version's own folder such as models/v000001."""
    if re.fullmatch(_VERSION, path.name) and (path / MANIFEST).exists():
        return ModelFolder(path.parent), int(path.name[1:])
    return ModelFolder(path), None
