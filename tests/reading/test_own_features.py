"""A user's own feature columns, from a file or a log to the flows topic."""

import json
import threading
from dataclasses import replace

import numpy as np
import pytest

from detector.errors import InputError
from detector.flows import own_features
from detector.flows.addresses import parse_address
from detector.flows.batch import FlowBatch
from detector.flows.labels import LabelledFlows, Labels
from detector.flows.own_features import MOST_OWN, with_own
from detector.flows.vocabulary import FEATURES
from detector.state.columns import load_flows, save_flows
from detector.wire.flows import Envelope, decode_flows, encode_arrow, encode_json
from producers.altering.drift import Drift
from producers.following.steps import follow
from producers.playlist import Playlist, Selection
from producers.publishing import Publisher
from producers.reading.delimited import find_layout
from producers.reading.lines import lines_of
from producers.reading.mapping import ReadOptions
from producers.reading.messages import decode_messages
from tests.support.flows import read
from tests.support.hostile import arrow
from tests.support.own_features import ANONYMOUS, TWO_EXTRA, anonymous, columns, office

ZEEK = {"ts": 1704099600.0, "uid": "C1", "id.orig_h": "10.0.0.1", "id.orig_p": 50000, "id.resp_h": "10.0.0.2"}
ZEEK |= {"id.resp_p": 443, "proto": "tcp", "conn_state": "SF", "duration": 1.5, "orig_bytes": 10, "resp_bytes": 20}
ZEEK |= {"orig_pkts": 3, "resp_pkts": 2, "orig_ip_bytes": 200, "resp_ip_bytes": 200}


def assert_same(flows, expected):
    assert flows.own == expected.own and np.array_equal(flows.values, expected.values, equal_nan=True)


def decoded(*values):
    return decode_flows(Envelope(value, b"lab", offset=at) for at, value in enumerate(values))


@pytest.fixture
def extra(tmp_path):
    office(300, seed=0).to_csv(path := tmp_path / "office.csv", index=False)
    return read(path, columns=columns(tmp_path, TWO_EXTRA)).flows


@pytest.mark.parametrize("saved", [{}, {"sep": ";", "decimal": ","}])
def test_own_columns_join_a_known_dialect_and_no_cell_of_theirs_changes_an_id(tmp_path, saved, caplog):
    table = office(300, seed=0).astype({"TTL": object})
    table.loc[[5, 6, 7], "TTL"] = ["high", None, "inf"]
    table.to_csv(path := tmp_path / "office.csv", index=False, **saved)
    plain = read(path)
    extended = read(path, columns=columns(tmp_path, TWO_EXTRA))
    assert np.array_equal(extended.flows.headers, plain.flows.headers)
    assert np.array_equal(extended.labels.codes, plain.labels.codes)
    assert_same(extended.flows.with_own(()), plain.flows)
    assert np.allclose(extended.flows.column("entropy"), table["Payload Entropy"])
    assert np.array_equal(extended.flows.column("ttl")[5:8], [np.nan, np.nan, 0], equal_nan=True)
    assert "ttl has cells that are not numbers" in caplog.text


def test_tables_of_own_columns_alone_are_read_and_get_ids_of_their_own(tmp_path):
    listed = columns(tmp_path, f"features = {ANONYMOUS}")
    found = []
    for seed in (0, 1):
        table = anonymous(300, seed)
        table.loc[9, ANONYMOUS] = np.nan
        table.to_parquet(path := tmp_path / "table.parquet")
        found.append(read(path, columns=listed).flows)
        assert np.allclose(found[-1].column("v17"), table["V17"].drop(9))
    assert found[0].headers["source"][0] != found[1].headers["source"][0]


def test_a_sensor_may_leave_an_own_field_out_of_a_file_a_followed_log_and_a_topic(tmp_path, caplog):
    lines = [json.dumps(ZEEK | more) for more in ({}, {"ja3_rank": 4})]
    (path := tmp_path / "conn.log").write_text("\n".join(lines) + "\n")
    options = ReadOptions(columns=columns(tmp_path, 'features = ["ja3_rank", "mistyped"]'))
    from_file = read(path, columns=options.columns).flows
    assert np.array_equal(from_file.column("ja3_rank"), [np.nan, 4], equal_nan=True)
    assert "no flow has a value for these own features: mistyped" in caplog.text
    assert_same(next(follow(str(path), Selection(read=options), threading.Event())).flows, from_file)
    assert_same(decode_messages("lab", [Envelope(line.encode()) for line in lines], options).records[0], from_file)


def test_a_conversation_takes_the_largest_value_of_its_one_way_records(tmp_path):
    rows = "t,a,b,p,q,n,x\n1704099600,10.0.0.1,10.0.0.2,50000,80,3,1\n1704099600,10.0.0.2,10.0.0.1,80,50000,2,7\n"
    (path := tmp_path / "records.csv").write_text(rows)
    named = 'time = "t"\nsrc_ip = "a"\ndst_ip = "b"\nsrc_port = "p"\ndst_port = "q"\npkt_count_fwd = "n"'
    flows = read(path, columns=columns(tmp_path, f'one_way = true\nfeatures = ["x"]\n[columns]\n{named}')).flows
    assert (flows.column("pkt_count_bwd").tolist(), flows.column("x").tolist()) == ([2], [7])


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('[features]\nflow_duration = "TTL"', "one of driftgate's names"),
        ('[features]\n"time to live" = "TTL"', "a-z, 0-9 and _"),
        (f'[features]\n{"x" * 65} = "TTL"', "1 to 64"),
        (f"features = {[f'f{number}' for number in range(MOST_OWN + 1)]}", "limit of 128"),
        ('[features]\nttl = "TTL"\nTTL = "Payload Entropy"', "given twice"),
        ('features = ["TTL", "ttl"]', "twice"),
        ('[features]\nttl = ""', "no column"),
        ('[features]\nttl = "Hops"', "lacks the column 'Hops'"),
        ('[features]\nanswer = "Label"', "is the label"),
    ],
)
def test_a_mistake_among_the_features_is_named(tmp_path, text, cause):
    office(50, seed=0).to_csv(path := tmp_path / "office.csv", index=False)
    with pytest.raises(InputError, match=cause):
        read(path, columns=columns(tmp_path, text))


