"""Why a window was flagged, and who was in it."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import compress
from typing import Any, NamedTuple

import numpy as np

from detector.analysers.finding import Conversation, Count, FlowId, Reading, Reason, WindowEvidence
from detector.analysers.tally import Counts
from detector.analysers.window.drift import furthest_features
from detector.analysers.window.memory import Memory
from detector.analysers.window.methods.gaussian import clipped
from detector.analysers.window.methods.interface import Method
from detector.analysers.window.methods.scores import WindowScores
from detector.flows.batch import text_of
from detector.tuning import TUNING
from detector.windows.table import Windows

_SHOWN = 3
_LARGEST_EXPONENT = 700  # of a float


@dataclass(frozen=True)
class Explanation:
    conversation: Conversation
    evidence: WindowEvidence
    is_vague: bool
    """The window is flagged for a trickle, of which it holds too little to say whose that is."""


class _Flow(NamedTuple):
    """The header fields that an explanation reads, of one flow or as columns."""

    source: Any
    row: Any
    src_ip: Any
    dst_ip: Any
    dst_port: Any
    protocol: Any


class _Reasoning(NamedTuple):
    reason: Reason
    fired: Reading
    classifier: Reading
    novelty: Reading
    by_classifier: bool
    is_trickle: bool


def explain(method: Method, windows: Windows, scores: WindowScores, chosen: np.ndarray) -> list[Explanation]:
    """All of a batch's reported windows at once, since NumPy takes as long over one as over dozens."""
    setup = method.setup
    standing = method.standing()
    memory = Memory.of(windows, chosen)
    batch = setup.batch_of(memory)
    scaler = setup.scorer.checkpoint.manifest.baseline_scaler
    features = furthest_features(scaler, standing.profile, batch.means, scaler.select(memory.values, memory.own))
    families = method.families_in(batch)
    headers = windows.flows.headers
    explanations = []
    for place, (window, reasoning) in enumerate(zip(chosen.tolist(), _reasonings(scores, chosen), strict=True)):
        own = headers[windows.rows_of(window)]
        flows = list(map(_Flow._make, own[list(_Flow._fields)].tolist()))
        of_flows = None if scores.of_flows is None else scores.of_flows[window, : len(flows)]
        suspects = [] if of_flows is None else list(compress(flows, (of_flows > 1).tolist()))
        shown = _Flow(*zip(*(suspects or flows), strict=True))
        evidence = WindowEvidence(
            windows=1,
            reason=reasoning.reason,
            fired=reasoning.fired,
            classifier=reasoning.classifier if standing.has_classifier else None,
            novelty=reasoning.novelty if standing.uses_novelty else None,
            model_version=setup.scorer.checkpoint.version,
            adaptation=setup.settings.adaptation,
            features=features[place],
            sources=_commonest(shown.src_ip),
            destinations=_commonest(shown.dst_ip),
            destination_ports=_commonest(shown.dst_port),
            suspects=None if of_flows is None else [FlowId(text_of(each.source), each.row) for each in suspects],
            family=families[place],
        )
        pairs = [(each.src_ip, each.dst_ip) for each in flows]
        hosts = pairs[0]
        if pairs.count(hosts) < len(pairs):
            if of_flows is not None and suspects:
                shares = of_flows - 1
            elif reasoning.by_classifier and scores.by_flow.shape[1] > 1:
                shares = scores.by_flow[window]
            elif scores.novelty_by_flow is not None:
                shares = scores.novelty_by_flow[window]
            else:
                scaled = clipped(batch.flows_by(scaler)[batch.members[place]])
                shares = standing.profile.shares_of_distance(scaled, batch.means[place])
            hosts = _most_to_blame(pairs, shares)
        conversations = [(each.src_ip, each.dst_ip, each.dst_port, each.protocol) for each in flows]
        commonest = max(compress(conversations, map(hosts.__eq__, pairs)), key=Counter(conversations).__getitem__)
        is_vague = reasoning.is_trickle and len(suspects) < TUNING.fewest_trickle_flows
        explanations.append(Explanation(Conversation.of(own[conversations.index(commonest)]), evidence, is_vague))
    return explanations


def _reasonings(scores: WindowScores, chosen: np.ndarray) -> Iterator[_Reasoning]:
    columns = (
        scores.odds[chosen],
        scores.novelty[chosen],
        scores.by_flow[chosen].max(axis=1),
        scores.by_novelty[chosen],
        scores.odds[chosen] <= scores.classifier_scale.threshold,
        scores.novelty[chosen] <= scores.novelty_scale.threshold,
        scores.final[chosen],
    )
    rows = zip(*(each.tolist() for each in columns), strict=True)
    for odds, distance, by_classifier, by_novelty, has_usual_odds, has_usual_distance, final in rows:
        classifier = Reading(_probability(odds), _probability(scores.classifier_scale.threshold))
        novelty = Reading(_distance(distance), _distance(scores.novelty_scale.threshold))
        is_trickle = by_classifier > 1 and has_usual_odds
        reason: Reason
        if by_classifier > 1:
            reason = "classifier+novelty" if by_novelty > 1 else "classifier"
            fired = Reading(round(by_classifier, 6), 1.0) if is_trickle else classifier
        elif by_novelty > 1:
            reason = "novelty"
            fired = Reading(round(by_novelty, 6), 1.0) if has_usual_distance else novelty  # then it holds a crowd
        else:  # each only came close, so it is their combination that passed its threshold
            reason = "classifier+novelty"
            fired = Reading(round(final, 6), 1.0)
        yield _Reasoning(reason, fired, classifier, novelty, by_classifier > 1, is_trickle)


def _most_to_blame(pairs: list[tuple[bytes, bytes]], shares: np.ndarray) -> tuple[bytes, bytes]:
    """The two hosts whose flows did most to make the window unusual."""
    blame: dict[tuple[bytes, bytes], float] = defaultdict(float)
    for pair, share in zip(pairs, shares.tolist(), strict=False):  # a short window repeats its flows
        blame[pair] += max(share, 0)
    return max(blame, key=blame.__getitem__)


def _commonest(values: Sequence) -> list[Count]:
    return Counts.of(values).breakdown(_SHOWN).leading


def _probability(odds: float) -> float:
    return round(0.5 + 0.5 * math.tanh(float(odds) / 2), 6)


def _distance(novelty: float) -> float:
    return round(math.exp(min(float(novelty), _LARGEST_EXPONENT)), 4)
