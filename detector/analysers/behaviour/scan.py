"""A host that tries many hosts or ports, and mostly fails. The pool's horizon of a day also finds a slow one."""

import numpy as np

from detector.analysers.behaviour.assessment import Assessment
from detector.analysers.behaviour.cases import Case, CaseRule, Charge
from detector.analysers.behaviour.habits import Habits
from detector.analysers.behaviour.wording import among, span_of
from detector.analysers.finding import HIGH, LOW, MEDIUM, Conversation, Extent, Figures, Totals
from detector.flows.batch import DAY_US, ICMP, MINUTE_US, TCP
from detector.flows.digests import digest
from detector.flows.home import Direction
from detector.flows.selector import Selector
from detector.state.tables import chosen, count_alike

_TARGETS = 25  # a client tries a handful of mirrors or peers before it gives up, not dozens
_SCATTERED_TARGETS = 50  # with neither host nor port in common, or on the web, where an outage fails many at once
_OUTSIDERS_TARGETS = 200  # below that, an outsider's probing is the internet's background
_FAILED_SHARE = 0.6  # of a host's flows to a port. With less, it is using that service, and some servers are down
_WIDE = 250  # a whole /24. Monitoring by ping, SNMP or NTP pool looks like a scan, and seldom goes beyond one
_VAST = 1000
_MIRRORED_PORTS = (80, 123, 443)  # the web and NTP pools, where one name stands for many hosts
_ECHO_REQUESTS = (-1, 8, 128)
_FIRST_UNPRIVILEGED_PORT = 1024
_SHORTEST_PAUSE_US = 20 * MINUTE_US
_UPKEEP = 4  # failures within the pause, which is also 16 of the scan's own gaps


class Scan(CaseRule):
    kind = "scan"
    key_type = "src"
    fewest = _TARGETS
    horizon_us = DAY_US

    def keys(self, seen: np.ndarray) -> np.ndarray:
        return seen["src"]

    def weights(self, seen: np.ndarray) -> np.ndarray:
        is_probe = np.isin(seen["icmp_type"], _ECHO_REQUESTS) | ~np.isin(seen["protocol"], ICMP)  # errors are none
        return seen["is_failed"] & is_probe

    def counted(self, seen: np.ndarray) -> np.ndarray:
        return seen["is_failed"]

    def reweigh(self, seen: np.ndarray) -> None:
        if not seen["is_failed"].all():
            _, services = np.unique(digest(seen["src"], seen["dst_port"]), return_inverse=True)
            is_in_use = np.bincount(services, seen["is_failed"]) < _FAILED_SHARE * np.bincount(services)
            seen["weight"][is_in_use[services]] = 0

    def charge(self, seen: np.ndarray, habits: Habits) -> Charge | None:
        places = np.flatnonzero(seen["weight"])
        _, firsts = np.unique(digest(seen["dst"][places], seen["dst_port"][places]), return_index=True)
        places = np.sort(places[firsts])
        is_outsider = seen["direction"][0] == Direction.INBOUND
        if len(places) < (_OUTSIDERS_TARGETS if is_outsider else _TARGETS):
            return None
        if not len(pattern := places[_pattern(chosen(seen, places))]):
            return None
        gap_us = int(np.median(np.diff(seen["clock_us"][pattern])))
        return Charge(
            first=int(pattern[0]),
            typical=int(pattern[-1]),
            selector=Selector(src_ip=Conversation.of(seen[0]).src_ip, outcome="failed"),
            quiet_us=max(_SHORTEST_PAUSE_US, 4 * _UPKEEP * gap_us),
            upkeep=_UPKEEP,
            notes={"is_outsider": int(is_outsider)},
        )

    def take_note(self, case: Case, seen: np.ndarray) -> None:
        is_browsing = np.isin(seen["dst_port"], _MIRRORED_PORTS) & (seen["direction"] == Direction.OUTBOUND)
        tcp_probes = int(seen["weight"][(seen["protocol"] == TCP) & ~is_browsing].sum())
        case.notes["tcp_probes"] = float(case.notes.get("tcp_probes", 0)) + tcp_probes

    def assess(self, case: Case, extent: Extent, totals: Totals) -> Assessment:
        hosts = totals.destinations
        ports = totals.destination_ports
        targets = max(hosts.distinct, ports.distinct)
        if case.notes["is_outsider"]:
            severity = LOW
        elif float(case.notes["tcp_probes"]) >= _TARGETS:
            severity = HIGH if targets >= _VAST else MEDIUM
        else:
            severity = MEDIUM if targets >= _WIDE else LOW
        where = among(hosts, extent.count, "host")
        if ports.distinct:
            where += f" on {among(ports, extent.count, 'port', prefix='port ')}"
        title = (
            f"{case.conversation.src_ip} made {extent.count:,} failed attempts in {span_of(extent)} to reach {where}"
        )
        evidence: Figures = {"hosts": hosts.distinct, "ports": ports.distinct}
        return Assessment(title, severity, round(max(targets / _TARGETS, 1), 3), evidence)


def _pattern(targets: np.ndarray) -> np.ndarray:
    """Of one sighting for each different host and port, those that make a scan."""
    ports = targets["dst_port"]
    is_mirrored = np.isin(ports, _MIRRORED_PORTS)
    is_service = (ports < _FIRST_UNPRIVILEGED_PORT) | (targets["protocol"] == TCP)  # NAT traversal tries high UDP ports
    across_hosts = count_alike(ports) >= np.where(is_mirrored, _SCATTERED_TARGETS, _TARGETS)
    across_ports = is_service & (count_alike(targets["dst"], is_service) >= _TARGETS)
    # File sharing fails on scattered high ports all day, but only out on the internet.
    is_at_home = targets["direction"] & Direction.INBOUND > 0
    is_scattered = (targets["protocol"] == TCP) & ~is_mirrored & (is_at_home | (ports < _FIRST_UNPRIVILEGED_PORT))
    return across_hosts | across_ports | (is_scattered & (is_scattered.sum() >= _SCATTERED_TARGETS))
