"""What health makes of what it hears. Times are given, so nothing here waits."""

import socket

import msgspec
import pytest

from detector.health import Signal
from driftgate.health.asking import answering, ask
from driftgate.health.news import News, notice_of
from driftgate.health.parts import PartLog, input_checks, state_checks
from driftgate.health.report import Check, Report
from driftgate.health.sensors import Habit, Sensors
from driftgate.service.data_folder import data_folder_of

HOUR = 3600
DAY = 24 * HOUR


def statuses(sensors, now, lag_s=0):
    return {check.subject: check.status for check in sensors.checks(now, lag_s, 180)}


def fed(times, sensors=None, flows=5):
    sensors = sensors or Sensors({})
    statuses(sensors, 0)
    for now in times:
        sensors.arrived("lab", flows, now)
    return sensors


def is_late(sensors, now, lag_s=0):
    return statuses(sensors, now, lag_s)["sensor lab"] == "fault"


def test_a_busy_sensor_is_late_after_three_minutes_and_well_with_its_next_flow():
    sensors = fed(range(0, 1001, 10))
    assert not is_late(sensors, 1170) and is_late(sensors, 1190)
    assert "no flow for 8 minutes" in next(sensors.checks(1500, 0, 180)).text
    assert not is_late(fed([1200], sensors), 1201)


def test_a_sensor_that_delivers_hourly_may_be_silent_for_hours():
    sensors = fed([0, HOUR, 2 * HOUR])
    assert not is_late(sensors, 4.9 * HOUR) and is_late(sensors, 5.1 * HOUR)


def test_a_sensor_that_is_quiet_at_night_is_still_missed_soon_by_day():
    office = [day * DAY + second for day in range(3) for second in range(8 * HOUR, 18 * HOUR, 30)]
    assert not is_late(fed(office), 3 * DAY + 8 * HOUR)
    assert is_late(fed(office), 3 * DAY + 19 * HOUR)
    noon = [each for each in office if each <= 2 * DAY + 12 * HOUR]
    assert is_late(fed(noon), noon[-1] + 200)


def test_neither_one_outage_nor_those_of_weeks_ago_nor_our_own_are_a_habit():
    assert is_late(fed([0, 10, 2000, 2010]), 2210)
    assert is_late(fed([0, 2000, 4000, *range(4010, 9 * DAY, 50)]), 9 * DAY + 200)
    sensors = fed([0])
    for now in (2000, 4000):
        statuses(sensors, now - 100, lag_s=None)
        statuses(sensors, now - 1)
        sensors.arrived("lab", 5, now)
    assert is_late(sensors, 4200)
    sensors = fed([0])
    for now in (110, 220):
        statuses(sensors, now - 1, lag_s=100)
        sensors.arrived("lab", 5, now)
    assert is_late(sensors, 420)


def test_a_sensor_is_not_blamed_while_flows_cannot_get_through_nor_cleared_by_a_restart():
    sensors = fed([0, 10])
    assert not is_late(sensors, 250, lag_s=100) and not is_late(sensors, 900, lag_s=None)
    assert not is_late(sensors, 1000) and not is_late(sensors, 1170) and is_late(sensors, 1190)
    restarted = Sensors(msgspec.json.decode(msgspec.json.encode(sensors.habits), type=dict[str, Habit]))
    assert is_late(restarted, 1300, lag_s=None)


def test_names_keep_a_sensor_alive_only_if_it_never_gave_flows():
    assert not is_late(fed(range(0, 400, 10), flows=0), 400)
    assert is_late(fed(range(10, 400, 10), fed([0]), flows=0), 400)


