"""Each family's flow recall at a common false-positive rate."""

import numpy as np
import pytest

from detector.measurement.figures import BINS, recall_at_1pct_fpr, score_bins
from detector.measurement.join import LabelJoin, from_second_release
from detector.measurement.scoreboard import results
from tests.released.stored import stored_state
from tests.support.scored import labels_of, scores_of


def histogram(scores):
    return np.bincount(score_bins(np.asarray(scores)), minlength=BINS)


def test_it_matches_the_cut_found_by_sorting_whichever_of_labels_and_scores_comes_first():
    draw = np.random.default_rng(0)
    codes = draw.choice(3, 20_028, p=[0.9, 0.05, 0.05])
    scores = draw.normal(np.array([0, 0.3, 0.15])[codes], 0.1)  # none reaches the threshold
    cut = np.quantile(scores[codes == 0], 0.99)
    join = LabelJoin()
    join.add_labels(labels_of(codes[:9000]))
    join.add_scores(scores_of(by_flow=scores))
    join.add_labels(labels_of(codes))
    found = results(join.workers[""])["adapted"]
    for code, name in enumerate(("Scan", "Flood"), 1):
        assert found["families"][name]["recall"] == 0
        assert found["families"][name]["recall_at_1pct_fpr"] == pytest.approx(
            (scores[codes == code] > cut).mean(), abs=0.01
        )
    assert found["flows"]["recall_at_1pct_fpr"] == pytest.approx((scores[codes > 0] > cut).mean(), abs=0.01)


def test_a_constant_score_gets_what_chance_does_and_no_benign_flow_gives_no_figure():
    assert recall_at_1pct_fpr(histogram([5] * 10), histogram([5] * 300)) == pytest.approx(0.01)
    assert recall_at_1pct_fpr(histogram([3] * 10), histogram([0] * 99 + [5])) == 1
    assert recall_at_1pct_fpr(histogram([3] * 10), histogram([0] * 98 + [5] * 2)) == 0
    assert recall_at_1pct_fpr(histogram([5]), histogram([])) is None


def test_a_family_that_was_counted_without_a_histogram_has_no_figure():
    join = LabelJoin()
    join.load(from_second_release(stored_state("monitor")["content"]["join"]))
    found = results(join.workers[""])["adapted"]
    family, figures = next(iter(found["families"].items()))
    join.add_labels(labels_of(np.ones(20_000), families=(family,)))
    join.add_scores(scores_of(np.full(10, 2), first_window=join.workers[""]["lab"].windows))
    after = results(join.workers[""])["adapted"]["families"][family]
    assert after["flows"] > figures["flows"] and after["recall_at_1pct_fpr"] is None
    assert found["flows"]["recall_at_1pct_fpr"] > 0
