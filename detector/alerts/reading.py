"""Reads the alerts topic, whichever release wrote it and whatever kinds it holds."""

import msgspec

from detector.alerts.record import Alert
from detector.analysers.finding import Breakdown, Count, Totals
from detector.flows.selector import Selector
from detector.windows.table import WINDOW

FIRST_RELEASE = "first_release"
"""In an alert's evidence. That release also counted a flow twice when one run followed closely on another."""


def decode_alert(value: bytes) -> Alert:
    return upgraded(msgspec.json.decode(value, type=Alert))


def upgraded(alert: Alert) -> Alert:
    """The first release counted hosts in a run's latest window alone, so its totals are estimates from that."""
    details = alert.driftgate
    if details.totals is not None:
        return alert
    flows = details.flows.count

    def estimated(counts: list[Count]) -> Breakdown:
        scaled = [Count(each.value, each.flows * flows // max(min(flows, WINDOW), 1)) for each in counts]
        return Breakdown(scaled, len(counts), is_complete=False)

    totals = Totals(estimated(details.sources), estimated(details.destinations), estimated(details.destination_ports))
    title = alert.alert.signature.removeprefix("DRIFTGATE ")
    host = None if details.key == details.sensor else details.key
    details = msgspec.structs.replace(
        details,
        totals=totals,
        title=title,
        raised=details.flows.end,
        evidence={FIRST_RELEASE: "hosts and ports are estimated from the latest window"},
        selector=Selector(dst_ip=host) if details.key_type == "dst" else Selector(src_ip=host),
    )
    return msgspec.structs.replace(alert, driftgate=details)
