"""What a trained network needs before it can serve: its benign reference and its thresholds."""

import numpy as np
import torch
from sklearn.metrics import f1_score, roc_auc_score

from detector.analysers.window.methods.gaussian import fit_baseline
from detector.analysers.window.methods.thresholds import fit_tail
from detector.flows.scaler import Scaler
from detector.inference.answers import deciding_odds, odds_of_flows, odds_of_known_attack
from detector.inference.scorer import Scorer
from detector.models.checkpoint import Checkpoint, Reference
from detector.models.manifest import Manifest, Tail, Thresholds
from detector.networks.network import ContextNetwork, Network
from detector.settings import DEFAULT_BUDGET
from detector.tuning import TUNING
from detector.windows.table import STRIDE, Key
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
    families: tuple[str, ...] = (),
) -> Checkpoint:
    corpus = training.corpus
    quiet = np.flatnonzero(corpus.attack_share() == 0)
    spread = quiet[:: len(quiet) // BASELINE_WINDOWS + 1]
    baseline_scaler = fit_baseline_scaler(corpus.values, corpus.flow_rows(), corpus.own)
    windows, used = scaled_windows(corpus, spread, baseline_scaler), np.ones(len(baseline_scaler.features), bool)
    baseline, novelty = fit_baseline(windows, corpus.lengths[spread], used)

    answer = answer_for(network, validation)
    odds = deciding_odds(answer, validation.corpus.lengths).max(axis=1)
    targets = validation.corpus.targets()
    is_benign = validation.corpus.attack_share() == 0
    benign_odds = odds[is_benign]
    tail = fit_tail(benign_odds)
    threshold = max(0.0, tail.exceeded_by(DEFAULT_BUDGET))
    is_flagged = odds > threshold
    if (known := odds_of_known_attack(answer)) is not None:
        is_flagged |= known > TUNING.sure_odds
    manifest = Manifest(
        network=name,
        key=key,
        scaler=scaler,
        baseline_scaler=baseline_scaler,
        thresholds=Thresholds(threshold, tail, fit_tail(novelty), flow_tail(answer[is_benign])),
        families=families,
        validation={
            "windows": len(odds),
            "f1": float(f1_score(targets, is_flagged, zero_division=0)),
            "all_attack_f1": float(f1_score(targets, np.ones_like(targets))),
            "auc": float(roc_auc_score(targets, odds)),
            "false_alarm_rate": float(is_flagged[is_benign].mean()),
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


@torch.no_grad()
def answer_for(network: Network, windows: WindowSet) -> np.ndarray:
    """In one of the shapes of `Odds`."""
    if isinstance(network, ContextNetwork):
        return np.concatenate([network.odds(batch).cpu().numpy() for batch in windows.in_order()])
    logits = predict(network, windows).cpu().numpy()
    return logits[:, 1:] - logits[:, :1]


def flow_tail(benign_answer: np.ndarray) -> Tail | None:
    of_flows = odds_of_flows(benign_answer)
    return None if of_flows is None else fit_tail(of_flows[:, -STRIDE:].ravel())


def scaled_windows(corpus: Corpus, chosen: np.ndarray, scaler: Scaler) -> np.ndarray:
    rows, places = np.unique(corpus.windows[chosen], return_inverse=True)
    return scale_all(corpus.values[rows], scaler, corpus.own).numpy()[places]
