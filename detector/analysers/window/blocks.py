"""A sensor learns between blocks of windows. They end at fixed window counts, so batching changes no result."""

from dataclasses import dataclass, field

import numpy as np

from detector.analysers.window.memory import Memory
from detector.state.sections import Plain
from detector.tuning import TUNING
from detector.windows.table import Windows

_COUNTS = ("judged", "learning_since", "start", "start_clock_us", "longest")


@dataclass
class Blocks:
    """All counts are of the sensor's windows."""

    judged: int = 0
    learning_since: int = 0
    start: int = 0
    start_clock_us: int = 0
    longest: int = field(default_factory=lambda: TUNING.longest_block)
    sample: Memory = field(default_factory=Memory.empty)
    """Taken evenly from the block so far."""

    @classmethod
    def load(cls, stored: Plain) -> "Blocks":
        counts = {name: stored[name] for name in _COUNTS}
        return cls(**counts, sample=Memory.load(stored["sample"]))

    def save(self) -> Plain:
        return {name: getattr(self, name) for name in _COUNTS} | {"sample": self.sample.save()}

    @property
    def length(self) -> int:
        """Blocks start short, so that a new sensor is learned quickly, and grow with the stream."""
        grown = int((self.start - self.learning_since) * TUNING.block_growth)
        return min(max(grown, TUNING.shortest_block), self.longest)

    @property
    def room(self) -> int:
        return self.start + self.length - self.judged

    def add(self, windows: Windows) -> None:
        """No more than there is room for."""
        places = np.arange(len(windows)) + self.judged - self.start
        every = max(self.length // TUNING.sampled_per_block, 2)  # neighbours share most of their flows
        self.sample += Memory.of(windows, np.flatnonzero(places % every == 0))
        self.judged += len(windows)

    def begin_next(self, clock_us: int) -> None:
        """Learning has a fixed cost, so a busy sensor gets longer blocks. They still last only minutes."""
        in_time = self.length * TUNING.busy_block_us // max(clock_us - self.start_clock_us, 1)
        self.longest = min(max(in_time, TUNING.longest_block), TUNING.longest_busy_block)
        self.start = self.judged
        self.start_clock_us = clock_us
        self.sample = Memory.empty()

    def restart(self) -> None:
        """With short blocks again."""
        self.learning_since = self.start = self.judged
        self.sample = Memory.empty()
