"""Each decision of the stage, with its near miss. All records are generated."""

import json

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from detector.connections import pieces
from detector.connections.account import tell_once
from detector.connections.stage import Connections
from detector.flows.batch import Piece, Seen
from detector.flows.outcomes import ACK, FIN, PSH, RST, SYN
from detector.state.sections import Section, StoredSections
from tests.support.exporters import arrived, records
from tests.support.records import (
    DATA,
    HOST,
    OPENING,
    PEER,
    ROUTER,
    UDP,
    WHOLE,
    back,
    both,
    by_azure,
    by_firewall,
    by_zeek,
    out,
    settled,
    shown,
)
from tests.support.sources import ECS, START_S, goflow2

PIECES = {
    "an active timeout": (both(0, OPENING) + both(70, DATA), True),
    "an idle connection's keepalive": (both(0, OPENING) + both(3500, DATA), True),
    "too long a pause": (both(0, OPENING) + both(3700, DATA), False),
    "a new handshake": (both(0, OPENING) + both(70, OPENING), False),
    "after a close": (both(0) + both(70, DATA), False),
    "after a reset": (both(0, OPENING | RST) + both(70, DATA), False),
    "no flags, soon after": (both(0, 0) + both(290, 0), True),
    "no flags, and a port used again": (both(0, 0) + both(310, 0, packets=3), False),
    "no flags, and too small for a connection": (both(0, 0) + both(900, 0, packets=2), True),
    "a datagram each minute": (both(0, **UDP) + both(61, **UDP), False),
    "sampled datagrams": (both(0, **UDP) + both(200, **UDP, sampling_rate=100), True),
    "another port": (both(0, OPENING) + both(70, DATA, port=40001), False),
    "a retry": ([out(0, 0, 1, 60), out(70, 0, 1, 60)], False),
    "a late reply": ([out(0, 0, 1, 60), back(70, 0, 1, 60)], True),
    "Azure goes on": ([by_azure(0, "C", protocol=17), by_azure(300, "E", protocol=17)], True),
    "Azure goes on unanswered": ([by_azure(at_s, "C", counts="5,300,0,0") for at_s in (0, 300)], True),
    "Azure has ended": ([by_azure(0, "E"), by_azure(100, "E")], False),
    "Zeek lost patience": ([by_zeek(0, "S1"), by_zeek(900, "OTH")], True),
    "Zeek saw the end": ([by_zeek(0, "SF"), by_zeek(10, "SF")], False),
    "Zeek saw a new attempt": ([by_zeek(0, "S1"), by_zeek(10, "REJ")], False),
}


@pytest.mark.parametrize("name", PIECES)
def test_a_flow_continues_a_connection_only_where_that_can_be_open(name):
    lines, is_later = PIECES[name]
    flows, account = settled(*lines)
    assert flows.headers["piece"].tolist() == [Piece.FIRST, Piece.LATER if is_later else Piece.FIRST]
    assert account.later_pieces == is_later and (flows.headers["age_s"][1] > 0) == is_later


@pytest.mark.parametrize(
    ("first", "second", "pause_s", "is_later"),
    [
        (UDP, UDP, 28, True),
        (UDP, UDP, 32, False),
        ({"flags": OPENING}, {"flags": OPENING}, 28, True),  # a router that repeats the first packet's flags
        ({}, {"flags": ACK}, 28, True),  # the last acknowledgement
        ({}, {"flags": ACK}, 32, False),
        ({}, {}, 28, False),
    ],
)
def test_a_flow_that_adjoins_the_last_continues_it(first, second, pause_s, is_later):
    long = {"time_flow_end_ns": (START_S + 100 + pause_s + 60) * 10**9}
    flows, _ = settled(*both(98, **first), *both(100 + pause_s, **second, **long))
    assert (flows.headers["piece"] == Piece.LATER).tolist() == [False, is_later]


def test_a_piece_keeps_its_own_features_and_takes_its_connections_client_outcome_and_age():
    flows, account = settled(*both(0, **UDP), back(20, **UDP, time_flow_end_ns=(START_S + 100) * 10**9))
    assert shown(flows, "src_ip", "outcome", "bytes_out", "bytes_in")[1] == (HOST, "answered", 0, 4000)
    assert flows.headers["age_s"].tolist() == [0, 20] and account.partly_seen == 0
    assert flows.column("bwd_pkt_len_mean").round().tolist() == [667, 667]
    flows, _ = settled(*both(0, **UDP), out(20, **UDP, time_flow_end_ns=(START_S + 100) * 10**9))
    assert shown(flows, "src_ip", "outcome") == [(HOST, "answered")] * 2


