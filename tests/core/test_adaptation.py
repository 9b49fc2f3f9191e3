"""What a policy must survive, and what each part adds. All traffic here is generated."""

import numpy as np
import pytest

from detector.flows.labels import LabelBatch, Labels
from detector.flows.vocabulary import COLUMN
from detector.pipeline.detector import Detector
from detector.settings import Settings
from detector.wire.flows import Envelope, decode_flows, encode_arrow
from producers.generated import HTTP_FLOOD, SCAN, THEFT, UDP_FLOOD
from tests.support.flows import END, flagged, sent_by, stream, traffic


def flags(scorer, *parts, **settings):
    return flagged(Detector(scorer, Settings(**settings)).process([stream(*parts)]))


def labels_for(flows, code):
    return LabelBatch("lab", flows.headers["source"], flows.headers["row"], Labels(np.full(len(flows), code), ("DoS",)))


def benign_hours_stay_in_budget(scorer, policy):
    return flags(scorer, traffic(30_000), adapt=policy).mean() <= Settings().false_alarm_budget


def long_flood_is_flagged_to_its_end(scorer, policy):
    """By the classifier alone: novelty would hide what the policy does."""
    return flags(scorer, traffic(2000), traffic(20_000, HTTP_FLOOD, 0.95), adapt=policy, novelty=False)[-500:].all()


@pytest.mark.parametrize("trial", [benign_hours_stay_in_budget, long_flood_is_flagged_to_its_end])
def test_the_default_survives_what_per_batch_statistics_do_not(scorer, h_net, trial):
    assert trial(scorer, "anchored") and trial(h_net, "anchored")
    assert not trial(h_net, "batch")


def test_a_long_flood_of_an_unseen_family_is_not_learned(scorer):
    assert flags(scorer, traffic(2000), traffic(20_000, UDP_FLOOD, 0.9))[-500:].all()


def test_a_mild_lasting_change_is_accepted_by_itself(scorer, h_net):
    parts = traffic(2000), traffic(24_000, drift=0.6)
    found = flags(h_net, *parts)
    assert found[508:700].mean() > 0.02 and found[-2000:].mean() < 0.01
    assert flags(scorer, *parts)[-2000:].mean() < 0.01


@pytest.mark.parametrize(("verdicts", "is_accepted"), [([], False), ([0], True), ([0, 1], False)])
def test_a_large_change_is_accepted_on_an_analysts_word_alone_and_attacks_are_not(scorer, verdicts, is_accepted):
    backup = [traffic(1000, THEFT, 0.9, seed=seed) for seed in (1, 2)]
    flows = stream(traffic(3000), backup[0], traffic(1000, seed=3), backup[1], traffic(500, SCAN, 0.9))
    detector = Detector(scorer, Settings(feedback=True))
    assert flagged(detector.process([flows[:4000]]))[-200:].all()
    for at, code in enumerate(verdicts):
        detector.add_labels(labels_for(flows[2970:4000], code))
        detector.process([flows[4000 + 400 * at : 4400 + 400 * at]])
    detector.process([flows[4000 + 400 * len(verdicts) : 5000]])
    again = flagged(detector.process([flows[5000:6000]]))
    assert again.mean() < 0.02 if is_accepted else again.mean() > 0.9
    assert flagged(detector.process([flows[6000:]]))[-100:].all()


def test_labels_change_nothing_unless_the_user_opts_in(scorer):
    flows, detector = stream(traffic(1000), traffic(2000, THEFT, 0.9)), Detector(scorer, Settings())
    detector.process([flows[:2000]])
    detector.add_labels(labels_for(flows, 0))
    assert flagged(detector.process([flows[2000:]])).all()


def test_labels_expose_an_inverted_ranking(scorer):
    flows = stream(traffic(600), traffic(600, HTTP_FLOOD), traffic(400))
    detector = Detector(scorer, Settings(feedback=True))
    detector.process([flows[:10]])
    detector.add_labels(labels_for(flows[:600], 1))
    detector.add_labels(labels_for(flows[600:1200], 0))
    assert detector.process([flows[10:], stream(traffic(1000))]).events[-1].ranking_inverted


@pytest.mark.parametrize("kind", [HTTP_FLOOD, SCAN])
def test_an_attack_that_ramps_up_slowly_is_flagged_in_the_end(scorer, kind):
    assert flags(scorer, traffic(30_000, kind, np.linspace(0, 0.9, 30_000)))[-1000:].mean() > 0.98


@pytest.mark.parametrize("kind", [HTTP_FLOOD, SCAN])
def test_an_attack_from_the_first_flow_is_not_taken_for_normal(scorer, kind):
    assert flags(scorer, traffic(8000, kind, 0.9)).mean() > 0.95


@pytest.mark.parametrize("policy", ["anchored", "ema"])
def test_nan_infinite_and_huge_values_spoil_no_statistic(scorer, policy):
    flows = stream(traffic(3000), traffic(3000, seed=1), traffic(400, HTTP_FLOOD, 0.9))
    draw, columns = np.random.default_rng(0), np.flatnonzero(flows.measured())
    flows.values[draw.integers(3000, size=900), draw.choice(columns, 900)] = draw.choice(
        [np.nan, np.inf, -np.inf, 3e38], 900
    )
    output = Detector(scorer, Settings(policy)).process(decode_flows([Envelope(encode_arrow(flows))]).records)
    assert all(np.isfinite(batch.scores["adapted"]).all() for batch in output.scores)
    assert flagged(output)[800:1480].mean() < 0.01 and flagged(output)[-80:].all()


def test_novelty_catches_what_the_classifier_has_not_seen_and_says_so(scorer):
    flows = stream(traffic(2000), traffic(400, SCAN, 0.9))
    [*_, with_novelty] = Detector(scorer, Settings(threshold=0.999)).process([flows]).alerts
    assert with_novelty.driftgate.reason == "novelty" and with_novelty.driftgate.classifier.threshold == 0.999
    assert not Detector(scorer, Settings(threshold=0.999, novelty=False)).process([flows]).alerts


def test_a_larger_budget_flags_more_and_stays_near_it(scorer):
    small, large = (flags(scorer, traffic(20_000), false_alarm_budget=each).mean() for each in (0.005, 0.2))
    assert small < 0.03 < large < 0.3


def test_a_sparse_attack_is_found_by_host_even_with_few_flows(scorer):
    flows = stream(traffic(4000, SCAN, 0.004))
    scans = sent_by(flows, SCAN.source).sum()
    [alert] = Detector(scorer, Settings(key="src")).process([flows, END]).alerts
    assert alert.src_ip == SCAN.source and 5 < alert.driftgate.flows.count == scans < 32


def test_drift_names_what_moved_and_unfamiliar_differs_from_quiet(scorer):
    usual, odd = stream(traffic(3000)), stream(traffic(3000))
    odd.values[:, COLUMN["iat_max"]] *= 1e5
    odd.values[:, COLUMN["flag_rst"]] = np.nan
    quiet, moved = (Detector(scorer, Settings()).process([each]).events[-1] for each in (usual, odd))
    assert (quiet.state, quiet.moved, quiet.missing_slots) == ("familiar", [], [])
    assert (moved.state, moved.moved[0].name, moved.missing_slots) == ("unfamiliar", "iat_max", ["flag_rst"])
