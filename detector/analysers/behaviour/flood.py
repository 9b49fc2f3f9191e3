"""Far more load on one host than it is used to. It is counted by destination: spoofed sources send one flow each."""

import numpy as np

from detector.analysers.behaviour.assessment import Assessment
from detector.analysers.behaviour.cases import Case, CaseRule, Charge
from detector.analysers.behaviour.guessing import is_login
from detector.analysers.behaviour.habits import SLOT_US, Habits
from detector.analysers.behaviour.wording import among, size, span_of
from detector.analysers.finding import HIGH, LOW, MEDIUM, Conversation, Extent, Figures, Totals
from detector.connections.direction import source_looks_like_server
from detector.flows.batch import MINUTE_US
from detector.flows.home import Direction
from detector.flows.selector import Selector
from detector.state.tables import chosen, count_alike

_TIMES_USUAL = 10  # its busiest ten minutes. Daily peaks and flash crowds stay within a few times
_HABIT_AFTER_US = 3 * SLOT_US  # of watching, before a host's habit means anything
_SLOT_FLOWS = 200  # the fewest in ten minutes, for a quiet home host. Slow floods such as Slowloris send about that
_FAILING_PER_MINUTE = 300  # needs no habit: clients of a dead service back off long before five a second
_ANSWERED_PER_MINUTE = 6000  # for a host outside, or one with no habit yet. A busy resolver reaches thousands
_PACKETS_PER_FLOW = 1000  # unanswered packets that weigh as much as one flow
_BYTES_PER_FLOW = 1e6  # and unanswered bytes
_MOST_ESTIMATED = 20  # flows for which one stands, so that a flood never rests on fewer than ten samples
_DOMINANT = 0.8  # of the flows, for the case to be about that source or port alone
_MANY_SOURCES = 100
_SERIOUS = 1000  # flows. With fewer, a server is not in trouble
_SEVERE = 10_000


def load_of(seen: np.ndarray) -> np.ndarray:
    """In flows. One without an answer weighs more by its packets and bytes, and a sample by what it stands for."""
    extra = np.maximum(seen["packets_out"] / _PACKETS_PER_FLOW, seen["bytes_out"] / _BYTES_PER_FLOW)
    volume = 1 + extra.clip(max=1e9).astype(np.int64)
    loads = np.where(seen["is_failed"], volume, 1)
    if seen["is_unconfirmed"].any():
        estimate = np.where(seen["is_later_piece"], 1, np.maximum(seen["sampling"], volume).clip(max=_MOST_ESTIMATED))
        # From a server's port it may be a download whose requests were missed, so it takes many of those.
        estimate = np.where(source_looks_like_server(seen), estimate, np.maximum(estimate, volume))
        loads = np.where(seen["is_unconfirmed"], estimate, loads)
    return loads


class Flood(CaseRule):
    kind = "flood"
    key_type = "dst"
    fewest = _SLOT_FLOWS
    horizon_us = SLOT_US

    def keys(self, seen: np.ndarray) -> np.ndarray:
        return seen["dst"]

    def weights(self, seen: np.ndarray) -> np.ndarray:
        return load_of(seen) * ~is_login(seen)  # those are guessing

    def charge(self, seen: np.ndarray, habits: Habits) -> Charge | None:
        now_us = int(seen["clock_us"][-1])
        usual = habits.usual_flows(seen["dst"][0], now_us)
        weights = seen["weight"]
        in_minute = seen["clock_us"] > now_us - MINUTE_US
        in_slot = seen["clock_us"] > now_us - SLOT_US
        usual_per_minute = usual * MINUTE_US / SLOT_US
        is_known = habits.watched_us(now_us) >= _HABIT_AFTER_US and seen["direction"][0] & Direction.INBOUND
        if weights[in_minute & seen["is_failed"]].sum() >= max(_FAILING_PER_MINUTE, usual_per_minute):
            rows = np.flatnonzero(in_minute & seen["is_failed"])
        elif weights[in_minute].sum() >= max(_ANSWERED_PER_MINUTE, _TIMES_USUAL * usual_per_minute):
            rows = np.flatnonzero(in_minute)
        elif is_known and weights[in_slot].sum() >= max(_SLOT_FLOWS, _TIMES_USUAL * usual):
            rows = np.flatnonzero(in_slot)
        else:
            return None
        return _charge(seen, rows, usual)

    def take_note(self, case: Case, seen: np.ndarray) -> None:
        for name in ("packets", "bytes"):  # in whole numbers, whose sum does not depend on the stretches
            case.notes[name] = int(case.notes.get(name, 0)) + int(
                seen[f"{name}_out"].clip(max=1e12).astype(np.int64).sum()
            )

    def assess(self, case: Case, extent: Extent, totals: Totals) -> Assessment:
        title = f"{case.conversation.dst_ip} got {extent.count:,} flows in {span_of(extent)}"
        title += f" from {among(totals.sources, extent.count, 'host')}"
        if totals.destination_ports.distinct:
            title += f" on {among(totals.destination_ports, extent.count, 'port', prefix='port ')}"
        if case.weight >= 2 * extent.count:
            title += f", with about {case.notes['packets']:,} packets"
            title += f" and {size(float(case.notes['bytes']))}" if case.notes.get("bytes") else ""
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
