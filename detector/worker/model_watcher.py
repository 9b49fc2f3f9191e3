"""Watches the model folder, and loads and warms each new version off the poll thread."""

import logging
import threading
from typing import TYPE_CHECKING
from weakref import WeakValueDictionary

from detector import health
from detector.errors import CheckpointError, DriftgateError
from detector.models.folder import ModelFolder
from detector.models.manifest import read_manifest
from detector.settings import Settings

if TYPE_CHECKING:
    from detector.inference.scorer import Scorer

log = logging.getLogger(__name__)

_LOOK_EVERY_S = 0.25


class ModelWatcher:
    scorer: "Scorer | None"
    """The one that should serve now. With the behaviour analysers on, there may be none yet."""

    def __init__(self, folder: ModelFolder, device: str, settings: Settings, shadow_version: int | None = None) -> None:
        self.refusals = 0
        self._folder = folder
        self._device = device
        self._settings = settings
        self._tried: dict[int, object] = {}
        """By version, its files when it was last looked at."""
        self._in_use: WeakValueDictionary[int, Scorer] = WeakValueDictionary()
        self._loading = threading.Lock()  # PyTorch captures one CUDA graph at a time
        self._refused: dict[int, str] = {}
        """By version, why."""
        self._stopping = threading.Event()
        self._thread = threading.Thread(target=self._watch, name="model-watcher", daemon=True)
        self.scorer = None
        try:
            self.scorer = folder.first_sound(self._load)
        except CheckpointError:
            if not settings.behaviour or shadow_version is not None:  # else the watching thread tells the cause
                raise
        self.shadow = None if shadow_version is None else self._load(shadow_version)

    @property
    def version(self) -> int:
        """0 without a model."""
        return self.scorer.checkpoint.version if self.scorer else 0

    def start(self) -> None:
        self._thread.start()

    def stop(self) -> None:
        self._stopping.set()
        self._thread.join()

    def scorer_for(self, version: int) -> "Scorer | None":
        """The model that a restored partition was last scored with, if the folder still has it."""
        if not version:
            return None
        try:
            return self._in_use.get(version) or self._load(version)
        except CheckpointError as error:
            log.warning("restoring with %s, since %s", f"version {self.version}" if self.scorer else "no model", error)
            return self.scorer

    def _load(self, version: int) -> "Scorer":
        from detector.analysers.window.policies.registry import warn_if_idle  # these import PyTorch
        from detector.inference.scorer import Scorer, choose_device

        device = str(choose_device(self._device))
        try:
            with self._loading:
                scorer = Scorer(self._folder.load(version), device, self._settings.precision)
        except CheckpointError:
            raise
        except Exception as error:  # no room on the device, or a fault in a plug-in: the old model must keep serving
            raise CheckpointError(f"version {version}: cannot be run: {error!r}") from error
        warn_if_idle(scorer, self._settings.adapt)
        self._in_use[version] = scorer
        return scorer

    def _watch(self) -> None:
        while not self._stopping.wait(_LOOK_EVERY_S):
            try:
                self._look()
                best = next(iter(self._folder.candidates()), 0)
                self._tell(f"model version {best}", self._refused.get(best, ""))
            except (DriftgateError, OSError) as error:
                self._tell("the model folder", str(error))

    def _tell(self, refused: str, cause: str) -> None:
        if cause and self.scorer:
            health.tell("model", "warning", f"refused {refused}, and {self.version} keeps serving: {cause}")
        elif cause:
            health.tell("model", "fault", f"refused {refused}, so the behaviour rules run alone: {cause}")
        elif self.scorer:
            health.tell("model", "ok", f"version {self.version} serves")
        else:
            health.tell("model", "ok", "there is none yet, so the behaviour rules run alone")

    def _look(self) -> None:
        for version in self._folder.candidates():
            # A version that is still being copied in is tried again once its files change.
            files = self._files_of(version)
            is_unchanged = self._tried.get(version) == files
            self._tried[version] = files
            if version == self.version and (is_unchanged or not self._was_replaced()):
                return
            if is_unchanged:
                continue
            try:
                self._serve(self._load(version))
                self._refused.pop(version, None)
                return
            except CheckpointError as error:
                self.refusals += 1
                self._refused[version] = str(error)

    def _files_of(self, version: int) -> list[tuple[str, int, int]]:
        files = self._folder.path_of(version).glob("*")
        return sorted((each.name, each.stat().st_size, each.stat().st_mtime_ns) for each in files)

    def _was_replaced(self) -> bool:
        """Whether the folder was rebuilt, so that the serving version's number now holds another model."""
        assert self.scorer
        path = self._folder.path_of(self.version)
        if read_manifest(path) == self.scorer.checkpoint.manifest:
            return False
        log.warning("%s now holds another model than the one that serves under that number", path)
        return True

    def _serve(self, scorer: "Scorer") -> None:
        key = scorer.checkpoint.manifest.key
        if self.scorer and key not in (self._settings.key, self.scorer.checkpoint.manifest.key):
            log.warning(
                "version %d was made for windows by %s, and this worker goes on cutting them by %s; "
                "start one with a new --name to change that",
                *(scorer.checkpoint.version, key, self._settings.key or self.scorer.checkpoint.manifest.key),
            )
        if self.version != scorer.checkpoint.version:
            self._tried.pop(self.version, None)  # it was sound, and may be promoted again
        self.scorer = scorer
        log.info("loaded model version %d: %s", self.version, scorer.describe())
