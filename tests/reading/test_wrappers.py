"""Records as clouds, search engines and firewalls hand them over."""

import csv
import gzip
import io
import json
import threading
from datetime import UTC, datetime, timedelta

import pyarrow as pa
import pyarrow.parquet
import pytest

from detector.errors import InputError
from detector.flows.addresses import format_address
from detector.flows.batch import iso_time
from detector.flows.outcomes import Outcome, outcomes_of
from detector.wire.flows import Envelope
from producers.dialects.user_columns import UserColumns
from producers.following import follow
from producers.playlist import Selection
from producers.reading.mapping import ReadOptions
from producers.reading.text_events import _with_year
from producers.topic_flows import decode_sensor_json
from tests.support.flows import read
from tests.support.sources import ECS, FIRST, SOURCES, START_S, azure, zeek, zeek_tsv

AWS = SOURCES["aws-vpc"]
CONVERSATION = [(FIRST, "10.0.0.1", 40000, "10.0.0.2", 443, 300, 500)]
ENDS = '[columns]\nsrc_ip = "src"\ndst_ip = "dst"\nsrc_port = "spt"\ndst_port = "dpt"\n'
COUNTS = ENDS + 'byte_count_fwd = "out"\nbyte_count_bwd = "in"\n'
FIREWALL = COUNTS + 'time = "at"\n'
PAIRS = f"at={START_S} src=10.0.0.1 dst=10.0.0.2 spt=40000 dpt=443 out=300 in=500"


@pytest.fixture
def flows_of(tmp_path):
    def flows_of(content, columns=""):
        (tmp_path / "log").write_bytes(content if isinstance(content, bytes) else content.encode())
        (tmp_path / "columns.toml").write_text(columns)
        return read(tmp_path / "log", columns=UserColumns.read(tmp_path / "columns.toml")).flows

    return flows_of


def told(flows):
    return [
        (iso_time(at)[:19], format_address(source), source_port, format_address(destination), port, sent, received)
        for (at, source, source_port, destination, port), sent, received in zip(
            flows.headers[["time_us", "src_ip", "src_port", "dst_ip", "dst_port"]].tolist(),
            flows.column("byte_count_fwd").tolist(),
            flows.column("byte_count_bwd").tolist(),
            strict=True,
        )
    ]


def lines(values):
    return "".join(json.dumps(each) + "\n" for each in values)


def as_csv(*rows):
    text = io.StringIO()
    csv.writer(text).writerows(rows)
    return text.getvalue()


def subscription(rows):
    events = [{"id": "1", "timestamp": START_S * 1000, "message": row} for row in rows]
    return json.dumps({"messageType": "DATA_MESSAGE", "logGroup": "flows", "logEvents": events})


def later_version(row, version, flags=3):
    fields = f"vpc-1 subnet-1 i-1 {flags} IPv4 {' '.join(row.split()[3:5])} eu-west-1 az1 - - - - - -".split()
    return " ".join([str(version), *row.split()[1:], *fields[: {3: 7, 4: 11, 5: 15}[version]]])


def answer(*hits, **layout):
    return json.dumps({"took": 1, "hits": {"total": {"value": len(hits)}, "hits": hits}}, **layout)


