"""The windows that a sensor is learned from."""

from dataclasses import dataclass, field

from detector.analysers.window.memory import Memory
from detector.tuning import TUNING


@dataclass
class BenignMemory:
    recent: Memory = field(default_factory=Memory.empty)
    """The latest presumed-benign windows."""
    warm_up: Memory = field(default_factory=Memory.empty)
    """The first ones, since the sensor began or last changed. A local anchor is made from these, under any model."""
    admitted: int = 0
    has_changed: bool = False
    """The warm-up followed a change in mid-stream."""

    @property
    def is_learning(self) -> bool:
        return self.admitted < TUNING.learning_windows

    @property
    def is_warming_up(self) -> bool:
        return self.admitted < TUNING.memory_windows

    @property
    def is_on_probation(self) -> bool:
        return self.has_changed and self.is_warming_up

    def admit(self, windows: Memory) -> None:
        self.recent = (self.recent + windows)[-TUNING.memory_windows :]
        if self.is_warming_up:
            self.warm_up = self.recent
        self.admitted += len(windows)

    def forget(self, windows: Memory) -> None:
        self.recent = self.recent[~self.recent.among(windows)]
        self.warm_up = self.warm_up[~self.warm_up.among(windows)]
