"""Steps that bring the behaviour rules' stored sections to their present versions."""

import numpy as np

from detector.analysers.behaviour.engine.conversation_rule import conversation_keys
from detector.analysers.behaviour.engine.habits import PEER
from detector.analysers.behaviour.engine.sightings import SIGHTING, network_digests
from detector.analysers.finding import POINTS, derived_id
from detector.analysers.tally import Tally
from detector.flows.batch import DAY_US, text_of
from detector.flows.home import Direction
from detector.state.columns import load_records
from detector.state.sections import Plain, Section, StoredSections

_PACKETS_PER_FLOW = 1000  # as version 1 weighed them
_CONVERSATIONS = Section("behaviour.conversations", [lambda old: old])  # version 2 only gained a field
_ADMINISTRATION_PORTS = (22, 23, 135, 139, 445, 3389, 5900, 5985, 5986)


def progress_2(old: Plain) -> Plain:
    """The votes on one-sided connections moved to the section `connections`, which takes them over itself."""
    kept = {name: value for name, value in old.items() if name != "votes"}
    return kept | {"unswept": _sightings_2(old["unswept"])}


def progress_3(old: Plain) -> Plain:
    """A sweep became a round, whose time depends on what waits."""
    waiting = {"flows": _sightings_3(old["unswept"]), "texts": []}
    return old | {"waiting": waiting, "due_us": old["slot_end_us"] or old["clock_us"], "urgency": len(old["unswept"])}


def habits_2(old: Plain) -> Plain:
    """Hosts became one sort of peer, whose clients are also counted by the day."""
    peers = load_records(old["hosts"], PEER)
    peers["daily_clients"] = peers["clients"]
    day = int(old["pairs"]["last_us"].max(initial=old["since_us"] or 0)) // DAY_US
    return old | {"peers": peers, "day": day, "knows_tls": False, "alerted": []}


def cases_2(old: Plain) -> Plain:
    return old | {"pool": _sightings_2(old["pool"])}


def cases_3(old: Plain) -> Plain:
    """What was reported moved from each case to the rule's reports."""
    cases: list[Plain] = []
    latest = {}
    for case in old["cases"]:
        matter = case["key"] + sum(each["key"] == case["key"] for each in cases)
        cases.append(case | {"matter": matter, "opening": case["charge"]})
        latest[matter] = _reported(case["reported"], case["run_id"]) | {"selector": case["charge"]["selector"]}
    return old | {"pool": _sightings_3(old["pool"]), "cases": cases, "reports": {"latest": latest}}


def scans_3(old: Plain) -> Plain:
    """Every failure of a scan counted as aimed."""
    for case in old["cases"]:
        case["notes"]["aimed"] = case["weight"]
    return cases_3(old)


def flood_2(old: Plain) -> Plain:
    """A flood counts its packets, which version 1 reckoned from its weight."""
    for case, tally in zip(old["cases"], old["tallies"], strict=True):
        flows = tally["extent"]["count"]
        case["notes"]["packets"] = max(case["weight"] - flows, 0) * _PACKETS_PER_FLOW + flows
    return cases_2(old)


def background_3(old: Plain) -> Plain:
    """Its cases became days."""
    pool = _sightings_3(old["pool"])
    cases = {case["key"]: (case, tally) for case, tally in zip(old["cases"], old["tallies"], strict=True)}
    days = []
    latest = {}
    for number in sorted({*cases, *pool["key"].tolist()}):
        case, tally = cases.get(number, ({}, Tally().save()))
        uncounted = pool[(pool["key"] == number) & (pool["position"] > case.get("counted_until", -1))]
        day = {"number": number, "counted": tally, "uncounted": uncounted, "excepted": []}
        days.append(day | {"typical": case.get("conversation"), "reported": tally["extent"]})
        if case:
            latest[number] = _reported(case["reported"], case["run_id"])
    return {"days": days, "taken_until": int(pool["position"].max(initial=-1)), "reports": {"latest": latest}}


def divided_conversations(stored: StoredSections, sensor: str) -> dict[str, Plain]:
    """Four rules shared one table. Each now has its own, with the rows that concern it."""
    if not (old := stored.get(_CONVERSATIONS)):
        return {}
    table = _conversations_3(old["table"])
    is_outside = table["direction"] & Direction.INBOUND == 0
    concerns = {
        "beacon": np.ones(len(table), bool),
        "long-connection": is_outside,
        "upload": is_outside,
        "lateral": np.isin(table["dst_port"], _ADMINISTRATION_PORTS) & (table["direction"] == Direction.INTERNAL),
    }
    sections = {}
    for kind, is_kept in concerns.items():
        opened = old["open"].get(kind, {})
        is_open = np.isin(old["table"]["key"], np.array(list(opened), np.uint64))
        latest = {}
        for old_key, row in zip(old["table"]["key"][is_open].tolist(), table[is_open], strict=True):
            run_id = derived_id(kind, sensor, old_key, text_of(row["first_source"]), int(row["first_row"]))
            latest[int(row["key"])] = _reported(opened[old_key], run_id)
        sections[kind] = {"table": table[is_kept | is_open], "texts": [], "tidied_us": 0, "reports": {"latest": latest}}
    return sections


def _reported(old: Plain, run_id: str) -> Plain:
    return old | {"run_id": run_id, "size": old["flows"], "score": float(POINTS[old["severity"]])}


def _conversations_3(old: np.ndarray) -> np.ndarray:
    columns = {name: old[name] for name in old.dtype.names or ()}
    columns |= {
        "source": old["last_source"],
        "row": old["last_row"],
        "name": np.zeros(len(old), np.uint64),
        "peer": old["dst"],
        "neighbourhood": network_digests(old["dst_ip"]),
        "icmp_type": np.full(len(old), -1),
        "icmp_code": np.full(len(old), -1),
        "answered": old["flows"] - old["failed"],
        **{f"log_bytes_{way}": np.log2(old[f"bytes_{way}"] / old["flows"] + 1) * old["flows"] for way in ("out", "in")},
        "same_reply": old["same_size"],
    }
    table = np.zeros(len(old), [(name, each.dtype) for name, each in columns.items()])
    for name, each in columns.items():
        table[name] = each
    table["key"] = conversation_keys(table)
    return table


def _sightings_2(old: np.ndarray) -> np.ndarray:
    """`is_failed` held wherever no answer was seen, and `is_dead_end` where the sensor would have seen one."""
    sightings = _as_sightings(old)
    sightings["is_unconfirmed"] = old["is_failed"] & ~old["is_dead_end"]
    sightings["is_failed"] = old["is_dead_end"]
    return sightings


def _sightings_3(old: np.ndarray) -> np.ndarray:
    """No peer had a name. Suppression rules are now applied where a sighting is used."""
    sightings = _as_sightings(old)
    sightings["peer"] = sightings["dst"]
    sightings["neighbourhood"] = network_digests(sightings["dst_ip"])
    return sightings


def _as_sightings(old: np.ndarray) -> np.ndarray:
    return load_records(old[[name for name in old.dtype.names or () if name in (SIGHTING.names or ())]], SIGHTING)
