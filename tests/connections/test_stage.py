"""Each decision of the stage, with its near miss. All records are generated."""

import json

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from detector.connections import pieces
from detector.connections.account import tell_once
from detector.connections.stage import Connections
from detector.flows.batch import FlowBatch, Piece, Seen
from detector.flows.outcomes import ACK, FIN, PSH, RST, SYN
from detector.state.sections import Section, StoredSections
from driftgate.triage.flow_table import flow_rows
from tests.support.exporters import arrived, iso, records, write
from tests.support.flows import read
from tests.support.sources import AWS_HEADER, ECS, START_S, azure, goflow2, zeek

HOST, ROUTER, PEER = "10.0.0.1", "198.51.100.1", "203.0.113.7"
OPENING, DATA, WHOLE = SYN | ACK | PSH, ACK | PSH, SYN | ACK | PSH | FIN
UDP = {"proto": "UDP"}


def out(at_s=0, flags=WHOLE, packets=5, size=900, host=HOST, port=40000, peer=PEER, **more):
    """It lasts two seconds, as does the next."""
    return goflow2(host, port, peer, 443, packets, size, START_S + at_s, tcp_flags=flags, **more)


def back(at_s=0, flags=WHOLE, packets=6, size=4000, host=HOST, port=40000, peer=PEER, **more):
    return goflow2(peer, 443, host, port, packets, size, START_S + at_s + 0.01, tcp_flags=flags, **more)


def both(*arguments, **more):
    return [out(*arguments, **more), back(*arguments, **more)]


def others(until_s):
    """Traffic that keeps the clock going."""
    return [out(at_s, host="10.9.0.1", peer="10.9.0.2", port=50000 + at_s) for at_s in range(0, until_s, 100)]


def shown(flows, *columns):
    return [tuple(row[name] for name in columns) for row in flow_rows(flows)]


def settled(*lines):
    """The flows, and the account of them."""
    stage = Connections("lab")
    flows = FlowBatch.join([stage.read(records(*lines)), stage.finish()])
    account = stage.account
    assert len(lines) == account.records == account.flows + account.merged + account.doubles
    return flows, account


def by_azure(at_s, state, way="O", protocol=6, counts="5,900,6,4000"):
    return azure(f"{START_S + at_s}000,{HOST},10.0.0.2,40000,443,{protocol},{way},{state},NX,{counts}")


def by_firewall(at_s, lasted_s, size, observer="10.9.9.9"):
    record = ECS | {"event": {"start": iso(START_S + at_s), "duration": lasted_s * 10**9}, "observer": {"ip": observer}}
    return json.dumps(record | {"source": ECS["source"] | {"bytes": size}})


def by_zeek(at_s, state, **more):
    return json.dumps(zeek(at_s, conn_state=state, **more))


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


@pytest.mark.parametrize(
    ("lines", "expected", "translated"),
    [
        ([out(), back(host=ROUTER)], [(HOST, PEER, 900, 4000)], 1),
        ([back(8, host=ROUTER), out(7), *others(1)], [(HOST, PEER, 900, 4000)], 1),
        ([out(7), back(9, host=ROUTER)], [(HOST, PEER, 900, 4000)], 1),  # in two periods
        ([*both(), *both(host=ROUTER)], [(HOST, PEER, 900, 4000)], 2),
        (
            [goflow2(PEER, 50000, ROUTER, 25, 5, 900), goflow2(HOST, 25, PEER, 50000, 6, 4000)],
            [(PEER, HOST, 900, 4000)],
            1,
        ),
        ([out(), back(host=ROUTER, port=40001)], [(HOST, PEER, 900, 0), (ROUTER, PEER, 0, 4000)], 0),
        ([out(), back(100, host=ROUTER)], [(HOST, PEER, 900, 0), (ROUTER, PEER, 0, 4000)], 0),
        ([out(), back(host="10.0.0.2"), out(host=ROUTER, port=9)], None, 0),
        ([out(), out(host="10.0.0.2"), back(host=ROUTER)], None, 0),
        ([out(host="198.51.100.2"), back(host=ROUTER)], None, 0),
    ],
)
def test_a_routers_public_address_gives_way_to_the_one_private_host_that_fits(lines, expected, translated):
    flows, account = settled(*lines)
    found = [each for each in shown(flows, "src_ip", "dst_ip", "bytes_out", "bytes_in") if each[0] != "10.9.0.1"]
    assert account.translated == translated
    assert found == expected if expected else len(found) == len(lines)


