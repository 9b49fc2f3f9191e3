"""What one host, network or name has done, and who talks to it."""

from dataclasses import dataclass
from typing import Any, Literal

import pyarrow as pa
import pyarrow.compute as pc

from detector.flows.addresses import addresses_of
from detector.flows.batch import DAY_US, HOUR_US, PROTOCOL_NAMES, iso_time
from driftgate.history.query import Query
from driftgate.history.tables import is_among
from driftgate.triage.searching import Hosts
from driftgate.triage.sources import Scan, Source, caution_on_names
from driftgate.triage.timeline import Timeline

Order = Literal["flows", "bytes", "newest"]
_SORTED_BY = {"flows": "flows", "bytes": "bytes_sent", "newest": "first_us"}
_SUMS = {"flows": "sum", "flows_begun": "sum", "bytes_sent": "sum", "bytes_received": "sum"}
_SUMS |= {"first_us": "min", "last_us": "max"}
_DETAILS_OF_A_PEER = 5  # names, and as many services
_MOST_FLOWS_DRAWN = 100_000  # one by one, for a host that was seen too briefly for hours to show anything


@dataclass(frozen=True)
class Shown:
    order: Order = "flows"
    most: int | None = None
    """Rows of each list."""
    in_findings: frozenset[str] = frozenset()
    """These peers come first."""


def host_view(source: Source, hosts: Hosts, shown: Shown) -> dict[str, Any]:
    """Sent, received and begun are as the host itself sees them. docs/history.md lists the keys."""
    sides = _from_its_side(source.contacts(hosts), hosts)
    asked = _from_its_side(source.lookups(hosts), hosts)
    is_named = pc.field("name") != ""
    is_client = pc.field("is_client")
    lists = {
        "peers": _marked_first(_summed(sides, ["peer"], shown.order), shown.in_findings),
        "services": _summed(sides, ["dst_port", "protocol", "is_client"]),
        "names": _summed(sides.filter(is_named & ~is_client), ["name"]),
        "addresses": _summed(sides, ["own"]),
        "asked_for": _summed(asked.filter(is_named & is_client), ["name"], shown.order),
        "asked_by": _summed(asked.filter(is_named & ~is_client), ["peer"], shown.order),
    }
    rows = {name: _rows(table, shown.most) for name, table in lists.items()}
    seen = [table for table in (sides, asked) if len(table)]
    cautions = [source.caution(), caution_on_names(source) if hosts.domains and not seen else None]
    return {
        "host": str(hosts),
        "first_seen": iso_time(min(pc.min(each["first_us"]).as_py() for each in seen)) if seen else None,
        "last_seen": iso_time(max(pc.max(each["last_us"]).as_py() for each in seen)) if seen else None,
        **{name: pc.sum(sides[name], min_count=0).as_py() for name, how in _SUMS.items() if how == "sum"},
        "names": [row["name"] for row in rows["names"]],
        "addresses": [row["own"] for row in rows["addresses"]],
        "peers": _peers(rows["peers"], sides),
        "services": [_service(row) for row in rows["services"]],
        "asked_for": [{"name": row["name"], **_records(row)} for row in rows["asked_for"]],
        "asked_by": [{"address": row["peer"], **_records(row)} for row in rows["asked_by"]],
        "counts": {name: len(table) for name, table in lists.items()},
        "timeline": _timeline(source, hosts, sides) if len(sides) else None,
        "source": source.name,
        "caution": " ".join(filter(None, cautions)) or None,
    }


def _from_its_side(contacts: pa.Table, hosts: Hosts) -> pa.Table:
    """A name is on the side of the destination. Between two of its own addresses, the host is the one that began."""
    sources = pc.unique(contacts["src_ip"]).to_pylist()
    own = [each for each, is_own in zip(sources, hosts.hold(addresses_of(sources)).tolist(), strict=True) if is_own]
    is_client = pa.array(is_among(contacts["src_ip"], own))

    def either(as_client: str, as_server: str) -> pa.ChunkedArray:
        if len(own) in (0, len(sources)):  # a resolver has millions of contacts, all on one side
            return contacts[as_client if own else as_server]
        return pc.if_else(is_client, contacts[as_client], contacts[as_server])

    columns = {name: contacts[name] for name in ("name", "dst_port", "protocol", "first_us", "last_us")}
    columns["is_client"] = is_client
    columns["own"] = either("src_ip", "dst_ip")
    columns["peer"] = either("dst_ip", "src_ip")
    columns["flows"] = contacts["count"]
    columns["flows_begun"] = pc.if_else(is_client, contacts["count"], 0)
    columns["bytes_sent"] = either("bytes_out", "bytes_in")
    columns["bytes_received"] = either("bytes_in", "bytes_out")
    return pa.table(columns)


