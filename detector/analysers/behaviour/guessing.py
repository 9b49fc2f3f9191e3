"""Many short, answered connections to a login service, from one host or spread over many."""

import numpy as np

from detector.analysers.behaviour.assessment import Assessment
from detector.analysers.behaviour.cases import Case, CaseRule, Charge
from detector.analysers.behaviour.habits import Habits
from detector.analysers.behaviour.wording import among, service, span_of
from detector.analysers.finding import HIGH, LOW, MEDIUM, Conversation, Extent, Totals
from detector.flows.batch import HOUR_US, TCP
from detector.flows.digests import digest
from detector.flows.home import Direction
from detector.flows.selector import Selector

_SHELLS = {21: "FTP", 22: "SSH", 23: "Telnet", 2222: "SSH", 3389: "RDP", 5900: "VNC"}
_POLLED = {110: "POP3", 143: "IMAP", 993: "IMAP", 995: "POP3", 1433: "SQL Server", 3306: "MySQL", 5432: "PostgreSQL"}
_SERVICES = _SHELLS | _POLLED
_ATTEMPTS = 20  # in an hour. A person mistypes a few times, and a monitor that logs in every 5 minutes stays under it
_POLLED_ATTEMPTS = 300  # mail and database clients log in every minute by design
_PERSISTENT = 100  # enough for the commonest passwords, so worth a person's time
_LONGEST_ATTEMPT_S = 120  # sshd's LoginGraceTime
_LARGEST_ATTEMPT_BYTES = 20_000  # a key exchange or a TLS handshake, and a few tries
_SIMILAR_SHARE = 0.5  # of the attempts, within half and twice the median size. Real sessions differ more
_SUCCESS_BYTES = 10 * _LARGEST_ATTEMPT_BYTES


def is_login(seen: np.ndarray) -> np.ndarray:
    is_answered = ~(seen["is_failed"] | seen["is_unconfirmed"])
    return np.isin(seen["dst_port"], list(_SERVICES)) & (seen["protocol"] == TCP) & is_answered


class Guessing(CaseRule):
    kind = "guessing"
    key_type = "dst"
    fewest = _ATTEMPTS
    horizon_us = 2 * HOUR_US

    def relevant(self, seen: np.ndarray) -> np.ndarray:
        return is_login(seen)

    def keys(self, seen: np.ndarray) -> np.ndarray:
        """All outsiders at one service are one matter."""
        return digest(seen["dst"], seen["dst_port"], np.where(seen["direction"] == Direction.INBOUND, 0, seen["src"]))

    def weights(self, seen: np.ndarray) -> np.ndarray:
        sizes = seen["bytes_out"] + seen["bytes_in"]
        may_be_short = (seen["duration_s"] <= _LONGEST_ATTEMPT_S) | (seen["has_rough_times"] > 0)
        return may_be_short & ~seen["is_later_piece"] & (sizes <= _LARGEST_ATTEMPT_BYTES) & (seen["bytes_out"] > 0)

    def charge(self, seen: np.ndarray, habits: Habits) -> Charge | None:
        attempts = np.flatnonzero(seen["weight"] * (seen["clock_us"] > seen["clock_us"][-1] - HOUR_US))
        flow = Conversation.of(seen[-1])
        needed = _ATTEMPTS if flow.dst_port in _SHELLS else _POLLED_ATTEMPTS
        if len(attempts) < needed:
            return None
        sizes = seen["bytes_out"][attempts] / np.median(seen["bytes_out"][attempts])
        if ((sizes >= 0.5) & (sizes <= 2)).mean() < _SIMILAR_SHARE:
            return None
        is_inbound = seen["direction"][0] == Direction.INBOUND
        selector = Selector(
            src_ip=None if is_inbound else flow.src_ip,
            dst_ip=flow.dst_ip,
            dst_port=flow.dst_port,
            protocol=TCP,
            outcome="not failed",
            direction="inbound" if is_inbound else None,
        )
        first, last = attempts[[0, -1]].tolist()
        return Charge(first=first, typical=last, selector=selector, quiet_us=HOUR_US, upkeep=needed // 2)

    def take_note(self, case: Case, seen: np.ndarray) -> None:
        """A large session from a host that has just been guessing may be its success."""
        for row in np.flatnonzero(seen["bytes_out"] + seen["bytes_in"] >= _SUCCESS_BYTES)[:_ATTEMPTS]:
            if seen["weight"][:row][seen["src"][:row] == seen["src"][row]].sum() >= _ATTEMPTS // 4:
                case.notes["may_have_got_in"] = Conversation.of(seen[row]).src_ip or ""

    def assess(self, case: Case, extent: Extent, totals: Totals) -> Assessment:
        flow = case.conversation
        clients = among(totals.sources, extent.count, "host")
        server = service(flow.dst_ip or "", flow.dst_port)
        title = f"{clients} made {case.weight:,} short {_SERVICES[flow.dst_port or 0]} connections to {server}"
        title += f" in {span_of(extent)}, as password guessing does"
        severity = MEDIUM if case.weight >= _PERSISTENT else LOW
        if intruder := case.notes.get("may_have_got_in"):
            title += f"; a large session from {intruder} may be a success"
            severity = HIGH
        evidence = {"attempts": case.weight, "sources": totals.sources.distinct, **case.notes}
        return Assessment(title, severity, round(case.weight / _ATTEMPTS, 3), evidence)
