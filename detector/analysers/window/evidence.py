"""Why one window was flagged, and who was in it."""

import math
from collections import Counter, defaultdict
from dataclasses import dataclass

import numpy as np

from detector.analysers.finding import Conversation, Count, FlowId, Reading, Reason, WindowEvidence
from detector.analysers.tally import Counts
from detector.analysers.window.drift import furthest_features
from detector.analysers.window.memory import Memory
from detector.analysers.window.methods.gaussian import clipped
from detector.analysers.window.methods.interface import Method
from detector.analysers.window.methods.scores import WindowScores
from detector.tuning import TUNING
from detector.windows.table import WINDOW, Windows

_SHOWN = 3
_LARGEST_EXPONENT = 700  # of a float


@dataclass(frozen=True)
class Explanation:
    conversation: Conversation
    evidence: WindowEvidence
    is_vague: bool
    """The window is flagged for a trickle, of which it holds too little to say whose that is."""


def explain(method: Method, windows: Windows, scores: WindowScores, window: int) -> Explanation:
    checkpoint = method.setup.scorer.checkpoint
    standing = method.standing()
    rows = windows.rows_of(window)
    headers = windows.flows.headers[rows]
    values = windows.flows.values[rows]
    if len(values) < WINDOW:
        values = values[np.arange(WINDOW) % len(values)]
    scaler = checkpoint.manifest.baseline_scaler
    baseline = standing.profile
    scaled = clipped(scaler.scale(values, windows.flows.own))
    mean = scaled.sum(axis=0) / WINDOW
    sources, destinations, ports = (headers[name].tolist() for name in ("src_ip", "dst_ip", "dst_port"))
    of_flows = None if scores.of_flows is None else scores.of_flows[window, : len(headers)]
    suspects = headers[:0] if of_flows is None else headers[of_flows > 1]
    shown = suspects if len(suspects) else headers
    classifier = Reading(_probability(scores.odds[window]), _probability(scores.classifier_scale.threshold))
    novelty = Reading(_distance(scores.novelty[window]), _distance(scores.novelty_scale.threshold))
    by_classifier = bool(scores.by_flow[window].max() > 1)
    by_novelty = bool(scores.by_novelty[window] > 1)

    is_trickle = by_classifier and bool(scores.odds[window] <= scores.classifier_scale.threshold)

    reason: Reason
    if by_classifier:
        reason = "classifier+novelty" if by_novelty else "classifier"
        fired = Reading(round(float(scores.by_classifier[window]), 6), 1.0) if is_trickle else classifier
    elif by_novelty:
        reason = "novelty"
        is_crowd = scores.novelty[window] <= scores.novelty_scale.threshold
        fired = Reading(round(float(scores.by_novelty[window]), 6), 1.0) if is_crowd else novelty
    else:  # each only came close, so it is their combination that passed its threshold
        reason = "classifier+novelty"
        fired = Reading(round(float(scores.final[window]), 6), 1.0)

    evidence = WindowEvidence(
        windows=1,
        reason=reason,
        fired=fired,
        classifier=classifier if standing.has_classifier else None,
        novelty=novelty if standing.uses_novelty else None,
        model_version=checkpoint.version,
        adaptation=method.setup.settings.adaptation,
        features=furthest_features(scaler, baseline, values[None], windows.flows.own, mean),
        sources=_commonest(shown["src_ip"].tolist()),
        destinations=_commonest(shown["dst_ip"].tolist()),
        destination_ports=_commonest(shown["dst_port"].tolist()),
        suspects=None if of_flows is None else [FlowId.of(header) for header in suspects],
        family=method.family_in(method.setup.batch_of(Memory.of(windows, np.array([window])))),
    )
    pairs = list(zip(sources, destinations, strict=True))
    hosts = pairs[0]
    if pairs.count(hosts) < len(pairs):
        if of_flows is not None and len(suspects):
            shares = of_flows - 1
        elif by_classifier and scores.by_flow.shape[1] > 1:
            shares = scores.by_flow[window]
        elif scores.novelty_by_flow is not None:
            shares = scores.novelty_by_flow[window]
        else:
            shares = baseline.shares_of_distance(scaled, mean)
        hosts = _most_to_blame(pairs, shares)
    conversations = list(zip(pairs, ports, headers["protocol"].tolist(), strict=True))
    own = Counter(each for each in conversations if each[0] == hosts)
    typical = headers[conversations.index(max(own, key=own.__getitem__))]
    return Explanation(Conversation.of(typical), evidence, is_trickle and len(suspects) < TUNING.fewest_trickle_flows)


def _most_to_blame(pairs: list[tuple[bytes, bytes]], shares: np.ndarray) -> tuple[bytes, bytes]:
    """The two hosts whose flows did most to make the window unusual."""
    blame: dict[tuple[bytes, bytes], float] = defaultdict(float)
    for pair, share in zip(pairs, shares.tolist(), strict=False):  # a short window repeats its flows
        blame[pair] += max(share, 0)
    return max(blame, key=blame.__getitem__)


def _commonest(values: list) -> list[Count]:
    return Counts.of(values).breakdown(_SHOWN).leading


def _probability(odds: float) -> float:
    return round(0.5 + 0.5 * math.tanh(float(odds) / 2), 6)


def _distance(novelty: float) -> float:
    return round(math.exp(min(float(novelty), _LARGEST_EXPONENT)), 4)
