"""NAT, gateways and second observers, each with its near miss. All records are generated."""

import pytest

from tests.support.exporters import write
from tests.support.flows import read
from tests.support.records import HOST, PEER, ROUTER, back, both, by_azure, others, out, settled, shown
from tests.support.sources import AWS_HEADER, START_S, goflow2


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
