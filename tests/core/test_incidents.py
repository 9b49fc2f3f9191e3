import json
from dataclasses import replace
from pathlib import Path

import msgspec
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from detector.analysers.finding import Breakdown, Count, Totals
from detector.flows.addresses import addresses_of
from detector.flows.batch import DAY_US, iso_time
from detector.incidents.changes import Changes
from detector.incidents.marks import Marks, Standing
from detector.incidents.register import Register
from detector.pipeline.detector import Detector
from detector.settings import Settings
from driftgate.triage.incident_flows import WindowFinder
from producers.generated import HTTP_FLOOD, SCAN, UDP_FLOOD
from tests.support.flows import END, START_US, stream, traffic


@pytest.fixture(scope="module")
def output(scorer):
    """A scan, an hour later a flood from a thousand sources on the same victim, and then an HTTP flood."""
    flood = traffic(1000, UDP_FLOOD)
    flood.headers["src_ip"] = addresses_of(f"172.20.{number // 250}.{number % 250}" for number in range(1000))
    parts = (
        traffic(3000),
        traffic(300, SCAN),
        traffic(3600, seed=1),
        flood,
        traffic(3600, seed=2),
        traffic(300, HTTP_FLOOD),
    )
    return Detector(scorer, Settings(key="src")).process([stream(*parts), END])


def opening(output):
    """The first alert that opens an incident."""
    return next(each for each in output.alerts if each.driftgate.evidence["strength"] != "weak")


def told(alerts, changes=None):
    changes = changes or Changes()
    for alert in alerts:
        changes.take("alerts", msgspec.json.encode(alert), 0)
    return changes.due(0)


def test_a_flood_from_a_thousand_sources_is_one_incident_apart_from_others_on_its_victim(output):
    scan, flood, http = [each for each in told(output.alerts) if each.victim == "10.0.1.8"]
    assert (scan.attacker, scan.flows, http.attacker, http.flows) == (SCAN.source, 300, HTTP_FLOOD.source, 300)
    assert flood.attacker is None and flood.flows == 1000 and flood.destination_ports[0].value == 123
    assert scan.last_seen < flood.first_seen < flood.last_seen < http.first_seen


@settings(max_examples=5)
@given(st.integers(0, 1000))
def test_order_repeats_and_publishing_on_the_way_change_no_final_incident(output, seed):
    changes, latest = Changes(), {}
    order = np.random.default_rng(seed).permutation(2 * len(output.alerts)) % len(output.alerts)
    for part in np.array_split(order, 30):
        latest |= {each.incident_id: each for each in told([output.alerts[at] for at in part], changes)}
    assert {name: each for name, each in latest.items() if each.status != "merged"} == {
        each.incident_id: each for each in told(output.alerts)
    }


def test_an_incident_closes_by_its_sensors_clock_or_else_by_the_walls(output):
    by_sensor, by_wall = Changes(), Changes()
    assert {each.status for each in told(output.alerts, by_sensor) + told(output.alerts, by_wall)} == {"open"}
    by_sensor.take("drift", msgspec.json.encode(output.events[-1]), 0)
    assert {each.status for each in by_sensor.due(0)} == {each.status for each in by_wall.due(3_600_000)} == {"closed"}
    assert not by_sensor.due(0)


def test_without_addresses_incidents_go_by_sensor_and_junk_is_passed_over(scorer):
    flows, changes = stream(traffic(1000), traffic(300, SCAN), traffic(200), traffic(300, HTTP_FLOOD)), Changes()
    flows.headers["src_ip"] = flows.headers["dst_ip"] = b""
    changes.take("alerts", b'{"not": "an alert"}', 0)
    [incident] = told(Detector(scorer, Settings()).process([flows, END]).alerts, changes)
    assert (incident.sensors, incident.attacker, incident.victim) == (["lab"], None, None) and incident.runs >= 2


def test_unrelated_attacks_close_in_time_are_two_incidents_and_a_verdict_finds_its_own_flows(scorer):
    elsewhere = replace(HTTP_FLOOD, destination="10.0.2.9")
    flows, changes = stream(traffic(1000), traffic(300, SCAN), traffic(200, seed=1), traffic(300, elsewhere)), Changes()
    flows.headers["time_us"] -= np.random.default_rng(0).integers(600_000_000, size=len(flows))  # logged as they end
    output = Detector(scorer, Settings()).process([flows, END])
    [scan] = [each for each in told(output.alerts, changes) if each.attacker == SCAN.source]
    finder = WindowFinder([run.details for run in changes.grouping.group_of(scan.incident_id).runs.values()])
    rows = set(np.concatenate([finder.flows_in(batch)["row"] for batch in output.scores]))
    assert set(range(1000, 1300)) <= rows <= set(range(960, 1340)) and len(rows) == scan.flows


def test_an_incident_that_is_over_before_it_is_published_is_still_seen_to_open(output):
    changes = Changes()
    changes.take("drift", msgspec.json.encode(output.events[-1]), 0)
    assert [each.status for each in told([opening(output)], changes)] == ["open", "closed"]


def test_the_first_releases_alerts_still_group_by_their_hosts():
    stored = Path(__file__).parents[1] / "stored/format-1-midstream/later-alerts.json"
    [incident] = told(json.loads(stored.read_bytes()))
    assert (incident.victim, incident.runs) == ("10.0.1.8", 2)
    assert {each.value for each in incident.sources} == {SCAN.source, HTTP_FLOOD.source}


