import shutil

import pytest

from detector.kafka.cluster import Names
from driftgate.service.disk import Budget, Segment, free_space_check, plan_for
from driftgate.service.edits import ConfigFile


def segments(kind, count, since=0):
    """Each holds ten records and 1% of the budget."""
    return [Segment(f"driftgate.{kind}", 0, 10 * (at + 1), 10, since + at) for at in range(count)]


def planned(held, read_up_to, other_bytes=0, names=None):
    used = sum(each.bytes for each in held) + other_bytes
    return plan_for(held[::-1], used, 1000, names or Names(), {0: read_up_to})


def test_the_oldest_of_what_has_been_read_goes_first_and_only_when_room_is_short():
    flows, scores = segments("flows", 60), segments("scores", 30, since=2.5)
    assert planned(flows + scores[:25], 600).dropped == []
    plan = planned(flows + scores, 600)
    assert plan.dropped == [*flows[:3], scores[0], flows[3]] and plan.left_bytes == 850 and not plan.holds_logs


def test_unread_flows_are_kept_and_the_logs_wait_unless_nobody_can_be_told_to():
    flows = segments("flows", 99)
    plan = planned(flows, 25)
    assert plan.dropped == flows[:2] and plan.holds_logs
    assert not planned(flows[:90], 0).holds_logs
    foreign = segments("theirs", 99)
    names = Names(flows_topic="driftgate.theirs")
    plan = planned(foreign, 25, names=names)
    assert plan.dropped == foreign[:14] and not plan.holds_logs and planned(foreign[:90], 0, names=names).dropped == []


def test_a_strangers_files_cost_neither_alerts_nor_state_nor_detection():
    alerts = segments("alerts", 23)
    plan = planned(alerts + segments("state", 5) + segments("flows", 2), 0, other_bytes=2000)
    assert plan.dropped == alerts[:3] and not plan.holds_logs and plan.left_bytes > 1000


@pytest.mark.parametrize(
    ("total", "free", "status"),
    [(1e12, 5e9, "ok"), (1e12, 1e9, "warning"), (5e9, 1e9, "ok"), (5e9, 4e8, "warning"), (5e9, 1e6, "fault")],
)
def test_little_room_is_a_warning_and_none_a_fault(tmp_path, monkeypatch, total, free, status):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: (total, total - free, free))
    assert free_space_check(tmp_path).status == status


def test_a_folder_that_cannot_be_brought_within_its_budget_says_what_fills_it(tmp_path):
    (tmp_path / "dump.pcap").write_bytes(b"x" * 3_000_000)
    (tmp_path / "small").write_bytes(b"x")
    within, over = (Budget(tmp_path, Names()).keep(limit, None, {})[0] for limit in (4_000_000, 2_000_000))
    assert (within.status, over.status) == ("ok", "warning") and "(dump.pcap 3 MB)" in over.text


def test_an_edit_is_taken_when_it_has_settled_and_otherwise_is_said_not_to_be(tmp_path, monkeypatch):
    monkeypatch.setattr("driftgate.service.edits._LOOK_EVERY_S", 0)
    start = 'kafka.bootstrap_servers = "127.0.0.1:1"\nsources = "a"\n'
    (path := tmp_path / "d.toml").write_text(start)
    file = ConfigFile(path)

    def edited(text, looks=2):
        path.write_text(text)
        for _ in range(looks):
            file.look()
        return file.config.budget, file.check.status

    assert edited("", looks=1) == edited(start + "budget = 3", looks=1) == (None, "ok")
    assert edited(start + "budget = 3") == (3, "ok")
    faults = {"budgets = 4": "budgets", "data = 'b'": "takes a restart", "notifications.urls = 'x'": "no Apprise URL"}
    for text, cause in faults.items():
        assert edited(start + text) == (3, "warning") and cause in file.check.text
    assert edited(start + "budget = 5") == (5, "ok")
