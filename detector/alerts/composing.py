"""Writes the alert for one flagged window: who, what fired and why."""

import hashlib
from collections import Counter
from dataclasses import dataclass

import msgspec
import numpy as np

from detector.adaptation.drift import leading_features
from detector.adaptation.judge import Judge, Verdicts
from detector.alerts.record import Alert, Count, Details, FlowId, FlowRange, Reading, Reason, Signature
from detector.flows.batch import PROTOCOLS, iso_time, text_of
from detector.networks import NO_CLASSIFIER
from detector.scoring.windows import Key, Windows, members

_SIGNATURES: dict[Reason, tuple[int, str, str]] = {
    "classifier": (9_100_001, "Flows resemble a known attack", "Potentially Bad Traffic"),
    "novelty": (9_100_002, "Flows are unlike normal traffic", "Unknown Traffic"),
    "classifier+novelty": (9_100_003, "Unusual flows resemble a known attack", "Potentially Bad Traffic"),
}
_PROTOCOL_NAMES = {number: name.upper() for name, number in PROTOCOLS.items()}
_SHOWN = 3
_SUSTAINED_WINDOWS = 16


@dataclass(frozen=True)
class Judged:
    """Consecutive windows of one sensor, with all that is known of them."""

    key: Key
    windows: Windows
    verdicts: Verdicts
    judge: Judge


@dataclass
class Tally:
    """How far a run has come."""

    first: FlowId
    start_us: int
    last: FlowId
    end_us: int
    windows: int = 0
    flows: int = 0
    peak: float = 0.0


def flow_id(header: np.void) -> FlowId:
    return FlowId(text_of(header["source"]), int(header["row"]))


def compose(judged: Judged, at: int, tally: Tally, update: int) -> Alert:
    judge, verdicts, span = judged.judge, judged.verdicts, judged.windows.spans[at]
    sensor, checkpoint = judged.windows.flows.sensor, judge.scorer.checkpoint
    headers = judged.windows.flows.headers[span["start"] : span["start"] + span["length"]]
    key = (judged.key != "sensor" and text_of(headers[f"{judged.key}_ip"][0])) or sensor
    classifier = Reading(_probability(verdicts.odds[at]), _probability(judge.classifier_scale.threshold))
    novelty = Reading(_distance(verdicts.novelty[at]), _distance(judge.novelty_scale.threshold))
    by_classifier, by_novelty = verdicts.by_classifier[at] > 1, verdicts.by_novelty[at] > 1
    reason: Reason = "novelty" if not by_classifier else "classifier+novelty" if by_novelty else "classifier"
    fired = classifier if by_classifier else novelty
    window = judged.windows.flows.values[members(judged.windows.spans[at : at + 1])]
    details = Details(
        sensor=sensor,
        key_type=judged.key,
        key=key,
        run_id=_digest(sensor, key, tally.first.source, tally.first.row),
        update=update,
        final=False,
        windows=tally.windows,
        flows=_flow_range(tally),
        reason=reason,
        score=fired.score,
        threshold=fired.threshold,
        peak=round(tally.peak, 3),
        classifier=None if checkpoint.manifest.network == NO_CLASSIFIER else classifier,
        novelty=novelty if judge.uses_novelty else None,
        model_version=checkpoint.version,
        adaptation=judge.settings.adapt,
        features=leading_features(checkpoint.manifest.baseline_scaler, judge.belief.current.baseline, window),
        sources=_commonest([text_of(each) for each in headers["src_ip"].tolist() if each]),
        destinations=_commonest([text_of(each) for each in headers["dst_ip"].tolist() if each]),
        destination_ports=_commonest([each for each in headers["dst_port"].tolist() if each >= 0]),
    )
    conversations = headers[["src_ip", "dst_ip", "dst_port", "protocol"]].tolist()
    hosts = Counter(each[:2] for each in conversations).most_common(1)[0][0]
    commonest = Counter(each for each in conversations if each[:2] == hosts).most_common(1)[0][0]
    source_port, (_, _, port, protocol) = int(headers["src_port"][conversations.index(commonest)]), commonest
    return Alert(
        timestamp=_eve_time(tally.end_us),
        src_ip=text_of(hosts[0]) or None,
        src_port=source_port if source_port >= 0 else None,
        dest_ip=text_of(hosts[1]) or None,
        dest_port=port if port >= 0 else None,
        proto=_PROTOCOL_NAMES.get(protocol, str(protocol)) if protocol >= 0 else None,
        alert=_signature(details),
        alert_id=_digest(details.run_id, update),
        driftgate=details,
    )


def conclude(last: Alert, tally: Tally) -> Alert:
    """A run's last alert again, with the run's final counts."""
    details = msgspec.structs.replace(
        last.driftgate,
        update=last.driftgate.update + 1,
        final=True,
        windows=tally.windows,
        flows=_flow_range(tally),
        peak=round(tally.peak, 3),
    )
    return msgspec.structs.replace(
        last,
        timestamp=_eve_time(tally.end_us),
        alert=_signature(details),
        alert_id=_digest(details.run_id, details.update),
        driftgate=details,
    )


def _signature(details: Details) -> Signature:
    number, text, category = _SIGNATURES[details.reason]
    severity = 3 - (details.reason == "classifier+novelty") - (details.windows >= _SUSTAINED_WINDOWS)
    return Signature(signature_id=number, signature=f"DRIFTGATE {text}", category=category, severity=severity)


def _flow_range(tally: Tally) -> FlowRange:
    return FlowRange(tally.first, tally.last, tally.flows, iso_time(tally.start_us), iso_time(tally.end_us))


def _commonest(values: list) -> list[Count]:
    return [Count(*pair) for pair in Counter(values).most_common(_SHOWN)]


def _digest(*parts: str | int) -> str:
    return hashlib.sha256(msgspec.json.encode(parts)).hexdigest()[:24]


def _eve_time(time_us: int) -> str:
    return iso_time(time_us).replace("+00:00", "+0000")


def _probability(odds: float) -> float:
    return round(float(0.5 + 0.5 * np.tanh(float(odds) / 2)), 6)


def _distance(novelty: float) -> float:
    return round(float(np.exp(float(novelty))), 4)