def _summed(sides: pa.Table, keys: list[str], order: Order = "flows") -> pa.Table:
    summed = sides.group_by(keys, use_threads=False).aggregate(list(_SUMS.items()))
    summed = summed.rename_columns({f"{name}_{how}": name for name, how in _SUMS.items()})
    return summed.sort_by([(_SORTED_BY[order], "descending"), *((key, "ascending") for key in keys)])


def _marked_first(peers: pa.Table, in_findings: frozenset[str]) -> pa.Table:
    marked = peers.append_column("is_in_finding", [is_among(peers["peer"], list(in_findings))])
    return marked.sort_by([("is_in_finding", "descending")])


def _rows(table: pa.Table, most: int | None) -> list[dict[str, Any]]:
    rows = table.slice(0, most).to_pylist()
    for row in rows:
        row["first_seen"] = iso_time(row.pop("first_us"))
        row["last_seen"] = iso_time(row.pop("last_us"))
    return rows


def _peers(rows: list[dict[str, Any]], sides: pa.Table) -> list[dict[str, Any]]:
    peers = {(address := row.pop("peer")): {"address": address, "names": [], **row, "services": []} for row in rows}
    sides = sides.filter(is_among(sides["peer"], list(peers)))
    named = _summed(sides.filter(pc.field("is_client") & (pc.field("name") != "")), ["peer", "name"])
    for row in named.select(["peer", "name"]).to_pylist():
        peers[row["peer"]]["names"].append(row["name"])
    services = _summed(sides, ["peer", "dst_port", "protocol"])
    for row in services.select(["peer", "dst_port", "protocol"]).to_pylist():
        peers[row["peer"]]["services"].append(_service_name(row))
    for peer in peers.values():
        peer["counts"] = {name: len(peer[name]) for name in ("names", "services")}
        peer |= {name: peer[name][:_DETAILS_OF_A_PEER] for name in peer["counts"]}
    return list(peers.values())


def _service(row: dict[str, Any]) -> dict[str, Any]:
    figures = {name: row[name] for name in ("flows", "bytes_sent", "bytes_received", "first_seen", "last_seen")}
    return {"service": _service_name(row), "role": "client" if row["is_client"] else "server", **figures}


def _service_name(row: dict[str, Any]) -> str:
    protocol = PROTOCOL_NAMES.get(row["protocol"], str(row["protocol"]) if row["protocol"] >= 0 else "")
    return "/".join(filter(None, [str(row["dst_port"]) if row["dst_port"] >= 0 else "", protocol])) or "unknown"


def _records(row: dict[str, Any]) -> dict[str, Any]:
    return {"records": row["flows"], "first_seen": row["first_seen"], "last_seen": row["last_seen"]}


def _timeline(source: Source, hosts: Hosts, sides: pa.Table) -> dict[str, Any]:
    firsts_us = sides["first_us"].to_numpy()
    start_us = int(firsts_us.min())
    end_us = pc.max(sides["last_us"]).as_py()
    flows = sides["flows"].to_numpy()
    is_cheap = end_us - start_us < DAY_US // 2 and flows.sum() <= _MOST_FLOWS_DRAWN and not isinstance(source, Scan)
    if not is_cheap:
        timeline = Timeline(start_us, end_us, finest_us=HOUR_US)
        timeline.add(firsts_us, flows, sides["bytes_sent"].to_numpy() + sides["bytes_received"].to_numpy())
        return timeline.record()
    timeline = Timeline(start_us, end_us)
    for found in source.search(Query((hosts,), start_us, end_us + 1)):
        timeline.add_flows(found.flows)
    return timeline.record()
