"""Scores and labels made by hand, for a stream of the sensor `lab` whose windows are cut by sensor."""

import numpy as np

from detector.flows.labels import LabelBatch, Labels
from detector.windows.scores import SCORED_FLOW, ScoreBatch
from detector.windows.table import SPAN, STRIDE, WINDOW

SOURCE = b"test"


def scores_of(by_window=None, by_flow=None, first_window=0, **more):
    """Window n holds the rows from 4n on."""
    if by_flow is None:
        scores = np.asarray(by_window, np.float32)[:, None]
    else:
        scores = np.lib.stride_tricks.sliding_window_view(by_flow, WINDOW)[::STRIDE].astype(np.float32)
    spans = np.zeros(len(scores), SPAN)
    spans["start"] = STRIDE * np.arange(len(scores))
    spans["length"] = WINDOW
    spans["fresh"] = np.where(first_window + np.arange(len(scores)), STRIDE, WINDOW)
    flows = np.zeros(spans["start"][-1] + WINDOW, SCORED_FLOW)
    flows["source"] = SOURCE
    flows["row"] = flows["position"] = STRIDE * first_window + np.arange(len(flows))
    flows["time_us"] = 1_000_000 * flows["row"]
    keys = np.zeros(len(spans), "S1")
    return ScoreBatch("lab", first_window, not first_window, 1, flows, spans, keys, {"adapted": scores}, **more)


def labels_of(codes, onset=None, families=("Scan", "Flood")):
    labels = Labels(np.asarray(codes, np.int32), families)
    return LabelBatch("lab", np.full(len(codes), SOURCE, "S32"), np.arange(len(codes)), labels, onset)
