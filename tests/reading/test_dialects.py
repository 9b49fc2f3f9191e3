"""One conversation in every extractor's words must give the same canonical flow."""

import json
import threading

import numpy as np
import pytest
from msgspec.structs import replace

from detector.analysers.finding import Conversation
from detector.flows.labels import LabelledFlows, Labels
from detector.flows.vocabulary import COLUMN, SLOTS
from detector.wire.flows import Envelope
from producers.dialects import DIALECTS
from producers.following import follow
from producers.inspection import inspect_file
from producers.playlist import Playlist, Selection
from producers.reading.paired import paired
from producers.topic_flows import decode_sensor_json
from tests.support.flows import read
from tests.support.sources import SOURCES

TIME_US = 1_700_000_000_000_000  # 2023-11-14 22:13:20 UTC
HOSTS = "10.0.0.1,40000,10.0.0.2,443,6"
NUMBERS = "2000000,3,2,300,500"
JAVA = "Flow Duration,Tot Fwd Pkts,Tot Bwd Pkts,TotLen Fwd Pkts,TotLen Bwd Pkts"
LONG = "Flow Duration,Total Fwd Packet,Total Bwd packets,Total Length of Fwd Packet,Total Length of Bwd Packet"
OLD = (
    " Flow Duration, Total Fwd Packets, Total Backward Packets,Total Length of Fwd Packets, Total Length of Bwd Packets"
)
PLACES = "Src IP,Src Port,Dst IP,Dst Port,Protocol,Timestamp"
EVE = {
    "timestamp": "2024-01-01T00:00:00.000000+0000",
    "event_type": "flow",
    **{"src_ip": "10.0.0.1", "src_port": 40000, "dest_ip": "10.0.0.2", "dest_port": 443, "proto": "TCP"},
    "flow": {
        **{"pkts_toserver": 3, "pkts_toclient": 2, "bytes_toserver": 300, "bytes_toclient": 500},
        **{"start": "2023-11-14T23:13:20.000000+0100", "end": "2023-11-14T23:13:22.000000+0100"},
    },
}
FILES = {
    "cicids2017": f"{PLACES},{OLD}, Label\n{HOSTS},14/11/2023 22:13:20,{NUMBERS},DDoS",
    "cicids2017-corrected": f"{PLACES},{LONG},Label,Attempted Category\n{HOSTS},2023-11-14 22:13:20,{NUMBERS},DDoS,-1",
    "bccc2024": f"{PLACES},{LONG},Attack Name,Label\n{HOSTS},14/11/2023 10:13:20 PM,{NUMBERS},DDoS,1",
    "cic-ddos2019": f"Unnamed: 0,{PLACES},{OLD},SimillarHTTP, Label\n7,{HOSTS},2023-11-14 22:13:20,{NUMBERS},0,DDoS",
    "cse-cic-ids2018": f"{PLACES.replace('Src', 'Source')},{JAVA},Label\n{HOSTS},14/11/2023 22:13:20,{NUMBERS},DDoS",
    "cicflowmeter": f"Flow ID,{PLACES},{LONG},Label\nx,{HOSTS},14/11/2023 10:13:20 pm,{NUMBERS},NeedManualLabel",
    "cicflowmeter-python": (
        "src_ip,src_port,dst_ip,dst_port,protocol,timestamp,flow_duration,tot_fwd_pkts,tot_bwd_pkts,totlen_fwd_pkts,"
        f"totlen_bwd_pkts,fwd_pkts_s\n{HOSTS},2023-11-14 22:13:20,2.0,3,2,300,500,1.5"
    ),
    "unsw-nb15": "id,dur,spkts,dpkts,sbytes,dbytes,sttl,attack_cat,label\n1,2.0,3,2,300,500,31,DDoS,1",
    "unsw-nb15-raw": (
        "\ufeff10.0.0.1,40000,10.0.0.2,0x01bb,tcp,FIN,2.0,300,500,31,29,0,0,-,1,1,3,2,255,255,0,0,100,250,0,0,0,0,"
        "1700000000,1700000002,1000,2000,0,0,0,0,0,0,0,0,1,1,1,1,1,1,1,DDoS,1"
    ),
    "ciciomt2024": "Duration,Rate,Tot sum,Min,Max,AVG,Std,Number\n64,2.5,800,60,300,160,5,9.5",
    "zeek": (
        "#separator \\x09\n#fields\tts\tid.orig_h\tid.orig_p\tid.resp_h\tid.resp_p\tproto\tduration\torig_bytes\t"
        "resp_bytes\tconn_state\torig_pkts\torig_ip_bytes\tresp_pkts\n#types\ttime\n"
        "1700000000.000000\t10.0.0.1\t40000\t10.0.0.2\t443\ttcp\t2.0\t300\t500\tSF\t3\t456\t2\n#close\t2023"
    ),
    "suricata": json.dumps(EVE),
    "nfstream": (
        "src_ip,src_port,dst_ip,dst_port,protocol,bidirectional_first_seen_ms,bidirectional_duration_ms,"
        f"src2dst_packets,dst2src_packets,src2dst_bytes,dst2src_bytes\n{HOSTS},1700000000000,2000,3,2,300,500"
    ),
    "driftgate": (
        "src_ip,src_port,dst_ip,dst_port,protocol,time_us,flow_duration,pkt_count_fwd,pkt_count_bwd,byte_count_fwd,"
        f"byte_count_bwd,label,family\n{HOSTS},{TIME_US},{NUMBERS},attack,DDoS"
    ),
    **{name: "\n".join(lines) for name, lines in SOURCES.items()},
}
VALUES = {
    **{"flow_duration": 2e6, "pkt_count_fwd": 3, "pkt_count_bwd": 2, "byte_count_fwd": 300, "byte_count_bwd": 500},
    **{"pkt_count_total": 5, "fwd_byte_rate": 150, "bwd_pkt_len_mean": 250, "fwd_pkt_len_total": 300},
}
EVERYWHERE = {"byte_count_total": 800, "pkt_rate": 2.5, "byte_rate": 400}
UNLABELLED = {"cicflowmeter", "cicflowmeter-python", "zeek", "suricata", "nfstream", *SOURCES} - {"nf-datasets"}
UNMEASURED = {
    "argus": {"pkt_count_fwd", "pkt_count_bwd", "bwd_pkt_len_mean"},
    "azure": {"flow_duration", "fwd_byte_rate", "pkt_rate", "byte_rate"},
    "ciciomt2024": VALUES.keys(),
}


