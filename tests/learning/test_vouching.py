"""What a first version must have seen, and what one verdict may vouch for. The traffic is generated."""

import numpy as np
import pytest

from detector.flows.batch import DAY_US, HOUR_US
from detector.flows.labels import BENIGN, UNKNOWN, LabelledFlows, Labels
from detector.inference.scorer import Scorer
from detector.models.sample import Sample
from producers.generated import SCAN
from tests.support.flows import stream, traffic
from training.fitting.baseline import BaselinePlan
from training.retraining.candidate import Recent, renew_baseline
from training.retraining.gate import judge
from training.retraining.vouching import NO_VERDICT, Breadth, is_within_verdicts

BARE = BaselinePlan(has_network=False)


def over(hours, *parts):
    return stream(*parts, step_us=int(hours * HOUR_US / sum(map(len, parts))))


def fate_of_baseline(flows, serving=None, code=UNKNOWN, labelled_until=None):
    labelled = LabelledFlows(flows, Labels(np.full(len(flows), code, np.int32), ()))
    recent = Recent(labelled, np.zeros(len(flows), bool), labelled_until)
    challenger = Scorer(renew_baseline([recent], "sensor", [], holds_out=True, plan=BARE), "cpu")
    return judge(challenger, serving, [labelled], Sample.empty())


@pytest.mark.parametrize(
    ("hours", "scan_share", "outcome", "reason"),
    [(21, 0, "promoted", "no version serves"), (19, 0, "held", "19.0 hours"), (24, 0.5, "held", "have one size")],
)
def test_a_first_baseline_takes_a_day_of_varied_traffic(hours, scan_share, outcome, reason):
    fate = fate_of_baseline(over(hours, traffic(6000, SCAN, scan_share)))
    assert fate.outcome == outcome and reason in fate.reasons[0]


def test_a_short_span_will_do_with_labels_or_with_a_version_to_compare(scorer):
    flows = over(5, traffic(6000))
    assert fate_of_baseline(flows, code=BENIGN).outcome == "promoted"
    assert fate_of_baseline(flows, labelled_until=6000).outcome == "promoted"
    assert "alarms" in fate_of_baseline(flows, serving=scorer).figures


@pytest.mark.parametrize(
    ("breadth", "is_enough"),
    [
        (Breadth(1000, 20, 6, 400), True),
        (Breadth(1000, 19.9, 6, 0), False),
        (Breadth(1000, 100, 5, 0), False),
        (Breadth(1000, 24, 24, 401), False),
        (Breadth(999_999, 2, 2, 0), False),
        (Breadth(1_000_000, 2, 2, 0), True),
        (Breadth(1_000_000, 2, 2, 500_000), False),
    ],
)
def test_each_need_and_its_near_miss(breadth, is_enough):
    assert (not breadth.shortfalls()) == is_enough


@pytest.mark.parametrize(("strays", "span_hours", "busy_hours"), [(4, 2, 2), (5, 48, 3)])
def test_a_few_wrongly_dated_flows_make_no_span(strays, span_hours, busy_hours):
    flows = over(1.9, traffic(1000))
    flows.headers["time_us"][:strays] += 2 * DAY_US
    breadth = Breadth.of([flows])
    assert (round(breadth.span_hours), breadth.busy_hours) == (span_hours, busy_hours)


def test_flows_without_sizes_are_not_copies():
    flows = over(24, traffic(1000))
    flows.column("byte_count_fwd")[:] = np.nan
    assert not Breadth.of([flows]).shortfalls()


@pytest.mark.parametrize(
    ("flows", "hours", "kept"),
    [(100, 0.01, 100), (4121, 0.01, 200), (9000, 6, 3300), (3000, 12, 3000), (30_000, 24, 30_000)],
)
def test_a_verdict_vouches_for_the_share_of_time_that_its_flows_took(flows, hours, kept):
    both = stream(traffic(10_000), traffic(flows, SCAN))
    both.headers["time_us"] = np.append(over(23.9, both[:10_000]).ends_us(), over(hours, both[10_000:]).ends_us())
    is_kept = is_within_verdicts(both, np.append(np.full(10_000, NO_VERDICT), np.zeros(flows, int)))
    assert is_kept[:10_000].all() and is_kept[10_000:].sum() == pytest.approx(kept, rel=0.15)
