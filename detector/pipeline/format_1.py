"""Turns a snapshot of format 1, which was the live objects in one record, into version 1 of each section.

It works on plain data alone, and never needs to change: a section's own upgrade steps carry on from here.
"""

from datetime import UTC, datetime, timedelta

import numpy as np

from detector.flows.addresses import canonical, parse_address, parse_addresses
from detector.flows.batch import PROTOCOLS
from detector.state.packing import array_from
from detector.state.sections import Plain, Section

_WINDOW = 32
_ARRIVAL = np.dtype([("position", "<i8"), ("clock_us", "<i8"), ("date_us", "<i8")])
_COUNTED = {"src_ip": "sources", "dst_ip": "destinations", "dst_port": "destination_ports"}


def sections_of(snapshot: Plain) -> tuple[dict[str, bytes], dict[str, dict[str, bytes]]]:
    """The encoded sections that belong to no sensor, and those of each sensor."""
    own = {"key": snapshot["key"], "rules": snapshot["rules"], "sensors": list(snapshot["streams"])}
    by_sensor = {name: _encoded(_Stream(snapshot, name).sections()) for name in snapshot["streams"]}
    return _encoded({"detector": own}), by_sensor


def _encoded(sections: dict[str, Plain]) -> dict[str, bytes]:
    return {name: Section(name).encode(content) for name, content in sections.items()}


class _Stream:
    def __init__(self, snapshot: Plain, sensor: str) -> None:
        self._sensor = sensor
        self._features = snapshot["features"]
        self._fitted_to = {"model": snapshot["model"], "budget": snapshot["budget_per_score"]}
        self._open = snapshot["streams"][sensor]["open_windows"]
        self._progress = snapshot["streams"][sensor]["progress"]
        self._beliefs = snapshot["streams"][sensor]["beliefs"]
        self._offset_us = self._open["clock"]["offset_us"]

    def sections(self) -> dict[str, Plain]:
        feedback = self._progress["feedback"]
        open_runs = self._progress["runs"]["open"]
        return {
            "clock": self._clock(),
            "window.open": self._open_windows(),
            "window.progress": self._window_progress(),
            "window.runs": {"open": {_key(key): self._run(run) for key, run in open_runs.items()}, "counted_until": {}},
            "window.feedback": {
                **{name: self._memory(feedback[name]) for name in ("sampled", "alerted")},
                **{name: array_from(feedback[name]) for name in ("ids", "is_attack")},
                **{name: feedback[name] for name in ("has_news", "taken_at")},
            },
            "window.tracks": {
                "fitted_to": self._fitted_to,
                "tracks": {policy: self._track(belief) for policy, belief in self._beliefs.items()},
            },
            # Format 1 kept no founders. Its memory is the nearest thing, and is what it would have used.
            "window.founders": {policy: self._memory(belief["memory"]) for policy, belief in self._beliefs.items()},
        }

    def _clock(self) -> Plain:
        clock = self._open["clock"]
        date_us = clock["now_us"] - self._offset_us
        held = self._flows(self._open["flows"])
        return {
            "date_us": date_us if self._open["flows_seen"] else None,
            "offset_us": self._offset_us,
            "last_start_us": clock["last_flow_us"],
            "last_flow_date_us": clock["last_flow_us"],
            "held": held | {"headers": held["headers"][:0], "values": held["values"][:0]},
        }

    def _open_windows(self) -> Plain:
        sessions = _with_binary(array_from(self._open["spells"]), "key")
        flows = self._flows(self._open["flows"])
        # Only each session's last reading was kept, and its flows lie together in the order of the sessions.
        clocks_us = np.repeat(sessions["clock_us"], np.minimum(sessions["count"], _WINDOW))
        return {
            "flows_seen": self._open["flows_seen"],
            "clock_us": self._open["clock"]["now_us"],
            "flows": flows,
            "arrivals": self._arrivals(self._open["positions"], clocks_us),
            "sessions": sessions,
        }

    def _window_progress(self) -> Plain:
        progress = self._progress
        pending = progress["pending"]
        spans = array_from(pending["spans"])
        clocks_us = np.zeros(len(array_from(pending["positions"])), np.int64)
        for span in spans[::-1]:
            clocks_us[span["start"] : span["start"] + span["length"]] = span["clock_us"] - span["waited_us"]
        measured = array_from(progress["measured"])
        return {
            "afresh": progress["afresh"],
            "blocks": {
                "judged": progress["windows"],
                "learning_since": progress["measured_since"],
                "start": progress["block_start"],
                "start_clock_us": progress["block_clock_us"],
                "longest": progress["longest_block"],
                "sample": self._memory(progress["sample"]),
            },
            "coverage": {"features": np.array(self._features)[measured].tolist(), "since": progress["measured_since"]},
            "last_drift_event": progress["told"],
            "has_tracks": bool(self._beliefs),
            "pending": {
                "flows": self._flows(pending["flows"]),
                "arrivals": self._arrivals(pending["positions"], clocks_us),
                "spans": spans,
            },
            "own_block_end": progress["own_block_end"],
        }

    def _track(self, belief: Plain) -> Plain:
        corrections = belief["corrections"]
        return {
            "memory": self._memory(belief["memory"]),
            "admitted": belief["admitted"],
            "accepted": self._memory(corrections["accepted"]),
            "fitted": {
                "statistics": array_from(belief["statistics"]),
                "anchor": _normal(belief["anchor"]),
                "normal": _normal(belief["current"]),
            },
            "corrected": {
                "classifier": corrections["classifier_threshold"],
                "novelty": corrections["novelty_threshold"],
                "auc": corrections["auc"],
            },
        }

    def _run(self, run: Plain) -> Plain:
        tally = run["tally"]
        details = run["last_alert"]["driftgate"]
        extent = {
            "first": tally["first"],
            "last": tally["last"],
            "count": tally["flows"],
            "first_us": tally["start_us"],
            "last_us": tally["end_us"],
        }
        counts = {
            field: {"flows": _estimated(details[name], tally["flows"], field), "is_complete": False}
            for field, name in _COUNTED.items()
        }
        return {
            "run_id": details["run_id"],
            "key": _key_text(details),
            "counted_until": self._last_counted_position(tally["last"]),
            "tally": {"extent": extent, "counts": counts},
            "windows": tally["windows"],
            "peak": tally["peak"],
            "quiet_windows": run["quiet"],
            "clock_us": run["clock_us"],
            "date_us": run["clock_us"] - self._offset_us,
            "last_flow_clock_us": min(tally["end_us"] + self._offset_us, run["clock_us"]),
            "both_fired": details["reason"] == "classifier+novelty",
            "reported": _finding(run["last_alert"], extent),
        }

    def _last_counted_position(self, last: Plain) -> int:
        """-1 if no open or pending window holds that flow any more: then none of the run's can be counted again."""
        for table in (self._open, self._progress["pending"]):
            headers = array_from(table["flows"]["headers"])
            found = np.flatnonzero((headers["row"] == last["row"]) & (headers["source"] == last["source"].encode()))
            if len(found):
                return int(array_from(table["positions"])[found[0]])
        return -1

    def _flows(self, flows: Plain) -> Plain:
        headers = _with_binary(array_from(flows["headers"]), "src_ip", "dst_ip")
        values = array_from(flows["values"])
        return {"sensor": self._sensor, "headers": headers, "features": self._features, "values": values}

    def _arrivals(self, positions: bytes, clocks_us: np.ndarray) -> np.ndarray:
        arrivals = np.zeros(len(clocks_us), _ARRIVAL)
        arrivals["position"] = array_from(positions)
        arrivals["clock_us"] = clocks_us
        arrivals["date_us"] = clocks_us - self._offset_us
        return arrivals

    def _memory(self, memory: Plain) -> Plain:
        return {"features": self._features} | {name: array_from(stored) for name, stored in memory.items()}


