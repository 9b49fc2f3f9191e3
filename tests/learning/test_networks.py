"""One contract for every network, and the published sizes."""

import numpy as np
import pyarrow.parquet as pq
import pytest
import torch

from detector.inference.scorer import Job, Scorer
from detector.models.folder import ModelFolder
from detector.networks import FlowNetwork, blueprints, build_network
from detector.networks.network import ContextNetwork
from detector.networks.tad_ids import GROUPS
from detector.pipeline.detector import Detector
from detector.settings import Settings
from producers.generated import HTTP_FLOOD, generate_day
from producers.playlist import Playlist
from tests.support.flows import END, flagged, stream, traffic
from training.fitting.trainer import TrainingPlan, train

EXACT = {"tch-net": 2_385_940, "tad-ids": 20_743, "grouped": 16_449, "flat-mlp": 62_337}
THOUSANDS = {"transformer": 618, "bilstm": 609, "bigru": 465, "cnn-lstm": 142, "cnn": 68, "mlp": 920}
FLOWS = stream(traffic(150), traffic(100, HTTP_FLOOD))


def size_of(name):
    features = blueprints()[name].features
    network = build_network(name, 46 if isinstance(features, str) else len(features), 32)
    return sum(each.numel() for each in network.parameters())


def test_sizes_are_the_published_ones():
    assert {name: size_of(name) for name in EXACT} == EXACT
    assert {name: round(size_of(name) / 1000) for name in THOUSANDS} == THOUSANDS
    assert len(build_network("tch-net", 46, 32).norm_layers()) == 14
    assert [len(group) for group in GROUPS.values()] == [20, 15, 12, 17, 12, 2]


@pytest.mark.parametrize(
    ("name", "terms"),
    [
        ("tch-net", (2, True, True)),
        ("tch-net-concat", (0, True, True)),
        ("tch-net-no-reconstruction", (2, False, True)),
        ("tch-net-no-coral", (2, True, False)),
        ("tch-net-core", (0, False, False)),
    ],
)
def test_an_ablation_leaves_out_its_loss_term(name, terms):
    outputs = build_network(name, 46, 32).training_outputs(torch.randn(2, 32, 46))
    assert (len(outputs.expert_logits), outputs.reconstruction is not None, outputs.embedding is not None) == terms


@pytest.fixture(scope="module")
def day(tmp_path_factory):
    pq.write_table(generate_day(2, 0, 900), path := tmp_path_factory.mktemp("day") / "day.parquet")
    return Playlist([path])


def job_for(scorer):
    scaled = scorer.checkpoint.manifest.scaler.scale(FLOWS.values)
    return Job(scaled, 4 * np.arange(50)[:, None] + np.arange(32), [scorer.trained_statistics])


@pytest.mark.parametrize("name", blueprints())
def test_a_network_trains_loads_scores_as_written_adapts_and_swaps_in(name, day, scorer, tmp_path, caplog):
    folder = ModelFolder(tmp_path)
    made = train(day, TrainingPlan(name, epochs=1, device="cpu"))
    own = Scorer(folder.load(folder.publish(made)), "cpu", "float32")
    job, has_norms = job_for(own), bool(made.network.norm_layers())
    assert own.backend.description.split()[1:] in (["tuned", "float32"], ["compiled", "float32"])
    assert ("does nothing" in caplog.text) != has_norms

    [[odds]] = own.score([job])
    windows = torch.from_numpy(job.scaled[job.members])
    if isinstance(made.network, ContextNetwork):
        assert odds == pytest.approx(made.network.odds(windows).detach().numpy(), abs=1e-3)
    else:
        logits = made.network(windows).detach()
        assert odds.max(axis=1) == pytest.approx((logits[:, 1] - logits[:, 0]).numpy(), abs=1e-3)
        assert odds.shape[1] == (32 if isinstance(made.network, FlowNetwork) else 1)
    moved = own.observe(job.scaled[job.members], lambda channels, seen: seen + 0.5)[0]
    [[same, adapted]] = own.score([Job(job.scaled, job.members, [own.trained_statistics, moved])])
    assert same == pytest.approx(odds, abs=1e-5) and (np.abs(adapted - odds).max() > 1e-5) == has_norms

    detector = Detector(scorer, Settings(twin=True))
    output = detector.process([FLOWS[:130]])
    for swapped, records in ((own, [FLOWS[130:200]]), (scorer, [FLOWS[200:], END])):
        detector.swap(swapped)
        output.extend(detector.process(records))
    assert len(flagged(output)) == 56 and all(np.isfinite(each.scores["adapted"]).all() for each in output.scores)


@pytest.mark.parametrize(
    "device", ["cpu", pytest.param("cuda", marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU"))]
)
def test_the_default_path_of_tch_net_agrees_with_the_plain_one_whatever_the_batch(device, day):
    checkpoint = train(day, TrainingPlan("tch-net", epochs=3, device=device))
    tuned, plain = Scorer(checkpoint, device), Scorer(checkpoint, "cpu", "plain")
    job = job_for(tuned)
    job.statistics.append(tuned.trained_statistics * 1.2)
    [found], [expected] = tuned.score([job]), plain.score([job])
    assert tuned.backend.dtype and np.array(found) == pytest.approx(np.array(expected), abs=0.03)
    assert np.array_equal(tuned.score([Job(job.scaled, job.members[7:9], job.statistics[1:])])[0][0], found[1][7:9])


def test_a_tuned_path_that_disagrees_is_not_used(h_net, monkeypatch, caplog):
    monkeypatch.setattr(
        "detector.inference.layers.Affine.forward",
        lambda self, inputs: 1 + inputs @ torch.ones(inputs.shape[-1], len(self.bias)),
    )
    monkeypatch.setattr("detector.inference.h_net_backend.norm_and_gelu", lambda *given: None)
    assert Scorer(h_net.checkpoint, "cpu").backend.description == "cpu, plain float32"
    assert caplog.text.count("is not used") == 2
