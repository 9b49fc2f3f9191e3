"""One-way records become conversations."""

import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from detector.analysers.finding import Conversation
from detector.flows.outcomes import ACK, RST, SYN, Outcome, outcomes_of
from detector.pipeline.arrivals import Arrivals
from tests.support.exporters import arrived, records
from tests.support.sources import START_S, WAYS, goflow2, suricata_netflow

REPLY, REQUEST = WAYS


@pytest.mark.parametrize(
    ("lines", "port", "outcome"),
    [
        ([goflow2(*REPLY), goflow2(*REQUEST)], 443, Outcome.COMPLETED),
        ([goflow2(*REPLY, tcp_flags=RST | ACK), goflow2(*REQUEST, tcp_flags=SYN)], 443, Outcome.REFUSED),
        ([goflow2(*REPLY, tcp_flags=SYN)], 40000, Outcome.UNANSWERED),  # a scan from a low port
        ([goflow2(*REQUEST, start_s=START_S + 0.01), goflow2(*REPLY)], 40000, Outcome.COMPLETED),  # active FTP
        ([goflow2(*REPLY, proto="UDP")], 40000, Outcome.UNANSWERED),  # a reflection
        ([goflow2(*REQUEST, tcp_flags=SYN, sampling_rate=1000)], 443, Outcome.UNKNOWN),
    ],
)
def test_the_client_is_told_by_flags_then_by_the_handshakes_order_then_by_ports(lines, port, outcome):
    flows = arrived(records(*lines))
    assert (Conversation.of(flows.headers[0]).dst_port, outcomes_of(flows).tolist()) == (port, [outcome])


def test_samples_are_scaled_and_added_up():
    flows = arrived(records(*[goflow2(*REQUEST[:4], 1, 1500, sampling_rate=100)] * 3))
    assert (flows.column("pkt_count_fwd").tolist(), flows.column("byte_count_fwd").tolist()) == ([300], [450_000])


def test_the_same_sockets_a_few_minutes_later_are_another_conversation():
    lines = [goflow2(*way, start_s=START_S + 120 * number) for number in range(5) for way in WAYS]
    assert arrived(records(*lines)).column("pkt_count_total").tolist() == [5] * 5


@pytest.mark.parametrize("offset_s", range(0, 30, 5))
def test_a_reply_that_comes_after_a_periods_end_is_still_paired(offset_s):
    reply = goflow2(*REPLY, start_s=START_S + offset_s + 20)
    flows = arrived(records(goflow2(*REQUEST, start_s=START_S + offset_s), reply))
    assert (flows.column("pkt_count_total").tolist(), outcomes_of(flows).tolist()) == ([5], [Outcome.COMPLETED])


def test_a_conversation_that_suricata_logs_both_ways_counts_once():
    halves = [suricata_netflow(*way) for way in WAYS]
    counts = {"pkts_toserver": 3, "pkts_toclient": 2}
    whole = json.loads(halves[1].replace("netflow", "flow"))
    assert len(arrived(records(*halves, json.dumps(whole | {"flow": whole["flow"] | counts})))) == 1


def test_waiting_is_bounded_by_count_and_ended_by_a_tick(tune):
    tune(pairing_period_records=10)
    arrivals = Arrivals("lab")
    arrivals.read(records(*(goflow2("10.0.0.1", 40000, "10.0.0.2", port, 1, 60) for port in range(95))))
    assert 0 < arrivals.flows_waiting <= 20
    arrivals.tick((START_S + 70) * 10**6)
    assert arrivals.flows_waiting == 0


@given(st.integers(0, 1000), st.sets(st.integers(0, 200), max_size=12), st.booleans())
def test_batching_and_restores_change_nothing_and_no_packet_is_lost(seed, cuts, restores):
    draw = np.random.default_rng(seed)
    starts = START_S + np.cumsum(draw.exponential(5, 200)) - draw.choice([0, 4000], 200, p=[0.97, 0.03])
    ends = [(("10.0.0.1", 40000 + int(draw.integers(9))), ("10.0.0.2", 443))[:: draw.choice([1, -1])] for _ in starts]
    flows = records(*(goflow2(*one, *other, 1, 60, start) for (one, other), start in zip(ends, starts, strict=True)))
    whole, cut = arrived(flows), arrived(flows, cuts, restores)
    assert np.array_equal(cut.headers, whole.headers) and np.array_equal(cut.values, whole.values, equal_nan=True)
    assert whole.column("pkt_count_total").sum() == 200 > len(whole)
