"""The binary files of nfcapd, printed by nfdump."""

import os
import shutil
import subprocess
import tempfile
from pathlib import Path

from detector.errors import InputError
from producers.reading.sources import Source, spooled

MAGIC = (b"\x0c\xa5", b"\xa5\x0c")
_COLUMNS = ("ts", "td", "pr", "sa", "sp", "da", "dp", "flg", "ipkt", "ibyt", "opkt", "obyt", "ra")
_FORMAT = "fmt:" + ",".join(f"%{name}" for name in _COLUMNS)  # its own CSV drops the milliseconds


def printed(source: Source) -> Source:
    """As CSV in nfdump's own column names."""
    if not (nfdump := shutil.which("nfdump")):
        raise InputError(f"{source.path}: is a file of nfcapd, and reading it needs `nfdump` on the PATH")
    with tempfile.TemporaryDirectory(prefix="driftgate-") as folder:
        plain = Path(folder, "nfcapd")  # nfdump takes only a path, and the source may be in an archive
        with source.open() as stream, plain.open("wb") as copy:
            shutil.copyfileobj(stream, copy)
        with Path(folder, "printed").open("w+b", buffering=0) as table:
            table.write(",".join(_COLUMNS).encode() + b"\n")
            command = [nfdump, "-r", str(plain), "-q", "-N", "-6", "-o", _FORMAT]
            done = subprocess.run(command, stdout=table, stderr=subprocess.PIPE, env=os.environ | {"TZ": "UTC"})
            if done.returncode or done.stderr.strip():
                cause = done.stderr.decode(errors="replace").replace(str(plain), source.name).strip().split("\n")[0]
                raise InputError(f"{source.path}: nfdump cannot read it: {cause}")
            table.seek(0)
            return spooled(source.path, table)