def between(template, number, source, destination, time_us, flows=32, strength="moderate"):
    """A run of one alert."""
    at = iso_time(time_us)
    totals = Totals(Breakdown([Count(source, flows)], 1), Breakdown([Count(destination, flows)], 1))
    span = msgspec.structs.replace(template.driftgate.flows, count=flows, start=at, end=at)
    details = msgspec.structs.replace(
        template.driftgate, run_id=f"{number:024x}", update=0, key=source, totals=totals, flows=span, raised=at
    )
    details = msgspec.structs.replace(details, evidence={"strength": strength})
    return msgspec.structs.replace(template, timestamp=at, src_ip=source, dest_ip=destination, driftgate=details)


def test_runs_between_random_hosts_do_not_chain(output):
    register = Register()
    for number, (source, destination) in enumerate(np.random.default_rng(0).integers(250, size=(6000, 2))):
        register.add_alert(
            between(output.alerts[0], number, f"10.0.0.{source}", f"10.0.1.{destination}", START_US + number * 10**6), 0
        )
    assert max(each.runs for each in register.incidents(0)) < 60


@pytest.mark.parametrize("minute", [-10, 10])
def test_a_weak_run_opens_no_incident_but_joins_one_of_its_host_before_or_after(output, minute):
    def run(number, host, minute, strength):
        return between(
            output.alerts[0], number, host, f"10.0.1.{host[-1]}", START_US + minute * 60 * 10**6, 32, strength
        )

    changes = Changes()
    elsewhere = run(1, "10.0.0.6", minute, "weak")
    long_before = run(2, "10.0.0.5", -600, "weak")
    assert told([elsewhere, long_before, run(3, "10.0.0.5", minute, "weak")], changes) == []
    assert len(changes.grouping.weak_runs) == 3 and changes.grouping.group_of(f"{3:024x}") is None
    [incident] = told([run(4, "10.0.0.5", 0, "moderate")], changes)
    assert (incident.incident_id, incident.runs, incident.severity) == (f"{4:024x}", 2, 3)
    assert {each.id for each in changes.grouping.weak_runs} == {f"{1:024x}", f"{2:024x}"}


def test_weak_runs_are_saved_and_forgotten_like_any_other(output):
    changes = Changes()
    told([between(output.alerts[0], 1, "10.0.0.5", "10.0.1.8", START_US, strength="weak")], changes)
    again = Changes()
    again.load(msgspec.msgpack.decode(msgspec.msgpack.encode(changes.save())))
    assert again.due(0) == [] and len(again.grouping.weak_runs) == 1
    again.due(8 * DAY_US // 1000)
    assert not again.grouping.runs


def test_marks_stay_with_their_runs_so_a_merge_or_growth_asks_for_another_look(output):
    register, marks = Register(), Marks()

    def run(number, minute, **more):
        register.add_alert(
            between(output.alerts[0], number, "10.0.0.5", "10.0.1.8", START_US + minute * 60 * 10**6, **more), 0
        )
        return f"{number:024x}"

    def standing(name):
        return marks.standing(register.grouping.group_of(name))

    first, second = run(1, 0), run(2, 50)
    marks.add(first, "attack", json.dumps({first: 32}), 1)
    marks.add(second, "benign", json.dumps({second: 32}), 2)
    assert (standing(first), standing(second)) == (Standing("attack"), Standing("benign"))
    run(3, 25)
    assert standing(first) == standing(second) == Standing(None, "conflict")
    marks.add(second, "clear", json.dumps({second: 32}), 3)
    marks.add(second, "benign", json.dumps({second: 32}), 2)  # from another partition, and so read late
    assert standing(first) == Standing("attack", "grown")


def test_a_verdict_asks_for_another_look_when_its_own_run_has_grown(output):
    register, marks = Register(), Marks()
    register.add_alert(alert := between(output.alerts[0], 1, "10.0.0.5", "10.0.1.8", START_US), 5)
    name = alert.driftgate.run_id
    for written_ms, (seen, review) in enumerate([(31, "grown"), (32, None)]):
        marks.add(name, "benign", json.dumps({name: seen}), 6 + written_ms)
        assert marks.standing(register.grouping.group_of(name)) == Standing("benign", review)


def test_a_mark_of_the_first_release_covers_the_runs_that_had_been_raised(output):
    register, marks = Register(), Marks()
    register.add_alert(between(output.alerts[0], 1, "10.0.0.5", "10.0.1.8", START_US), 5)
    marks.add(name := f"{1:024x}", "benign", None, 6)
    assert marks.standing(register.grouping.group_of(name)) == Standing("benign")
    register.add_alert(between(output.alerts[0], 2, "10.0.0.5", "10.0.1.8", START_US + 1), 7)
    assert marks.standing(register.grouping.group_of(name)) == Standing("benign", "grown")


def test_a_month_keeps_a_week_even_of_a_host_that_never_goes_quiet_and_it_can_be_saved(output):
    changes, kept = Changes(), []
    for day in range(30):
        times_us = START_US + day * DAY_US + np.arange(100) * DAY_US // 100
        told(
            [
                between(output.alerts[0], 100 * day + at, "10.0.0.5", "10.0.1.8", time_us)
                for at, time_us in enumerate(times_us)
            ],
            changes,
        )
        kept.append(len(changes.grouping.runs))
    assert 700 <= max(kept[20:]) <= 1.2 * max(kept[:20]) < 2000
    (again := Changes()).load(msgspec.msgpack.decode(msgspec.msgpack.encode(changes.save())))
    assert again.due(0) == [] and len(again.grouping.groups) == len(changes.grouping.groups)


@pytest.mark.parametrize("date", ["9999-12-31T23:59:59-0100", "0001-01-01T00:00:00+0100", "soon"])
def test_an_alert_with_an_impossible_date_is_passed_over(output, date):
    assert told([msgspec.structs.replace(opening(output), timestamp=date)]) == []
