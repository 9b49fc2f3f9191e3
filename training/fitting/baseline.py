"""A checkpoint from unlabelled traffic that is presumed mostly benign: a novelty baseline, and no classifier."""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from detector.analysers.window.methods.gaussian import fit_baseline
from detector.analysers.window.methods.thresholds import fit_tail
from detector.errors import InputError
from detector.flows.batch import Mark
from detector.flows.labels import BENIGN, LabelledFlows
from detector.models.checkpoint import Checkpoint, Reference
from detector.models.manifest import Manifest, Thresholds
from detector.models.sample import Sample
from detector.networks import NO_CLASSIFIER
from detector.networks.network import Silent
from detector.windows.table import Key
from training.fitting.calibration import BASELINE_WINDOWS, scaled_windows
from training.fitting.corpus import gather
from training.fitting.outliers import presumed_benign, without_dominant_hosts, without_odd_stretch
from training.fitting.sample import sample_of
from training.fitting.scaling import fit_baseline_scaler
from training.fitting.trainer import with_record

FEWEST_WINDOWS = 48


def train_baseline(played: Iterable[LabelledFlows | Mark], most_flows: int, key: Key, names: list[str]) -> Checkpoint:
    """Labels are never looked at. `names` say where the flows came from."""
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
    return with_record(
        checkpoint,
        windows=len(kept),
        set_aside=int((~kept).sum()),
        files=names,
        seen=corpus.seen,
        flows_by_source=corpus.sources,
    )
