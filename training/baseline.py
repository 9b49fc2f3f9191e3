"""A checkpoint from unlabelled traffic that is presumed mostly benign: a novelty baseline, and no classifier."""

from collections.abc import Iterable

import numpy as np

from detector.adaptation.novelty import Baseline, fit_baseline, means_of
from detector.adaptation.thresholds import fit_tail, novelty_scale
from detector.errors import InputError
from detector.flows.batch import Mark
from detector.flows.labels import LabelledFlows
from detector.models.checkpoint import Checkpoint, Reference
from detector.models.manifest import Manifest, Thresholds
from detector.networks import NO_CLASSIFIER
from detector.networks.network import Silent
from detector.windows.table import Key
from training.calibration import BASELINE_WINDOWS, scaled_windows
from training.corpus import gather
from training.scaling import fit_baseline_scaler
from training.trainer import with_record

FEWEST_WINDOWS = 48
_CORE_SHARE = 0.75
_CORE_STEPS = 4
_OUTLIER_SHARE = 0.001
"""A window is set aside as a likely attack if benign ones would be that far out only this often."""


def train_baseline(played: Iterable[LabelledFlows | Mark], most_flows: int, key: Key, names: list[str]) -> Checkpoint:
    """Labels are never looked at. `names` say where the flows came from."""
    corpus = gather(played, key, most_flows)
    if len(corpus.windows) < FEWEST_WINDOWS:
        raise InputError(f"too few flows for a baseline: they make {len(corpus.windows)} of {FEWEST_WINDOWS} windows")
    scaler = fit_baseline_scaler(corpus.values, corpus.flow_rows())
    chosen = np.arange(0, len(corpus.windows), len(corpus.windows) // BASELINE_WINDOWS + 1)
    windows, lengths = scaled_windows(corpus, chosen, scaler), corpus.lengths[chosen]
    kept = _presumed_benign(windows, lengths)
    baseline, novelty = _fitted(windows[kept], lengths[kept])
    manifest = Manifest(
        network=NO_CLASSIFIER,
        key=key,
        scaler=scaler,
        baseline_scaler=scaler,
        thresholds=Thresholds(0.0, fit_tail(np.full(1, Silent.odds)), fit_tail(novelty)),
    )
    checkpoint = Checkpoint(
        manifest, Silent(), Reference(baseline.mean, baseline.covariance, np.zeros((2, 0), np.float32))
    )
    return with_record(
        checkpoint, windows=len(kept), set_aside=int((~kept).sum()), files=names, flows_by_source=corpus.sources
    )


def _fitted(windows: np.ndarray, lengths: np.ndarray) -> tuple[Baseline, np.ndarray]:
    return fit_baseline(windows, lengths, np.ones(windows.shape[2], bool))


def _presumed_benign(windows: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """Attacks in a baseline widen it until they look normal. So find its dense core first, and grow from there."""
    means = means_of(windows)
    distance = np.square(means - np.median(means, axis=0)).sum(axis=1) * lengths
    for _ in range(_CORE_STEPS):
        kept = distance <= np.quantile(distance, _CORE_SHARE)
        distance = _fitted(windows[kept], lengths[kept])[0].novelty(means, lengths)
    for _ in range(_CORE_STEPS):
        kept = distance <= novelty_scale(distance[kept], _OUTLIER_SHARE).threshold
        distance = _fitted(windows[kept], lengths[kept])[0].novelty(means, lengths)
    return kept
