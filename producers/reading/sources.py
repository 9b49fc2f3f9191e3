"""The byte streams behind a PATH: files, folders, archives and standard input."""

import bz2
import gzip
import lzma
import shutil
import sys
import tempfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path, PurePath
from typing import IO, Any

from detector.errors import InputError

STDIN = "-"
_DECOMPRESSORS: dict[bytes, Callable[..., Any]] = {b"\x1f\x8b": gzip.open, b"BZh": bz2.open, b"\xfd7zXZ": lzma.open}
_DOCUMENTS = {".md", ".pdf", ".html", ".md5", ".sha256", ".png", ".jpg", ".py", ".ipynb", ".docx"}


@dataclass(frozen=True)
class Source:
    """One file's content, which can be read any number of times."""

    path: str
    """As shown to the user; a member of an archive is `archive.zip/member`."""
    open_stored: Callable[[], IO[bytes]]

    @property
    def name(self) -> str:
        return PurePath(self.path).name

    @contextmanager
    def open(self) -> Iterator[IO[bytes]]:
        """The decompressed bytes. Any failure to get them becomes an `InputError` that names the file."""
        try:
            with ExitStack() as stack:
                stream = stack.enter_context(self.open_stored())
                magic = stream.read(8)
                stream.seek(0)
                for prefix, decompress in _DECOMPRESSORS.items():
                    if magic.startswith(prefix):
                        stream = stack.enter_context(decompress(stream))
                yield stream
        except EOFError as error:
            raise InputError(f"{self.path}: the compressed file is truncated; fetch it again") from error
        except (OSError, zlib.error, lzma.LZMAError, zipfile.BadZipFile) as error:
            raise InputError(f"{self.path}: cannot be read: {getattr(error, 'strerror', None) or error}") from error


def sources_in(path: str | Path) -> list[Source]:
    """The files that `path` stands for, in name order. Hidden files and documents in a folder are passed over."""
    if str(path) == STDIN:
        return [_spooled_stdin()]
    path = Path(path)
    if not path.exists():
        raise InputError(f"{path}: no such file or folder")
    if not path.is_dir():
        return _sources_in_file(path)
    files = sorted(file for file in path.rglob("*") if file.is_file() and _may_hold_flows(file.relative_to(path)))
    if not files:
        raise InputError(f"{path}: the folder holds no flow files")
    return [source for file in files for source in _sources_in_file(file)]


def _may_hold_flows(path: PurePath) -> bool:
    hidden = any(part.startswith((".", "__MACOSX")) for part in path.parts)
    return not hidden and path.suffix.lower() not in _DOCUMENTS and path.stem.lower() not in ("readme", "license")


def _sources_in_file(path: Path) -> list[Source]:
    if not path.is_file():  # a pipe, such as the shell's <(...), can be read only once
        with path.open("rb") as pipe:
            return [_spooled(str(path), pipe)]
    source = Source(str(path), lambda: path.open("rb"))
    with source.open() as stream:
        if stream.read(2) != b"PK":
            return [source]
    try:
        with zipfile.ZipFile(path) as archive:
            members = [each for each in archive.infolist() if not each.is_dir()]
    except zipfile.BadZipFile as error:
        raise InputError(f"{path}: the zip archive is truncated or corrupt; fetch it again") from error
    names = sorted(each.filename for each in members if _may_hold_flows(PurePath(each.filename)))
    if "[Content_Types].xml" in names:
        raise InputError(f"{path}: this is a spreadsheet or an office document; save it as CSV")
    if not names:
        raise InputError(f"{path}: the archive holds no flow files")
    return [Source(f"{path}/{name}", partial(_open_member, path, name)) for name in names]


def _open_member(path: Path, name: str) -> IO[bytes]:
    with zipfile.ZipFile(path) as archive:  # an open member keeps the file open
        try:
            return archive.open(name)
        except RuntimeError as error:  # encrypted, or compressed by a method that Python lacks
            raise OSError(str(error)) from error


def _spooled_stdin() -> Source:
    return _spooled("stdin", sys.stdin.buffer)


def _spooled(name: str, pipe: IO[bytes]) -> Source:
    """A copy on disk, because sorting and the synthetic clock look through a file before they read it."""
    folder = tempfile.TemporaryDirectory(prefix="driftgate-")
    with Path(folder.name, "spool").open("wb") as copy:
        shutil.copyfileobj(pipe, copy)
    return Source(name, lambda: Path(folder.name, "spool").open("rb"))  # the closure keeps the folder alive
