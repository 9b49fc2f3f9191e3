"""A host that tries many hosts or ports, and mostly fails. The pool's horizon of a day also finds a slow one."""

from typing import Any

import numpy as np

from detector.analysers.behaviour.engine import upgrades
from detector.analysers.behaviour.engine.case_rule import Case, CaseRule, Opening
from detector.analysers.behaviour.engine.habits import CONTENT_BYTES, port_keys
from detector.analysers.behaviour.engine.rule import Context, Setting, Signature
from detector.analysers.behaviour.engine.services import ADMINISTRATION, Ports
from detector.analysers.behaviour.engine.signals import Signals, by_scale, by_share
from detector.analysers.behaviour.wording import among, span_of
from detector.analysers.finding import HIGH, LOW, Conversation, Extent, Figures, Totals
from detector.flows.addresses import parse_address
from detector.flows.batch import DAY_US, ICMP, MINUTE_US, TCP
from detector.flows.digests import digest
from detector.flows.home import Direction
from detector.flows.selector import Selector
from detector.state.tables import chosen, count_alike

_TARGETS = 25  # a client tries a handful of mirrors or peers before it gives up, not dozens
_SCATTERED = 2  # times as many, with neither host nor port in common, or on the web, where an outage fails many at once
_FROM_OUTSIDE = 8  # times as many. Below that, an outsider's probing is the internet's background
_FAILED_SHARE = 0.6  # of a host's flows to a port. With less, it is using that service, and some servers are down
_MIRRORED = Ports((80, 123, 443))  # the web and NTP pools, where one name stands for many hosts
_ECHO_REQUESTS = (-1, 8, 128)
_FIRST_UNPRIVILEGED_PORT = 1024
_SHORTEST_PAUSE_US = 20 * MINUTE_US
_SHARING_HOSTS = 3
_UPKEEP = 4  # failures within the pause, which is also 16 of the scan's own gaps


