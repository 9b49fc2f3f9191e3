"""Half-Space Trees and KitNET, from PySAD, on the windows that driftgate scores.

Both read a window's mean, as the novelty score does. They learn from benign training windows, and take their threshold
from held-out ones. The trees go on learning from the stream. KitNET, by its design, stops once it is trained.
"""

from collections.abc import Iterable
from dataclasses import replace
from importlib.util import find_spec
from typing import Any

import numpy as np

from detector.analysers.window.methods.gaussian import window_means
from detector.errors import InputError
from detector.flows.labels import LabelledFlows
from detector.flows.scaler import Scaler
from detector.inference.scorer import Scorer
from detector.settings import DEFAULT_BUDGET, Settings
from detector.tuning import TUNING
from producers.playlist import Played
from training.experiments.stream_figures import flow_figures, score_stream, window_figures
from training.fitting.corpus import gather

PEERS = ("half-space-trees", "kitnet")
_MOST_TRAINING_WINDOWS = 4000
_HELD_OUT_SHARE = 0.25
_KITNET_MAPPING_SHARE = 0.1  # of its training windows, to group the features; its authors' proportion


def check_installed() -> None:
    if not find_spec("pysad"):
        raise InputError(f"{' and '.join(PEERS)} need the experiments extra: run pip install '.[experiments]'")


def measure(
    peer: str, scorer: Scorer, training: LabelledFlows, stream: LabelledFlows, false_alarm_rate: float, seed: int
) -> dict[str, Any]:
    scaler = scorer.checkpoint.manifest.baseline_scaler
    means, is_benign = means_in([training], len(training), scaler)
    scores = peer_scores(peer, means[is_benign], means_in([stream], len(stream), scaler)[0], seed)
    scored = score_stream(scorer, Settings("off"), stream)
    rows = scored.windows.assign(score=scores, classifier=np.nan)
    first_windows = np.searchsorted(rows["position"], np.arange(len(stream)))
    flows = flow_figures(np.append(scores, -np.inf)[first_windows], stream.labels, false_alarm_rate)
    return flows | window_figures(replace(scored, windows=rows, events=[]))


def means_in(played: Iterable[Played], most_flows: int, scaler: Scaler) -> tuple[np.ndarray, np.ndarray]:
    """Each window's mean, and whether it is free of attacks."""
    corpus = gather(played, "sensor", most_flows)
    means = window_means(scaler.scale(corpus.values, corpus.own), corpus.windows.astype(np.int64))
    return means.astype(np.float64), corpus.attack_share() == 0


def peer_scores(peer: str, benign: np.ndarray, stream: np.ndarray, seed: int) -> np.ndarray:
    """On driftgate's scale: 0 for a typical benign window, and 1 at the threshold."""
    benign = benign[:: len(benign) // _MOST_TRAINING_WINDOWS + 1]
    stretches = np.array_split(benign, round(5 / _HELD_OUT_SHARE))
    is_held_out = np.arange(len(stretches)) % round(1 / _HELD_OUT_SHARE) == 0
    training = np.concatenate([each for each, held in zip(stretches, is_held_out, strict=True) if not held])
    held_out = np.concatenate([each for each, held in zip(stretches, is_held_out, strict=True) if held])
    model = _build(peer, training, seed).fit(np.random.default_rng(seed).permutation(training))
    typical, threshold = np.quantile(model.score(held_out), [0.5, 1 - DEFAULT_BUDGET])
    scores = np.empty(len(stream))
    for window, mean in enumerate(stream):
        scores[window] = model.score_partial(mean)
        model.fit_partial(mean)
    return (scores - typical) / max(threshold - typical, 1e-12)


def _build(peer: str, training: np.ndarray, seed: int) -> Any:
    from pysad.models import HalfSpaceTrees, KitNet

    if peer == "kitnet":
        mapping = int(_KITNET_MAPPING_SHARE * len(training))
        return KitNet(
            grace_feature_mapping=mapping, grace_anomaly_detector=len(training) - mapping - 1, random_state=seed
        )
    limit = np.full(training.shape[1], TUNING.novelty_clip)
    return HalfSpaceTrees(-limit, limit, random_state=seed)