@pytest.mark.parametrize("name", sorted({dialect.name for dialect in DIALECTS}))
def test_every_dialect_gives_the_canonical_flow(name, tmp_path):
    (path := tmp_path / "DDoS.txt").write_text(FILES[name] + "\n", "utf-8")
    found, batch = inspect_file(Playlist([path]).files[0]), read(path)
    [values], [header] = batch.flows.values, batch.flows.headers
    assert (found["dialect"], found["conversations"] or found["flows"], found["skipped_rows"]) == (name, 1, 0)
    expected = {slot: value for slot, value in (EVERYWHERE | VALUES).items() if slot not in UNMEASURED.get(name, ())}
    assert {slot: values[COLUMN[slot]] for slot in expected} == pytest.approx(expected)
    assert np.isnan(values[COLUMN["init_win_fwd"]]) and found["coverage"] + len(found["missing_slots"]) == len(SLOTS)
    assert found["families"] == ({} if name in UNLABELLED else {"DDoS": 1})
    if name in ("unsw-nb15", "ciciomt2024"):
        assert found["start"] is None
    else:
        assert (header["time_us"], replace(Conversation.of(header), uid=None)) == (
            TIME_US,
            Conversation("10.0.0.1", 40000, "10.0.0.2", 443, 6),
        )