@pytest.mark.parametrize("alone", [False, True])
def test_own_features_survive_arrow_json_and_a_snapshot(extra, alone):
    extra.column("ttl")[3] = np.nan
    if alone:
        extra.values[:, : len(FEATURES)] = np.nan
    assert_same(decoded(encode_arrow(extra)).records[0], extra)
    assert_same(decoded(*encode_json(extra)).records[0], extra)
    assert_same(load_flows(save_flows(extra)), extra)


def test_own_features_without_a_value_leave_no_trace_in_messages_or_snapshots(extra):
    plain = extra.with_own(())
    empty = plain.with_own(("ttl",))
    assert encode_arrow(empty) == encode_arrow(plain) and list(encode_json(empty)) == list(encode_json(plain))
    assert b"own" not in next(encode_json(plain)) and "own" not in save_flows(empty)


def test_a_message_with_a_bad_own_feature_is_rejected_alone():
    flows = ({"a": 1}, {"pkt_rate": 1}, {"b": 2}, {"a": "text"}, dict.fromkeys(map(str, range(MOST_OWN + 1)), 1))
    tables = ({"own_features.<b>": [1.0]}, {"own_features.a": ["text"]})
    found = decoded(*(json.dumps({"own_features": each}).encode() for each in flows), *map(arrow, tables))
    assert [envelope.offset for envelope, _ in found.rejects] == [1, 3, 4, 5, 6]
    [kept] = found.records
    assert kept.own == ("a", "b") and np.array_equal(kept.values[:, -2:], [[1, np.nan], [np.nan, 2]], equal_nan=True)


def test_joined_flows_keep_each_feature_by_name_and_past_the_limit_the_latest(extra):
    renamed = replace(extra, own=("ttl", "window"))
    joined = FlowBatch.join([extra, renamed])
    assert np.array_equal(joined.column("ttl"), np.append(extra.column("ttl"), extra.column("entropy")))
    many = FlowBatch.blank("lab", 1, tuple(sorted(f"f{number}" for number in range(MOST_OWN))))
    crowded = FlowBatch.join([many, extra])
    assert len(crowded.own) == MOST_OWN and np.array_equal(crowded.column("ttl")[1:], extra.column("ttl"))


def test_a_change_of_known_features_says_that_it_cannot_reach_a_table_of_own_ones(tmp_path, extra, caplog):
    anonymous(300, seed=0).to_csv(tmp_path / "table.csv", index=False)
    for name, text, is_told in (("office.csv", TWO_EXTRA, False), ("table.csv", f"features = {ANONYMOUS}", True)):
        selection = Selection(read=ReadOptions(columns=columns(tmp_path, text)), drift=Drift("sampling", "50%"))
        list(Playlist([tmp_path / name], selection))
        assert ("only own features" in caplog.text) == is_told


def test_flows_with_the_most_features_fit_the_messages_of_a_kafka_client(embedded):
    flows = FlowBatch.blank("lab", 1024, tuple(sorted(f"{number:x>64}" for number in range(MOST_OWN))))
    flows.values[:] = 1
    flows.headers["source"] = flows.headers["uid"] = b"x" * 32
    flows.headers["src_ip"] = flows.headers["dst_ip"] = parse_address("2001:db8:1111:2222:3333:4444:5555:6666")
    publisher = Publisher(embedded.cluster, embedded.names, threading.Event())
    publisher.publish(LabelledFlows(flows, Labels.unknown(len(flows))))
    publisher.close()
    assert publisher.flows == len(flows)


@pytest.mark.parametrize(
    ("text", "word"), [("x\n1\n2\n", b"x"), ("0,1\n1,0\n2,0\n", b"0,1"), ("0,label\n1,0\n2,1\n", b"label")]
)
def test_columns_with_the_shortest_names_are_read_and_not_sought_in_every_line(tmp_path, text, word):
    (path := tmp_path / "table.csv").write_text(text)
    listed = columns(tmp_path, f'features = ["{text[0]}"]')
    assert read(path, columns=listed).flows.column(text[0]).tolist() == [1, 2]
    assert find_layout(lines_of(text.encode()), "", listed).header_word == word


def test_values_that_come_without_their_own_features_names_are_refused():
    with pytest.raises(ValueError, match="columns are not the features"):
        with_own(FlowBatch.blank("lab", 1, ("ttl",)).values, (), ("ttl",))


def test_own_features_past_the_limit_are_not_dropped_in_silence(caplog):
    own_features._warn_of_too_many.cache_clear()
    older = [f"f{number}" for number in range(MOST_OWN)]
    assert len(own_features.all_own([older])) == MOST_OWN and not caplog.text
    assert "new" in own_features.all_own([older, ["new"]]) and "older ones are dropped" in caplog.text
