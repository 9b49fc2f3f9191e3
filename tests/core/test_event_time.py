"""Real sensors' time: each fault leaves the result of the clean stream, but for the odd flows themselves."""

import threading

import msgspec
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from detector.flows.batch import DAY_US, SECOND_US, FlowBatch, Mark, iso_time
from detector.flows.event_time import EventClock
from detector.flows.vocabulary import COLUMN
from detector.incidents.changes import Changes
from detector.pipeline.detector import Detector
from detector.settings import Settings
from producers.generated import HTTP_FLOOD, SCAN, THEFT
from producers.pacing import Pace, paced
from producers.playlist import Playlist
from tests.support.flows import END, START_US, pieces, stream, traffic, with_odd_times

MINUTE_US = 60 * SECOND_US
HOUR_US = 60 * MINUTE_US


def attacked(kind):
    return stream(traffic(2000), traffic(1500, kind, 0.9, seed=1), traffic(500, seed=2))


def outcome(scorer, flows, key="sensor"):
    """The windows' lengths, and each run's id and final count of flows."""
    output = Detector(scorer, Settings(key=key)).process([flows, END])
    lengths = np.concatenate([batch.spans["length"] for batch in output.scores])
    return lengths.tolist(), {alert.driftgate.run_id: alert.driftgate.flows.count for alert in output.alerts}


def began_earlier(flows, rows, by_us):
    """They end when they did, so their sensor reports them in the same place."""
    flows = flows[np.arange(len(flows))]
    flows.headers["time_us"][rows] -= by_us
    flows.values[rows, COLUMN["flow_duration"]] += by_us
    return flows


def readings(parts):
    clock = EventClock.of("lab")
    return np.concatenate([*(clock.read(part).clocks_us for part in parts), clock.finish().clocks_us])


@pytest.mark.parametrize(("kind", "every", "by_us"), [(SCAN, 100, 2 * DAY_US), (HTTP_FLOOD, 50, 20 * MINUTE_US)])
def test_long_connections_break_no_window_and_no_run(scorer, kind, every, by_us):
    odd = began_earlier(attacked(kind), slice(0, None, every), by_us)
    clean = odd[np.arange(len(odd))]
    clean.headers["time_us"] = attacked(kind).headers["time_us"]  # the same measurements, at harmless times
    lengths, runs = outcome(scorer, odd)
    assert (lengths, runs) == outcome(scorer, clean)
    assert set(lengths) == {32} and max(runs.values()) >= 1500


def quiet_scan(change):
    """Five scan flows, and then two hours of other hosts' traffic."""
    flows = stream(traffic(1000), traffic(5, SCAN), traffic(7200, seed=1))
    change(flows.headers["time_us"])
    return flows


def one_flow_ahead(times_us):
    times_us[900] += 20 * HOUR_US


def clock_set_back(times_us):
    times_us[900:] -= 8 * HOUR_US


@pytest.mark.parametrize("change", [one_flow_ahead, clock_set_back])
def test_a_wrong_date_or_a_clock_step_does_not_keep_a_quiet_host_from_being_judged(scorer, change):
    odd, clean = (Detector(scorer, Settings(key="src")).process([quiet_scan(each)]) for each in (change, len))
    assert SCAN.source in {alert.src_ip for alert in odd.alerts}
    assert [alert.alert_id for alert in odd.alerts] == [alert.alert_id for alert in clean.alerts]


@pytest.mark.parametrize(
    ("by_us", "late_row", "last_s"), [(-5 * HOUR_US, -1, 1398), (20 * HOUR_US, -10, 1399)], ids=["behind", "ahead"]
)
def test_a_runs_updates_never_go_back_in_time_or_far_ahead(scorer, by_us, late_row, last_s):
    """A date ahead is told from a real pause by the flows that follow it."""
    flows = stream(traffic(1000), traffic(400, SCAN))
    flows.headers["time_us"][[1100, late_row]] += by_us
    times = [alert.timestamp for alert in Detector(scorer, Settings()).process([flows, END]).alerts]
    assert len(times) > 3 and times == sorted(times)
    assert times[-1][:19] == iso_time(START_US + last_s * SECOND_US)[:19]


def test_a_wrongly_dated_flow_does_not_date_its_run(scorer):
    flows = stream(traffic(1000), traffic(400, SCAN))
    flows.headers["time_us"][1100] += 20 * HOUR_US
    last = Detector(scorer, Settings()).process([flows, END]).alerts[-1]
    assert last.driftgate.flows.end == iso_time(START_US + 1399 * SECOND_US)


