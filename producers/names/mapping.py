"""From a name log's columns to name records. Files, followed logs and topics all come here."""

import re
from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from detector.flows.addresses import canonical, is_ip, parse_address
from detector.flows.batch import ADDRESS_FIELDS, NUMBER_FIELDS, TCP, UDP
from detector.names.batch import MOST_ANSWERS, NO_REPLY, Event, NameBatch
from detector.names.text import clean_name, clean_names, clean_signature
from producers.names.dialects import DIALECT
from producers.reading.context import read_headers
from producers.reading.mapping import ReadOptions
from producers.reading.report import IDLE, ReadReport
from producers.reading.rows import NO_VALUE, is_empty, map_texts
from producers.reading.times import NO_TIME, TimeFormat

Columns = Mapping[str, pa.ChunkedArray]
"""By their keys in `COLUMNS`."""

# fmt: off
_QUERY_TYPES = {
    "a": 1, "ns": 2, "cname": 5, "soa": 6, "null": 10, "ptr": 12, "mx": 15, "txt": 16, "key": 25, "aaaa": 28, "srv": 33,
    "naptr": 35, "ds": 43, "dnskey": 48, "svcb": 64, "https": 65, "any": 255, "*": 255,
}
# fmt: on
_REPLY_CODES = {"noerror": 0, "formerr": 1, "servfail": 2, "nxdomain": 3, "notimp": 4, "refused": 5}
_NUMBERS: dict[str, dict[str, int]] = {
    "query_type": _QUERY_TYPES,
    "reply_code": _REPLY_CODES,
    **{name: {} for name in ("bytes_out", "bytes_in", "signature_id", "severity")},
}
_ADDRESS = r"^(\d{1,3}(\.\d{1,3}){3}|[0-9a-fA-F]{0,4}(:[0-9a-fA-F.]{0,15}){2,7})$"
_LIST_MARKS = " \t[]'\""  # a list that has been through JSON, or through a DataFrame
_TTL = r"^\d{1,9}(\.\d+)?$"
_PORT = re.compile(r"^\[(.*)\](:\d+)?$|^([^:]*):\d+$")
_NAME_COLUMNS = {Event.DNS: "query", Event.ANSWER: "query", Event.HTTP: "host"}


def name_records(
    columns: Columns, events: np.ndarray, lines: np.ndarray, options: ReadOptions, report: ReadReport
) -> NameBatch:
    """`events` says what each row is about. A record leaves with its line as its row."""
    records = NameBatch.blank("", len(lines))
    if not len(records):
        return records
    headers = records.headers
    given = {name: columns[name] for name in (*ADDRESS_FIELDS, *NUMBER_FIELDS, "uid") if name in columns}
    read_headers(given, DIALECT, ".", headers)
    headers["row"] = lines
    times = TimeFormat(options.date_order or "dmy", may_start_in_1970=True, zone=options.columns.zone)
    headers["time_us"] = times.read(columns["time_us"]) if "time_us" in columns else NO_TIME
    records.details["event"] = events
    headers["protocol"] = np.where(
        headers["protocol"] < 0, np.where(records.are_of_dns(), UDP, TCP), headers["protocol"]
    )
    for name, words in _NUMBERS.items():
        if name in columns:
            records.details[name] = _numbers(columns[name], words, records.details.dtype[name])
    records = replace(records, names=_names(columns, records))
    _read_requests(columns, records)
    _read_answers(columns, records)
    if "signature" in columns and len(alerts := np.flatnonzero(records.are(Event.ALERT))):
        records.texts[alerts] = map_texts(columns["signature"].take(alerts), clean_signature, object)
    return _usable(records, report)


def _usable(records: NameBatch, report: ReadReport) -> NameBatch:
    faults = {
        "a name record with no usable time": records.times_us == NO_TIME,
        "a name record with no addresses": (records.headers["src_ip"] == b"") | (records.headers["dst_ip"] == b""),
        IDLE: records.are_of_dns() & (records.names == ""),
    }
    is_kept = np.ones(len(records), bool)
    for reason, is_faulty in faults.items():
        report.skip(reason, records.headers["row"][is_faulty & is_kept])
        is_kept &= ~is_faulty
    return records if is_kept.all() else records[is_kept]


def _numbers(column: pa.ChunkedArray, words: dict[str, int], kind: np.dtype) -> np.ndarray:
    unknown = NO_REPLY if kind.kind == "i" else 0
    most = np.iinfo(kind).max

    def number(text: str) -> int:
        digits = text.partition(".")[0]
        return min(int(digits[:20]), most) if digits.isdecimal() else words.get(text.lower(), unknown)

    return map_texts(column, number, kind)


