"""A finding as an alert."""

import zlib

from detector.alerts.community_id import community_id
from detector.alerts.record import Alert, Details, FlowRange, Signature
from detector.analysers.finding import Finding, Reading, derived_id
from detector.analysers.registry import rule_of
from detector.flows.batch import PROTOCOLS, iso_time

_WINDOW_SIGNATURES = {
    "classifier": (9_100_001, "Flows resemble a known attack", "Potentially Bad Traffic"),
    "novelty": (9_100_002, "Flows are unlike normal traffic", "Unknown Traffic"),
    "classifier+novelty": (9_100_003, "Unusual flows resemble a known attack", "Potentially Bad Traffic"),
    "intruders": (9_100_004, "Flows stand out from the usual ones", "Unknown Traffic"),
}
_PLUGIN_SIGNATURES = range(9_200_000, 9_300_000)
_PROTOCOL_NAMES = {number: name.upper() for name, number in PROTOCOLS.items()}
_SHOWN = 3


def alert_of(finding: Finding) -> Alert:
    conversation = finding.conversation
    protocol = conversation.protocol
    details = _details(finding)
    return Alert(
        timestamp=iso_time(finding.extent.last_us).replace("+00:00", "+0000"),
        host=finding.sensor,
        src_ip=conversation.src_ip,
        src_port=conversation.src_port,
        dest_ip=conversation.dst_ip,
        dest_port=conversation.dst_port,
        proto=None if protocol is None else _PROTOCOL_NAMES.get(protocol, str(protocol)),
        uid=conversation.uid,
        community_id=community_id(conversation),
        alert=_signature(finding.window.matter if finding.window else finding.kind, finding.severity),
        alert_id=derived_id(finding.run_id, finding.update),
        driftgate=details,
    )


def _details(finding: Finding) -> Details:
    extent = finding.extent
    totals = finding.totals
    window = finding.window
    fired = window.fired if window else Reading(finding.score, 1.0)
    return Details(
        kind=finding.kind,
        title=finding.title,
        sensor=finding.sensor,
        key_type=finding.key_type,
        key=finding.key,
        run_id=finding.run_id,
        update=finding.update,
        final=finding.final,
        raised=iso_time(finding.raised_us),
        windows=window.windows if window else 0,
        flows=FlowRange(extent.first, extent.last, extent.count, iso_time(extent.first_us), iso_time(extent.last_us)),
        reason=window.reason if window else finding.kind,
        score=fired.score,
        threshold=fired.threshold,
        peak=finding.score,
        classifier=window.classifier if window else None,
        novelty=window.novelty if window else None,
        model_version=window.model_version if window else 0,
        adaptation=window.adaptation if window else "off",
        features=window.features if window else [],
        sources=window.sources if window else totals.sources.leading[:_SHOWN],
        destinations=window.destinations if window else totals.destinations.leading[:_SHOWN],
        destination_ports=window.destination_ports if window else totals.destination_ports.leading[:_SHOWN],
        suspects=window.suspects if window else None,
        family=window.family if window else None,
        totals=totals,
        evidence=finding.evidence,
        signals=finding.signals,
        names=finding.names,
        selector=finding.selector,
        reach_s=finding.reach_s,
    )


def _signature(reason: str, severity: int) -> Signature:
    plugin_id = _PLUGIN_SIGNATURES[zlib.crc32(reason.encode()) % len(_PLUGIN_SIGNATURES)]
    if reason in _WINDOW_SIGNATURES:
        number, text, category = _WINDOW_SIGNATURES[reason]
        attack: tuple[str, ...] = ()
    else:
        rule = rule_of(reason)
        number, text, category, attack = (rule and rule.signature) or (plugin_id, reason, "Misc activity", ())
    technique = zip(("mitre_technique_id", "mitre_technique_name"), attack, strict=False)
    return Signature(
        signature_id=number,
        signature=f"DRIFTGATE {text}",
        category=category,
        severity=severity,
        metadata={key: [value] for key, value in technique},
    )
