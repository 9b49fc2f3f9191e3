from collections import defaultdict

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from detector.analysers.window.windower import Windower
from detector.flows.batch import FlowBatch
from detector.flows.event_time import TimedFlows
from detector.tuning import TUNING
from detector.windows.table import Windows
from tests.support.flows import START_US, pieces

IDLE_US = TUNING.idle_us


def timed(flows, now_us=None):
    times = flows.headers["time_us"]
    return TimedFlows(flows, times, times, now_us or int(times[-1]), now_us or int(times[-1]))


def flows_from(hosts, pauses=()):
    flows = FlowBatch.blank("lab", len(hosts))
    flows.headers["src_ip"], flows.headers["row"] = np.array(hosts).astype("S"), np.arange(len(hosts))
    flows.headers["time_us"] = START_US + np.cumsum(1 + (IDLE_US + 1) * np.isin(np.arange(len(hosts)), list(pauses)))
    return flows


def rows_of(windows):
    return [
        windows.flows.headers["row"][start : start + length].tolist()
        for start, length in windows.spans[["start", "length"]].tolist()
    ]


def by_hand(flows):
    sessions, last = defaultdict(list), {}
    for row, time_us, host in flows.headers[["row", "time_us", "src_ip"]].tolist():
        if time_us - last.get(host, -IDLE_US) > IDLE_US:
            sessions[host].append([])
        sessions[host][-1].append(row)
        last[host] = time_us
    every = [session for own in sessions.values() for session in own]
    return [session[max(end - 32, 0) : end] for session in every for end in {*range(32, len(session), 4), len(session)}]


@given(st.integers(1, 400), st.integers(1, 5), st.sets(st.integers(0, 400), max_size=3), st.sets(st.integers(0, 400)))
def test_windows_are_those_of_a_plain_loop_in_one_order_however_flows_are_batched(count, hosts, pauses, cuts):
    flows = flows_from(np.random.default_rng(count).integers(hosts, size=count), pauses)
    found = []
    for parts in ([flows], pieces(flows, cuts)):
        windower = Windower("lab", "src")
        found.append(Windows.join([*(windower.push(timed(part)) for part in parts), windower.finish()]))
    assert rows_of(found[0]) == rows_of(found[1])
    assert sorted(rows_of(found[1])) == sorted(by_hand(flows))
    assert found[1].spans["fresh"].sum() == count


def test_a_quiet_host_gets_its_short_window_when_event_time_has_passed():
    windower = Windower("lab", "src")
    nothing = FlowBatch.blank("lab")
    assert not len(windower.push(timed(flows_from([7] * 5))))
    assert not len(windower.push(timed(nothing, START_US + IDLE_US)))
    assert rows_of(windower.push(timed(nothing, START_US + 2 * IDLE_US))) == [[0, 1, 2, 3, 4]]
    assert windower.flows_waiting == 0


def test_state_stays_bounded_under_ever_new_hosts_and_evicted_flows_are_still_scored(tune):
    tune(most_held_flows=1000)
    windower = Windower("lab", "src")
    count = 8 * 8192
    parts = pieces(flows_from(range(count)), range(0, count, 5000))
    evicted = sum(int(windower.push(timed(part)).spans["fresh"].sum()) for part in parts)
    assert len(windower.save()["arrivals"]) == windower.flows_waiting == 1000 and evicted == count - 1000
