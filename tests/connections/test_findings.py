"""What the behaviour analysers make of connections that were seen in part. All records are generated."""

import numpy as np
import pytest

from detector import health
from detector.analysers.behaviour.engine import upgrades
from detector.analysers.behaviour.engine.sightings import SIGHTING
from detector.flows.outcomes import ACK, SYN
from detector.pipeline.detector import Detector
from detector.settings import Settings
from tests.support.attacks import hunted
from tests.support.exporters import FORMS, Connection, records
from tests.support.sources import START_S, goflow2

VICTIM = "10.0.0.20"


def outsider(number):
    return f"198.18.{number // 250}.{number % 250 + 1}"


def found_in(lines):
    incidents, _ = hunted(records(*lines))
    return [each for each in incidents if not each.title.startswith("Background")]


def reflected(count, packets, size, port=123, **more):
    for number in range(count):
        yield goflow2(outsider(number), port, VICTIM, 40000 + number, packets, size, proto="UDP", **more)


def samples(count, flags, rate):
    for number in range(count):
        yield goflow2(outsider(number), 40000, VICTIM, 443, 1, 64, tcp_flags=flags, sampling_rate=rate)


@pytest.mark.parametrize(
    ("lines", "severity", "words"),
    [
        (reflected(400, 30_000, 12_000_000), 1, "with about 12,000,000 packets and 4.8 GB"),
        (reflected(110, 900, 2_000_000), 3, "with about 99,000 packets and 220 MB"),
        (reflected(110, 900, 900_000), None, ""),
        (reflected(600, 1, 468, sampling_rate=1000), 1, "with about 600,000 packets"),
        (reflected(110, 10_000, 10**7, sampling_rate=1000), 2, "packets"),
        (reflected(110, 10_000, 10**7, port=443, sampling_rate=1000), None, ""),  # as downloads over QUIC look
        (samples(600, SYN, 4096), 1, "with about 2,457,600 packets"),
        (samples(290, SYN, 4096), 2, "with about 1,187,840 packets"),
        (samples(140, SYN, 4096), None, ""),
        (samples(600, SYN, 4), None, ""),
        (samples(600, ACK, 4096), None, ""),
        ([goflow2(outsider(1), 40000, VICTIM, 53, 20_000, 10**6, proto="UDP", sampling_rate=1000)], 1, "20,000,000"),
    ],
)
def test_a_flood_weighs_its_estimated_packets_and_bytes(lines, severity, words):
    found = [(each.kinds, each.severity, words in each.title) for each in found_in(lines)]
    assert found == ([(["flood"], severity, True)] if severity else [])


def test_sampled_attempts_are_neither_a_scan_nor_guessing_and_the_sensor_is_said_to_sample(caplog):
    def attempts(rate):
        for number in range(250):
            peer = outsider(number % 2 * number)
            yield goflow2(
                "10.0.0.5", 40000 + number, peer, 22, 1, 60, START_S + number, tcp_flags=SYN, sampling_rate=rate
            )

    assert [each.kinds[0] for each in found_in(attempts(0))] == ["scan"] and "it samples" not in caplog.text
    assert not [each for each in found_in(attempts(100)) if {"scan", "guessing"} & set(each.kinds)]
    assert "it samples" in caplog.text


@pytest.mark.parametrize("window_s", [60, 600])
def test_guessing_is_found_on_a_coarse_clock_and_what_that_hides_is_told(caplog, window_s):
    attempts = [Connection(8 * n, "192.0.2.50", 40000 + n, VICTIM, 22, 1500, 2200, 4) for n in range(220)]
    assert [each.kinds for each in found_in(FORMS["aws"](attempts, window_s))] == [["guessing"]]
    assert ("hides the rhythm of beacons" in caplog.text) == (window_s == 600)


def test_the_pieces_of_one_quiet_login_are_no_guessing():
    login = Connection(0, "192.0.2.50", 40000, VICTIM, 22, 90_000, 90_000, 3000)
    assert found_in(FORMS["netflow"]([login])) == []


def test_a_long_connection_is_reported_while_it_lasts():
    shell = Connection(0, VICTIM, 40000, "203.0.113.9", 4444, 900_000, 500_000, 12 * 3600)
    first_hours = records(*FORMS["azure"]([shell]))[: 9 * 12]
    [alert] = Detector(None, Settings(behaviour=True)).process([first_hours]).alerts
    assert alert.driftgate.title.startswith(f"{VICTIM} stayed connected to 203.0.113.9:4444 for 8 h")


def test_a_released_flood_keeps_its_packets_and_its_sightings_their_doubt():
    pool = np.array([(False, False), (True, False), (True, True)], [("is_failed", "?"), ("is_dead_end", "?")])
    stored = {"pool": pool, "cases": [{"weight": 50, "notes": {}}], "tallies": [{"extent": {"count": 10}}]}
    upgraded = upgrades.flood_2(stored)
    assert upgraded["cases"][0]["notes"] == {"packets": 40_010} and upgraded["pool"].dtype == SIGHTING
    assert upgraded["pool"][["is_failed", "is_unconfirmed"]].tolist() == [(False, False), (False, True), (True, False)]


def test_a_wrong_home_reaches_health_even_on_a_sensor_that_long_had_the_right_one(monkeypatch):
    told = []
    monkeypatch.setattr(health, "listeners", [told.append])
    lines = (goflow2("10.0.0.5", 30000 + each, outsider(1), 443, 5, 900, START_S + each) for each in range(6000))
    flows = records(*lines)
    before = Detector(None, Settings(behaviour=True, home=("private",)))
    before.process([flows[:5000]])
    assert not [each for each in told if each.kind == "state"]
    after = Detector(None, Settings(behaviour=True, home=("192.0.2.0/24",)))
    after.restore(before.snapshot())
    after.process([flows[5000:]])
    assert [(each.subject, each.status) for each in told if each.kind == "state"] == [("home of lab", "warning")]
