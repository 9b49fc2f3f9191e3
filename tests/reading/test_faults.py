"""Inputs as users have reported them, each of a kind that is easily misread in silence."""

import gzip
import json
import os
import tarfile

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from detector.flows.batch import iso_time
from detector.flows.outcomes import Outcome, Side, outcomes_of
from detector.wire.flows import Envelope, decode_flows, encode_arrow, encode_json
from producers.topic_flows import decode_sensor_json
from tests.support.flows import read
from tests.support.sources import AWS_HEADER, SOURCES, START_S, WAYS, azure, goflow2, nfdump_json, zeek, zeek_tsv

RECORDS = [zeek(number) for number in range(6)]
CIC = "Timestamp,Flow Duration,Total Fwd Packets,Total Backward Packets,Fwd Packets/s,Label"


@pytest.fixture
def write(tmp_path):
    def write(content, name="log"):
        text = content if isinstance(content, str | bytes) else "".join(f"{_line(each)}\n" for each in content)
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_bytes(text if isinstance(text, bytes) else text.encode())
        return tmp_path / name

    return write


@pytest.fixture
def inspected(cli, write):
    return lambda content, *flags: cli("inspect", write(content), "--json", *flags).records()[0]


def _line(record):
    return record if isinstance(record, str) else json.dumps(record)


def on_a_topic(records):
    return decode_sensor_json("t", [Envelope(_line(each).encode(), offset=at) for at, each in enumerate(records)])


def same(flows, expected):
    return np.array_equal(flows.values, expected.values, equal_nan=True) and np.array_equal(
        flows.headers["time_us"], expected.headers["time_us"]
    )


WRAPPERS = {
    "a Kafka plug-in's tag": lambda record: {"conn": record, "sensor": "office"},
    "Filebeat's message": lambda record: {"@timestamp": "2030-01-01T00:00:00Z", "message": json.dumps(record)},
    "a syslog prefix": lambda record: f"Mar  2 09:01:00 fw zeek[91]: {json.dumps(record)}",
    "a nested id": lambda record: (
        {key: value for key, value in record.items() if "id." not in key}
        | {"id": {key[3:]: value for key, value in record.items() if "id." in key}}
    ),
}


@pytest.mark.parametrize("wrapper", WRAPPERS)
def test_wrapped_events_are_the_same_flows_in_a_file_and_on_a_topic(write, wrapper):
    wrapped = list(map(WRAPPERS[wrapper], RECORDS))
    expected = read(write(RECORDS, "plain")).flows
    assert same(read(write(wrapped)).flows, expected) and same(on_a_topic(wrapped).records[0], expected)


def test_zeeks_other_logs_among_its_connections_are_skipped_and_counted(inspected):
    dns = {"ts": START_S, "id.orig_h": "10.0.0.1", "id.resp_h": "10.0.0.53", "query": "example.org"}
    mixed = [dns, *RECORDS, zeek(_path="conn_long")]
    found, decoded = inspected(mixed), on_a_topic(mixed)
    assert (found["flows"], found["skipped_rows"]) == (len(decoded.records[1]), decoded.ignored) == (6, 2)


def test_a_field_that_zeek_does_not_log_is_missing_and_not_zero(write):
    records = [
        zeek(orig_pkts=None, resp_pkts=None),
        zeek(3, duration=None),
        zeek(4, duration=None, orig_bytes=None, resp_bytes=None),
    ]
    for flows in (read(write(records)).flows, on_a_topic(records).records[0]):
        assert np.isnan(flows.column("pkt_count_fwd")).tolist() == [True, False, False]
        assert str(flows.column("flow_duration").tolist()) == "[2000000.0, nan, 0.0]"


def test_packed_and_typed_forms_give_the_same_flows(write, tmp_path):
    expected = read(plain := write(zeek_tsv(RECORDS), "conn.log")).flows
    with tarfile.open(tmp_path / "logs.tar.gz", "w:gz") as archive:
        archive.add(plain, "day/conn.log")
    frame = pd.DataFrame(RECORDS).assign(duration=lambda frame: pd.to_timedelta(frame["duration"], unit="s"))
    frame.to_parquet(tmp_path / "typed")
    forms = [
        write(pa.compress(plain.read_bytes(), "zstd", asbytes=True), "zst"),
        write(frame.to_csv(index=False), "spans"),
        write(json.dumps(RECORDS, indent=2), "array"),
        tmp_path / "logs.tar.gz",
        tmp_path / "typed",
    ]
    assert [same(read(each).flows, expected) for each in forms] == [True] * 5


def test_a_later_header_counts(write):
    expected = read(write(zeek_tsv(RECORDS), "plain")).flows
    later = [dict(reversed((record | {"ip_proto": 6}).items())) for record in RECORDS[3:]]
    assert same(read(write(zeek_tsv(RECORDS[:3]) + zeek_tsv(later))).flows, expected)
    joined = "".join(pd.DataFrame(part).to_csv(index=False) for part in (RECORDS[:3], later))
    assert same(read(write(joined)).flows, expected)


