"""Far more flows to one host than it is used to. They are counted by destination: spoofed sources send one each."""

import numpy as np

from detector.analysers.behaviour.assessment import Assessment
from detector.analysers.behaviour.cases import Case, CaseRule, Charge
from detector.analysers.behaviour.guessing import is_login
from detector.analysers.behaviour.habits import SLOT_US, Habits
from detector.analysers.behaviour.sightings import chosen
from detector.analysers.behaviour.tables import count_alike
from detector.analysers.behaviour.wording import among, span_of
from detector.analysers.finding import HIGH, LOW, MEDIUM, Conversation, Extent, Figures, Totals
from detector.flows.batch import MINUTE_US
from detector.flows.home import Direction
from detector.flows.selector import Selector

_TIMES_USUAL = 10  # its busiest ten minutes. Daily peaks and flash crowds stay within a few times
_HABIT_AFTER_US = 3 * SLOT_US  # of watching, before a host's habit means anything
_SLOT_FLOWS = 200  # the fewest in ten minutes, for a quiet home host. Slow floods such as Slowloris send about that
_FAILING_PER_MINUTE = 300  # needs no habit: clients of a dead service back off long before five a second
_ANSWERED_PER_MINUTE = 6000  # for a host outside, or one with no habit yet. A busy resolver reaches thousands
_PACKETS_PER_FLOW = 1000  # unanswered packets that weigh as much as one flow
_DOMINANT = 0.8  # of the flows, for the case to be about that source or port alone
_MANY_SOURCES = 100
_SERIOUS = 1000  # flows. With fewer, a server is not in trouble
_SEVERE = 10_000


class Flood(CaseRule):
    kind = "flood"
    key_type = "dst"
    fewest = _SLOT_FLOWS
    horizon_us = SLOT_US

    def keys(self, seen: np.ndarray) -> np.ndarray:
        return seen["dst"]

    def weights(self, seen: np.ndarray) -> np.ndarray:
        extra = (seen["packets_out"].clip(max=1e12) // _PACKETS_PER_FLOW).astype(np.int64) * seen["is_dead_end"]
        return ~is_login(seen) * (1 + extra)  # those are guessing

    def charge(self, seen: np.ndarray, habits: Habits) -> Charge | None:
        now_us = int(seen["clock_us"][-1])
        usual = habits.usual_flows(seen["dst"][0], now_us)
        weights = seen["weight"]
        in_minute = seen["clock_us"] > now_us - MINUTE_US
        in_slot = seen["clock_us"] > now_us - SLOT_US
        usual_per_minute = usual * MINUTE_US / SLOT_US
        is_known = habits.watched_us(now_us) >= _HABIT_AFTER_US and seen["direction"][0] & Direction.INBOUND
        if weights[in_minute & seen["is_dead_end"]].sum() >= max(_FAILING_PER_MINUTE, usual_per_minute):
            rows = np.flatnonzero(in_minute & seen["is_dead_end"])
        elif weights[in_minute].sum() >= max(_ANSWERED_PER_MINUTE, _TIMES_USUAL * usual_per_minute):
            rows = np.flatnonzero(in_minute)
        elif is_known and weights[in_slot].sum() >= max(_SLOT_FLOWS, _TIMES_USUAL * usual):
            rows = np.flatnonzero(in_slot)
        else:
            return None
        return _charge(seen, rows, usual)

    def assess(self, case: Case, extent: Extent, totals: Totals) -> Assessment:
        title = f"{case.conversation.dst_ip} got {extent.count:,} flows in {span_of(extent)}"
        title += f" from {among(totals.sources, extent.count, 'host')}"
        if totals.destination_ports.distinct:
            title += f" on {among(totals.destination_ports, extent.count, 'port', prefix='port ')}"
        if case.weight >= 2 * extent.count:
            title += f", with about {(case.weight - extent.count) * _PACKETS_PER_FLOW:,} unanswered packets"
        if usual := case.notes["usual_flows_in_10_min"]:
            title += f"; usually it gets at most {usual:,} in 10 min"
        severity = HIGH if case.weight >= _SEVERE else MEDIUM if case.weight >= _SERIOUS else LOW
        evidence = {"sources": totals.sources.distinct, **case.notes}
        return Assessment(title, severity, round(max(case.weight / _SLOT_FLOWS, 1), 3), evidence)


def _charge(seen: np.ndarray, rows: np.ndarray, usual: float) -> Charge | None:
    burst = chosen(seen, rows)
    is_main_source = _is_dominant(burst["src"], burst["weight"])
    is_main_port = _is_dominant(burst["dst_port"], burst["weight"])
    if not is_main_port.any() and len(np.unique(burst["src"])) < _MANY_SOURCES:
        return None  # a few hosts on many ports are scanning
    is_own = (is_main_source | ~is_main_source.any()) & (is_main_port | ~is_main_port.any())
    first, last = rows[is_own][[0, -1]].tolist()
    flow = Conversation.of(seen[last])
    selector = Selector(
        src_ip=flow.src_ip if is_main_source.any() else None,
        dst_ip=flow.dst_ip,
        dst_port=flow.dst_port if is_main_port.any() else None,
    )
    upkeep = max(_SLOT_FLOWS // 2, int(2 * usual))
    notes: Figures = {"usual_flows_in_10_min": round(usual)}
    return Charge(first=first, typical=last, selector=selector, quiet_us=SLOT_US, upkeep=upkeep, notes=notes)


def _is_dominant(values: np.ndarray, weights: np.ndarray) -> np.ndarray:
    return count_alike(values, weights) >= _DOMINANT * weights.sum()