def _with_binary(records: np.ndarray, *address_fields: str) -> np.ndarray:
    """Format 1 held addresses as text."""
    names = records.dtype.names or ()
    widened = records.astype([(name, "S48" if name in address_fields else records.dtype[name]) for name in names])
    for name in address_fields:
        widened[name] = parse_addresses(records[name])
    return widened


def _key(text: bytes) -> bytes:
    return parse_address(text.decode(errors="replace"))


def _key_text(details: Plain) -> str:
    return details["key"] if details["key"] == details["sensor"] else canonical(details["key"])


def _normal(anchor: Plain) -> Plain:
    baseline = {name: array_from(stored) for name, stored in anchor["baseline"].items()}
    return baseline | {name: anchor[name] for name in ("novelty", "classifier", "is_local")}


def _estimated(counts: list[Plain], flows: int, field: str) -> list[tuple[bytes | int, int]]:
    """Format 1 counted hosts in one window of the run alone."""
    in_window = min(flows, _WINDOW)
    values = [each["value"] if field == "dst_port" else parse_address(each["value"]) for each in counts]
    return [(value, each["flows"] * flows // in_window) for value, each in zip(values, counts, strict=True)]


def _finding(alert: Plain, extent: Plain) -> Plain:
    details = alert["driftgate"]
    protocol = alert["proto"] and (PROTOCOLS.get(alert["proto"].lower()) or int(alert["proto"]))
    raised = datetime.fromisoformat(details["flows"]["end"]) - datetime(1970, 1, 1, tzinfo=UTC)
    kept = ("windows", "reason", "classifier", "novelty", "model_version", "adaptation", "features", *_COUNTED.values())
    return {
        **{name: details[name] for name in ("sensor", "run_id", "update", "key_type")},
        "kind": "unusual",
        "title": alert["alert"]["signature"],
        "key": _key_text(details),
        "conversation": {
            "src_ip": alert["src_ip"],
            "src_port": alert["src_port"],
            "dst_ip": alert["dest_ip"],
            "dst_port": alert["dest_port"],
            "protocol": protocol,
        },
        "extent": extent,
        "totals": {},
        "raised_us": raised // timedelta(microseconds=1),
        "score": details["peak"],
        "severity": alert["alert"]["severity"],
        "window": {
            "fired": {"score": details["score"], "threshold": details["threshold"]},
            **{name: details[name] for name in kept},
        },
    }
