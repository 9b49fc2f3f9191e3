"""Generated flows, and ways to look at what a detector made of them."""

from dataclasses import replace
from itertools import pairwise

import msgspec
import numpy as np
import pyarrow as pa

from detector.flows.addresses import parse_address
from detector.flows.batch import FlowBatch, Mark
from detector.flows.labels import LabelledFlows
from detector.flows.vocabulary import COLUMN
from detector.pipeline.detector import Detector
from detector.pipeline.output import Output
from detector.wire.flows import encode_arrow
from producers import generated
from producers.playlist import Playlist, Selection
from producers.reading.flow_file import FlowFile
from producers.reading.mapping import ReadOptions
from producers.reading.synthetic_clock import parse_days
from producers.reading.tables import MemoryTable

START_US = 1_704_099_600_000_000
END = Mark("lab", "end")


def read(path, days=None, **options):
    selection = Selection(days and parse_days(days), sensor="lab", read=ReadOptions(**options))
    return LabelledFlows.join([each for each in Playlist([path], selection) if isinstance(each, LabelledFlows)])


def traffic(count, kind=None, share=1.0, drift=0.0, seed=0):
    """Office traffic, with that share of one other kind of flow. The share may change from flow to flow."""
    draw = np.random.default_rng(seed)
    kinds = [generated.drifted(each, drift) for each in generated.BENIGN]
    chosen = draw.choice(len(kinds), count, p=list(generated.BENIGN.values()))
    if kind:
        chosen[draw.random(count) < share] = len(kinds)
    table = pa.table(generated.flows_of([*kinds, kind or kinds[0]], chosen, draw))
    return FlowBatch.join([each.flows for each in FlowFile(MemoryTable(table, "generated"), ReadOptions()).batches()])


def stream(*parts, step_us=1_000_000):
    """One after another, as the sensor `lab`."""
    flows = replace(FlowBatch.join([FlowBatch.blank(""), *parts]), sensor="lab")
    flows.headers["source"], flows.headers["row"] = b"test", np.arange(len(flows))
    flows.headers["time_us"] = START_US + step_us * np.arange(len(flows))
    return flows


def with_odd_times(flows, seed, faults=12):
    """A copy with long connections, wrong dates, pauses and clock steps, by minutes to days."""
    draw = np.random.default_rng(seed)
    flows = flows[np.arange(len(flows))]
    times = flows.headers["time_us"]
    for row in draw.integers(len(flows), size=faults):
        by_us = int(60e6 * 10 ** draw.uniform(0, 3.5))
        fault = draw.choice(["long", "wrong", "wrong burst", "step"])
        if fault == "long":
            times[row] -= by_us
            flows.values[row, COLUMN["flow_duration"]] = by_us
        else:
            rows = {"wrong": 1, "wrong burst": 5, "step": len(flows)}[fault]
            times[row : row + rows] += by_us * draw.choice([-1, 1])
    return flows


def sent_by(flows, host):
    return flows.headers["src_ip"] == parse_address(host)


def pieces(flows, cuts):
    edges = sorted({0, len(flows), *(cut for cut in cuts if cut < len(flows))})
    return [flows[start:stop] for start, stop in pairwise(edges)]


def messages(flows, size=500):
    return [encode_arrow(part) for part in pieces(flows, range(0, len(flows), size))]


def flagged(output, track="adapted"):
    return np.concatenate([batch.of_windows(track) for batch in output.scores]) > 1


def plain(alerts):
    return msgspec.json.decode(msgspec.json.encode(alerts))


def scores_of(output):
    return np.concatenate([batch.scores["adapted"] for batch in output.scores] or [[]])


def in_pieces(scorer, chosen, flows, steps, with_ticks=False):
    """Cut at each of `steps`, with a restore from a snapshot where its value is true."""
    output = Output()
    detector = Detector(scorer, chosen)
    for part in pieces(flows, steps):
        if with_ticks:
            output.extend(detector.process([Mark("lab", "tick", int(part.headers["time_us"][0]))]))
        output.extend(detector.process([part]))
        if steps.get(int(part.headers["row"][0])):
            stored = detector.snapshot()
            detector = Detector(scorer, chosen)
            detector.restore(stored)
    output.extend(detector.process([END]))
    return output


def assert_same(output, expected):
    assert expected.alerts and (output.alerts, output.events) == (expected.alerts, expected.events)
    assert np.array_equal(scores_of(output), scores_of(expected))