def scan_runs(scorer, gaps_us):
    scan = stream(traffic(len(gaps_us), SCAN))
    scan.headers["time_us"] = START_US + 1000 * SECOND_US + np.cumsum(gaps_us)
    scan.headers["row"] += 1000
    alerts = Detector(scorer, Settings(key="src")).process([stream(traffic(1000)), scan, END]).alerts
    return list({each.driftgate.run_id: each.driftgate.flows.count for each in alerts}.values())


@pytest.mark.parametrize("minutes", [4, 20])
def test_a_steady_slow_scan_is_one_run(scorer, minutes):
    assert scan_runs(scorer, np.full(200, minutes * MINUTE_US)) == [200]


@pytest.mark.parametrize(("minutes", "runs"), [(14, [200]), (16, [100, 100])])
def test_a_pause_ends_a_run_and_no_flow_is_counted_in_both(scorer, minutes, runs):
    assert scan_runs(scorer, np.where(np.arange(200) == 100, minutes * MINUTE_US, SECOND_US)) == runs


@pytest.mark.parametrize("count", [5, 40])
def test_the_incident_of_long_transfers_or_of_a_quiet_host_stays_open_for_half_an_hour(h_net, count):
    """To `set-net`, five flows of an unseen kind are a weak finding, which opens no incident."""
    flows = stream(traffic(1000), traffic(count, THEFT), traffic(9000, seed=1))
    flows.headers["src_ip"][1000 : 1000 + count] = traffic(1, SCAN).headers["src_ip"]
    flows = began_earlier(flows, slice(1000, 1000 + count), 6 * HOUR_US * (count > 32))
    detector = Detector(h_net, Settings(key="src"))
    changes = Changes()
    statuses = []
    for part in pieces(flows, range(0, len(flows), 300)):
        output = detector.process([part])
        for kind, records in (("alerts", output.alerts), ("drift", output.events)):
            for record in records:
                changes.take(kind, msgspec.json.encode(record), 0)
        statuses += [each.status for each in changes.register.incidents(0) if each.attacker == SCAN.source]
    assert statuses[:6] == ["open"] * 6 and statuses[-1] == "closed"


def test_a_real_jump_takes_effect_at_its_first_flow_and_another_data_set_is_a_long_pause():
    flows = stream(traffic(90))
    flows.values[:, COLUMN["flow_duration"]] = 0
    flows.headers["time_us"][30:] += 16 * HOUR_US
    flows.headers["time_us"][60:] -= 400 * DAY_US
    steps = np.diff(readings([flows]))
    assert (steps[29], steps[59]) == (16 * HOUR_US + SECOND_US, 3 * DAY_US)
    assert set(np.delete(steps, [29, 59])) == {SECOND_US}


def test_a_file_sorted_by_start_is_timed_by_its_starts_however_long_its_flows():
    flows = stream(traffic(500))
    flows.values[:, COLUMN["flow_duration"]] = HOUR_US
    assert np.array_equal(readings([flows])[1:], flows.headers["time_us"][1:])


def test_a_tick_settles_a_vote_so_a_quiet_sensors_flow_does_not_wait():
    flows = stream(traffic(3), step_us=HOUR_US)
    clock = EventClock.of("lab")
    assert len(clock.read(flows)) == 1
    assert len(clock.tick(int(flows.headers["time_us"][-1]))) == 2


@given(st.integers(0, 10_000), st.sets(st.integers(0, 300)))
def test_the_clock_never_runs_back_and_batching_does_not_change_it(seed, cuts):
    flows = with_odd_times(stream(FlowBatch.blank("", 300), step_us=20 * SECOND_US), seed, faults=30)
    whole = readings([flows])
    assert len(whole) == 300 and (np.diff(whole) >= 0).all()
    assert np.array_equal(readings(pieces(flows, cuts)), whole)


def test_a_paced_replay_neither_waits_nor_ticks_for_a_wrong_date(tmp_path):
    times = [1_700_000_000 + second + 72_000 * (second == 10) for second in range(30)]
    rows = "".join(f"{time},1,1,1\n" for time in times)
    (tmp_path / "flows.csv").write_text("time,flow_duration,pkt_count_fwd,pkt_count_bwd\n" + rows)
    played = list(paced(Playlist([tmp_path / "flows.csv"]), Pace(speed=1000), threading.Event()))
    assert [each.kind for each in played if isinstance(each, Mark)] == ["start", "end"]
    assert sum(len(each) for each in played if not isinstance(each, Mark)) == 30