def test_a_zeek_folder_is_read_as_far_as_it_can_be(write, tmp_path, cli):
    many = [zeek(number, uid=os.urandom(9).hex()) for number in range(100, 9000)]
    write(zeek_tsv(RECORDS), "logs/day/conn.log")
    write(zeek_tsv(RECORDS, "conn_long"), "logs/day/renamed.log")
    write("", "logs/day/stderr.log")
    write(zeek_tsv(RECORDS).partition("\n17")[0] + "\n", "logs/day/conn.idle.log")
    write(gzip.compress(zeek_tsv(many).encode())[:-9000], "logs/day/conn.cut.log.gz")
    write(zeek_tsv([zeek(10_000)]), "spool/conn.log")
    (tmp_path / "logs/current").symlink_to(tmp_path / "spool")
    (tmp_path / "spool/loop").symlink_to(tmp_path / "logs")
    done = cli("inspect", tmp_path / "logs", "--json")
    current, cut, whole = (each["flows"] for each in done.records())
    assert (current, whole) == (1, 6) and 7500 < cut < 8900 and len(read(tmp_path / "logs")) == 7 + cut
    assert all(word in done.err for word in ("truncated", "repeats connections", "other logs: stderr", "only a header"))


def test_a_table_without_its_header_says_so_and_is_read_with_its_order(write, cli, inspected):
    bare = [line for line in zeek_tsv(RECORDS).splitlines() if not line.startswith("#")]
    assert "has no header" in cli("inspect", write(bare)).refusal()
    assert inspected(bare, "--columns", write(f"order = {list(RECORDS[0])}", "c.toml"))["flows"] == 6


def test_a_sensors_clock_may_start_in_1970(write):
    records = [zeek(ts=18.5), zeek(ts=40_000.0)]
    assert read(write(records)).flows.headers["time_us"].tolist() == [18_500_000, 40_000_000_000]


@pytest.mark.parametrize("clock", ["07:46:12 PM", "19:46:12", "07:46:12 下午", "오후 7:46:12", "7:46:12\u202fp. m."])
def test_a_clock_that_tells_the_afternoon_is_believed(write, clock):
    times_us = read(write([CIC, f"05/07/2017 {clock},1,1,1,1000000,BENIGN"])).flows.headers["time_us"]
    assert iso_time(times_us[0])[:19] == "2017-07-05T19:46:12"


def test_an_unknown_mark_in_a_time_is_refused_by_name(write, cli):
    assert "μμ" in cli("inspect", write([CIC, "05/07/2024 07:46:12 μμ,1,1,1,1,BENIGN"])).refusal()


@pytest.mark.parametrize(
    ("labels", "benign", "counts", "named"),
    [
        (["0", "6", "6", "3"], "6", [0, 0, 4], [2, 2, 0]),
        (["BENIGNO", "BENIGNO", "DDoS", "Escaneo"], '"benigno"', [0, 2, 2], [2, 2, 0]),
    ],
)
def test_labels_without_a_known_benign_one_wait_for_the_users_word(inspected, write, labels, benign, counts, named):
    rows = [CIC, *(f"2024-01-01 10:00,1,1,1,1000000,{label}" for label in labels)]
    found = inspected(rows)
    assert list(found["labels"].values()) == counts and "--columns" in found["notes"][-1]
    assert list(inspected(rows, "--columns", write(f"labels.benign = {benign}", "c.toml"))["labels"].values()) == named


def test_labels_are_found_under_other_names_and_known_tools_are_attacks(inspected):
    header = CIC.replace("Label", "Attack Type")
    rows = [f"2024-01-01 10:00,1,1,1,1000000,{label}" for label in ("Normal Traffic", "slowloris")]
    assert inspected([header, *rows])["labels"] == {"benign": 1, "attack": 1, "unknown": 0}
    assert inspected([CIC, rows[1]])["families"] == {"slowloris": 1}


def test_scaled_features_get_a_warning_and_fail_the_audit(write, cli):
    path = write([CIC, *(f"2024-01-01 10:00,0.{n},0.0{n},0.1,0.5,{n % 2}" for n in range(1, 9))])
    assert "look scaled" in cli("inspect", path, "--json").err
    assert any("look scaled" in reason for reason in cli("audit", path, "--json").records()[0]["reasons"])


def test_impossible_values_are_repaired_and_counted(inspected):
    found = inspected([zeek(resp_bytes=1_600_000_000), zeek(resp_bytes=1_600_000_000, duration=-1, orig_pkts=-3)])
    assert (found["median"]["byte_count_bwd"], found["repairs"]) == (604, 4)
    odd = [
        goflow2(*WAYS[1], time_flow_start_ns=512 * 10**9),
        goflow2(*WAYS[1][:4], 1, 10**9),
        goflow2("", 0, "", 0, 1, 1),
    ]
    found = inspected(odd)
    assert (found["flows"], found["start"][:4], found["skipped_rows"]) == (2, "2023", 1)
    assert found["repairs_by_fault"].keys() == {"the exporter's clock is wrong", "more bytes than its packets can hold"}