def _bytes(column: pa.ChunkedArray) -> pa.Array:
    """Empty where the log has no value."""
    if pa.types.is_list(column.type) or pa.types.is_large_list(column.type):
        column = pc.binary_join(column.cast(pa.list_(pa.string())), ",")
    array = column.combine_chunks()
    array = array if pa.types.is_binary(array.type) else array.cast(pa.string()).cast(pa.binary())
    return pc.if_else(pc.is_in(array, pa.array([*NO_VALUE, None], pa.binary())), b"", array)


def _names(columns: Columns, records: NameBatch) -> np.ndarray:
    names = records.names
    for event in map(Event, np.unique(records.details["event"])):
        column = columns.get(_NAME_COLUMNS.get(event, "server_name"), columns.get("server_name"))
        if column is None:
            continue
        rows = np.flatnonzero(records.are(event))
        if event in (Event.DNS, Event.ANSWER):
            names[rows] = clean_names(_bytes(column).take(rows))
            continue
        names[rows] = map_texts(pa.chunked_array([_bytes(column).take(rows)]), _host, object)
        literal = rows[[name[-1:].isdigit() or ":" in name for name in names[rows].tolist()]]
        for row, address in zip(literal.tolist(), records.headers["dst_ip"][literal].tolist(), strict=True):
            if parse_address(names[row]) == address:  # it names nothing that the flow does not say
                names[row] = ""
    return names


def _host(written: str) -> str:
    host = found[1] or found[3] or "" if (found := _PORT.match(written)) else written
    return canonical(host) if is_ip(parse_address(host)) else clean_name(host)


def _read_requests(columns: Columns, records: NameBatch) -> None:
    """A proxy is asked to CONNECT, or for a whole URL. The host in that request line outranks the Host header."""
    if "uri" not in columns or not records.are(Event.HTTP).any():
        return
    uris = _bytes(columns["uri"])
    is_proxied = pc.match_substring_regex(uris, r"^(?i:https?)://").to_numpy(zero_copy_only=False)
    if "method" in columns:
        is_proxied = is_proxied | pc.equal(_bytes(columns["method"]), b"CONNECT").to_numpy(zero_copy_only=False)
    rows = np.flatnonzero(is_proxied & records.are(Event.HTTP))
    if not len(rows):
        return
    records.details["is_proxied"][rows] = True
    found = pc.extract_regex(uris.take(rows), r"^(?:\w+://)?(?:[^/?#]*@)?(?P<host>[^/?#]*)").field("host")
    hosts = map_texts(pa.chunked_array([found]), _host, object)
    records.names[rows] = np.where(hosts == "", records.names[rows], hosts)


def _read_answers(columns: Columns, records: NameBatch) -> None:
    """Only addresses are kept. Aliases name no flow, and the other records are payload."""
    if "answers" not in columns or is_empty(pa.chunked_array([answers := _bytes(columns["answers"])])).all():
        return
    rows, addresses = _items(answers, _ADDRESS)
    is_kept = np.arange(len(rows)) - np.searchsorted(rows, rows) < MOST_ANSWERS
    offsets = np.searchsorted(rows[is_kept], np.arange(len(records) + 1)).astype(np.int32)
    lists = pa.ListArray.from_arrays(offsets, addresses.filter(is_kept))
    records.texts[:] = pc.binary_join(lists, ",").to_numpy(zero_copy_only=False)
    records.texts[~records.are_of_dns()] = ""
    if "ttls" in columns:
        rows, ttls = _items(_bytes(columns["ttls"]), _TTL)
        ttls_s = np.zeros(len(records), np.uint32)
        np.maximum.at(ttls_s, rows, ttls.cast(pa.float64()).to_numpy().astype(np.uint32))
        records.details["ttl_s"] = ttls_s


def _items(lists: pa.Array, pattern: str) -> tuple[np.ndarray, pa.Array]:
    """Of cells with commas between their items: the items that have this form, and before them each one's row."""
    split = pc.split_pattern(lists, ",")
    items = pc.ascii_trim(split.flatten().view(pa.string()), _LIST_MARKS)
    is_wanted = pc.match_substring_regex(items.view(pa.binary()), pattern)
    return pc.list_parent_indices(split).filter(is_wanted).to_numpy(), items.filter(is_wanted)