def test_a_source_without_flows_is_a_fault_and_only_a_source_is_missed_for_ever():
    sensors = fed([0])
    sensors.arrived("removed", 1, 0)
    sensors.expect({"a.log": "lab", "b.log": None, "c.log": "far"}, 100)
    assert statuses(sensors, 200) == {"sensor lab": "fault", "sensor b.log": "note", "sensor far": "note"}
    assert set(statuses(sensors, 300).values()) == {"fault"}
    sensors.arrived("zeek", 1, 300)
    sensors.ended("lab")
    assert statuses(sensors, 301) == {"sensor lab": "fault", "sensor zeek": "ok", "sensor far": "fault"}
    sensors.ended("zeek")
    assert "sensor zeek" not in statuses(sensors, 302) and "sensor lab" in statuses(sensors, 9 * DAY)
    assert statuses(fed([0]), 9 * DAY) == {}


def test_endless_sensor_names_are_bounded():
    sensors = Sensors({})
    for number in range(1100):
        sensors.arrived(f"s{number}", 1, number)
    sensors.arrived("s1099", 1, 1100)
    assert len(sensors.habits) == 1000 and "s0" not in sensors.habits and "s100" in sensors.habits


def running(name="detect", **options):
    part = PartLog(name, **options)
    part.started(0)
    return part


def test_one_death_is_no_fault_and_a_crash_loop_is_one_until_a_run_has_lasted():
    part = running()
    for moment in (100, 200):
        part.ended("signal 9", moment)
        assert part.check(moment).status == "note"
        part.started(moment + 1)
        assert part.check(moment + 2).status == "ok"
    part.ended("status 1: the cause", 205)
    part.started(207)
    part.hear(Signal("beat"), 260)
    assert part.check(260).status == "fault" and "the cause" in part.check(260).text
    assert part.check(270).status == "ok" and part.check(270).figures == {"restarts": 3}


def test_a_frozen_part_is_a_fault_if_detection_needs_it_and_a_logged_warning_is_a_note_for_a_while():
    assert [running().check(now).status for now in (50, 70)] == ["ok", "fault"]
    assert running("retrain", is_vital=False).check(70).status == "warning"
    (part := running()).hear(Signal("logged", text="odd"), 10)
    assert part.check(20).status == "note" and "odd" in part.check(20).text
    part.hear(Signal("beat"), 700)
    assert part.check(700).status == "ok"


def test_a_part_that_keeps_its_own_place_is_known_to_have_read_that_far():
    part = running("incidents")
    for partition, offset in ((3, 5), (4, 1), (3, 9)):
        part.hear(Signal("read", str(partition), count=offset), 1)
    assert part.positions == {3: 9, 4: 1}


def test_a_state_outlasts_a_restart_until_the_part_has_had_time_to_tell_it_again():
    (part := running()).hear(Signal("state", "model", "corrupt", "fault"), 1)
    assert [each.status for each in state_checks([part], 500)] == ["fault"]
    part.ended("signal 9", 500)
    part.started(501)
    assert len(state_checks([part], 510)) == 1 and state_checks([part], 600) == []


@pytest.mark.parametrize(("earlier", "later", "shown"), [("warning", "ok", "ok"), ("fault", "ok", "fault")])
def test_a_receiver_that_takes_a_later_message_has_recovered_unless_others_still_wait(earlier, later, shown):
    (up := running("up")).hear(Signal("state", "receiver 1", status=later), 2)
    (notify := running("notify")).hear(Signal("state", "receiver 1", status=earlier), 1)
    assert [(each.area, each.status) for each in state_checks([up, notify], 3)] == [("receiver", shown)]


@pytest.mark.parametrize(
    ("signal", "subject", "by_time"),
    [
        (Signal("rejected", text="why", count=3), "rejected records", {20: "note", 2 * DAY: "ok"}),
        (Signal("rejected", text="why", count=60), "rejected records", {20: "warning", 400: "note"}),
        (Signal("limit", text="why"), "limits hit", {3000: "warning", 4000: "note", 2 * DAY: "ok"}),
        (Signal("lost", text="why"), "lost records", {20: "fault", 100: "note", 2 * DAY: "ok"}),
    ],
)
def test_what_was_rejected_dropped_or_lost_is_told_and_then_fades(signal, subject, by_time):
    part = running()
    assert {each.status for each in input_checks([part], 1)} == {"ok"}
    part.hear(signal, 10)
    part.hear(signal, 15)
    found = {
        now: next(each for each in input_checks([running(), part], now) if each.subject == subject) for now in by_time
    }
    assert {now: each.status for now, each in found.items()} == by_time and "why" in found[min(by_time)].text