@pytest.mark.parametrize("name", [*SOURCES, "suricata"])
def test_a_topic_and_a_followed_log_give_the_flow_that_the_file_does(name, tmp_path):
    (path := tmp_path / "log").write_text(FILES[name] + "\n")
    lines = SOURCES.get(name, [FILES[name]])
    decoded = decode_sensor_json("t", [Envelope(line.encode(), offset=offset) for offset, line in enumerate(lines)])
    expected = read(path).flows
    for records in (*decoded.records, next(follow(str(path), Selection(), threading.Event())).flows):
        [found] = paired([LabelledFlows(records, Labels.unknown(len(records)))])
        assert np.array_equal(found.flows.values, expected.values, equal_nan=True)
        found.flows.headers["observer"] = expected.headers["observer"]  # of two that agree, either may be named
        assert found.flows.headers[0].tolist()[2:] == expected.headers[0].tolist()[2:]
    assert len(decoded.records) == 1 and not decoded.rejects


def test_suricatas_other_events_are_counted_and_skipped(tmp_path):
    (path := tmp_path / "eve.json").write_text(f"{json.dumps(EVE | {'event_type': 'dns'})}\n{json.dumps(EVE)}\n")
    found = inspect_file(Playlist([path]).files[0])
    assert (found["flows"], found["skipped_rows"]) == (1, 1)


def test_iot23_labels_follow_three_spaces_and_unset_fields_are_zero(tmp_path):
    text = (
        FILES["zeek"]
        .replace("resp_pkts\n", "resp_pkts   label   detailed-label\n")
        .replace("\t2.0\t300\t500", "\t-\t-\t-")
    )
    (path := tmp_path / "conn.log.labeled").write_text(text.replace("456\t2\n", "456\t2   Malicious   C&C\n"))
    batch = read(path)
    assert batch.labels.family_counts() == {"C&C": 1}
    assert batch.flows.values[0, [COLUMN["flow_duration"], COLUMN["pkt_count_bwd"]]].tolist() == [0, 2]


def test_python_cicflowmeter_in_microseconds_is_left_as_it_is(tmp_path):
    (path := tmp_path / "old.csv").write_text(FILES["cicflowmeter-python"].replace(",2.0,", ",2000000,"))
    assert read(path).flows.values[0, COLUMN["flow_duration"]] == 2e6


def test_unsw_gaps_are_milliseconds_and_its_rejected_columns_fill_nothing(tmp_path):
    (path := tmp_path / "raw.csv").write_text(FILES["unsw-nb15-raw"], "utf-8")
    [values] = read(path).flows.values
    assert values[COLUMN["fwd_iat_mean"]] == 1e6
    assert np.isnan(values[[COLUMN["fwd_iat_std"], COLUMN["init_win_fwd"], COLUMN["flag_syn"]]]).all()


def test_unsw_has_one_backdoor_family_and_a_blank_category_is_benign(tmp_path):
    rows = [FILES["unsw-nb15-raw"][1:].replace("DDoS,1", label) for label in (",0", "Backdoor,1", " Backdoors ,1")]
    (path := tmp_path / "raw.csv").write_text("\n".join(rows))
    assert (read(path).labels.codes.tolist(), read(path).labels.families) == ([0, 1, 1], ("Backdoor",))


def test_ciciomt_is_labelled_by_file_name_and_plays_benign_first(tmp_path):
    for name in ("ARP_Spoofing_test.pcap.csv", "Benign_test.pcap.csv"):
        (tmp_path / name).write_text(FILES["ciciomt2024"])
    batch = read(tmp_path)
    assert (batch.labels.codes.tolist(), batch.labels.families) == ([0, 1], ("ARP_Spoofing",))
    assert np.isnan(batch.flows.values[:, COLUMN["flow_duration"]]).all()  # its Duration is the time-to-live