@pytest.mark.parametrize(
    ("reports", "expected"),
    [
        ([(0, 60, 1000), (0, 120, 3000), (0, 180, 3500)], [(0, 60, 1000), (60, 60, 2000), (120, 60, 500)]),
        ([(60, 60, 1000), (120, 120, 3000)], [(60, 60, 1000), (120, 60, 2000)]),  # dated by the report
        ([(0, 60, 1000), (60, 60, 3000)], None),
        ([(0, 60, 1000), (500, 120, 3000)], None),
        ([(0, 60, 1000), (0, 120, 900), (0, 180, 1200)], None),  # a count that falls shows increments
        ([(0, 60, 1000), (0, 120, 3000, "10.9.9.8")], None),
    ],
)
def test_running_totals_become_increments(reports, expected):
    flows, account = settled(*(by_firewall(*each) for each in reports))
    starts_s = (flows.headers["time_us"] // 10**6 - START_S).tolist()
    found = [(start_s, *rest) for start_s, rest in zip(starts_s, shown(flows, "duration_s", "bytes_out"), strict=True)]
    assert found == (expected or [each[:3] for each in reports])
    assert account.running_totals == (len(reports) - 1 if expected else 0)
    assert np.array_equal(flows.column("fwd_pkt_len_total"), flows.column("byte_count_fwd"))


@pytest.mark.parametrize(
    ("reports", "port", "sent"),
    [
        ([(0, 120, 900, 5), (0, 121, 950, 6)], 40000, 950),
        ([(0, 120, 900, 5), (0, 120, 900, 5)], 40000, 900),
        ([(0, 0, 900, 5), (0, 0, 1800, 10)], 40000, 1800),
        ([(0, 120, 900, 5), (0, 121, 950, 6)], None, 1850),
        ([(0, 120, 900, 5), (0, 119, 950, 6)], 40000, 1850),
        ([(0, 0, 60, 1), (0, 0, 1500, 1)], 40000, 1560),
        ([(0, 0, 900, 5), (1, 0, 1800, 10)], 40000, 2700),
    ],
)
def test_a_total_need_not_be_longer_if_it_tells_of_the_same_time_and_sockets(reports, port, sent):
    def line(at_s, lasted_s, size, packets):
        record = json.loads(by_firewall(at_s, lasted_s, size))
        return json.dumps(record | {"source": record["source"] | {"packets": packets, "port": port}})

    assert settled(*(line(*each) for each in reports))[0].column("byte_count_fwd").sum() == sent


@pytest.mark.parametrize(
    ("line", "client", "outcome", "seen"),
    [
        (back(**UDP), PEER, "unanswered", Seen.WHOLE),
        (back(**UDP, sampling_rate=100), PEER, "unknown", Seen.UNCONFIRMED),
        (back(0, 0, 1, 44), PEER, "unanswered", Seen.WHOLE),
        (back(0, SYN | ACK, 3, 180), PEER, "unknown", Seen.UNCONFIRMED),
        (back(0, ACK, 1, 40), PEER, "answered", Seen.WHOLE),
        (back(0, ACK, 1, 40, sampling_rate=100), HOST, "answered", Seen.IN_PART),
        (back(0, ACK | FIN, 1, 40), HOST, "answered", Seen.IN_PART),
        (back(0, 0), HOST, "answered", Seen.IN_PART),
        (back(0, 0, 11, 440), PEER, "unknown", Seen.UNCONFIRMED),  # or a reflected flood
        (out(0, 0, 10, 600), HOST, "unanswered", Seen.WHOLE),
        (out(0, 0, 11, 660), HOST, "unknown", Seen.UNCONFIRMED),
        (out(0, SYN, 5000, 300_000), HOST, "unanswered", Seen.WHOLE),
        (out(0, SYN, 2, 1800), HOST, "unanswered", Seen.WHOLE),
        (out(0, SYN, 3, 1800), HOST, "answered", Seen.IN_PART),  # a router that gives the first packet's flags
        (out(0, FIN | PSH, 1, 40), HOST, "unanswered", Seen.WHOLE),
        (by_zeek(0, "SH", resp_pkts=0, resp_bytes=0, orig_pkts=20, orig_ip_bytes=1340), HOST, "answered", Seen.IN_PART),
        (by_zeek(0, "S0", resp_pkts=0, resp_bytes=0, orig_pkts=20, orig_bytes=0), HOST, "unanswered", Seen.WHOLE),
        (by_zeek(0, "S0", resp_pkts=0, resp_bytes=0, orig_pkts=4, orig_ip_bytes=310), HOST, "unanswered", Seen.WHOLE),
        (f"2 123 eni-1 {PEER} {HOST} 22 40000 6 9 9000 {START_S} {START_S} REJECT OK", PEER, "refused", Seen.WHOLE),
    ],
)
def test_a_lone_record_is_a_reply_or_answered_only_if_it_shows_a_connection(line, client, outcome, seen):
    flows, account = settled(line)
    assert (*shown(flows, "src_ip", "outcome"), flows.headers["seen"][0]) == ((client, outcome), seen)
    assert account.partly_seen == (seen != Seen.WHOLE)


@pytest.mark.parametrize(
    ("lines", "outcomes"),
    [
        ([out(0, 0, 1, 60), back(0, 0, 1, 40)], ["refused"]),
        ([by_azure(0, "E", counts="1,60,1,60")], ["refused"]),
        ([out(0, 0, 2, 100), back(0, 0, 1, 40)], ["answered"]),
        ([out(0, 0, 1, 90), back(0, 0, 2, 80)], ["answered"]),
        ([out(0, 0, 1, 101), back(0, 0, 1, 40)], ["answered"]),
        ([out(0, 0, 1, 41), back(0, 0, 1, 52)], ["answered"]),
        (both(0, 0, 1, 60, **UDP), ["answered"]),
        (both(0, ACK, 1, 52), ["answered"]),
        (both(0, 0) + both(200, 0, 1, 52), ["answered", "answered"]),
        (
            [json.dumps(ECS | {end: ECS[end] | {"bytes": 0, "packets": 1} for end in ("source", "destination")})],
            ["answered"],
        ),
    ],
)
def test_without_flags_one_empty_packet_each_way_is_a_probe_of_a_closed_port(lines, outcomes):
    assert [outcome for (outcome,) in shown(settled(*lines)[0], "outcome")] == outcomes


@pytest.mark.parametrize("step", [1, -1])
@pytest.mark.parametrize(("reply_after_s", "client"), [(0, HOST), (1, HOST), (-1, PEER)])
def test_between_high_ports_the_first_to_speak_is_the_client_or_else_the_private_host(step, reply_after_s, client):
    lines = [
        goflow2(HOST, 40000, PEER, 50050, 5, 900, START_S, tcp_flags=0),
        goflow2(PEER, 50050, HOST, 40000, 4, 600, START_S + reply_after_s, tcp_flags=0),
    ]
    assert shown(settled(*lines[::step])[0], "src_ip") == [(client,)]


@pytest.mark.parametrize(
    ("half_seen", "whole", "outcomes"),
    [
        (15, 0, ["unanswered", "unanswered"]),
        (16, 16, ["unanswered", "unknown"]),
        (17, 16, ["unknown", "unknown"]),
        (100, 128, ["unanswered", "unanswered"]),
    ],
)
def test_a_sensor_that_has_lately_missed_replies_claims_fewer_failures(half_seen, whole, outcomes):
    lines = [out(port=41000 + number) for number in range(half_seen)]
    lines += [line for number in range(whole) for line in both(port=42000 + number)]
    flows, _ = settled(*lines, out(0, SYN, 1, 60), out(**UDP))
    assert [outcome for (outcome,) in shown(flows[-2:], "outcome")] == outcomes


def test_a_flood_does_not_make_a_long_connection_forgotten_and_the_limit_is_told(monkeypatch, caplog):
    monkeypatch.setattr(pieces, "_MOST_CONNECTIONS", 40)
    monkeypatch.setattr(pieces, "_CLEARED_EVERY_FLOWS", 20)
    tell_once.cache_clear()
    flood = [by_zeek(1000 + number // 50, "S1", **{"id.orig_p": number}) for number in range(300)]
    stage = Connections("lab")
    flows = stage.read(records(by_zeek(0, "S1"), by_zeek(900, "OTH"), *flood, by_zeek(1800, "OTH")))
    assert flows.headers["age_s"][-1] == 1800 and "too many connections are open" in caplog.text
    [kept] = stage.save().values()
    assert stage.account.forgotten == 301 - len(kept["pieces"]["table"]) > 240


def test_connections_that_had_long_been_idle_make_room_unannounced(monkeypatch):
    monkeypatch.setattr(pieces, "_MOST_CONNECTIONS", 40)
    monkeypatch.setattr(pieces, "_CLEARED_EVERY_FLOWS", 50)
    stage = Connections("lab")
    stage.read(records(*(by_zeek(1000 * (n >= 25), "S1", **{"id.orig_p": n + 1}) for n in range(50))))
    [kept] = stage.save().values()
    assert len(kept["pieces"]["table"]) == 30 and not stage.account.forgotten


def test_a_reset_closes_a_connection_whatever_outcome_its_sensor_gives():
    flows = records(by_zeek(0, "S1"), by_zeek(900, "OTH"))
    flows.headers["tcp_flags"][0] = OPENING | RST
    assert Connections().read(flows).headers["piece"].tolist() == [Piece.FIRST, Piece.FIRST]


@pytest.mark.parametrize(("count", "is_told"), [(4, False), (30, True)])
def test_records_that_come_too_fast_to_wait_are_told(tune, caplog, count, is_told):
    tune(pairing_period_records=10)
    tell_once.cache_clear()
    settled(*(out(port=41000 + number) for number in range(count)))
    assert ("come too fast" in caplog.text) == is_told


def test_connections_that_cannot_go_on_leave_the_table_unannounced(monkeypatch):
    monkeypatch.setattr(pieces, "_CLEARED_EVERY_FLOWS", 20)
    stage = Connections("lab")
    stage.read(records(*(by_zeek(200 * n, "SF" if n % 2 else "S1", **{"id.orig_p": n}) for n in range(200))))
    [kept] = stage.save().values()
    assert len(kept["pieces"]["table"]) == 10 and not stage.account.forgotten


def test_the_votes_of_a_released_snapshot_are_taken_over():
    progress = Section("behaviour.progress").encode({"votes": np.ones(128, np.int8)})
    stage = Connections("lab")
    stage.load(stored := StoredSections({"behaviour.progress": progress}))
    assert shown(stage.read(records(by_zeek(0, "S0", resp_pkts=0, resp_bytes=0, orig_bytes=0))), "outcome") == [
        ("unknown",)
    ]
    assert stored.unread()


def tangle(draw):
    """Few sockets, so that pieces, doubles, NAT and gateways all meet."""
    lines = []
    for at_s in np.cumsum(draw.exponential(6, 150)).astype(int).tolist():
        named = {"host": str(draw.choice([HOST, ROUTER])), "port": 40000 + int(draw.integers(6))}
        named |= {"flags": int(draw.choice([0, SYN, DATA, WHOLE])), "sampler_address": f"10.9.9.{draw.integers(2)}"}
        choices = [
            out(at_s, **named),
            back(at_s, **named),
            out(at_s, **named | {"host": "10.0.9.4"}),
            by_azure(at_s, *draw.choice(["CO", "CI", "EO"])),
            by_firewall(0, at_s, 10 * at_s),
            by_zeek(at_s, str(draw.choice(["S1", "SF"])), **{"id.orig_p": named["port"] + 100}),
        ]
        lines.append(choices[draw.choice(6, p=[0.3, 0.3, 0.1, 0.1, 0.1, 0.1])])
    flows = records(*lines)
    flows.headers["is_forwarded"] = (draw.random(len(flows)) < 0.05) & flows.headers["is_one_way"]
    return flows


@settings(max_examples=15)
@given(st.integers(0, 1000), st.sets(st.integers(0, 150), min_size=8, max_size=30), st.booleans())
def test_batching_restores_and_a_second_pass_change_nothing(seed, cuts, restores):
    flows = tangle(np.random.default_rng(seed))
    before = flows.headers.tobytes() + flows.values.tobytes()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(pieces, "_MOST_CONNECTIONS", 12)
        patch.setattr(pieces, "_CLEARED_EVERY_FLOWS", 16)
        whole = arrived(flows)
        for again in (arrived(flows, cuts, restores), arrived(whole)):
            assert np.array_equal(again.headers, whole.headers)
            assert np.array_equal(again.values, whole.values, equal_nan=True)
    assert flows.headers.tobytes() + flows.values.tobytes() == before