def through_gateway(at_s, port=40000, gateway="10.0.9.4"):
    hops = [
        (HOST, gateway, port, 443, 900, HOST, PEER, "ingress"),
        (gateway, PEER, port - 30000, 443, 900, gateway, PEER, "egress"),
        (PEER, gateway, 443, port - 30000, 4000, PEER, gateway, "ingress"),
        (gateway, HOST, 443, port, 4000, PEER, HOST, "egress"),
    ]
    times = f"{START_S + at_s} {START_S + at_s + 2}"
    return ["2 1 eni-9 {} {} {} {} 6 5 {} {t} ACCEPT OK {} {} {}".format(*hop, t=times) for hop in hops]


def aws_file(path, lines):
    path.write_text("\n".join([f"{AWS_HEADER} pkt-srcaddr pkt-dstaddr flow-direction", *lines]))
    return path


def test_a_nat_gateways_own_leg_is_a_double_and_its_peer_is_not_local(tmp_path, cli):
    own = [line.replace(PEER, "203.0.113.8") for line in through_gateway(0)[1:3]] + through_gateway(200)[1:3]
    path = aws_file(tmp_path / "aws.log", through_gateway(0) + own)
    flows = read(path).flows
    found = shown(flows, "src_ip", "dst_ip", "bytes_out", "bytes_in")
    assert sorted(found) == [
        (HOST, PEER, 900, 4000),
        *(("10.0.9.4", peer, 900, 4000) for peer in (PEER, "203.0.113.8")),
    ]
    assert not flows.headers["dst_side"].any()
    assert "3 (3 records joined to another, 2 dropped as doubles)" in cli("inspect", path).out


def test_a_hosts_reply_to_what_was_forwarded_to_it_is_no_double(tmp_path):
    reply = f"2 1 eni-9 {HOST} {PEER} 40000 443 6 5 900 {START_S} {START_S + 2} ACCEPT OK {HOST} {PEER} egress"
    flows = read(aws_file(tmp_path / "aws.log", [through_gateway(0)[3], reply])).flows
    assert shown(flows, "src_ip", "bytes_out", "bytes_in") == [(HOST, 900, 4000)]


def test_a_transit_gateways_two_attachments_count_once_and_call_nobody_local(tmp_path):
    lines = ["tgw-attachment-id srcaddr dstaddr srcport dstport protocol packets bytes start end flow-direction"]
    for hop, word in (("tgw-attach-0", "ingress"), ("tgw-attach-1", "egress")):
        lines.append(f"{hop} {HOST} {PEER} 40000 443 6 5 900 {START_S} {START_S + 2} {word}")
    flows = read(write(tmp_path / "transit.log", lines)).flows
    assert shown(flows, "bytes_out") == [(900,)] and not flows.headers["dst_side"].any()


OTHER = {"sampler_address": "10.9.9.8"}


@pytest.mark.parametrize(
    ("lines", "sizes"),
    [
        ([by_azure(0, "E"), by_azure(350, "E", "I")], [4900]),
        ([by_azure(0, "E"), by_azure(370, "E", "I")], [4900, 4900]),
        ([by_azure(100 * n, "C", way) for n, way in enumerate("OIOIOI")], [4900] * 3),
        (
            [by_azure(0, "C"), *(by_azure(at_s, "C", "I") for at_s in (200, 500, 800))],
            [4900] * 3,
        ),  # the first fell silent
        ([*both(), *both(100, **OTHER)], [4900]),
        ([out(), back(100, **OTHER)], [900, 4000]),  # each router sees one way
    ],
)
def test_another_observers_late_report_is_a_double(lines, sizes):
    assert settled(*lines)[0].column("byte_count_total").tolist() == sizes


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