GOOGLE = [json.loads(line)["jsonPayload"] for line in SOURCES["gcp-vpc"]]
GOOGLE_TABLE = pa.Table.from_pylist([{"jsonPayload": each} for each in GOOGLE]).flatten().flatten()
ECS_FIELDS = pa.Table.from_pylist([ECS]).flatten().to_pydict()
ECS_ENDS = ["source.ip", "source.port", "destination.ip", "destination.port"]
WRAPPED = {
    "Firehose": lines({"message": row} for row in AWS),
    "Firehose, with no newlines": "".join(json.dumps({"message": row}) for row in AWS),
    "a subscription": subscription(AWS[:1]) + subscription(AWS[1:]),
    "a subscription, packed twice": gzip.compress(gzip.compress(subscription(AWS).encode())),
    "aws logs": json.dumps({"events": [{"message": row, "ingestionTime": 1} for row in AWS]}, indent=4),
    "CloudWatch's console": as_csv(["timestamp", "message"], *([1, row] for row in AWS)),
    "Logs Insights": as_csv(
        ["@timestamp", "@message", "@log"], *(["2023-11-14 22:15:00.000", row, "a"] for row in AWS)
    ),
    "CloudWatch's export": "".join(f"2023-11-14T22:15:00.000Z {row}\n" for row in AWS),
    **{f"version {number}": "\n".join(later_version(row, number) for row in AWS) for number in (3, 4, 5)},
    "aws logs tail": "".join(f"2023-11-14T22:15:00.000000+00:00 eni-1-all {row}\n" for row in AWS),
    "aws logs as text": "".join(f"EVENTS\t{START_S}000\t{row}\t{START_S}000\n" for row in AWS),
    "a query's results": json.dumps({"results": [[{"field": "@message", "value": row}] for row in AWS]}),
    "Google's API": json.dumps({"entries": [{"jsonPayload": each} for each in GOOGLE]}),
    "several searches": json.dumps({"took": 1, "responses": [json.loads(answer({"_source": ECS}))]}),
    "an asynchronous search": json.dumps({"id": "a", "response": json.loads(answer({"_source": ECS}))}),
    "ES|QL": json.dumps(
        {"columns": [{"name": name} for name in ECS_FIELDS], "values": [[value for [value] in ECS_FIELDS.values()]]}
    ),
    "an event with lists of its own": lines([ECS | {"entries": [{"a": 1}], "responses": [], "results": [[1]]}]),
    "a search": answer({"_index": "a", "_source": ECS}),
    "pages of a search": answer(indent=2) + "\n" + answer({"_index": "a", "_source": ECS, "fields": {}}, indent=2),
    "a search for fields": answer({"_index": "a", "fields": ECS_FIELDS}),
    "an event that keeps its line": lines([ECS | {"message": "type=dns a=1 b=2", "events": [{"message": "x"}]}]),
    "Logs Explorer": as_csv(GOOGLE_TABLE.column_names, *(row.values() for row in GOOGLE_TABLE.to_pylist())),
    "Kibana": as_csv(
        ["@timestamp", *ECS_ENDS, "network.transport", "source.bytes", "destination.bytes"],
        ["Nov 14, 2023 @ 22:13:20.000", "10.0.0.1", "40,000", "10.0.0.2", 443, "tcp", 300, 500],
    ),
}


@pytest.mark.parametrize("name", WRAPPED)
def test_a_wrapped_record_is_read_quietly(flows_of, name, caplog):
    assert told(flows_of(WRAPPED[name])) == CONVERSATION and not caplog.text


@pytest.mark.parametrize("total", [{"value": 5001}, 5002])
def test_a_search_that_has_more_hits_than_it_holds_is_told_once(flows_of, caplog, total):
    assert told(flows_of(json.dumps({"took": 1, "hits": {"total": total, "hits": [{"_source": ECS}]}}))) == CONVERSATION
    assert caplog.text.count("only some of its 5,00") == 1


def test_a_wrapper_may_be_longer_than_a_line_may(flows_of):
    assert told(flows_of(answer({"_source": ECS | {"padding": "x" * (1 << 20)}}))) == CONVERSATION


OWN = {
    "key=value": (PAIRS, FIREWALL),
    "after lines about the device": (f"started\nat={START_S} user=a action=login\n{PAIRS}", FIREWALL),
    "quoted": (f'<13>name="a \\" src=10.9.9.9" {PAIRS} src=10.8.8.8', FIREWALL),
    "with commas": (PAIRS.replace(" ", ", "), FIREWALL),
    "CEF": ("CEF:0|a|b|1|2|c|3|" + PAIRS.replace(str(START_S), "Nov 14 2023 22:13:20"), FIREWALL),
    "the kernel's": (f"[ 12.5] [BLOCK] {PAIRS.upper()}", FIREWALL),
    "shipped": (lines([{"message": PAIRS, "host": {"name": "a"}}]), FIREWALL),
    "dated by syslog": (f"<13>1 {FIRST}Z fw kernel: {PAIRS}", 'time_format = "%d"\n' + COUNTS),
    "dated by its end": (PAIRS, COUNTS + 'end_time = "at"'),
    "a table with pairs in a cell": (
        f"at,src,dst,spt,dpt,out,in,x\n{FIRST},10.0.0.1,10.0.0.2,40000,443,300,500,a b=1 c=2 d=3",
        FIREWALL,
    ),
    "a custom format in CloudWatch": (
        subscription([f"{START_S} 10.0.0.1 10.0.0.2 40000 443 300 500"]),
        'order = ["at", "src", "dst", "spt", "dpt", "out", "in"]\n' + FIREWALL,
    ),
}


@pytest.mark.parametrize("name", OWN)
def test_columns_reach_into_any_kind_of_line(flows_of, name):
    assert told(flows_of(*OWN[name])) == CONVERSATION


@pytest.mark.parametrize("name", ["key=value", "shipped", "a custom format in CloudWatch"])
def test_a_topic_and_a_followed_log_unwrap_as_a_file_does(flows_of, tmp_path, name):
    text, columns = OWN[name]
    flows_of(text.strip() + "\n", columns)
    options = ReadOptions(columns=UserColumns.read(tmp_path / "columns.toml"))
    [from_topic] = decode_sensor_json("t", [Envelope(text.encode())], options).records
    followed = next(follow(str(tmp_path / "log"), Selection(read=options), threading.Event())).flows
    assert told(from_topic) == told(followed) == CONVERSATION


