"""Each test fails when one safeguard of the window detector is taken away. All traffic here is generated."""

from dataclasses import replace

import numpy as np
import pytest

from detector.analysers.window.coverage import features_of
from detector.analysers.window.memory import Memory
from detector.analysers.window.methods.corrections import Corrections
from detector.analysers.window.methods.interface import Setup
from detector.analysers.window.methods.sensor_model import SensorModel
from detector.flows.addresses import addresses_of
from detector.flows.labels import LabelBatch, Labels
from detector.flows.vocabulary import COLUMN, FEATURES, PORT, columns_of
from detector.inference.scorer import Scorer
from detector.pipeline.detector import Detector
from detector.settings import Settings
from detector.wire.flows import Envelope, decode_flows
from producers.generated import HTTP_FLOOD, SCAN
from tests.support.flows import END, flagged, stream, traffic

SIZES = columns_of(["byte_count_fwd", "byte_count_bwd", "byte_count_total", "pkt_len_mean", "pkt_len_max"])


def other_network(count, seed=0, drift=0.0):
    flows = traffic(count, seed=seed, drift=drift)
    flows.values[:, columns_of(["iat_mean", "iat_std", "iat_max"])] *= 1e4
    return flows


def memory_of(flows):
    values = flows.values.copy()
    values[:, COLUMN[PORT]] = flows.headers["dst_port"]
    values = values.reshape(-1, 32, len(FEATURES))
    return Memory(values, np.full(len(values), 32), np.arange(len(flows), dtype=np.uint64).reshape(-1, 32))


def test_the_anchored_policy_brings_a_changed_networks_odds_back_towards_the_trained_ones(h_net):
    def typical_odds(flows, policy):
        model = SensorModel(Setup(h_net, Settings(policy), features_of(flows)))
        model.learn(memory_of(flows), 64)
        return np.median(model.read(memory_of(flows)).odds)

    usual = typical_odds(traffic(2048), "off")
    frozen, anchored = (typical_odds(other_network(2048), policy) for policy in ("off", "anchored"))
    assert abs(anchored - usual) < abs(frozen - usual) / 2


def test_nothing_is_learned_from_a_block_that_is_mostly_flagged(scorer):
    model = SensorModel(Setup(scorer, Settings(), features_of(traffic(32))))
    model.learn(memory_of(traffic(2048)), 64)
    model.learn(memory_of(traffic(320, seed=1)) + memory_of(traffic(640, HTTP_FLOOD)), 30)
    assert model.memory.admitted == 64
    model.learn(memory_of(traffic(640, seed=1)) + memory_of(traffic(320, HTTP_FLOOD)), 30)
    assert model.memory.admitted == 84


def test_labelled_attacks_above_every_benign_score_bring_the_threshold_down_to_them(h_net):
    model = SensorModel(Setup(h_net, Settings(), features_of(traffic(32))))
    model.calibration.normal = replace(
        model.normal, classifier=model.normal.classifier.at(1e3), novelty=model.normal.novelty.at(1e3)
    )
    corrections = Corrections(model)
    attacks = memory_of(traffic(1024, HTTP_FLOOD))
    assert not (corrections.normal.unusualness(model.read(attacks)) > 1).any()
    corrections.recalibrate(memory_of(traffic(2048)), attacks)
    assert (corrections.normal.unusualness(model.read(attacks)) > 1).all()


