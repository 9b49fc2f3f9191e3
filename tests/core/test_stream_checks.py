"""What a live stream is warned of, and the near misses that it is not."""

from dataclasses import replace

import numpy as np
import pytest

from detector.flows.addresses import parse_address
from detector.flows.batch import HOUR_US, MINUTE_US, SECOND_US, FlowBatch
from detector.worker.stream_checks import DirectionCheck, OrderCheck
from tests.support.flows import START_US, pieces

COUNT = 3000
STEADY_US = SECOND_US * np.arange(COUNT)
CHANCE = np.random.default_rng(0).random(COUNT)


def flows_at(times_us, durations_us=0, is_one_way=False):
    flows = FlowBatch.blank("lab", len(times_us))
    flows.headers["time_us"] = START_US + times_us
    flows.headers["is_one_way"] = is_one_way
    flows.column("flow_duration")[:] = durations_us
    return flows


def warnings_of(flows, size=130):
    check = OrderCheck()
    return sum(check.finds_disorder(part) for part in pieces(flows, range(0, len(flows), size)))


DISORDERED = {
    "shuffled within an hour": flows_at(CHANCE * HOUR_US),
    "one-way records shuffled within ten minutes": flows_at(CHANCE * 10 * MINUTE_US, is_one_way=True),
    "newest first, on a busy network": flows_at(-STEADY_US // 100),
    "newest first by start, with long flows": flows_at(-STEADY_US // 100, CHANCE * MINUTE_US),
    "two hosts, one an hour behind": flows_at(STEADY_US - HOUR_US * (CHANCE < 0.3)),
    "files of one hour, one after another": flows_at(STEADY_US % (400 * SECOND_US) * 9),
}
SOUND = {
    "in order": flows_at(STEADY_US),
    "all at once": flows_at(0 * STEADY_US),
    "shuffled within five minutes": flows_at(STEADY_US + CHANCE * 5 * MINUTE_US),
    "one-way records shuffled within a minute": flows_at(STEADY_US + CHANCE * MINUTE_US, is_one_way=True),
    "a few stragglers": flows_at(STEADY_US - HOUR_US * (CHANCE < 0.1)),
    "a few dates far ahead": flows_at(STEADY_US + 1000 * HOUR_US * (CHANCE < 0.03)),
    "long connections, by their ends": flows_at(STEADY_US - CHANCE * HOUR_US, CHANCE * HOUR_US),
    "long connections, by their starts": flows_at(STEADY_US, CHANCE * HOUR_US),
    "a clock set back twice": flows_at(STEADY_US - HOUR_US * ((np.arange(COUNT) + 100) // 1200)),
    "each datagram newest first": flows_at(STEADY_US.reshape(-1, 30)[:, ::-1].ravel()),
}


@pytest.mark.parametrize("size", [130, COUNT])
@pytest.mark.parametrize("name", DISORDERED | SOUND)
def test_only_a_stream_that_is_far_out_of_order_is_told_and_only_once(name, size):
    assert warnings_of((DISORDERED | SOUND)[name], size) == (name in DISORDERED)


def test_it_is_told_again_only_after_a_long_time_in_order():
    bad = DISORDERED["shuffled within an hour"]
    for between, expected in ((2000, 1), (12_000, 2)):
        assert warnings_of(FlowBatch.join([bad, flows_at(np.arange(between) + HOUR_US), bad])) == expected


def is_found_apart(partitions, conversations=100, is_one_way=True):
    """`partitions` says where each record goes. A conversation's request has an even number, and its reply the next."""
    records = flows_at(STEADY_US[: 2 * conversations], is_one_way=is_one_way)
    for way, (client, server) in enumerate((("src", "dst"), ("dst", "src"))):
        headers = records.headers[way::2]
        headers[f"{client}_ip"] = parse_address("10.0.0.1")
        headers[f"{client}_port"] = 40_000 + np.arange(conversations)
        headers[f"{server}_ip"] = parse_address("10.0.0.2")
    check = DirectionCheck()
    shares = [np.array([each in partitions(number) for number in range(len(records))]) for each in range(8)]
    return any(check.finds_them_apart(replace(records[share], sensor=f"t-{at}")) for at, share in enumerate(shares))


def test_directions_are_found_apart_only_where_a_fair_share_of_conversations_is():
    assert is_found_apart(lambda number: [number % 8])
    assert is_found_apart(lambda number: [int(CHANCE[number] < 0.5)])
    assert not is_found_apart(lambda number: [number // 2 % 8])
    assert not is_found_apart(lambda number: [0, 1])  # two routers that both see everything
    assert not is_found_apart(lambda number: [int(number % 20 == 19)], conversations=500)
    assert not is_found_apart(lambda number: [number % 8], conversations=10)
    assert not is_found_apart(lambda number: [number % 8], is_one_way=False)