def test_columns_reach_into_nested_parquet(flows_of):
    record = {"at": START_S, "a": {"src": "10.0.0.1", "b": {"dst": "10.0.0.2"}}, "spt": 40000, "dpt": 443}
    pyarrow.parquet.write_table(pa.Table.from_pylist([record | {"out": 300, "in": 500}]), stored := io.BytesIO())
    columns = FIREWALL.replace('"src"', '"a.src"').replace('"dst"', '"a.b.dst"')
    assert told(flows_of(stored.getvalue(), columns)) == CONVERSATION


def test_records_without_counts_are_flows_however_deep_their_fields_lie(flows_of, tmp_path):
    events = [
        {"at": START_S + port, "flow": {"src": "10.0.0.1", "dst": "10.0.0.2", "l4": {protocol: {"port": port}}}}
        for protocol, port in (("TCP", 22), ("UDP", 53))
    ]
    columns = '[columns]\ntime = "at"\nsrc_ip = "flow.src"\ndst_ip = "flow.dst"\n'
    flows = flows_of(lines([*events, {"at": START_S}]), columns + 'dst_port = "flow.l4.TCP.port|flow.l4.UDP.port"')
    options = ReadOptions(columns=UserColumns.read(tmp_path / "columns.toml"))
    [from_topic] = decode_sensor_json("t", [Envelope(json.dumps(each).encode()) for each in events], options).records
    assert flows.headers["dst_port"].tolist() == from_topic.headers["dst_port"].tolist() == [22, 53]
    with pytest.raises(InputError, match="neither a measurement"):
        flows_of(lines(events), columns.replace("dst_ip", "uid"))


def test_the_first_version_of_azures_log_has_no_counts_and_still_has_flows(flows_of):
    flows = flows_of(
        azure(f"{START_S},10.0.0.1,10.0.0.2,40000,443,T,O,A", f"{START_S + 1},10.0.0.3,10.0.0.2,9,23,T,I,D")
    )
    assert outcomes_of(flows).tolist() == [Outcome.UNKNOWN, Outcome.REFUSED]


def test_a_firewalls_rows_of_uneven_length_are_dated_by_syslog_with_a_warning(flows_of, caplog):
    moment = datetime.now(UTC).replace(microsecond=0) - timedelta(days=200)
    prefix = f"{moment:%b} {moment.day:2} {moment:%H:%M:%S} fw filterlog[1]: 5"
    rows = ["10.0.0.1,10.0.0.2,40000,443,S", "10.0.0.1,10.0.0.3,40000,53", "0x00,64,::1,::2,40000,53"]
    columns = 'order = ["rule", "src", "dst", "spt", "dpt", "flags"]\n' + ENDS
    flows = flows_of("".join(f"{prefix},{row}\n" for row in rows), columns)
    assert sorted(flows.headers[["time_us", "dst_port"]].tolist()) == [
        (moment.timestamp() * 1e6, port) for port in (53, 443)
    ]
    assert "names no year" in caplog.text and "1 skipped, no record in the line: line 3" in caplog.text


def test_a_date_without_a_year_is_the_latest_that_has_come_anywhere_on_earth():
    days = ("Dec 31", "Jan  2", "Jan  3", "Feb 29", "Feb 30")
    years = [(_with_year(f"{day} 00:00:00", "2026-01-01") or "none")[:4] for day in days]
    assert years == ["2025", "2026", "2025", "2024", "none"]


@pytest.mark.parametrize(
    ("text", "columns", "warning"),
    [
        (PAIRS, COUNTS, "all dates and intervals are invented"),
        (zeek_tsv([zeek(ts=None)]), "", "all dates and intervals are invented"),
        (zeek_tsv([zeek(), zeek(ts="soon")]), "", "1 flows have no usable time"),
        (PAIRS.replace("300", "1.160"), FIREWALL, "thousands separators"),
    ],
)
def test_an_invented_date_or_a_thousandth_of_a_count_is_never_silent(flows_of, caplog, text, columns, warning):
    flows_of(text, columns)
    assert warning in caplog.text


def test_a_collector_that_keeps_only_the_time_of_receipt_is_dated_by_that(flows_of):
    header = ["TimeReceived", "SrcAddr", "DstAddr", "Proto", "SrcPort", "DstPort", "Bytes", "Packets"]
    assert told(flows_of(as_csv(header, [FIRST, "::ffff:10.0.0.1", "10.0.0.2", 6, 40000, 443, 300, 3])))[0][0] == FIRST