class Scan(CaseRule):
    kind = "scan"
    signature = Signature(
        9_100_011, "Scan of hosts or ports", "Detection of a Network Scan", ("T1046", "Network_Service_Discovery")
    )
    advice = "Is this host meant to scan, as an inventory or a monitor is? If not, see which targets answered it."
    tunable = (Setting("targets", _TARGETS, "Hosts or ports that one of your hosts must fail to reach"),)
    upgrades = (upgrades.cases_2, upgrades.scans_3)
    horizon_us = DAY_US

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self.fewest = max(round(self.tuned["targets"]), 2)

    def keyed(self, seen: np.ndarray) -> np.ndarray:
        seen = chosen(seen, np.arange(len(seen)))
        is_probe = seen["is_failed"].copy()
        icmp = np.flatnonzero((seen["protocol"] == ICMP[0]) | (seen["protocol"] == ICMP[1]))
        if len(icmp):
            is_probe[icmp] &= np.isin(seen["icmp_type"][icmp], _ECHO_REQUESTS)  # an error message is no probe
        seen["key"] = seen["src"]
        seen["weight"] = is_probe
        return seen

    def counted(self, seen: np.ndarray) -> np.ndarray:
        return seen["is_failed"]

    def reweigh(self, seen: np.ndarray) -> None:
        if not seen["is_failed"].all():
            _, services = np.unique(digest(seen["src"], seen["dst_port"]), return_inverse=True)
            is_in_use = np.bincount(services, seen["is_failed"]) < _FAILED_SHARE * np.bincount(services)
            seen["weight"][is_in_use[services]] = 0

    def opening(self, seen: np.ndarray) -> Opening | None:
        is_outsider = seen["direction"][0] == Direction.INBOUND
        needed = self.fewest * (_FROM_OUTSIDE if is_outsider else 1)
        if len(places := np.flatnonzero(seen["weight"])) < needed:
            return None
        _, firsts = np.unique(digest(seen["dst"][places], seen["dst_port"][places]), return_index=True)
        places = np.sort(places[firsts])
        if len(places) < needed or not len(pattern := places[self._pattern(chosen(seen, places))]):
            return None
        gap_us = int(np.median(np.diff(seen["clock_us"][pattern])))
        return Opening(
            first=int(pattern[0]),
            typical=int(pattern[-1]),
            selector=Selector(src_ip=Conversation.of(seen[0]).src_ip, outcome="failed"),
            quiet_us=max(_SHORTEST_PAUSE_US, 4 * _UPKEEP * gap_us),
            upkeep=_UPKEEP,
            notes={"is_outsider": int(is_outsider)},
        )

    def take_note(self, case: Case, seen: np.ndarray) -> None:
        typical = case.conversation
        is_aimed = _is_worth_probing(seen) | (seen["dst_port"] == typical.dst_port)
        is_aimed |= seen["dst_ip"] == parse_address(typical.dst_ip or "")
        is_browsing = _MIRRORED.hold(seen) & (seen["direction"] & Direction.INBOUND == 0)
        counted = {
            "aimed": is_aimed,
            "tcp_probes": is_aimed & (seen["protocol"] == TCP) & ~is_browsing,
            "shared": (seen["dst_port"] == typical.dst_port) & self._is_shared(case, seen),
        }
        for name, is_counted in counted.items():
            case.notes[name] = int(case.notes.get(name, 0)) + int(seen["weight"][is_counted].sum())

    def describe(self, case: Case, extent: Extent, totals: Totals) -> dict[str, Any]:
        hosts = totals.destinations
        ports = totals.destination_ports
        where = among(hosts, extent.count, "host")
        if ports.distinct:
            where += f" on {among(ports, extent.count, 'port', prefix='port ')}"
        scanner = case.conversation.src_ip
        evidence: Figures = {"hosts": hosts.distinct, "ports": ports.distinct}
        return {
            "title": f"{scanner} made {extent.count:,} failed attempts in {span_of(extent)} to reach {where}",
            "signals": self._signals(case, totals),
            "evidence": evidence,
            "most_severe": LOW if case.notes["is_outsider"] else HIGH,
        }

    def _signals(self, case: Case, totals: Totals) -> Signals:
        targets = max(totals.destinations.distinct, totals.destination_ports.distinct)
        if case.notes["is_outsider"]:
            return {"An outsider tried many hosts or ports in vain": by_scale(targets, {200: 1, 4000: 2})}
        aimed, tcp_probes, shared = (float(case.notes.get(name, 0)) for name in ("aimed", "tcp_probes", "shared"))
        aimed = max(aimed, sum(each.flows for each in totals.destination_ports.leading))
        attempts = max(case.weight, 1)
        is_no_grid = by_scale(attempts / max(targets, 1), {4: 1, 12: 0})  # a scan tries each port on each host
        scattered = by_share(aimed / attempts, {0.4: -4, 0.7: 0}) * is_no_grid
        targets = min(targets, int(aimed))
        # Monitoring by ping or SNMP looks like a scan, and seldom goes beyond one /24.
        size = by_scale(targets * _TARGETS / self.fewest, {_TARGETS: 1, 250: 3, 1000: 4, 4000: 5})
        is_small = by_scale(targets, {100: 1, 500: 0})
        return {
            "It tried many hosts or ports in vain": size,
            "It probed TCP services, which monitoring seldom does": by_share(tcp_probes / self.fewest, {0.2: 0, 1: 2}),
            "Most of its failures are scattered, as in file sharing": scattered,
            "Several hosts use this port and fail on it alike": by_share(shared / attempts, {0: 0, 0.5: -4}) * is_small,
        }

    def _pattern(self, targets: np.ndarray) -> np.ndarray:
        """Of one sighting for each different host and port, those that make a scan."""
        ports = targets["dst_port"]
        is_mirrored = _MIRRORED.hold(targets)
        is_tcp = targets["protocol"] == TCP
        is_service = (ports < _FIRST_UNPRIVILEGED_PORT) | is_tcp  # NAT traversal tries high UDP ports
        across_hosts = count_alike(ports) >= self.fewest * np.where(is_mirrored, _SCATTERED, 1)
        across_ports = is_service & (count_alike(targets["dst"], is_service) >= self.fewest)
        is_scattered = is_tcp & ~is_mirrored & _is_worth_probing(targets)
        return across_hosts | across_ports | (is_scattered & (is_scattered.sum() >= _SCATTERED * self.fewest))

    def _is_shared(self, case: Case, seen: np.ndarray) -> bool:
        """Its port is a peer-to-peer service's, such as for updates: several hosts fail on it, and get content."""
        own = chosen(seen, np.flatnonzero(seen["dst_port"] == case.conversation.dst_port)[:1])
        is_application = (own["dst_port"] >= _FIRST_UNPRIVILEGED_PORT) & ~ADMINISTRATION.hold(own)
        if case.notes["is_outsider"] or not is_application.any():
            return False
        lately = self.pooled_until(int(seen["position"][-1]))  # the habits lag by a round
        lately = chosen(lately, (lately["dst_port"] == own["dst_port"]) & (lately["direction"] != Direction.INBOUND))
        for is_failed, is_telling in ((True, lately["is_failed"]), (False, lately["bytes_in"] >= CONTENT_BYTES)):
            usual = self.habits.peers.values(port_keys(own, is_failed), "daily_clients")[0]
            if max(usual, len(np.unique(lately["src"][is_telling]))) < _SHARING_HOSTS:
                return False
        return True


def _is_worth_probing(seen: np.ndarray) -> np.ndarray:
    """File sharing fails on scattered high ports all day, but only out on the internet."""
    return (seen["direction"] & Direction.INBOUND > 0) | (seen["dst_port"] < _FIRST_UNPRIVILEGED_PORT)
