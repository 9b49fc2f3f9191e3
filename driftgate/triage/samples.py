"""An incident's flows in brief: the first of them, their timeline, and every pair of hosts."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np

from detector.flows.addresses import addresses_of, format_address
from detector.flows.batch import flow_ids
from detector.incidents.finder import id_of
from detector.incidents.runs import Run
from driftgate.history.query import Found
from driftgate.triage.flow_table import flow_rows
from driftgate.triage.sources import Source, flows_of
from driftgate.triage.timeline import Timeline


def flows_in_brief(source: Source, runs: Sequence[Run], hosts: list[str], most: int, most_pairs: int) -> dict[str, Any]:
    """Under `name_records`, the same of the lookups and requests that findings rest on."""
    flows = _Brief(runs, hosts, most)
    for found in flows_of(source, runs):
        flows.add(found)
    records = _Brief(flows.unseen or runs, hosts, most)
    for found in flows_of(source, flows.unseen, "names"):
        records.add(found)
    # A first call may be a lookup that the selector does not pick, so a shortfall must show too.
    is_short = flows.pairs.total() + records.pairs.total() < sum(run.details.flows.count for run in runs)
    has_expired = bool(flows.unseen and records.unseen) and is_short
    has_some = bool(flows.pairs or records.pairs)
    return flows.record(most_pairs) | {
        "name_records": records.record(most_pairs) if records.pairs else None,
        "expired": has_expired,
        "caution": why_missing(source, runs, has_some) if has_expired or not has_some else None,
    }


class _Brief:
    def __init__(self, runs: Sequence[Run], hosts: list[str], most: int) -> None:
        """A window also holds bystanders' flows, so those of the first of the `hosts` come first."""
        self.unseen = [run for run in runs if run.details.selector]
        """Those whose first flow has not come."""
        self.pairs = Counter[tuple[bytes, bytes, str]]()
        self._timeline = Timeline(min(run.start_us for run in runs), max(run.end_us for run in runs))
        self._leading = addresses_of(hosts[:1])
        self._most = most
        self._shown: list[dict[str, Any]] = []
        self._others: list[dict[str, Any]] = []

    def add(self, found: Found) -> None:
        headers = found.flows.headers
        is_leading = np.isin(headers["src_ip"], self._leading) | np.isin(headers["dst_ip"], self._leading)
        for rows, chosen in ((self._shown, is_leading), (self._others, ~is_leading)):
            sample = found[np.flatnonzero(chosen)[: self._most - len(rows)]]
            rows += flow_rows(sample.flows, sample.names)
        self._timeline.add_flows(found.flows)
        self.pairs.update(
            zip(headers["src_ip"].tolist(), headers["dst_ip"].tolist(), found.names.tolist(), strict=True)
        )
        ids = set(flow_ids(headers["source"], headers["row"]).tolist()) if self.unseen else set()
        self.unseen = [run for run in self.unseen if id_of(run.details.flows.first) not in ids]

    def record(self, most_pairs: int) -> dict[str, Any]:
        return {
            "found": self.pairs.total(),
            "flows": (self._shown + self._others)[: self._most],
            "timeline": self._timeline.record(),
            "pairs": [
                {"src_ip": format_address(src), "dst_ip": format_address(dst), "name": name or None, "flows": flows}
                for (src, dst, name), flows in self.pairs.most_common(most_pairs)
            ],
            "all_pairs": len(self.pairs),
        }


def why_missing(source: Source, runs: Sequence[Run], has_some: bool = False) -> str:
    if not any(run.details.selector for run in runs):
        return "Its findings do not say which flows they rest on. The views of its hosts show what is known."
    if not has_some and all(run.details.names for run in runs) and any(flows_of(source, runs, "names")):
        return "It rests on lookups and requests, not on flows. The views of its hosts and names show them."
    which = "Some of its flows" if has_some else "Its flows"
    return f"{which} have expired from {source.name}, or were never there. The findings' own counts still hold."
