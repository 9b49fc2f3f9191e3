"""The figures, against scikit-learn and against counts made by hand."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.metrics import f1_score, roc_auc_score

from detector.analysers.window.methods.scores import WindowScores
from detector.analysers.window.methods.thresholds import Scale
from detector.flows.labels import LabelledFlows, Labels
from detector.measurement.join import LabelJoin
from detector.measurement.scoreboard import results
from detector.pipeline.detector import Detector
from detector.settings import Settings
from producers.generated import SCAN
from tests.support.flows import END, pieces, sent_by, stream, traffic

FLOWS = stream(traffic(1000), traffic(2000, SCAN, np.linspace(0, 1, 2000)))
ATTACKS = sent_by(FLOWS, SCAN.source)
LABELLED = LabelledFlows(FLOWS, Labels(ATTACKS.astype(np.int32), ("Scan",)))


@pytest.fixture(scope="module")
def batches(scorer):
    return Detector(scorer, Settings(twin=True)).process([FLOWS, END]).scores


def joined(arrivals):
    join = LabelJoin()
    for each in arrivals:
        join.add_labels(each.label_batch()) if isinstance(each, LabelledFlows) else join.add_scores(each)
    return results(join.workers[""])


def test_figures_match_their_definitions(batches):
    found = joined([LABELLED, *batches])["adapted"]
    scores = np.concatenate([batch.of_windows("adapted") for batch in batches])
    held = np.lib.stride_tricks.sliding_window_view(ATTACKS, 32)[::4].sum(axis=1)
    unmixed = (held == 0) | (held > 16)
    of_flows = np.concatenate([batch.scores["adapted"] for batch in batches])
    by_flow = np.append(of_flows[0], of_flows[1:, -4:]) > 1
    windows, family = found["windows"], found["families"]["Scan"]
    assert windows["f1"] == pytest.approx(f1_score(held > 16, scores > 1))
    assert windows["f1_unmixed"] == pytest.approx(f1_score(held[unmixed] > 16, scores[unmixed] > 1))
    assert windows["auc"] == pytest.approx(roc_auc_score(held > 16, scores), abs=1e-3)
    assert windows["false_alarm_rate"] == pytest.approx((scores[held == 0] > 1).mean())
    assert windows["all_attack_f1"] == pytest.approx(f1_score(held > 16, held >= 0))
    assert found["flows"]["f1"] == pytest.approx(f1_score(ATTACKS, by_flow))
    delay = 31 + 4 * np.flatnonzero((scores > 1) & (held > 0))[0] - ATTACKS.argmax()
    assert (family["flows"], family["flows_to_first_alert"], family["seconds_to_first_alert"]) == (
        ATTACKS.sum(),
        delay + 1,
        delay,
    )


def test_the_flows_of_a_flood_outrank_those_of_windows_that_novelty_flags_less():
    """The network flags one flow of the first window and none of the second."""
    scale = Scale(0, 0.5, 1)
    unused = np.zeros(3)
    of_flows = np.array([[1.5, 0.25], [0.5, 0.25], [1.5, 0.25]])
    scores = WindowScores(unused, unused, scale, scale, unused[:, None], np.array([8, 2, 0.5]), of_flows=of_flows)
    assert scores.final_by_flow.tolist() == [[8, 0.25], [2, 1.75], [1.5, 0.25]]


@settings(max_examples=10)
@given(st.sets(st.integers(0, 3000), max_size=8), st.randoms(use_true_random=False))
def test_labels_may_come_at_any_time_and_in_any_pieces(batches, cuts, draw):
    arrivals = list(batches)
    for part in pieces(LABELLED, cuts):
        arrivals.insert(draw.randint(0, len(arrivals)), part)
    assert joined(arrivals) == joined([LABELLED, *batches])


def test_repeated_scores_count_once_and_unlabelled_windows_not_at_all(batches):
    assert joined([LABELLED, *batches[:5], *batches[3:]]) == joined([LABELLED, *batches])
    assert joined([LABELLED[:100], *batches])["adapted"]["windows"]["count"] == 18
