"""The logs that a followed PATH stands for: one file, those in a sensor's folder, or those that a glob matches."""

import glob
import re
from pathlib import Path

from producers.reading.sources import STDIN

_SENSOR_LOG = re.compile(r"((?!open_)\w+_)?(conn|dns|ssl|quic|http)\.(log|json)|eve(\.\d+|[-_][a-z]+)?\.json")
_ROTATED = re.compile(r".*\.(gz|bz2|xz|zst|old)|.*\.(log|json|csv)[._-]\d.*|[\w-]+\.\d{4}-\d\d-\d\d.*|.*\.\d\d:\d\d.*")
_NOT_FOLLOWED = re.compile(r"(conn_long|open_conn|stderr|stdout)\..*")


def is_one_log(path: str) -> bool:
    return path == STDIN or Path(path).is_file() or not (Path(path).is_dir() or glob.escape(path) != path)


def logs_at(path: str) -> list[str]:
    """Those that there are now. Rotated files are left out, since each log's follower finds its own."""
    if is_one_log(path):
        return [path]
    if Path(path).is_dir():
        folder = Path(path, "current") if Path(path, "current").is_dir() else Path(path)  # as zeekctl lays them out
        files = [each for each in folder.iterdir() if _SENSOR_LOG.fullmatch(each.name)]
    else:
        files = [Path(each) for each in glob.glob(path)]  # noqa: PTH207  (the pattern may be absolute)
    wanted = (each for each in files if not (_ROTATED.fullmatch(each.name) or _NOT_FOLLOWED.fullmatch(each.name)))
    return sorted(str(each) for each in wanted if each.is_file())