def test_durations_in_milliseconds_are_told_by_the_packet_rate(inspected):
    assert inspected([CIC, "2024-01-01 10:00,2000,3,1,1.5,BENIGN"])["median"]["flow_duration"] == 2e6


def test_context_is_kept_and_travels_in_both_formats(write):
    records = [
        zeek(),
        zeek(1, conn_state="REJ"),
        zeek(2, proto="icmp", conn_state="OTH", **{"id.orig_p": 8, "id.resp_p": 0}),
    ]
    flows = read(write(records)).flows
    first = flows.headers[0]
    assert (first["uid"], first["service"], first["src_side"], first["dst_side"]) == (
        b"C0",
        b"ssl",
        Side.LOCAL,
        Side.REMOTE,
    )
    assert outcomes_of(flows).tolist() == [Outcome.COMPLETED, Outcome.REFUSED, Outcome.ANSWERED]
    assert flows.headers[["src_port", "dst_port", "icmp_type", "icmp_code"]][2].tolist() == (-1, -1, 8, 0)
    for values in ([encode_arrow(flows)], encode_json(flows)):
        assert np.array_equal(decode_flows(map(Envelope, values)).records[0].headers, flows.headers)


def test_a_clouds_refusals_count_and_its_empty_intervals_do_not(write, tmp_path):
    rejected = SOURCES["aws-vpc"][2].replace("ACCEPT", "REJECT")
    text = write([AWS_HEADER, rejected, f"2 123 eni-1 - - - - - - - {START_S} {START_S} - NODATA"])
    frame = pd.read_csv(text, sep=" ", na_values="-").rename(columns=lambda name: name.replace("-", "_"))
    frame[frame.columns[::-1]].to_parquet(tmp_path / "custom")
    group = {
        "flows": [{"rule": "r", "flows": [{"flowTuples": [f"{START_S},10.0.0.1,10.0.0.2,40000,443,T,I,D,B,,,,"]}]}]
    }
    logs = [
        write([{"records": [{"category": "NetworkSecurityGroupFlowEvent", "properties": group}]}], "group"),
        write([azure(*(f"{START_S}000,10.0.0.1,10.0.0.2,40000,443,6,I,{state},NX,0,0,0,0" for state in "BD"))], "net"),
    ]
    for path in (text, tmp_path / "custom", *logs):
        assert read(path).flows.headers[["dst_port", "protocol", "outcome"]].tolist() == [(443, 6, Outcome.REFUSED)]


def test_nfdumps_array_is_read_and_a_cut_one_is_refused(write, cli):
    text = json.dumps([nfdump_json(*way) for way in WAYS], indent=1)
    assert read(write(text)).flows.column("byte_count_bwd").tolist() == [500]
    assert "is it cut" in cli("inspect", write(text[:-30])).refusal()


def test_only_what_a_known_host_sent_is_labelled_in_ctu_13(write):
    labels = "From-Botnet-V47-TCP-Attempt", "From-Normal-V47-Jist", "To-Normal-V47-UDP", "Background-UDP"
    rows = [SOURCES["argus"][0].replace("Background", label) for label in labels]
    assert read(write(rows)).labels.codes.tolist() == [1, 0, -1, -1]


COLUMNS = """
time_format = "%d.%m.%y %H:%M"
timezone = "Europe/Berlin"
[columns]
time = "Beginn"
src_ip = "Von"
flow_duration = "Dauer"
byte_count_fwd = "Menge"
state = "Aktion"
[units]
flow_duration = "ms"
byte_count_fwd = "kB"
[labels]
column = "Art"
benign = ["gut"]
"""
TABLE = [
    "Beginn;Von;Dauer;Menge;Aktion;Art;Notiz",
    "14.11.23 23:13;10.0.0.1;2,5;3;deny;Gut;",
    "14.11.23 23:14;10.0.0.1;2,5;3;;Wurm;",
]


def test_the_users_own_columns_are_mapped_and_a_refusal_points_to_that(write, cli, inspected):
    assert "--columns" in cli("inspect", write(TABLE)).refusal()
    found = inspected(TABLE, "--columns", write(COLUMNS, "c.toml"))
    assert (found["start"][:16], found["families"], found["unused_columns"]) == (
        "2023-11-14T22:13",
        {"Wurm": 1},
        ["notiz"],
    )
    assert found["median"].items() >= {"flow_duration": 2500, "byte_count_fwd": 3000}.items()


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("src_ip", "scr_ip", "is it src_ip"),
        ('flow_duration = "ms"', "", "must give the unit"),
        ('"kB"', '"cups"', "not 'cups'"),
        ("Berlin", "Atlantis", "unknown timezone"),
        ('"Von"', '"Quelle"', "lacks the column 'Quelle'"),
        ("[units]", "[units", "line 10"),
    ],
)
def test_a_mistake_in_the_columns_file_is_named(write, cli, old, new, cause):
    assert cause in cli("inspect", write(TABLE), "--columns", write(COLUMNS.replace(old, new), "c.toml")).refusal()
