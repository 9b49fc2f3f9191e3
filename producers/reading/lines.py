"""Text as blocks of whole lines, each line with its number."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from detector.errors import InputError

BLOCK_BYTES = 2 << 20
LONGEST_LINE_BYTES = 1 << 20


@dataclass(frozen=True)
class Lines:
    data: bytes
    """Every line ends in a newline."""
    ends: np.ndarray
    """The offset after each line."""
    numbers: np.ndarray

    def __len__(self) -> int:
        return len(self.numbers)

    @cached_property
    def starts(self) -> np.ndarray:
        return np.concatenate([[0], self.ends])[:-1].astype(np.int64)

    def line(self, index: int) -> bytes:
        return self.data[self.starts[index] : self.ends[index]].rstrip(b"\r\n")

    def byte_at(self, position: int) -> np.ndarray:
        """Each line's byte at `position`, or its newline if it is shorter."""
        return np.frombuffer(self.data, np.uint8)[np.minimum(self.starts + position, self.ends - 1)]

    def between(self, first: int, stop: int) -> "Lines":
        if (first, stop) == (0, len(self)):
            return self
        return self.without(np.r_[:first, stop : len(self)])

    def without(self, indices: list[int] | np.ndarray) -> "Lines":
        if not len(indices):
            return self
        keep = np.ones(len(self), bool)
        keep[indices] = False
        lengths = self.ends - self.starts
        data = np.frombuffer(self.data, np.uint8)[np.repeat(keep, lengths)].tobytes()
        return Lines(data, np.cumsum(lengths[keep]), self.numbers[keep])


def lines_of(data: bytes) -> Lines:
    """`data` ends in a newline."""
    ends = np.flatnonzero(np.frombuffer(data, np.uint8) == ord("\n")) + 1
    return Lines(data, ends, np.arange(1, len(ends) + 1))


def line_blocks(chunks: Iterable[bytes], path: str) -> Iterator[Lines]:
    """Regroup `chunks` at line ends. Each chunk gives one block, empty if it completes no line."""
    rest, number = b"", 1
    for chunk in _ending_in_newline(chunks):
        data = rest + chunk
        ends = np.flatnonzero(np.frombuffer(data, np.uint8) == ord("\n")) + 1
        lengths = np.diff(ends, prepend=0, append=len(data))
        if lengths.max() > LONGEST_LINE_BYTES:
            line = number + int(np.argmax(lengths > LONGEST_LINE_BYTES))
            raise InputError(f"{path}: line {line} is longer than the limit of {LONGEST_LINE_BYTES:,} bytes")
        cut = len(data) - int(lengths[-1])
        rest = data[cut:]
        yield Lines(data[:cut], ends, np.arange(number, number + len(ends)))
        number += len(ends)


def _ending_in_newline(chunks: Iterable[bytes]) -> Iterator[bytes]:
    last = b"\n"
    for chunk in chunks:
        yield chunk
        last = chunk[-1:] or last
    if last != b"\n":
        yield b"\n"
