"""How far a log has been read, and how to know its file again under another name."""

import hashlib
import os
from typing import IO

import msgspec

OPENING_BYTES = 4096  # more than any header, so an opening holds flows
_REMEMBERED_FILES = 6


class Opening(msgspec.Struct, frozen=True):
    """A file's first bytes, which neither a rename, a copy nor compression changes."""

    length: int = 0
    digest: str = ""

    @classmethod
    def of(cls, head: bytes) -> "Opening":
        return cls(len(head), hashlib.sha256(head).hexdigest()[:16] if head else "")

    def begins(self, head: bytes) -> bool:
        return Opening.of(head[: self.length]) == self


class Place(msgspec.Struct, frozen=True, kw_only=True):
    file: int = 0
    """How many files came before this one."""
    offset: int = 0
    """After the last whole line read."""
    opening: Opening = Opening()
    inode: int = 0
    modified_ns: int = 0
    """When the file had last been written, as of that reading. It is 0 before any file was opened."""
    finished: list[Opening] = []
    """The latest files before this one."""

    def in_next_file(self) -> "Place":
        finished = [*self.finished, self.opening] if self.opening.length == OPENING_BYTES else self.finished
        return Place(file=self.file + 1, modified_ns=self.modified_ns, finished=finished[-_REMEMBERED_FILES:])

    def is_in(self, file: IO[bytes]) -> bool:
        """False once it has been truncated in place, even if it has grown again since."""
        head = os.pread(file.fileno(), self.opening.length, 0)
        return self.opening.begins(head) and os.fstat(file.fileno()).st_size >= self.offset
