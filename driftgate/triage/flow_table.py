"""Flows as an analyst reads them: on the page, on a terminal, and in a spreadsheet."""

import csv
import io
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from detector.analysers.finding import Conversation
from detector.flows.batch import PROTOCOL_NAMES, SECOND_US, FlowBatch, iso_time, text_of
from detector.flows.outcomes import Outcome, outcomes_of

_MEASURED = {
    "bytes_out": "byte_count_fwd",
    "bytes_in": "byte_count_bwd",
    "packets_out": "pkt_count_fwd",
    "packets_in": "pkt_count_bwd",
}
FLOW_COLUMNS = (
    *("time", "src_ip", "src_port", "dst_ip", "dst_port", "protocol", "outcome", "duration_s", *_MEASURED),
    *("service", "uid", "sensor", "source", "row", "name"),
)
_FORMULA_STARTS = ("=", "+", "-", "@")


def flow_rows(flows: FlowBatch, names: np.ndarray | None = None) -> Iterator[dict[str, Any]]:
    """`uid` is the sensor's own id, and `source` with `row` is driftgate's. None means that the sensor does not say."""
    outcomes = outcomes_of(flows).tolist()
    durations_us = flows.column("flow_duration").tolist()
    measured = {name: flows.column(feature).tolist() for name, feature in _MEASURED.items()}
    for place, header in enumerate(flows.headers):
        flow = Conversation.of(header)
        yield {
            "time": iso_time(header["time_us"]),
            "src_ip": flow.src_ip,
            "src_port": flow.src_port,
            "dst_ip": flow.dst_ip,
            "dst_port": flow.dst_port,
            "protocol": None if flow.protocol is None else PROTOCOL_NAMES.get(flow.protocol, str(flow.protocol)),
            "outcome": Outcome(outcomes[place]).name.lower(),
            "duration_s": round(durations_us[place] / SECOND_US, 3) if durations_us[place] >= 0 else None,
            **{name: round(values[place]) if values[place] >= 0 else None for name, values in measured.items()},
            "service": text_of(header["service"]) or None,
            "uid": text_of(header["uid"]) or None,
            "sensor": flows.sensor,
            "source": text_of(header["source"]),
            "row": int(header["row"]),
            "name": (names is not None and names[place]) or None,
        }


def csv_lines(columns: Sequence[str], rows: Iterable[Mapping[str, Any]]) -> Iterator[str]:
    """With a header."""
    yield _csv_line(columns)
    for row in rows:
        yield _csv_line(_inert(row[name]) if isinstance(row[name], str) else row[name] for name in columns)


def _inert(text: str) -> str:
    """A spreadsheet would run a formula, and a terminal would obey a control character."""
    if not text.isprintable():
        text = "".join(each if each.isprintable() else ascii(each)[1:-1] for each in text)
    return f"'{text}" if text.lstrip().startswith(_FORMULA_STARTS) else text


def _csv_line(cells: Iterable[Any]) -> str:
    csv.writer(line := io.StringIO()).writerow(cells)
    return line.getvalue()