def test_labels_raise_the_recall_of_a_thin_attack(h_net):
    """Windows with a few flood flows score above all benign ones, and under a very strict threshold."""
    share = np.where(np.arange(24_000) // 1000 % 2, 0.15, 0)
    flows = stream(traffic(24_000, HTTP_FLOOD, share))
    labels = LabelBatch("lab", flows.headers["source"], flows.headers["row"], Labels((share > 0).astype(int), ("DoS",)))

    def recall(feedback):
        detector = Detector(h_net, Settings(false_alarm_budget=1e-6, feedback=feedback))
        detector.process([flows[:10]])
        detector.add_labels(labels)
        return flagged(detector.process([flows[10:]]))[-240:].mean()

    assert recall(feedback=True) > recall(feedback=False) + 0.1


def test_two_scores_that_fire_only_together_flag_and_the_alert_says_so(h_net):
    alerts = Detector(h_net, Settings(false_alarm_budget=0.2)).process([stream(traffic(12_000))]).alerts
    details = [alert.driftgate for alert in alerts]
    jointly = [
        each
        for each in details
        if each.classifier.score < each.classifier.threshold and each.novelty.score < each.novelty.threshold
    ]
    assert jointly and {(each.reason, each.threshold) for each in jointly} == {("classifier+novelty", 1)}
    assert all(each.score >= each.threshold for each in details)  # both are rounded


def test_what_was_learned_of_a_network_outlives_a_swap(scorer):
    flows = stream(other_network(4000), traffic(200, HTTP_FLOOD, 0.5))
    flows.values[4000:, COLUMN["iat_mean"]] *= 1e4
    detector = Detector(scorer, Settings())
    detector.process([flows[:3600]])
    detector.swap(Scorer(scorer.checkpoint, "cpu"))
    assert not flagged(detector.process([flows[3600:3700]])).any()
    output = detector.process([flows[3700:]])
    assert "learning" not in {event.state for event in output.events} and flagged(output)[-30:].all()


def test_hot_loads_do_not_let_a_slow_ramp_walk_away_from_the_anchor(scorer):
    model = SensorModel(Setup(scorer, Settings(), features_of(traffic(32))))
    for seed in range(8):
        model.learn(memory_of(other_network(1024, seed)), 32)
    for seed in range(8, 24):
        model.learn(memory_of(other_network(1024, seed, drift=0.02 * seed)), 32)
    swapped = SensorModel(Setup(scorer, Settings(), features_of(traffic(32))))
    swapped.refit(model.memory)
    assert (
        model.calibration.anchor.is_local
        and model.memory.recent.values.tobytes() != model.memory.warm_up.values.tobytes()
    )
    assert np.array_equal(
        swapped.calibration.anchor.baseline.profile.mean, model.calibration.anchor.baseline.profile.mean
    )


def test_a_sensor_that_loses_most_features_is_learned_anew(scorer):
    poorer = traffic(4000, seed=1)
    poorer.values[:, 12:] = np.nan
    output = Detector(scorer, Settings()).process([stream(traffic(2000), poorer)])
    assert len(output.events[-1].missing_slots) > 10 and flagged(output)[-500:].mean() < 0.02


def test_features_that_only_the_first_flows_lack_are_used_once_they_come(scorer):
    flows = stream(traffic(2000), traffic(200, seed=1))
    flows.values[:32, SIZES] = np.nan
    flows.values[2000:, SIZES] *= 1e4
    output = Detector(scorer, Settings(threshold=0.999999, follow_changes=False)).process([flows])
    assert output.events[-1].missing_slots == [] and flagged(output)[-30:].all()


def test_runs_past_the_limit_are_ended_oldest_first(scorer, tune):
    scans = [traffic(40, SCAN) for _ in range(6)]
    for number, scan in enumerate(scans):
        scan.headers["src_ip"] = addresses_of([f"203.0.113.{number}"])
    tune(most_open_runs=2)
    alerts = Detector(scorer, Settings(key="src")).process([stream(*scans, traffic(3000))]).alerts
    assert [each.src_ip for each in alerts if each.driftgate.final] == [f"203.0.113.{number}" for number in range(4)]


@pytest.mark.parametrize(
    ("spellings", "printed"),
    [
        (["2001:0db8:0000:0000:0000:0000:0000:0001", "2001:DB8::1"], "2001:db8::1"),
        (["::ffff:10.0.0.0", "10.0.0.0"], "10.0.0.0"),
        (["printer-7", "printer-7"], "printer-7"),
    ],
)
def test_an_address_in_two_spellings_is_one_host(scorer, spellings, printed):
    sent = [Envelope(b'{"flow_duration": 1, "src_ip": "%s"}' % text.encode()) for text in spellings]
    flows = stream(traffic(100, SCAN))
    flows.headers["src_ip"] = np.tile(decode_flows(sent).records[0].headers["src_ip"], 50)
    last = Detector(scorer, replace(Settings(), key="src")).process([flows, END]).alerts[-1].driftgate
    assert (last.key, last.flows.count, last.totals.sources.distinct) == (printed, 100, 1)
