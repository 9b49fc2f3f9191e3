"""Watches the model folder, and loads and warms each new version off the poll thread."""

import logging
import threading
from weakref import WeakValueDictionary

from detector.adaptation.policies import warn_if_idle
from detector.errors import CheckpointError
from detector.inference.scorer import Scorer, choose_device
from detector.models.folder import ModelFolder
from detector.settings import Settings

log = logging.getLogger(__name__)

_LOOK_EVERY_S = 0.25


class ModelWatcher:
    scorer: Scorer
    """The one that should serve now."""

    def __init__(self, folder: ModelFolder, device: str, settings: Settings) -> None:
        self._folder, self._device, self._settings = folder, str(choose_device(device)), settings
        self.refusals = 0
        self._refused: dict[int, object] = {}
        self._in_use = WeakValueDictionary[int, Scorer]()
        self._loading = threading.Lock()  # PyTorch captures one CUDA graph at a time
        self._complaint = ""
        self._stopping = threading.Event()
        self._thread = threading.Thread(target=self._watch, name="model-watcher", daemon=True)
        self.scorer = folder.first_sound(self._load)

    def start(self) -> None:
        self._thread.start()

    def stop(self) -> None:
        self._stopping.set()
        self._thread.join()

    def scorer_for(self, version: int) -> Scorer:
        """The model that a restored partition was last scored with, if the folder still has it."""
        try:
            return self._in_use.get(version) or self._load(version)
        except CheckpointError as error:
            log.warning("restoring with version %d, since %s", self.scorer.checkpoint.version, error)
            return self.scorer

    def _load(self, version: int) -> Scorer:
        try:
            with self._loading:
                scorer = Scorer(self._folder.load(version), self._device, self._settings.precision)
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
            except (CheckpointError, OSError) as error:
                if str(error) != self._complaint:
                    log.warning("%s", error)
                self._complaint = str(error)

    def _look(self) -> None:
        for version in self._folder.candidates():
            if version == self.scorer.checkpoint.version:
                return
            # A version that is still being copied in is tried again once its files change.
            files = [
                (each.name, each.stat().st_size, each.stat().st_mtime_ns)
                for each in self._folder.path_of(version).glob("*")
            ]
            if self._refused.get(version) == files:
                continue
            try:
                self.scorer = self._load(version)
                log.info("loaded model version %d", version)
                return
            except CheckpointError as error:
                self._refused[version] = files
                self.refusals += 1
                log.warning(
                    "refused model version %d, and %d keeps serving: %s", version, self.scorer.checkpoint.version, error
                )
