"""The command that records the history."""

import re
from contextlib import closing
from pathlib import Path
from typing import Annotated

from typer import Option

from detector.errors import InputError
from driftgate.cli.options import ColumnsFile, Connection, FlowsTopic, read_options, seconds_of, stop_on_signal

_UNITS = {"": 1, "k": 10**3, "m": 10**6, "g": 10**9, "t": 10**12}
_FEWEST_BYTES = 10**5  # the smallest pair of files has a tenth of this


def history(
    kafka: Connection,
    folder: Annotated[Path, Option("--history", metavar="DIR", help="The folder to record in.")],
    keep: Annotated[str, Option(metavar="SPAN", help="How long to keep what was recorded.")] = "30d",
    most_bytes: Annotated[
        str, Option(metavar="SIZE", help="The oldest flows go when the folder would grow past this.")
    ] = "10GB",
    flows_topic: FlowsTopic = "",
    columns: ColumnsFile = None,
    until_idle: Annotated[
        float | None, Option(min=0, metavar="SECONDS", help="Exit after this long without a message.")
    ] = None,
) -> None:
    """Record the flows topic as Parquet files, so that the page, `host` and `flows` need not read the topic."""
    from driftgate.history.recorder import Recorder
    from driftgate.history.writing import HistoryWriter, Limits
    from producers.topic_flows import decoder_for

    if not (keep_s := seconds_of("--keep", keep)):
        raise InputError(f"--keep {keep} would keep nothing")
    limits = Limits(keep_s, _bytes_in(most_bytes))
    names = kafka.names("", flows_topic)
    decode = decoder_for(names, read_options(columns))
    with closing(HistoryWriter(folder, limits)) as writer:
        Recorder(kafka.cluster, names, decode, writer).run(stop_on_signal(), until_idle)


def _bytes_in(written: str) -> float:
    found = re.fullmatch(r"(\d+(?:\.\d+)?) ?([kmgt]?)b?", written.strip().lower())
    if not found or (size := float(found[1]) * _UNITS[found[2]]) < _FEWEST_BYTES:
        raise InputError(f"--most-bytes takes a size from 100kB up, such as 10GB, not {written!r}")
    return size
