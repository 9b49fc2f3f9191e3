"""A worker's topics, and the flows behind runs of window alerts by its scores."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from confluent_kafka import Message

from detector.alerts.record import Details
from detector.analysers.finding import FlowId
from detector.errors import MessageError
from detector.incidents.runs import Run
from detector.kafka.cluster import Cluster, Names
from detector.kafka.reader import Reader
from detector.windows.scores import ScoreBatch
from detector.windows.table import compact
from detector.wire.scores import decode_scores
from producers.reading.mapping import ReadOptions

CLOCK_SLACK_MS = 600_000


@dataclass(frozen=True)
class Topics:
    """Where one worker's input and output are."""

    cluster: Cluster
    names: Names
    options: ReadOptions = field(default_factory=ReadOptions)
    history: Path | None = None
    """The folder in which its input is recorded."""

    def scored_flows_of(self, runs: Sequence[Run]) -> Iterator[tuple[int, str, np.ndarray]]:
        """For window runs, the partition, the sensor and the flows' ids. The scores topic is much the smaller."""
        finder = WindowFinder([run.details for run in runs])
        since_ms = max(min(run.written_ms[0] for run in runs) - CLOCK_SLACK_MS, 0)
        with Reader(self.cluster, self.names, [self.names.own("scores")], True, since_ms) as reader:
            for message in reader.backlog_messages():
                try:
                    batch = decode_scores(message.value() or b"")
                except MessageError:
                    continue
                if len(flows := finder.flows_in(batch)):
                    yield int(header_of(message, "input_partition") or 0), batch.sensor, flows


class WindowFinder:
    """Picks runs' flows out of the scores, read in order. Flows' times will not do: they are not in order."""

    def __init__(self, runs: Sequence[Details]) -> None:
        self._lanes: dict[tuple[str, bytes], list[Details]] = defaultdict(list)
        """By sensor and key, the runs that have not ended."""
        self._first_positions: dict[str, int] = {}
        for run in runs:
            self._lanes[run.sensor, b"" if run.key == run.sensor else run.key.encode()].append(run)

    def flows_in(self, batch: ScoreBatch) -> np.ndarray:
        found = [batch.flows[:0]]
        is_flagged = batch.of_windows("adapted") > 1
        for key in set(batch.keys[is_flagged].tolist()):
            if not (lane := self._lanes.get((batch.sensor, key))):
                continue
            flows = batch.flows[compact(batch.spans[is_flagged & (batch.keys == key)], len(batch.flows))[0]]
            for run in list(lane):
                if (first := self._first_positions.get(run.run_id, _position(run.flows.first, flows))) is None:
                    continue
                self._first_positions[run.run_id] = first
                if (last := _position(run.flows.last, flows)) is not None:
                    lane.remove(run)
                found.append(
                    flows[(flows["position"] >= first) & (flows["position"] <= (np.inf if last is None else last))]
                )
        return np.concatenate(found)


def header_of(message: Message, name: str) -> str | None:
    value = dict(message.headers() or ()).get(name)
    return value.decode(errors="replace") if isinstance(value, bytes) else value


def _position(flow: FlowId, flows: np.ndarray) -> int | None:
    positions = flows["position"][(flows["row"] == flow.row) & (flows["source"] == flow.source.encode())]
    return int(positions[0]) if len(positions) else None
