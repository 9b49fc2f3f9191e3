"""A checkpoint from unlabelled, mostly benign traffic: a novelty baseline, and a network for intruders."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

import msgspec
import numpy as np

from detector.analysers.window.methods.gaussian import fit_baseline
from detector.analysers.window.methods.thresholds import fit_tail
from detector.errors import InputError
from detector.flows.batch import Mark
from detector.flows.labels import BENIGN, LabelledFlows
from detector.inference.answers import deciding_odds
from detector.inference.scorer import choose_device
from detector.models.checkpoint import Checkpoint, Reference
from detector.models.manifest import Manifest, Thresholds
from detector.models.sample import Sample
from detector.networks import NO_CLASSIFIER
from detector.networks.network import Silent
from detector.networks.set_net import SetNet
from detector.settings import DEFAULT_BUDGET
from detector.windows.table import WINDOW, Key
from training.episodes.flow_pool import FlowPool
from training.episodes.loop import fit_in_episodes
from training.fitting.batches import WindowSet
from training.fitting.calibration import BASELINE_WINDOWS, answer_for, flow_tail, scaled_windows
from training.fitting.corpus import Corpus, gather
from training.fitting.loop import RECIPES, Progress
from training.fitting.outliers import presumed_benign, without_dominant_hosts, without_odd_stretch
from training.fitting.sample import sample_of
from training.fitting.scaling import fit_baseline_scaler, fit_context_scaler, scale_all
from training.fitting.trainer import seeded, with_record

FEWEST_WINDOWS = 48


@dataclass(frozen=True)
class BaselinePlan:
    has_network: bool = True
    """`set-net`, trained on these flows and generated intruders. Without it there is only novelty."""
    seed: int = 42
    epochs: int | None = None
    device: str = "auto"


def train_baseline(
    played: Iterable[LabelledFlows | Mark],
    most_flows: int,
    key: Key,
    names: list[str],
    plan: BaselinePlan | None = None,
    progress: Progress = lambda share, news: None,
) -> Checkpoint:
    """Labels are never looked at. `names` say where the flows came from."""
    plan = plan or BaselinePlan()
    corpus = gather(played, key, most_flows)
    if len(corpus.windows) < FEWEST_WINDOWS:
        raise InputError(f"too few flows for a baseline: they make {len(corpus.windows)} of {FEWEST_WINDOWS} windows")
    scaler = fit_baseline_scaler(corpus.values, corpus.flow_rows(), corpus.own)
    hosts = np.zeros(len(corpus.windows), int) if corpus.keys is None else corpus.keys[corpus.windows[:, 0]]
    chosen = without_dominant_hosts(hosts)
    chosen = chosen[:: len(chosen) // BASELINE_WINDOWS + 1]
    windows = scaled_windows(corpus, chosen, scaler)
    lengths = corpus.lengths[chosen]
    kept = presumed_benign(windows, lengths, hosts[chosen])
    baseline, novelty = fit_baseline(windows[kept], lengths[kept], np.ones(windows.shape[2], bool))
    manifest = Manifest(
        network=NO_CLASSIFIER,
        key=key,
        scaler=scaler,
        baseline_scaler=scaler,
        thresholds=Thresholds(0.0, fit_tail(np.full(1, Silent.odds)), fit_tail(without_odd_stretch(novelty))),
    )
    reference = Reference(baseline.mean, baseline.covariance, np.zeros((2, 0), np.float32))
    normal = replace(corpus, codes=np.full_like(corpus.codes, BENIGN)).subset(chosen[kept])
    checkpoint = Checkpoint(
        manifest, Silent(), reference, sample=replace(Sample.empty(), trained=sample_of(normal)).packed()
    )
    if plan.has_network:
        checkpoint = _with_network(checkpoint, normal, plan, progress)
    return with_record(
        checkpoint,
        seed=plan.seed,
        windows=len(kept),
        set_aside=int((~kept).sum()),
        files=names,
        seen=corpus.seen,
        flows_by_source=corpus.sources,
    )


def _with_network(bare: Checkpoint, normal: Corpus, plan: BaselinePlan, progress: Progress) -> Checkpoint:
    scaler = fit_context_scaler(normal.values, normal.flow_rows(), bare.manifest.scaler.features, normal.own)
    recipe = replace(RECIPES["episodes"], epochs=plan.epochs or RECIPES["episodes"].epochs)
    device = choose_device(plan.device)
    with seeded(plan.seed, device):
        network = SetNet(len(scaler.features), WINDOW).to(device)
        fit_in_episodes(network, FlowPool.of(normal, scaler, ()), recipe, plan.seed, progress)
    answer = answer_for(network, WindowSet(scale_all(normal.values, scaler, normal.own).to(device), normal))
    tail = fit_tail(deciding_odds(answer, normal.lengths)[:, 0])
    novelty_tail = bare.manifest.thresholds.novelty_tail
    thresholds = Thresholds(max(0.0, tail.exceeded_by(DEFAULT_BUDGET)), tail, novelty_tail, flow_tail(answer))
    manifest = msgspec.structs.replace(bare.manifest, network="set-net", scaler=scaler, thresholds=thresholds)
    reference = replace(bare.reference, norm_inputs=np.zeros((2, network.norm_channels()), np.float32))
    return replace(bare, manifest=manifest, network=network, reference=reference)
