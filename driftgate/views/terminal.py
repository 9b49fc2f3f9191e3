"""The two consoles, the log and progress bars. Text from flows is never read as markup or as an escape sequence."""

import json
import logging
import sys
from contextlib import suppress
from datetime import UTC, datetime

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeRemainingColumn

_PIPE_WIDTH = 200
out = Console(markup=False, emoji=False, highlight=False, width=None if sys.stdout.isatty() else _PIPE_WIDTH)
err = Console(markup=False, emoji=False, highlight=False, stderr=True)


def printable(text: object) -> str:
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in str(text))


def say(text: str, style: str | None = None) -> None:
    with suppress(OSError):  # a log on a full disk must not end the program that would tell of it
        err.print(printable(text), style=style, soft_wrap=True)


def print_json(record: object) -> None:
    import msgspec

    sys.stdout.buffer.write(msgspec.json.encode(record) + b"\n")
    sys.stdout.buffer.flush()


def progress_bar(transient: bool = False) -> Progress:
    columns = TextColumn("{task.description}", markup=False), BarColumn(), TaskProgressColumn(), TimeRemainingColumn()
    return Progress(
        *columns, console=err, redirect_stdout=False, transient=transient, disable=transient and not err.is_terminal
    )


class _Log(logging.Handler):
    def __init__(self, as_json: bool) -> None:
        super().__init__()
        self._as_json = as_json

    def emit(self, record: logging.LogRecord) -> None:
        level, text = record.levelname.lower(), record.getMessage()
        if self._as_json:
            moment = datetime.fromtimestamp(record.created, UTC).isoformat()
            print(json.dumps({"time": moment, "level": level, "message": text}), file=sys.stderr, flush=True)
        elif record.levelno > logging.INFO:
            say(f"{level}: {text}", "red" if record.levelno > logging.WARNING else "yellow")
        else:
            say(text)


def start_log(as_json: bool = False) -> None:
    logging.basicConfig(handlers=[_Log(as_json)], force=True)
    for package in ("detector", "producers", "training", "driftgate"):
        logging.getLogger(package).setLevel(logging.INFO)
