"""Contacts: who talked to whom, under which name and on which service, summed by the hour.

They answer a host's view by themselves, and tell a search whose flows to read. The history keeps each one under up to
three keys: its source, its destination and its name.
"""

from collections.abc import Iterable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from detector.flows.addresses import addresses_of
from detector.flows.batch import HOUR_US
from driftgate.history.query import Wanted
from driftgate.history.tables import is_among, times_us_of

KEY = "key"
_NAME_MARK = "."
_BYTES = {"bytes_out": "byte_count_fwd", "bytes_in": "byte_count_bwd"}
_WHO = ["src_ip", "dst_ip", "name", "dst_port", "protocol"]
SCHEMA = pa.schema(
    [(name, pa.string()) for name in _WHO[:3]]
    + [(name, pa.int32()) for name in _WHO[3:]]
    + [(name, pa.int64()) for name in ("count", *_BYTES, "first_us", "last_us")]
)


def joined(contacts: Iterable[pa.Table]) -> pa.Table:
    return pa.concat_tables([SCHEMA.empty_table(), *contacts])


def contacts_in(records: pa.Table) -> pa.Table:
    """From a table of flows or of name records."""
    times_us = times_us_of(records)
    columns = {name: records[name] for name in _WHO} | {"hour": times_us // HOUR_US, "time_us": times_us}
    # A reply that is logged apart from its query is no further lookup.
    is_reply = (
        is_among(records["event"], ["answer"]) if "event" in records.column_names else np.zeros(len(records), bool)
    )
    columns["count"] = (~is_reply).astype(np.int64)
    for name, feature in _BYTES.items():
        sizes = records[feature].to_numpy() if feature in records.column_names else np.zeros(len(records))
        columns[name] = np.nan_to_num(sizes).clip(0, 1e13).astype(np.int64)  # so that no sum overflows
    sums = [*((name, "sum") for name in ("count", *_BYTES)), ("time_us", "min"), ("time_us", "max")]
    summed = pa.table(columns).group_by([*_WHO, "hour"], use_threads=False).aggregate(sums)
    return summed.select([*_WHO, *(f"{name}_{how}" for name, how in sums)]).rename_columns(SCHEMA.names)


def under_keys(contacts: pa.Table) -> pa.Table:
    to_others = contacts.filter(pc.not_equal(contacts["src_ip"], contacts["dst_ip"]))
    named = contacts.filter(pc.not_equal(contacts["name"], ""))
    names = named["name"].combine_chunks().dictionary_encode()
    name_keys = pa.array(map(name_key, names.dictionary.to_pylist()), pa.string()).take(names.indices)
    keyed = ((contacts, contacts["src_ip"]), (to_others, to_others["dst_ip"]), (named, name_keys))
    return pa.concat_tables(table.append_column(KEY, keys) for table, keys in keyed)


def each_once(keyed: pa.Table, keys: list[str]) -> pa.Table:
    """Of all the rows under these keys. A contact with both its ends among them is there twice."""
    if len(keys) == 1:
        return keyed.select(SCHEMA.names)
    first_key = pc.if_else(
        is_among(keyed["src_ip"], keys),
        keyed["src_ip"],
        pc.if_else(is_among(keyed["dst_ip"], keys), keyed["dst_ip"], keyed[KEY]),
    )
    return keyed.filter(pc.equal(keyed[KEY], first_key)).select(SCHEMA.names)


def name_key(name: str) -> str:
    """Its labels backwards, so that a domain's key is a prefix of its subdomains' keys.

    >>> name_key("www.example.org")
    '.org.example.www.'
    """
    return _NAME_MARK + ".".join(reversed(name.split("."))) + "."


def wanted_keys(wanted: Wanted, keys: list[str]) -> list[str]:
    addresses = [key for key in keys if not key.startswith(_NAME_MARK)]
    name_keys = [key for key in keys if key.startswith(_NAME_MARK)]
    names = np.array([".".join(reversed(key[1:-1].split("."))) for key in name_keys], object)
    are_wanted = np.append(wanted.hold(addresses_of(addresses)), wanted.hold_names(names))
    return [key for key, is_wanted in zip(addresses + name_keys, are_wanted.tolist(), strict=True) if is_wanted]
