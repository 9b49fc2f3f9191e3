"""What a trained network needs before it can serve: its benign reference and its thresholds."""

import numpy as np
from sklearn.metrics import f1_score, roc_auc_score

from detector.analysers.window.methods.gaussian import fit_baseline
from detector.analysers.window.methods.thresholds import fit_tail
from detector.flows.scaler import Scaler
from detector.inference.scorer import Scorer
from detector.models.checkpoint import Checkpoint, Reference
from detector.models.manifest import Manifest, Thresholds
from detector.networks.network import Network
from detector.settings import DEFAULT_BUDGET
from detector.windows.table import Key
from training.fitting.batches import WindowSet
from training.fitting.corpus import Corpus
from training.fitting.loop import predict
from training.fitting.scaling import fit_baseline_scaler, scale_all

BASELINE_WINDOWS = 16_384
_NORM_WINDOWS = 2048


def calibrate(
    name: str,
    network: Network,
    scaler: Scaler,
    key: Key,
    training: WindowSet,
    validation: WindowSet,
) -> Checkpoint:
    corpus = training.corpus
    quiet = np.flatnonzero(corpus.attack_share() == 0)
    spread = quiet[:: len(quiet) // BASELINE_WINDOWS + 1]
    baseline_scaler = fit_baseline_scaler(corpus.values, corpus.flow_rows(), corpus.own)
    windows, used = scaled_windows(corpus, spread, baseline_scaler), np.ones(len(baseline_scaler.features), bool)
    baseline, novelty = fit_baseline(windows, corpus.lengths[spread], used)

    logits = predict(network, validation).cpu().numpy()
    odds, targets = logits[:, 1] - logits[:, 0], validation.corpus.targets()
    benign_odds = odds[validation.corpus.attack_share() == 0]
    tail = fit_tail(benign_odds)
    threshold = max(0.0, tail.exceeded_by(DEFAULT_BUDGET))
    manifest = Manifest(
        network=name,
        key=key,
        scaler=scaler,
        baseline_scaler=baseline_scaler,
        thresholds=Thresholds(threshold, tail, fit_tail(novelty)),
        validation={
            "windows": len(odds),
            "f1": float(f1_score(targets, odds > threshold, zero_division=0)),
            "all_attack_f1": float(f1_score(targets, np.ones_like(targets))),
            "auc": float(roc_auc_score(targets, odds)),
            "false_alarm_rate": float((benign_odds > threshold).mean()),
        },
    )
    norm_inputs = np.zeros((2, network.norm_channels()), np.float32)
    checkpoint = Checkpoint(manifest, network, Reference(baseline.mean, baseline.covariance, norm_inputs))
    scorer = Scorer(checkpoint, str(training.scaled.device), "plain")

    def record(channels: slice, seen: np.ndarray) -> np.ndarray:
        norm_inputs[:, channels] = seen
        return scorer.trained_statistics[:, channels]

    scorer.observe(training[quiet[:: len(quiet) // _NORM_WINDOWS + 1]].cpu().numpy(), record)
    return checkpoint


def scaled_windows(corpus: Corpus, chosen: np.ndarray, scaler: Scaler) -> np.ndarray:
    rows, places = np.unique(corpus.windows[chosen], return_inverse=True)
    return scale_all(corpus.values[rows], scaler, corpus.own).numpy()[places]