@pytest.mark.parametrize(
    ("cells", "units", "expected"),
    [
        (["1.160", "68"], "", [1160, 68]),
        (["1,160", "68"], "", [1160, 68]),
        ([*["68"] * 300, "2.000"], "", [68, 2000]),
        (["5.000", "60.000"], "", [5, 60]),
        (["1.160", "68"], '[units]\nbyte_count_fwd = "kB"', [1160, 68_000]),
    ],
)
def test_a_mark_in_a_count_is_one_of_thousands(flows_of, caplog, cells, units, expected):
    rows = [f"{START_S + at};10.0.0.1;10.0.0.2;1;2;{cell};0" for at, cell in enumerate(cells)]
    flows = flows_of("\n".join(["at;src;dst;spt;dpt;out;in", *rows]), FIREWALL + units)
    assert list(dict.fromkeys(flows.column("byte_count_fwd").tolist())) == expected and not caplog.text


@pytest.mark.parametrize(
    ("text", "cause", "can_columns_help"),
    [
        ("sshd: Accepted key for a from 10.0.0.1 port 5\nsshd: session opened\n", "neither a table", False),
        (lines({"message": each} for each in ("it began", "all is well here")), "in 'message'", False),
        (json.dumps({"count": 1, "items": [{"src": "10.0.0.1"}]}), "in the list 'items'", False),
        (lines([{"src": "10.0.0.1", "tags": [{"a": 1}], "message": "hello"}]), "'src'", True),
        (lines([{"message": "10.0.0.1 10.0.0.2 5"}]), "`order`", True),
        (later_version(AWS[0], 3).replace("i-1 3 IPv4", "i-1 IPv4 3"), "`order`", True),
        (PAIRS, "'src'", True),
        ("#path\tssh\n#fields\tts\tid.orig_h\tclient\n" + "1\t10.0.0.1\ta\n" * 9, "those are in conn.log", False),
        (lines([{"message": PAIRS}]), "'src'", True),
    ],
)
def test_columns_is_advised_only_where_it_can_help(flows_of, text, cause, can_columns_help):
    with pytest.raises(InputError, match=cause) as refusal:
        flows_of(text)
    assert ("--columns" in str(refusal.value)) == can_columns_help


def test_aws_fields_in_another_order_are_not_taken_for_the_default(flows_of):
    cells = AWS[0].split()
    cells[4:6] = cells[5], cells[4]
    with pytest.raises(InputError, match="has no header"):
        flows_of(" ".join(cells))


def test_an_order_of_the_wrong_length_is_told(flows_of):
    with pytest.raises(InputError, match="has 3 columns, and `order` names 2"):
        flows_of("10.0.0.1,10.0.0.2,5", 'order = ["src", "dst"]\n' + ENDS)


def test_rows_that_every_sound_log_has_get_no_warning_but_lost_ones_do(flows_of, caplog):
    ends = "10.0.0.1,10.0.0.2,40000,443,6,O"
    flows_of(azure(f"{START_S}000,{ends},B,NX,0,0,0,0", f"{START_S}000,{ends},E,NX,3,300,2,500"))
    idle = f"2 123 eni-1 - - - - - - - {START_S} {START_S} - NODATA"
    assert told(flows_of("\n".join([idle, *AWS]))) == CONVERSATION and not caplog.text
    assert not decode_sensor_json("t", [Envelope(idle.encode())]).rejects
    flows_of("\n".join([idle.replace("NODATA", "SKIPDATA"), *AWS]))
    assert "1 skipped" in caplog.text


def test_packetbeats_requests_are_not_second_flows(flows_of):
    request = ECS | {"type": "http", "source": ECS["source"] | {"bytes": 200}}
    assert told(flows_of(lines([request, ECS | {"type": "flow", "flow": {"final": True}}]))) == CONVERSATION


@pytest.mark.parametrize(
    ("client", "server", "outcome"),
    [(0, 4, Outcome.RESET), (2, 4, Outcome.REFUSED), (2, 22, Outcome.RESET), ("-", "-", Outcome.ANSWERED)],
)
def test_a_reset_in_aws_is_a_refusal_only_where_it_answers_a_syn(flows_of, client, server, outcome):
    flows = flows_of(f"{later_version(AWS[2], 3, client)}\n{later_version(AWS[0], 3, server)}")
    assert outcomes_of(flows).tolist() == [outcome]


@pytest.mark.parametrize(
    ("printed", "expected"),
    [("8.0", (8, 0)), ("3.10", (3, 10)), ("0.0", (0, 0)), ("8", (8, 0)), ("2048", (8, 0)), ("771.0", (3, 3))],
)
def test_nfdumps_icmp_port_is_a_type_and_a_code(flows_of, printed, expected):
    rows = [f"{FIRST},10.0.0.1,10.0.0.2,0,{port},{protocol},1,84" for port, protocol in ((printed, 1), (80, 6))]
    headers = flows_of("\n".join(["ts,sa,da,sp,dp,pr,ipkt,ibyt", *rows])).headers
    assert sorted(headers[["dst_port", "icmp_type", "icmp_code"]].tolist()) == [(-1, *expected), (80, -1, -1)]