def report(**statuses):
    return Report.of(Check("part", subject, status, "why") for subject, status in ({"up": "ok"} | statuses).items())


def told(news, now, **statuses):
    return {check.subject: check.status for check in news.of(report(**statuses), now)}


def test_a_trouble_is_news_once_when_it_has_lasted_and_so_is_its_recovery():
    news = News({})
    assert told(news, 0, a="fault") == told(news, 5, a="note") == told(news, 11, a="fault") == {}
    assert told(news, 14, a="fault", b="warning") == told(news, 20, a="fault", b="warning", c="fault") == {}
    assert told(news, 21, a="fault", b="warning", c="fault") == {"a": "fault", "b": "warning"}
    assert told(news, 22, a="note", b="warning") == {} and told(news, 32, a="note", b="warning") == {"a": "note"}
    assert told(news, 500, a="ok", b="warning") == told(news, 600, a="ok", b="warning") == {}


def test_after_a_restart_a_missing_subject_is_not_at_once_taken_for_recovered():
    news = News({"model": "fault"})
    assert told(news, 0) == told(news, 60) == {} and told(news, 91) == {"model": "ok"} and news.told == {}


def test_a_notice_names_what_changed_and_what_lasts_and_stays_text():
    now = report(a="fault", b="warning", c="ok")
    a, b, c = now.checks[1:]
    titles = [notice_of(changed, now, "page").title for changed in ([a, c], [b], [c])]
    assert titles == ["driftgate is impaired: a", "driftgate needs a look: b", "driftgate recovered: c"]
    assert notice_of([c], now, "page").body.splitlines()[:2] == ["recovered, c: why", "Also in trouble: a, b"]
    hostile = Check("sensor", "<!channel> @all\nBcc: x", "fault", "[x](http://evil) `y`")
    notice = notice_of([hostile], Report.of([hostile]), "page")
    assert not set("<>@`") & set(notice.title + notice.body) and "://" not in notice.body and "](" not in notice.body
    assert "\n" not in notice.title and len(notice.body.splitlines()) == 3


def test_the_worst_check_decides_and_only_a_fault_impairs():
    assert (report(a="warning").status, report(a="warning").impaired, report(a="fault").impaired) == ("warning", 0, 1)
    twice = [Check("part", "a", status, "") for status in ("ok", "fault", "note")]
    assert Report.of(twice).checks == [twice[1]]


def test_status_asks_the_service_even_in_a_deep_folder_and_with_a_broken_configuration(tmp_path, cli):
    (data := tmp_path / ("deep" * 40)).mkdir()
    (config := tmp_path / "d.toml").write_text(f"sources = [oops\nData = '{data.name}'  # here\ndata_budget = '1GB'")
    assert data_folder_of(config) == data and "--config" in cli("status", "--config", tmp_path / "none").refusal()
    for status, code in (("warning", 0), ("fault", 1)):
        with answering(data, lambda status=status: report(rules=status)):
            done = cli("status", "--config", config)
            assert done.status == code and f"{status:<8}rules  why" in done.out
            assert msgspec.json.decode(cli("status", "--config", config, "--json").out)["impaired"] == bool(code)
    assert ask(data).impaired and "not running" in ask(data).checks[0].text


def test_a_service_that_hangs_is_a_fault(tmp_path, monkeypatch):
    monkeypatch.setattr("driftgate.health.asking._PATIENCE_S", 0.05)
    monkeypatch.chdir(tmp_path)
    with socket.socket(socket.AF_UNIX) as silent:
        silent.bind("up.sock")
        silent.listen()
        assert "does not answer" in ask(tmp_path).checks[0].text
