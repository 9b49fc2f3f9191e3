"""The byte streams behind a PATH: files, folders, archives and standard input."""

import bz2
import gzip
import io
import logging
import lzma
import os
import shutil
import sys
import tarfile
import tempfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path, PurePath
from typing import IO, Any

import pyarrow as pa

from detector.errors import InputError
from producers.reading.lines import BLOCK_BYTES

log = logging.getLogger(__name__)

STDIN = "-"
_GZIP = b"\x1f\x8b"
_DECOMPRESSORS: dict[bytes, Callable[..., Any]] = {
    _GZIP: gzip.open,
    b"BZh": bz2.open,
    b"\xfd7zXZ": lzma.open,
    b"\x28\xb5\x2f\xfd": lambda stream: pa.CompressedInputStream(stream, "zstd"),
}
_DOCUMENTS = {".md", ".pdf", ".html", ".md5", ".sha256", ".png", ".jpg", ".py", ".ipynb", ".docx", ".toml"}
_READING_ERRORS = (OSError, zlib.error, lzma.LZMAError, zipfile.BadZipFile, tarfile.TarError)
_TAR_MAGIC = slice(257, 262)


@dataclass
class Source:
    """One file's content, which can be read any number of times."""

    path: str
    """As shown to the user; a member of an archive is `archive.zip/member`."""
    open_stored: Callable[[], IO[bytes]]
    may_be_cut: bool = False
    """It is one of many, such as the log that was being compressed, so what there is of it is read."""
    is_cut: bool = False

    @property
    def name(self) -> str:
        return PurePath(self.path).name

    @contextmanager
    def open(self) -> Iterator[Any]:
        """The decompressed bytes. Any failure to get them becomes an `InputError` that names the file."""
        try:
            with ExitStack() as stack:
                stream = stack.enter_context(self.open_stored())
                magic = stream.read(8)
                stream.seek(0)
                for prefix, decompress in _DECOMPRESSORS.items():
                    if magic.startswith(prefix):
                        stream = stack.enter_context(decompress(stream))
                if magic.startswith(_GZIP) and stream.peek(2).startswith(_GZIP):  # type: ignore[attr-defined]
                    stream = stack.enter_context(_DECOMPRESSORS[_GZIP](stream))  # as Firehose packs CloudWatch's
                yield stream
        except EOFError as error:
            raise InputError(f"{self.path}: the compressed file is truncated; fetch it again") from error
        except _READING_ERRORS as error:
            raise InputError(f"{self.path}: cannot be read: {getattr(error, 'strerror', None) or error}") from error

    def head(self, size: int) -> bytes:
        with self.open() as stream:
            return stream.read(size)

    def chunks(self, least_bytes: int = BLOCK_BYTES) -> Iterator[bytes]:
        """Of text. If the file is cut, they end with its last whole line."""
        held = bytearray()
        try:
            with self.open() as stream:
                while piece := stream.read1(io.DEFAULT_BUFFER_SIZE * 8):  # a failing read loses all it had unpacked
                    held += piece
                    if len(held) >= least_bytes:
                        cut = held.rfind(b"\n") + 1 or len(held)
                        yield bytes(held[:cut])
                        del held[:cut]
        except InputError as error:
            if not self.may_be_cut:
                raise
            if not self.is_cut:
                log.warning("%s. Its lines up to there are read", error)
            self.is_cut = True
            del held[held.rfind(b"\n") + 1 :]
        if held:
            yield bytes(held)


def sources_in(path: str | Path) -> list[Source]:
    """The files that `path` stands for, in name order. Hidden files and documents in a folder are passed over."""
    if str(path) == STDIN:
        return [spooled("stdin", sys.stdin.buffer)]
    path = Path(path)
    if not path.exists():
        raise InputError(f"{path}: no such file or folder")
    if not path.is_dir():
        return _sources_in_file(path)
    files = [file for file in _files_under(path) if _may_hold_flows(file.relative_to(path))]
    if not files:
        raise InputError(f"{path}: the folder holds no flow files")
    sources = []
    for file in files:
        try:
            sources += _sources_in_file(file)
        except InputError as error:
            if len(files) == 1:
                raise
            log.warning("passed over %s", error)
    for source in sources:
        source.may_be_cut = True
    return sources


def spooled(name: str, pipe: IO[bytes]) -> Source:
    """A copy on disk, because sorting and the synthetic clock look through a file before they read it."""
    folder = tempfile.TemporaryDirectory(prefix="driftgate-")
    with Path(folder.name, "spool").open("wb") as copy:
        shutil.copyfileobj(pipe, copy)
    return Source(name, lambda: Path(folder.name, "spool").open("rb"))  # the closure keeps the folder alive


def _files_under(top: Path) -> list[Path]:
    """Links are followed, such as Zeek's `current`. What two paths lead to is read once."""
    folders = set()
    files: dict[Path, Path] = {}
    for folder, inner, names in os.walk(top, followlinks=True):
        if Path(folder).resolve() in folders:
            inner.clear()
            continue
        folders.add(Path(folder).resolve())
        inner.sort()
        for file in (Path(folder, name) for name in sorted(names)):
            if file.is_file():
                files.setdefault(file.resolve(), file)
    return sorted(files.values())


def _may_hold_flows(path: PurePath) -> bool:
    hidden = any(part.startswith((".", "__MACOSX")) for part in path.parts)
    return not hidden and path.suffix.lower() not in _DOCUMENTS and path.stem.lower() not in ("readme", "license")


def _sources_in_file(path: Path) -> list[Source]:
    if not path.is_file():  # a pipe, such as the shell's <(...), can be read only once
        with path.open("rb") as pipe:
            return [spooled(str(path), pipe)]
    source = Source(str(path), lambda: path.open("rb"))
    head = source.head(_TAR_MAGIC.stop)
    if head.startswith(b"PK"):
        members = _zipped(path)
    elif head[_TAR_MAGIC] == b"ustar":
        members = _tarred(source)
    else:
        return [source]
    if not members:
        raise InputError(f"{path}: the archive holds no flow files")
    return members


def _tarred(source: Source) -> list[Source]:
    """Each member is copied out, since a compressed archive can be read only from its start."""
    members = []
    with source.open() as stream, tarfile.open(fileobj=stream, mode="r|") as archive:
        for member in archive:
            if member.isfile() and _may_hold_flows(PurePath(member.name)) and (content := archive.extractfile(member)):
                members.append(spooled(f"{source.path}/{member.name}", content))
    return sorted(members, key=lambda member: member.path)


def _zipped(path: Path) -> list[Source]:
    try:
        with zipfile.ZipFile(path) as archive:
            members = [each for each in archive.infolist() if not each.is_dir()]
    except zipfile.BadZipFile as error:
        raise InputError(f"{path}: the zip archive is truncated or corrupt; fetch it again") from error
    names = sorted(each.filename for each in members if _may_hold_flows(PurePath(each.filename)))
    if "[Content_Types].xml" in names:
        raise InputError(f"{path}: this is a spreadsheet or an office document; save it as CSV")
    return [Source(f"{path}/{name}", partial(_open_member, path, name)) for name in names]


def _open_member(path: Path, name: str) -> IO[bytes]:
    with zipfile.ZipFile(path) as archive:  # an open member keeps the file open
        try:
            return archive.open(name)
        except RuntimeError as error:  # encrypted, or compressed by a method that Python lacks
            raise OSError(str(error)) from error
