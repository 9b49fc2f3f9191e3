"""`set-net` in the detector. All traffic here is generated. It is trained on guessing and on an HTTP flood."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import driftgate
from detector.analysers.window.coverage import features_of
from detector.analysers.window.memory import Memory
from detector.analysers.window.methods.interface import Setup
from detector.analysers.window.methods.sensor_model import SensorModel
from detector.flows.labels import LabelBatch, LabelledFlows, Labels
from detector.flows.vocabulary import COLUMN, FEATURES, PORT, columns_of
from detector.inference.answers import deciding_odds
from detector.inference.scorer import Scorer
from detector.models.folder import ModelFolder
from detector.networks.set_net import PORT_SPREAD, port_bins
from detector.pipeline.detector import Detector
from detector.settings import Settings
from detector.wire.scores import decode_scores, encode_scores
from producers.altering.drift import Alteration, Drift
from producers.generated import BEACON, GUESSING, HTTP_FLOOD, SCAN, UDP_FLOOD
from tests.support.flows import END, assert_same, in_pieces, sent_by, stream, traffic

ONSET = 4000


@pytest.fixture(scope="module")
def scorer(tmp_path_factory, week):
    driftgate.train(week, folder := tmp_path_factory.mktemp("set-net"), days="mon-wed", model="set-net", epochs=8)
    return Scorer(ModelFolder(folder).load(), "cpu")


def run(scorer, flows, **chosen):
    return Detector(scorer, Settings(**chosen)).process([flows, END])


def flagged_windows(output):
    return np.concatenate([batch.of_windows("adapted") for batch in output.scores]) > 1


def flagged_flows(output):
    """Each by the window that it is last in, from the 33rd flow on."""
    return np.concatenate([batch.scores["adapted"] for batch in output.scores])[1:, -4:].ravel() > 1


def turns(output):
    return [event.change for event in output.events if event.change]


def altered(flows, name="one-direction"):
    return Alteration(Drift(name, str(ONSET)), len(flows)).apply(LabelledFlows(flows, Labels.unknown(len(flows)))).flows


def memory_of(flows):
    values = flows.values.reshape(-1, 32, len(FEATURES)).copy()
    values[:, :, COLUMN[PORT]] = flows.headers["dst_port"].reshape(-1, 32)
    return Memory(values, np.full(len(values), 32), np.arange(len(flows), dtype=np.uint64).reshape(-1, 32))


def test_one_flow_of_a_known_attack_raises_an_alert_that_names_it_and_its_family(scorer):
    flows = stream(traffic(2000), traffic(1, HTTP_FLOOD), traffic(499, seed=1))
    [first, *_] = (each for each in run(scorer, flows).alerts if each.driftgate.flows.last.row >= 2000)
    details = first.driftgate
    assert [each.row for each in details.suspects] == [2000] and first.src_ip == HTTP_FLOOD.source
    assert details.family == "HTTP flood" and "include some that resemble HTTP flood" in details.title
    assert [(each.value, each.flows) for each in details.destination_ports] == [(80, 1)]


def test_a_known_attack_among_a_sensors_first_flows_raises_an_alert(scorer):
    alerts = run(scorer, stream(traffic(60), traffic(3, HTTP_FLOOD), traffic(60, seed=1))).alerts
    assert alerts and alerts[-1].driftgate.family == "HTTP flood"


def test_but_not_amid_traffic_that_is_unlike_the_training_traffic(scorer):
    flows = stream(traffic(200, HTTP_FLOOD, 0.1))
    flows.values[:, columns_of(["iat_mean", "iat_std", "iat_max"])] *= 1e4
    assert not run(scorer, flows).alerts


@pytest.mark.parametrize(("source", "family"), [(HTTP_FLOOD.source, "HTTP flood"), (BEACON.source, None)])
def test_a_run_keeps_its_family_while_the_same_hosts_lead_it(scorer, source, family):
    unseen = replace(BEACON, port=80, source=source, destination=HTTP_FLOOD.destination)
    alerts = run(scorer, stream(traffic(2000), traffic(100, HTTP_FLOOD), traffic(600, unseen))).alerts
    last = alerts[-1].driftgate
    assert last.flows.count > 600 and last.family == family


def test_an_unseen_attack_is_not_given_the_name_of_a_known_one(scorer):
    last = run(scorer, stream(traffic(2000), traffic(600, BEACON, 0.9)), novelty=False).alerts[-1]
    assert last.driftgate.family is None and "stand out" in last.driftgate.title
    assert last.alert.signature_id == 9_100_004 and len(last.driftgate.suspects) > 16


def test_a_few_unseen_flows_are_flagged_but_not_their_windows(scorer):
    flows = stream(traffic(2000), traffic(400, BEACON, 0.12), traffic(400, seed=1))
    output = run(scorer, flows, novelty=False)
    is_attack = sent_by(flows, BEACON.source)[32:]
    assert flagged_flows(output)[is_attack].mean() > 0.7 and flagged_flows(output)[~is_attack].mean() < 0.02
    assert not flagged_windows(output)[500:].any()


def test_the_same_trickle_raises_an_alert_once_it_lasts(scorer):
    output = run(scorer, stream(traffic(2000), traffic(3000, BEACON, 0.12)), novelty=False)
    assert flagged_windows(output)[-300:].mean() > 0.8
    assert {alert.src_ip for alert in output.alerts if alert.driftgate.flows.last.row > 2000} == {BEACON.source}


def test_by_source_a_trickle_accuses_only_the_host_that_sends_it(scorer):
    flows = stream(traffic(4000), traffic(6000, BEACON, 0.12))
    output = run(scorer, flows, key="src", novelty=False)
    assert {alert.src_ip for alert in output.alerts if alert.driftgate.flows.last.row > 4000} == {BEACON.source}


def test_a_trickle_that_is_labelled_benign_raises_no_more(scorer):
    flows = stream(traffic(2000), traffic(6000, BEACON, 0.12))
    detector = Detector(scorer, Settings(novelty=False, feedback=True))
    assert flagged_windows(detector.process([flows[:4000]]))[-50:].any()
    headers = flows.headers[:4000]
    detector.add_labels(LabelBatch("lab", headers["source"], headers["row"], Labels(np.zeros(4000, np.int32), ())))
    assert not flagged_windows(detector.process([flows[4000:]]))[-400:].any()


def test_statistics_alone_bring_it_back_after_a_change(scorer):
    flows = stream(traffic(12_000), traffic(800, UDP_FLOOD, 0.9))
    flows.values[ONSET:, :-1] *= 30

    def flagged_under(policy):
        return flagged_windows(run(scorer, flows, adapt=policy, follow_changes=True, novelty=False, threshold=0.5))

    adapted = flagged_under("anchored")
    assert adapted[2000:2990].mean() < 0.02 and adapted[-150:].all()
    assert flagged_under("off")[2000:2990].mean() > 0.2


@pytest.mark.parametrize("kind", [HTTP_FLOOD, UDP_FLOOD, SCAN])
@pytest.mark.parametrize("delay", [None, 300])
def test_a_long_flood_is_never_learned_even_if_it_begins_during_a_change(scorer, kind, delay):
    flows = stream(traffic(ONSET + (delay or 0)), traffic(40_000, kind, 0.9))
    assert flagged_windows(run(scorer, altered(flows) if delay else flows))[-9000:].mean() > 0.99


@pytest.mark.parametrize("kind", [GUESSING, BEACON])
def test_nor_is_a_ramp_from_1_to_40_percent(scorer, kind):
    flows = stream(traffic(ONSET), traffic(30_000, kind, np.linspace(0.01, 0.4, 30_000)))
    assert flagged_windows(run(scorer, flows))[-2000:].mean() > 0.95


def test_a_known_attack_with_the_usual_mix_of_ports_is_not_taken_for_a_change(scorer):
    flows = stream(traffic(ONSET), traffic(8000, HTTP_FLOOD, 0.9))
    flows.headers["dst_port"][ONSET:] = traffic(8000, seed=1).headers["dst_port"]
    output = run(scorer, flows)
    assert not turns(output) and flagged_windows(output)[-1900:].mean() > 0.99


def test_an_attack_that_passes_for_benign_moves_the_statistics_only_so_far(scorer):
    model = SensorModel(Setup(scorer, Settings(), features_of(traffic(32))))
    model.normalisation.update(Memory.empty(), 0, memory_of(traffic(8192, BEACON, 0.5)))
    mean, variance = model.normalisation.statistics
    trained_mean, trained_variance = scorer.trained_statistics
    moves = np.abs(mean - trained_mean) / np.sqrt(trained_variance + scorer.epsilons)
    assert 0.3 < moves.max() <= 0.5
    assert 2 < ((variance + scorer.epsilons) / (trained_variance + scorer.epsilons)).max() <= 4


def test_a_strangers_usual_flows_stop_resembling_a_known_attack(scorer):
    flows = stream(traffic(8000, HTTP_FLOOD, 0.1))
    assert flagged_windows(run(scorer, flows))[-1000:].mean() > 0.8  # on the network that it was trained on
    flows.values[:, columns_of(["iat_mean", "iat_std", "iat_max"])] *= 1e4
    assert flagged_windows(run(scorer, flows))[-1000:].mean() < 0.05


@settings(max_examples=3)
@given(steps=st.dictionaries(st.integers(1, 9000), st.booleans(), min_size=4, max_size=8))
def test_batching_and_restores_alter_nothing(scorer, steps):
    flows = altered(stream(traffic(1000), traffic(2400, BEACON, 0.12), traffic(5000), traffic(600, GUESSING, 0.1)))
    chosen = Settings(twin=True)
    assert_same(in_pieces(scorer, chosen, flows, steps), in_pieces(scorer, chosen, flows, {}))


def test_the_compiled_path_gives_the_networks_own_answers_and_statistics(scorer):
    plain = Scorer(scorer.checkpoint, "cpu", "plain")
    windows = scorer.checkpoint.manifest.scaler.scale(memory_of(traffic(640, GUESSING, 0.2)).values)
    assert "compiled" in scorer.describe() and "plain" in plain.describe()
    own, expected = (each.observe(windows, lambda _, seen: seen) for each in (scorer, plain))
    assert np.allclose(own[0], expected[0], atol=1e-4) and np.allclose(own[1], expected[1], atol=1e-2)
    assert np.allclose(scorer.answer_for(windows, own[0]), plain.answer_for(windows, own[0]), atol=1e-2)
    own, expected = (each.known_attacks(windows, scorer.trained_statistics) for each in (scorer, plain))
    assert np.allclose(own.odds, expected.odds, atol=1e-2) and np.array_equal(own.family, expected.family)


def test_common_services_each_have_a_port_bin_of_their_own():
    ports = torch.tensor([21.0, 22, 25, 53, 80, 123, 443, 1024, 8080, 65_535])
    assert len(set(port_bins(ports.log1p() / PORT_SPREAD).tolist())) == len(ports)


def test_a_short_window_counts_only_its_own_flows():
    all_intruders = np.ones((3, 34), np.float32)
    assert (deciding_odds(all_intruders, np.array([3, 12, 14]))[:, 0] > 0).tolist() == [False, False, True]


def test_a_windows_own_score_travels_beside_those_of_its_flows(scorer):
    [batch, *_] = run(scorer, stream(traffic(400, BEACON, 0.1))).scores
    [message] = encode_scores(batch)
    assert np.array_equal(decode_scores(message).of_windows("adapted"), batch.window_scores["adapted"])
    assert np.array_equal(batch.part(2, 5).of_windows("adapted"), batch.window_scores["adapted"][2:5])
    assert np.array_equal(replace(batch, window_scores={}).of_windows("adapted"), batch.scores["adapted"].max(axis=1))
