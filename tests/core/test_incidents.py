import json
from dataclasses import replace
from pathlib import Path

import msgspec
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from detector.flows.addresses import addresses_of
from detector.incidents.changes import Changes
from detector.pipeline.detector import Detector
from detector.settings import Settings
from driftgate.verdicts import RunFinder
from producers.generated import HTTP_FLOOD, SCAN, UDP_FLOOD
from tests.support.flows import END, stream, traffic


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


def told(alerts, changes=None):
    changes = changes or Changes()
    for alert in alerts:
        changes.take("alerts", msgspec.json.encode(alert), 0)
    return changes.due(0)


def test_a_flood_from_a_thousand_sources_is_one_incident_apart_from_others_on_its_victim(output):
    scan, flood, http = [each for each in told(output.alerts) if each.victim == "10.0.1.8"]
    assert (scan.attacker, scan.flows, http.attacker, http.flows) == (SCAN.source, 300, HTTP_FLOOD.source, 300)
    assert flood.attacker is None and flood.runs > 950 and flood.destination_ports[0].value == 123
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
    finder = RunFinder(changes.grouping.group_of(scan.incident_id))
    rows = set(np.concatenate([finder.flows_in(batch)["row"] for batch in output.scores]))
    assert set(range(1000, 1300)) <= rows <= set(range(960, 1340))


def test_an_incident_that_is_over_before_it_is_published_is_still_seen_to_open(output):
    changes = Changes()
    changes.take("drift", msgspec.json.encode(output.events[-1]), 0)
    assert [each.status for each in told(output.alerts[:1], changes)] == ["open", "closed"]


def test_the_first_releases_alerts_still_group_by_their_hosts():
    stored = Path(__file__).parents[1] / "stored/format-1-midstream/later-alerts.json"
    [incident] = told(json.loads(stored.read_bytes()))
    assert (incident.victim, incident.runs) == ("10.0.1.8", 2)
    assert {each.value for each in incident.sources} == {SCAN.source, HTTP_FLOOD.source}
