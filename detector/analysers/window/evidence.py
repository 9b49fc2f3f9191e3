"""Why one window was flagged, and who was in it."""

from collections import Counter, defaultdict
from dataclasses import dataclass

import numpy as np

from detector.adaptation.drift import features_of_window
from detector.adaptation.judge import Judge
from detector.adaptation.novelty import clipped
from detector.adaptation.scores import WindowScores
from detector.analysers.finding import Conversation, Count, Reading, Reason, WindowEvidence
from detector.flows.addresses import format_address
from detector.windows.table import Windows, members

_SHOWN = 3


@dataclass(frozen=True)
class Explanation:
    conversation: Conversation
    evidence: WindowEvidence
    both_fired: bool
    """Each score passed its own threshold."""


def explain(judge: Judge, windows: Windows, scores: WindowScores, window: int) -> Explanation:
    checkpoint = judge.scorer.checkpoint
    headers = windows.flows.headers[windows.rows_of(window)]
    values = windows.flows.values[members(windows.spans[window : window + 1])]
    scaler = checkpoint.manifest.baseline_scaler
    baseline = judge.normal.baseline
    scaled = clipped(scaler.scale(values[0]))
    classifier = Reading(_probability(scores.odds[window]), _probability(scores.classifier_scale.threshold))
    novelty = Reading(_distance(scores.novelty[window]), _distance(scores.novelty_scale.threshold))
    by_classifier = bool(scores.by_flow[window].max() > 1)
    by_novelty = bool(scores.by_novelty[window] > 1)

    reason: Reason
    if by_classifier:
        reason = "classifier+novelty" if by_novelty else "classifier"
        fired = classifier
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
        classifier=classifier if judge.has_classifier else None,
        novelty=novelty if judge.uses_novelty else None,
        model_version=checkpoint.version,
        adaptation=judge.settings.adapt,
        features=features_of_window(scaler, baseline, values, scaled),
        sources=_commonest([format_address(each) for each in headers["src_ip"].tolist() if each]),
        destinations=_commonest([format_address(each) for each in headers["dst_ip"].tolist() if each]),
        destination_ports=_commonest([each for each in headers["dst_port"].tolist() if each >= 0]),
    )
    judges_flows = by_classifier and scores.by_flow.shape[1] > 1
    blame = scores.by_flow[window] if judges_flows else baseline.shares_of_distance(scaled)
    return Explanation(_leading_conversation(headers, blame.clip(0)), evidence, by_classifier and by_novelty)


def _leading_conversation(headers: np.ndarray, blame: np.ndarray) -> Conversation:
    """The commonest service between the two hosts whose flows did most to make the window unusual."""
    conversations = headers[["src_ip", "dst_ip", "dst_port", "protocol"]].tolist()
    by_hosts: dict[tuple, float] = defaultdict(float)
    for conversation, share in zip(conversations, blame.tolist(), strict=False):  # a short window repeats its flows
        by_hosts[conversation[:2]] += share
    hosts = max(by_hosts, key=by_hosts.__getitem__)
    [(commonest, _)] = Counter(each for each in conversations if each[:2] == hosts).most_common(1)
    return Conversation.of(headers[conversations.index(commonest)])


def _commonest(values: list) -> list[Count]:
    return [Count(value, flows) for value, flows in Counter(values).most_common(_SHOWN)]


def _probability(odds: float) -> float:
    return round(float(0.5 + 0.5 * np.tanh(float(odds) / 2)), 6)


def _distance(novelty: float) -> float:
    return round(float(np.exp(float(novelty))), 4)
